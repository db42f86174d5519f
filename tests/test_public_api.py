"""The public names and signatures are those of public_api.txt.

After a deliberate change, rewrite that file with `python -m tests.test_public_api`.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import pytest

import relive
from tests.support import ROOT

PINNED = Path(__file__).with_name("public_api.txt")
HEADER = "# Written by `python -m tests.test_public_api`. Every line is a promise to users."
MODULES = [
    "relive",
    "relive.evaluation",
    *(f"relive.integrations.{name}" for name in dir(relive.integrations)),
    "relive.viewer",
]
# Special methods whose presence is no promise.
PLUMBING = re.compile(r"__(.*init.*|new|del|repr|str|reduce|[gs]etstate|annotate.*)__")


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == "relive"


class Text(str):
    def __repr__(self):
        return str(self)


def parameter(given):
    """Without its annotation, and with no memory address in its default."""
    default = given.default
    if default is not given.empty:
        default = Text(re.sub(r" at 0x\w+", "", repr(default)))
    return given.replace(annotation=given.empty, default=default)


def signature(function, bound=False):
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    return str(inspect.Signature([parameter(given) for given in parameters]))


def is_written_here(function):
    """False for the methods that `dataclass` and `NamedTuple` generate."""
    source = inspect.unwrap(function).__code__.co_filename
    return Path(source).is_relative_to(Path(relive.__file__).parent)


def member(name, value):
    """One line for an attribute of a class, or None if it is not public."""
    if name.startswith("_"):
        special = name.endswith("__") and not PLUMBING.fullmatch(name)
        if not (special and inspect.isfunction(value) and is_written_here(value)):
            return None
    if isinstance(value, classmethod | staticmethod):
        bound = isinstance(value, classmethod)
        return f"{name}{signature(value.__func__, bound)}  # on the class"
    if inspect.isfunction(value):
        return name + signature(value, bound=True)
    if isinstance(value, property) and value.fset:
        return f"{name}  # settable"
    return name


def assigned(kind):
    """The attributes that a class's own `__init__` sets."""
    init = vars(kind).get("__init__")
    if not (inspect.isfunction(init) and is_written_here(init)):
        return []
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init))))
    stores = [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    return [node.attr for node in stores if ast.unparse(node.value) == "self"]


def members(kind):
    """What relive's own classes give to `kind`, leaving out what other libraries do."""
    lines = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        attributes = [*inspect.get_annotations(base), *assigned(base)]
        lines |= {name: member(name, None) for name in attributes}
        lines |= {name: member(name, value) for name, value in vars(base).items()}
    return [f"    .{lines[name]}" for name in sorted(lines) if lines[name]]


def constructor(kind):
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
        return signature(kind)
    return signature(kind.__init__, bound=True) if is_ours(kind.__init__) else ""


def describe(name, value):
    if inspect.isfunction(value):
        return [name + signature(value)]
    if not inspect.isclass(value):
        return [name, *members(type(value))]
    line = f"class {name}{constructor(value)}"
    if issubclass(value, BaseException):
        line += "  # is a " + ", ".join(base.__name__ for base in value.__bases__)
    return [line, *members(value)]


def returned_objects():
    """Classes that users meet only as results, by an expression that gives one."""
    buffer = relive.ReplayBuffer(1)
    buffer.add(x=0)
    return {
        "ReplayBuffer.episodes": buffer.episodes,
        "ReplayBuffer.locate(ids)": buffer.locate([0]),
    }


def section(title):
    if title == "results":
        values = returned_objects()
    else:
        module = import_module(title)
        values = {name: getattr(module, name) for name in sorted(module.__all__)}
    lines = [line for name, value in values.items() for line in describe(name, value)]
    return [f"[{title}]", *lines]


SECTIONS = [*MODULES, "results"]


def pinned_sections(path=PINNED):
    blocks = [block.splitlines() for block in path.read_text().split("\n\n")[1:]]
    return {lines[0].strip("[]"): lines for lines in blocks}


def test_the_public_modules_are_those_pinned():
    assert list(pinned_sections()) == SECTIONS


@pytest.mark.parametrize("title", SECTIONS)
def test_the_names_and_signatures_are_those_pinned(title):
    assert section(title) == pinned_sections()[title], __doc__


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_has_a_row_for_every_public_name(module):
    page = (ROOT / "docs" / "api.md").read_text()
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))
    named = set(re.findall(r"`(?:\w+\.)?(\w+)[(`]", first_cells))
    assert set(import_module(module).__all__) - named == set()


if __name__ == "__main__":
    blocks = [HEADER, *("\n".join(section(title)) for title in SECTIONS)]
    PINNED.write_text("\n\n".join(blocks) + "\n")
