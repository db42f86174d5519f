"""Where the values under a name are kept."""

from typing import NamedTuple

from relive.episodes.encoding import keys
from relive.errors import FilterError

COLUMNS = (
    *("id", "reward", "success", "quality", "version", "length", "finished"),
    *("created", "uses", "last_used"),
)
FLAGS = ("success", "finished")
REALS = ("reward", "quality", "created", "last_used")
LABELS = ("task", "group")


class Field(NamedTuple):
    """`kind` is "column", "label" (task, group or a tag) or "step" (a key, or all if blank)."""

    kind: str
    name: str

    @property
    def column(self) -> str:
        """The name if it is a column's, else blank: all that a statement's shape depends on."""
        return self.name if self.kind == "column" else ""

    @property
    def is_built_in(self) -> bool:
        return self.kind == "column" or (self.kind == "label" and self.name in LABELS)

    @property
    def parents(self) -> list[str]:
        """The dotted names that lead to this one."""
        return [self.name[:place] for place, letter in enumerate(self.name) if letter == "."]


SEQ, GROUP = Field("column", "seq"), Field("column", "group_id")
REWARD, VERSION, FINISHED = (Field("column", name) for name in ("reward", "version", "finished"))


def field_of(name: str) -> Field:
    if name in ("", "steps", "tags"):
        raise FilterError(
            f"{name!r} is not a whole name. Write level, steps.agent or steps.contains('text')."
        )
    if len(keys.text(name)) > keys.MAX_NAME_BYTES:
        raise FilterError(f"A name in a filter can have at most {keys.MAX_NAME_BYTES} bytes.")
    if name.startswith("steps."):
        return Field("step", name.removeprefix("steps."))
    return Field("column" if name in COLUMNS else "label", name.removeprefix("tags."))
