"""Which columns make up each field: by the user's `columns=`, and else by the usual names."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from relive.errors import ArgumentError
from relive.formats.files.sources import natural_order
from relive.formats.tables.cells import Use, Uses
from relive.formats.tables.columns import Table

Columns = Mapping[str, str | Sequence[str] | None]

_STATES = "obs observation observations state states state_feature state_features context s"
USUAL = {
    role: names.split()
    for role, names in {
        "episode": "episode episode_id episode_ids episode_index episode_idx episode_number "
        "episode_num eps_id ep ep_id mdp_id trajectory trajectory_id traj_id traj_ids "
        "collector_traj_ids",
        "stream": "stream env env_id env_index env_idx",
        "step": "step step_id step_index step_idx step_number timestep time_step "
        "transition_number sequence_number frame_index t",
        "next_obs": " ".join(
            f"next_{name} new_{name} {name}_next {name}_prime" for name in _STATES.split()
        ),
        "obs": _STATES,
        "action": "action actions act acts a",
        "reward": "reward rewards rew rews next_reward r",
        "terminated": "terminated terminateds termination terminations terminal terminals "
        "is_terminal is_terminated next_terminated next_terminal next_termination",
        "truncated": "truncated truncateds truncation truncations timeout timeouts is_truncated "
        "time_limit_truncated next_truncated next_timeout next_truncation",
        "done": "done dones is_done next_done",
        "start": "episode_start episode_starts is_first",
    }.items()
}
FLAGS = ("terminated", "truncated", "done", "start")
ESSENTIAL = ("obs", "action", "reward")
ORDERING = {"episode": Use.LABEL, "stream": Use.LABEL, "step": Use.ORDER}

_VECTORS = ("next_obs", "obs", "action", "reward")
_SUCCESSORS = ("next{}", "new{}", "{}next")
_NUMBERED = re.compile(r"(.*?)[\s_.\[(-]*([0-9]{1,9})[\])]?")
_INDEX = re.compile(r"|unnamed: ?\d+(\.\d+)?|__index_level_\d+__", re.I)


class Selection(NamedTuple):
    """The columns of one field: one alone, several to `stack`, or one for each of `keys`."""

    names: list[str]
    stack: bool = False
    keys: list[str] | None = None


@lru_cache(1 << 16)
def key_of(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", re.sub(r"'$", "prime", name.strip()).casefold())


_ROLE_OF = {key_of(name): role for role, names in USUAL.items() for name in names}


def usual_role(name: str) -> str | None:
    """What a column of this name usually holds, or holds a part of."""
    numbered = _NUMBERED.fullmatch(name.strip())
    part = _ROLE_OF.get(key_of(numbered[1] if numbered else re.split(r"[./]", name)[0]))
    return _ROLE_OF.get(key_of(name)) or (part if part in _VECTORS else None)


def is_index(name: str) -> bool:
    """Whether this is what pandas calls a column that has no name."""
    return bool(_INDEX.fullmatch(name.strip()))


class ColumnMapping:
    """The user's `columns=`, checked, and the columns that each field then has in any header."""

    def __init__(self, columns: Columns | None = None) -> None:
        if not isinstance(columns, Mapping | None):
            raise ArgumentError(f'columns must be like {{"obs": "state_*"}}, not {columns!r}.')
        self.given: dict[str, list[str]] = {}
        self._lists: set[str] = set()
        self._verbatim: set[str] = set()
        for field, value in (columns or {}).items():
            patterns = (
                list(value) if isinstance(value, list | tuple) else [value] * (value is not None)
            )
            if not all(isinstance(text, str) for text in (field, *patterns)):
                raise ArgumentError(
                    "columns must map each field to a name, a glob, a list of them or None, "
                    f"not {field!r} to {value!r}."
                )
            self.given[field] = list(map(str, patterns))
            self._lists |= {field} if isinstance(value, list | tuple) else set()

    def keeping(self, names: Iterable[str]) -> "ColumnMapping":
        """The same mapping, for a file whose columns of these `names` are known to be text."""
        mapping = copy.copy(self)
        mapping._verbatim = set(names)
        return mapping

    def field_of(self, name: str) -> str | None:
        """The field for which `columns=` names this column."""
        for field, patterns in self.given.items():
            if any(_matches(pattern, [name]) for pattern in patterns):
                return field
        return None

    def role(self, name: str) -> str | None:
        """The field that a column of this name would probably go to."""
        role = usual_role(name)
        return self.field_of(name) or (None if role in self.given else role)

    def use(self, name: str) -> Uses:
        """How to read the cells of this column. Text is kept only where it is named alone."""
        if name in self._verbatim:
            return Use.TEXT
        if use := ORDERING.get(self.role(name) or ""):
            return use
        patterns = [p.replace("/", ".") for patterns in self.given.values() for p in patterns]
        if keys := [p[len(name) + 1 :].split(".")[0] for p in patterns if p.startswith(f"{name}.")]:
            return {key: self.use(f"{name}.{key}") for key in keys}
        alone = {
            form.format(key_of(patterns[0]))
            for field, patterns in self.given.items()
            if patterns and field not in (*self._lists, "reward", *FLAGS) and "*" not in patterns[0]
            for form in ("{}", *(_SUCCESSORS if field == "obs" else ()))
        }
        return Use.NAMED if key_of(name) in alone else Use.VALUE

    def nested_matches(self, header: list[str], parts: list[str]) -> list[str]:
        """Those dotted `parts` that `columns=` names or leaves out, where no column is so named."""
        found: list[str] = []
        for field, patterns in self.given.items():
            for pattern in patterns or [field]:
                if not _matches(pattern, header):
                    found += _matches(pattern.replace("/", "."), parts)
        above = tuple(f"{name}." for name in found)
        return [name for name in dict.fromkeys(found) if not name.startswith(above)]

    def choose(self, table: Table) -> tuple[dict[str, Selection], list[str]]:
        """The columns of each field that has a meaning or was asked for, and those left over."""
        names = [name for name in table.columns if not is_index(name)]
        chosen = self._given_columns(names, table)
        taken = {name for selection in chosen.values() for name in selection.names}
        unwanted = {key_of(field) for field, patterns in self.given.items() if not patterns}
        free = [name for name in names if name not in taken and key_of(name) not in unwanted]
        for role in (*(role for role in USUAL if role != "next_obs"), "next_obs"):
            if role in self.given:
                continue
            selection = _successors(chosen.get("obs"), free) if role == "next_obs" else None
            if selection := selection or _usual(role, free):
                chosen[role] = selection
                used = set(selection.names)
                free = [name for name in free if name not in used]
        return chosen, free

    def _given_columns(self, names: list[str], table: Table) -> dict[str, Selection]:
        named = {p for patterns in self.given.values() for p in patterns if p in names}
        unnamed = [name for name in names if name not in named]
        chosen = {}
        for field, patterns in self.given.items():
            found: list[str] = []
            for pattern in patterns:
                matches = [pattern] if pattern in named else _matches(pattern, unnamed)
                if not (matches := matches or _matches(pattern.replace("/", "."), unnamed)):
                    known = [name for name in table.parts() if not is_index(name)]
                    raise ArgumentError(
                        f"columns= gives {pattern!r} for '{field}', but no column of {table.name} "
                        f"matches it. Its columns are {listed(known)}."
                    )
                found += matches
            if found:
                several = len(found) > 1 or field in self._lists or _is_glob(patterns[0], names)
                chosen[field] = Selection(
                    found, stack=several and field not in USUAL.keys() - _VECTORS
                )
        return chosen


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:30])
    return f"{shown} and {len(names) - 30:,} more" if len(names) > 30 else shown or "none"


