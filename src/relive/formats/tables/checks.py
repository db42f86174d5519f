"""Holding what was read against the table, to say where the two may disagree."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive._trees import leaves
from relive.errors import FormatError
from relive.formats.report import Report
from relive.formats.tables.columns import Array, Column, Table
from relive.formats.tables.mapping import ESSENTIAL, FLAGS, Selection, listed, usual_role
from relive.formats.tables.options import Options

AGENT_LOG = (
    'If it is an agent\'s log, save it as JSON and read that with format="records", which keeps '
    "each record whole, for transform= to shape."
)


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b({pattern})s?\b")


_FLAG_WORDS = {
    "truncated": _words("truncat(e|ed|ion)|time ?out|timed out|time ?limit"),
    "terminated": _words("terminal|terminat(e|ed|ion)|absorbing"),
    "done": _words("done|end|ended|finished|game ?over|last|final|reset"),
}
_OTHER_ENDS = _words("not ?done|non ?terminal|mask|discount|step type|continue|cont|alive")
_REWARD, _GAIN = _words("reward|rew|rwd"), _words("score|return|gain|payoff|cost|reinforcement")
_STATE, _NEXT = _words("obs|observation|state"), _words("next|new|prime|final|terminal|after|tp1")
_PAST = _words("prev|previous|last (action|reward|obs)")
_EPISODE = _words("episode|ep|traj|trajectory|demo|rollout|trial|run|game|session")
_MESSAGE = _words(
    "message|content|text|prompt|completion|response|reply|answer|question|conversation|dialog"
    "|dialogue|transcript|turn|thought|instruction|input|output"
)
_ROWS_TO_COMPARE = 1024
_PROSE = 64
"""Text that is longer than this is no id or date."""


def _spaced(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def mention_look_alikes(
    table: Table,
    others: list[str],
    used: Mapping[str, Selection],
    has_ends: bool,
    options: Options,
    report: Report,
) -> None:
    """Name those of the `others` that seem to have a meaning, and how to give it to them."""
    found: dict[str, list[str]] = {}
    for other in others:
        if other.startswith("next_") and other[5:] in others and "next_obs" in used:
            continue  # It is the next value of another field.
        for name, column in table.columns[other].leaves(other).items():
            role = _likely_role(name, column, has_ends, "reward" in used)
            if role is not None and options.mapping.given.get(role) != []:
                found.setdefault(role, []).append(name)
    meanings = {
        "reward": "a reward",
        "next_obs": "a next observation",
        "episode": "an episode's id",
    }
    for role, names in found.items():
        if role == "other ends":
            report.note(
                f"{listed(names)} may say where episodes end, and was not used so. If it does, "
                "make a column 'done' from it."
            )
            continue
        what = meanings.get(role, "an end flag")
        if role == "message":
            role, what = re.sub(r"\W+", "_", names[0]), "a message"
        subject = "looks" if len(names) == 1 else "each look"
        report.note(
            f"{listed(names)} {subject} like {what}, and was not used as one. To use it, pass "
            f"columns={json.dumps({role: names[0]}, ensure_ascii=False)}."
        )


def _likely_role(name: str, column: Column, has_ends: bool, has_reward: bool) -> str | None:
    words = _spaced(name)
    if column.missing.all() or _PAST.search(words):
        return None
    if _STATE.search(words) and (_NEXT.search(words) or usual_role(name) == "next_obs"):
        return "next_obs"
    if not has_ends and _EPISODE.search(words) and not _REWARD.search(words):
        is_id = column.is_text or column.values.dtype.kind in "iu"
        if is_id and column.values.ndim == 1 and not _FLAG_WORDS["done"].search(words):
            return "episode"
    if column.is_text:
        return "message" if _MESSAGE.search(words) else None
    if _REWARD.search(words) or (not has_reward and _GAIN.search(words)):
        return "reward"
    if column.values.size != len(column):
        return None
    if _OTHER_ENDS.search(words):
        return None if has_ends else "other ends"
    roles = (role for role, pattern in _FLAG_WORDS.items() if pattern.search(words))
    role = next(roles, usual_role(name))
    return role if role in FLAGS and np.isin(column.values, (0, 1)).all() else None


def has_messages(table: Table) -> bool:
    """Whether some column holds prose, or text under a name that a chat would use."""
    return any(
        leaf.fault
        and leaf.is_text
        and (leaf.fault.length > _PROSE or _MESSAGE.search(_spaced(name)))
        for key, column in table.columns.items()
        for name, leaf in column.leaves(key).items()
    )


def mention_sequence(table: Table, values: Mapping[str, Any], report: Report) -> None:
    """Say if rows that were taken to be unrelated seem to follow each other."""
    if not {"obs", "action"} <= values.keys():
        return
    obs = next(leaves(values["obs"]))[1][:_ROWS_TO_COMPARE]
    if len(obs) < 8 or obs.dtype.kind not in "iuf":
        return
    obs = np.nan_to_num(obs.reshape(len(obs), -1)[:, :256].astype(float), posinf=0, neginf=0)
    to_next, to_mean = np.abs(np.diff(obs, axis=0)).mean(), np.abs(obs - obs.mean(axis=0)).mean()
    if 2 * to_next < to_mean:
        report.note(
            f"{table.name} has no episode ids and no end flags, so each row became an episode, "
            "though the observations seem to follow each other. Name the ids, as in "
            'columns={"episode": "run"}, or pass episodic=False for one stream. If the rows are '
            'unrelated, pass columns={"episode": None}.'
        )


def refuse_text(
    table: Table, texts: Mapping[str, int], values: Mapping[str, Any], options: Options
) -> None:
    """Refuse a log that would lose most of itself. `texts` has the length of each one left out."""
    asked = options.format == "table" or options.mapping.given.keys() & {"obs", "action"}
    if not texts or asked or {"obs", "action"} <= values.keys():
        return
    numbers = sum(math.prod(array.shape[1:]) for _, array in leaves(values))
    is_prose = sum(length for length in texts.values() if length > _PROSE) > 8 * numbers
    is_talk = len(texts) >= len(values) or any(_MESSAGE.search(_spaced(name)) for name in texts)
    if is_prose or (is_talk and values.keys().isdisjoint(["obs", "action"])):
        first = next(iter(texts))
        raise FormatError(
            f"{table.name} is mostly text, in {listed(list(texts))}, which a buffer of steps would "
            f"leave out. {AGENT_LOG} To keep text in a buffer, name its columns, as in "
            f"columns={json.dumps({'obs': first}, ensure_ascii=False)}."
        )


def _main_columns(table: Table, used: Mapping[str, Selection], *fields: str) -> list[Column]:
    names = [name for field in fields if field in used for name in used[field].names]
    return [leaf for name in names for leaf in table.columns[name].leaves(name).values()]


def mention_dropped(
    table: Table, used: Mapping[str, Selection], rows: Array, remedy: str, report: Report
) -> None:
    """Say if `rows`, which gave only final observations, hold more than padding."""
    counts = {}
    for field in ("action", "reward"):
        cells = [c.values[rows[~c.missing[rows]]] for c in _main_columns(table, used, field)]
        held = [((c != 0) & (c == c)).any(axis=tuple(range(1, c.ndim))) for c in cells]
        counts[field] = max(map(np.count_nonzero, held), default=0)
    if not any(counts.values()):
        return
    if counts["action"]:  # Unless they are all 0, an action of 0 is a real one too.
        acted = ~_main_columns(table, used, "action")[0].missing[rows]
        report.leave_out("actions in the last rows of episodes", np.count_nonzero(acted))
    report.leave_out("rewards in the last rows of episodes", counts["reward"])
    report.note(f"A last row gives only the final observation. To make it a step, pass {remedy}.")


def mention_totals(
    table: Table, used: Mapping[str, Selection], rows: Array, report: Report
) -> None:
    """Say if the last row holds the sums of the others, in the reward and elsewhere."""

    def is_sum(column: Column) -> bool:
        if column.values.ndim != 1 or column.values.dtype.kind not in "iuf":
            return False
        above, last = column.values[rows[:-1]], column.values[rows[-1]]
        return bool(last and np.count_nonzero(above) > 1 and np.isclose(above.sum(), last, 1e-6, 0))

    if any(map(is_sum, _main_columns(table, used, "reward"))):
        columns = _main_columns(table, used, *ESSENTIAL)
        if 2 * sum(is_sum(c) or c.missing[rows[-1]] for c in columns) > max(len(columns), 2):
            report.note(
                f"{table.where(rows[-1])} holds the sums of the rows above it, and was read as a "
                "step. If it is a spreadsheet's totals, delete it."
            )
