"""What the text of one cell stands for, as people, spreadsheets and Python write it."""

import ast
import json
import math
import re
import threading
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N", "-")

_WORDS: dict[str, Any] = {
    **dict.fromkeys(map(str.lower, MISSING)),
    **dict.fromkeys(["true", "np.true_", "t", "yes", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "np.false_", "f", "no", "falsch", "faux", "falso"], False),
}
_NAMES = {"nan": math.nan, "inf": math.inf, "infinity": math.inf, "true": True, "false": False}
_TO_ASCII = {0x2212: "-", **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)", re.I)
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_MARK = {
    mark: re.compile(
        rf"[-+]?([1-9][0-9]{{0,2}}([{other}'\s\u2019][0-9]{{3}})+|[0-9]*)"
        rf"([{mark}][0-9]+)?([eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_CONTAINER = re.compile(r"[\[({]|(np\.|numpy\.|torch\.)?(array|tensor|float\d+|u?int\d+)\(")
_ACCOUNTING = re.compile(r"\(([0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)\)")
_SPACE_BETWEEN_ITEMS = re.compile(r"(?<=[\w.\]])\s+(?=[-+\w.\[])")
_TOTAL = re.compile(r"(\d+ )?(grand |sub-?)?totals?:?|(gesamt|summe|gesamtergebnis):?", re.I)
_AGGREGATE = re.compile(r"(sum|mean|average|avg):?", re.I)
_PARSING = threading.Lock()  # Neither warning filters nor `ast` are safe between threads.
_LONGEST_PYTHON_LITERAL = 1 << 20


class Unreadable(NamedTuple):
    """A cell that stands for no number. Unless it `is_text`, it was meant to."""

    cause: str
    is_text: bool = True
    length: int = 0


def decimal_mark(cells: Iterable[str]) -> str | None:
    """ "." or ",", going by the numbers that can be read only one way; None if there are none."""
    mark = None
    for cell in map(str.strip, cells):
        if len(cell) < 40 and not _EITHER_WAY.fullmatch(cell):
            if "." in cell and _WITH_MARK["."].fullmatch(cell):
                return "."
            if "," in cell and _WITH_MARK[","].fullmatch(cell):
                mark = ","
    return mark


def parse(cell: str, mark: str | None) -> Any:
    """A number, a bool, a list or a dict; None for an empty cell; or else `Unreadable`."""
    text = cell.strip()
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if in_brackets := _ACCOUNTING.fullmatch(text):
        text = f"-{in_brackets[1]}"
    elif _CONTAINER.match(text):
        return _container(text, mark)
    if mark is None and "," in text and _EITHER_WAY.fullmatch(text):
        cause = f"holds {text!r}, where the comma may mark decimals or thousands"
        return Unreadable(cause, is_text=False)
    if _WITH_MARK[mark or "."].fullmatch(text):
        text = re.sub(rf"[^-+0-9eE{mark or '.'}]", "", text).replace(",", ".")
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return Unreadable(f"holds the text {shortened(cell)}", length=len(cell))


def is_totals(label: str, count: int) -> bool:
    """Whether a row with this label, which `count` rows have, sums up the others."""
    return bool(_TOTAL.fullmatch(label) or (count == 1 and _AGGREGATE.fullmatch(label)))


def shortened(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")


def _container(text: str, mark: str | None) -> Any:
    if mark == "," and ";" in text:
        text = text.replace(",", ".")
    text = text.replace(";", ",")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    if "..." in text:
        return Unreadable("holds an array that was shortened with '...'", is_text=False)
    if len(text) <= _LONGEST_PYTHON_LITERAL:
        listed = text if "," in text else _SPACE_BETWEEN_ITEMS.sub(",", text)
        try:
            with _PARSING, warnings.catch_warnings(action="ignore"):
                return _literal(ast.parse(listed.replace("\n", " "), mode="eval").body)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pass
    return Unreadable(f"holds {shortened(text)}, which is no list or dict", is_text=False)


def _literal(node: ast.expr | None) -> Any:
    """The value of what `repr` writes for numbers, containers and arrays. Nothing is run."""
    match node:
        case ast.Constant(value=value) if not isinstance(value, complex):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(k)): _literal(v) for k, v in zip(keys, values, strict=True)}
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +_literal(operand)
        case ast.Call(func=function, args=[value]) if _CONTAINER.match(f"{ast.unparse(function)}("):
            return _literal(value)
        case ast.Name(id=name) if name.lower() in _NAMES:
            return _NAMES[name.lower()]
        case ast.Attribute(value=ast.Name(id="np"), attr="True_" | "False_" as name):
            return name == "True_"
    raise ValueError