def _is_glob(pattern: str, names: Sequence[str]) -> bool:
    return pattern not in names and any(mark in pattern for mark in "*?[")


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    if not _is_glob(pattern, names):
        return [name for name in names if key_of(name) == key_of(pattern)][:1]
    return _in_order([name for name in names if fnmatchcase(name.lower(), pattern.lower())])


def _in_order(names: list[str]) -> list[str]:
    """Names that differ only in their numbers go by those; others keep the file's order."""
    stems = {name: re.sub(r"[0-9]+", "#", name.lower()) for name in names}
    ranks = {stem: rank for rank, stem in enumerate(dict.fromkeys(stems.values()))}
    return sorted(names, key=lambda name: (ranks[stems[name]], natural_order(name.lower())))


def _successors(obs: Selection | None, free: list[str]) -> Selection | None:
    """The columns that are named after those of the observation, in their order."""
    by_key = {key_of(name): name for name in free}
    for form in _SUCCESSORS if obs else ():
        keys = [form.format(key_of(name)) for name in obs.names] if obs else []
        if obs and all(key in by_key for key in keys):
            return obs._replace(names=[by_key[key] for key in keys])
    return None


def _usual(role: str, free: list[str]) -> Selection | None:
    for usual in map(key_of, USUAL[role]):
        candidates = [name for name in free if key_of(name).startswith(usual)]
        if alone := [name for name in candidates if key_of(name) == usual]:
            return Selection(alone[:1])
        if role in _VECTORS and (selection := _parts(usual, candidates)):
            return selection
    if role.endswith("obs"):  # As in obs_x, obs_y.
        for usual in (name for name in USUAL[role] if len(name) > 2):
            prefix = re.compile(rf"{usual.replace('_', '[ _-]?')}[ _-](?!(.*[ _-])?next)", re.I)
            if found := [name for name in free if prefix.match(name)]:
                return Selection(_in_order(found), stack=True)
    return None


def _parts(usual: str, names: list[str]) -> Selection | None:
    numbered = [
        (int(m[2]), n) for n in names if (m := _NUMBERED.fullmatch(n)) and key_of(m[1]) == usual
    ]
    if numbered:
        return Selection([name for _, name in sorted(numbered)], stack=True)
    split = {name: re.split(r"[./]", name, maxsplit=1) for name in names}
    keyed = {n: parts[1] for n, parts in split.items() if parts[1:] and key_of(parts[0]) == usual}
    return Selection(list(keyed), keys=list(keyed.values())) if keyed else None
