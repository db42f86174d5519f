"""Filters from text in Python's syntax, which is never evaluated, and from AWorld's dicts."""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from relive.episodes.filters.expressions import (
    MAX_DEPTH,
    MAX_TESTS,
    Filter,
    combine,
    compare,
    contains,
    some_step,
    too_deep,
)
from relive.errors import FilterError

MAX_TEXT = 100_000

Where = Filter | str | Mapping[str, Any] | None

_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_METHODS = {"isin": 1, "is_null": 0}
_NAME_NOT_CALL = "a name, as in length > 2 or steps.content.contains('a', ignore_case=True)"

_OPERATORS = {"eq": "==", "ne": "!=", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS |= {"in": "isin", "like": "contains", "is_null": "is_null"}
_NEGATED = {"not_in": "in", "not_like": "like", "is_not_null": "is_null"}
_AWORLD_NAMES = {
    "exp_meta.task_id": ("task_id", "id"),
    "exp_meta.task_name": ("task_name", "task"),
    "exp_meta.agent_id": ("steps.agent",),
    "exp_meta.pre_agent": ("steps.previous_agent", "steps.prev_agent"),
    "exp_meta.execute_time": ("steps.time",),
    "exp_data.state": ("steps.observation",),
    "exp_data.actions": ("steps.action",),
    "exp_data.reward_t": ("steps.reward.score", "steps.reward"),
    "exp_data.messages": ("steps.state.messages",),
    "exp_data.adv_t": ("steps.advantage",),
    "exp_data.v_t": ("steps.value",),
}


def as_filter(where: Any) -> Filter | None:
    """Any form of `where` as a `Filter`; None for None, blank text and an empty dict."""
    if where is None or isinstance(where, Filter):
        return where
    if isinstance(where, str):
        if len(where) > MAX_TEXT:
            raise FilterError(f"A filter's text can have at most {MAX_TEXT:,} characters.")
        return _parse(where.strip()) if where.strip() else None
    if isinstance(where, Mapping):
        return _from_dict(where, 0) if where else None
    raise FilterError(
        f"where must be a filter such as F.level == 2, its text, or a dict, not {where!r:.60}."
    )


@lru_cache(maxsize=64)
def _parse(text: str) -> Filter:
    try:
        tree = ast.parse(f"({text}\n)", mode="eval")
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", str(error)).partition(". Maybe")[0]
        raise FilterError(
            f"Cannot read the filter {text!r:.200}: {reason}. "
            "Write it as in Python: level >= 2 and task == 'a'."
        ) from None
    except (RecursionError, MemoryError):
        raise too_deep() from None
    try:
        return _condition(tree.body, 0)
    except RecursionError:
        raise too_deep() from None


def _condition(node: ast.expr, depth: int) -> Filter:
    if depth > MAX_TESTS:
        raise too_deep()
    match node:
        case ast.BoolOp(op, values):
            parts = [_condition(value, depth + 1) for value in values]
            return combine("&" if isinstance(op, ast.And) else "|", parts)
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as bit, right):
            parts = [_condition(left, depth + 1), _condition(right, depth + 1)]
            return combine("&" if isinstance(bit, ast.BitAnd) else "|", parts)
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return ~_condition(operand, depth + 1)
        case ast.Compare(left, ops, rights):
            return combine("&", map(_comparison, [left, *rights], ops, rights))
        case ast.Call(ast.Attribute(owner, "any"), [inner], []) if _name(owner) == "steps":
            return some_step(_condition(inner, depth + 1))
        case ast.Call(ast.Attribute(owner, "contains"), [text], [] | [ast.keyword("ignore_case")]):
            options = (_value(keyword.value) for keyword in node.keywords)
            return contains("" if _name_is_root(owner) else _name(owner), _value(text), *options)
        case ast.Call(ast.Attribute(owner, method), args, []) if _METHODS.get(method) == len(args):
            return compare((_name(owner),), method, *map(_value, args))
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return compare((_name(node),), "==", True)
    raise _unexpected(node, "a comparison such as level >= 2, or steps.any(role == 'user')")


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> Filter:
    mirrored = not isinstance(left, ast.Name | ast.Attribute | ast.Subscript)
    if mirrored and not isinstance(right, ast.Name | ast.Attribute | ast.Subscript):
        raise _unexpected(right if isinstance(left, ast.Constant) else left, _NAME_NOT_CALL)
    names = (_name(right if mirrored else left),)
    value = _value(left if mirrored else right)
    if isinstance(op, ast.In | ast.NotIn):
        if not mirrored and isinstance(value, str):
            raise _unexpected(right, f"a list, as in [{value!r:.60}]")
        test = compare(names, "contains" if mirrored else "isin", value)
        return test if isinstance(op, ast.In) else ~test
    symbol = _SYMBOLS.get(type(op)) or ("==" if isinstance(op, ast.Is) else "!=")
    return compare(names, _MIRRORED.get(symbol, symbol) if mirrored else symbol, value)


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
            if isinstance(node, ast.Attribute) and name.startswith("__"):
                raise _unexpected(node, "a name")
            return name if _name_is_root(owner) else f"{_name(owner)}.{name}"
        case ast.Subscript():
            raise _unexpected(node, "a name with no index, since a dot enters a list")
    raise _unexpected(node, "a name")


def _name_is_root(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "F"


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float() as number)):
            return -number if isinstance(sign, ast.USub) else number
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_value(item) for item in items]
    raise _unexpected(node, "a number, text in quotes, True, False or None")


def _unexpected(node: ast.expr, wanted: str) -> FilterError:
    return FilterError(f"The filter has `{ast.unparse(node):.80}` where it needs {wanted}.")


def _from_dict(condition: Any, depth: int) -> Filter:
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(condition, Mapping) and len(condition) == 1:
        ((key, parts),) = condition.items()
        if key in ("and_", "or_") and isinstance(parts, list | tuple):
            filters = [_from_dict(part, depth + 1) for part in parts[: MAX_TESTS + 1]]
            return combine("&" if key == "and_" else "|", filters)
    if not (
        isinstance(condition, Mapping)
        and isinstance(condition.get("field"), str)
        and isinstance(condition.get("op"), str)
        and {"field", "op", "value"}.issuperset(condition)
    ):
        raise FilterError(
            'A condition must be {"field": ..., "op": ..., "value": ...}, or a list of conditions '
            f'under "and_" or "or_", not {condition!r:.80}.'
        )
    op = _NEGATED.get(condition["op"], condition["op"])
    if op not in _OPERATORS:
        known = ", ".join([*_OPERATORS, *_NEGATED])
        raise FilterError(f"{op!r:.60} is not an operator. Use one of: {known}.")
    if op != "is_null" and "value" not in condition:
        raise FilterError(f'The condition on {condition["field"]!r:.60} needs a "value".')
    test = compare(_meanings(condition["field"]), _OPERATORS[op], condition.get("value"))
    return ~test if condition["op"] in _NEGATED else test


def _meanings(field: str) -> tuple[str, ...]:
    """The names under which one of AWorld's fields may be stored, the most literal first."""
    if field == "id":
        return ("steps.id", "id")
    section, _, key = field.partition(".")
    if section in ("state", "action", "reward") and key:
        return (field, f"steps.{field}")
    if section == "meta" and key:
        return (field, *_meanings(f"exp_{field}"))
    if section not in ("exp_meta", "exp_data"):
        return (field,)
    outer, dot, inner = key.partition(".")
    renamed = (name + dot + inner for name in _AWORLD_NAMES.get(f"{section}.{outer}", ()))
    newer = [f"steps.meta.{key}"] if section == "exp_meta" else []
    return (f"steps.{field}", *newer, f"steps.{key}", *renamed)
