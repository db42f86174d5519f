"""Holding what was read against the table, to say where the two may disagree."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from relive._trees import leaves
from relive.errors import FormatError
from relive.formats.report import Report
from relive.formats.tables.boundaries import Segments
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
    "truncated": _words("trunc|truncat(e|ed|ion)|time ?out|timed out|time ?limit"),
    "terminated": _words("term|terminal|terminat(e|ed|ion)|absorbing"),
    "done": _words("^d$|done|end|ended|finished|game ?over|last|final|reset"),
}
_OTHER_ENDS = _words("not ?done|non ?terminal|mask|discount|step type|continue|cont|alive")
_REWARD, _GAIN = _words("reward|rew|rwd"), _words("score|return|gain|payoff|cost|reinforcement")
_STATE, _NEXT = _words("obs|observation|state"), _words("next|new|prime|final|terminal|after|tp1")
_PAST = _words("prev|previous|last (action|reward|obs)")
_EPISODE = _words("episode|ep|traj|trajectory|demo|rollout|trial|run|game|session")
_SECOND = re.compile("[a-z]+ ?[12]")
_STREAM = re.compile(
    "(agent|player|worker|actor|environment|seed|run|trial|session|subject|participant|user)"
    "( id| idx| index)?"
)
_ACTION = re.compile("action [a-z ]+")
_ABOUT_ACTION = _words("prob|probability|logp|logit|log|mask|value|dist|space|name")
_TIME = re.compile("time|timestamp|time stamp")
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
            role = _likely_role(name, column, has_ends, used)
            if has_ends and "stream" not in used and _STREAM.fullmatch(_spaced(name)):
                role = "stream" if _parts_episodes(column, table, used) else role
            if role is not None and options.mapping.given.get(role) != []:
                found.setdefault(role, []).append(name)
    meanings = {
        "reward": "a reward",
        "next_obs": "a next observation",
        "episode": "an episode's id",
        "stream": "the id of agents or runs whose rows are mixed",
        "action": "an action",
    }
    for role, names in found.items():
        if role == "other ends":
            report.note(
                f"{listed(names)} may say where or how episodes end, and was not used so. If it "
                "does, make a column 'terminated' or 'done' from it."
            )
            continue
        what = meanings.get(role, "an end flag")
        if role == "message":
            role, what = re.sub(r"\W+", "_", names[0]), "a message"
        subject = "looks" if len(names) == 1 else "each look"
        advice = {role: names if role == "action" and names[1:] else names[0]}
        report.note(
            f"{listed(names)} {subject} like {what}, and was not used as one. To use it, pass "
            f"columns={json.dumps(advice, ensure_ascii=False)}."
        )


def mention_misnamed(used: Mapping[str, Selection], options: Options, report: Report) -> None:
    """Say if `columns=` has a key such as "dones", which makes a plain field and ends nothing."""
    given = options.mapping.given
    for field in given:
        role = usual_role(field)
        if role in (*FLAGS, "episode") and field in used and role not in {*used, *given}:
            report.note(
                f"'{field}' in columns= is a plain field, and ends no episode. If it should, "
                f"call it '{role}'."
            )


def _likely_role(
    name: str, column: Column, has_ends: bool, used: Mapping[str, Selection]
) -> str | None:
    words = _spaced(name)
    if column.missing.all() or _PAST.search(words):
        return None
    if _STATE.search(words) and (_NEXT.search(words) or usual_role(name) == "next_obs"):
        return "next_obs"
    if usual_role(name) == "obs" and _SECOND.fullmatch(words) and "next_obs" not in used:
        return "next_obs"
    if "action" not in used and _ACTION.fullmatch(words) and not _ABOUT_ACTION.search(words):
        return "action"
    if not has_ends and _EPISODE.search(words) and not _REWARD.search(words):
        is_id = column.is_text or column.values.dtype.kind in "iu"
        if is_id and column.values.ndim == 1 and not _FLAG_WORDS["done"].search(words):
            return "episode"
    if column.is_text:
        return "message" if _MESSAGE.search(words) else None
    if _REWARD.search(words) or ("reward" not in used and _GAIN.search(words)):
        return "reward"
    if column.values.size != len(column):
        return None
    if _OTHER_ENDS.search(words):
        # Beside ids or a single flag, its zeros may be what tells terminations from truncations.
        is_telling = used.keys().isdisjoint(["truncated", "start"]) and not column.values.all()
        return "other ends" if is_telling or not has_ends else None
    roles = (role for role, pattern in _FLAG_WORDS.items() if pattern.search(words))
    role = next(roles, usual_role(name))
    return role if role in FLAGS and np.isin(column.values, (0, 1)).all() else None


def _parts_episodes(column: Column, table: Table, used: Mapping[str, Selection]) -> bool:
    """Whether these ids differ within an episode's id or, without one, from row to row."""
    if column.values.ndim != 1 or column.values.dtype.kind not in "iu":
        return False
    episode = table.columns[used["episode"].names[0]].values if "episode" in used else None
    if episode is None or episode.ndim != 1:
        ids = column.values[:_ROWS_TO_COMPARE]
        return bool(2 * np.sum(np.diff(ids) != 0) > len(ids))
    rows = np.flatnonzero(~column.missing)
    rows = rows[np.argsort(episode[rows], kind="stable")]
    same = (np.diff(episode[rows]) == 0) & (np.diff(table.file_of_each_row()[rows]) == 0)
    return bool(np.diff(column.values[rows])[same].any())


def has_messages(table: Table) -> bool:
    """Whether some column holds prose, or text under a name that a chat would use."""
    return any(
        leaf.fault
        and leaf.is_text
        and (leaf.fault.length > _PROSE or _MESSAGE.search(_spaced(name)))
        for key, column in table.columns.items()
        for name, leaf in column.leaves(key).items()
    )


def follow_each_other(values: Mapping[str, Any]) -> bool:
    """Whether observations are much nearer to the next one than to their mean."""
    if not {"obs", "action"} <= values.keys():
        return False
    obs = next(leaves(values["obs"]))[1][:_ROWS_TO_COMPARE]
    if len(obs) < 8 or obs.dtype.kind not in "iuf":
        return False
    obs = np.nan_to_num(obs.reshape(len(obs), -1)[:, :256].astype(float), posinf=0, neginf=0)
    return bool(2 * np.abs(np.diff(obs, axis=0)).mean() < np.abs(obs - obs.mean(axis=0)).mean())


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


def mention_outcomes(
    table: Table, used: Mapping[str, Selection], kept: Array, dropped: Array, report: Report
) -> None:
    """Name the other columns, such as a success, that are set in none but the `dropped` rows."""
    names = [name for selection in used.values() for name in selection.names if len(dropped)]
    main = {name for field in ESSENTIAL if field in used for name in used[field].names}
    lost = []
    for name in (name for name in names if name not in main and not usual_role(name)):
        for dotted, column in table.columns[name].leaves(name).items():
            if column.values.dtype.kind in "biuf" and not column.fault:
                is_set = np.abs(column.values) > 0
                lost += [dotted] if is_set[dropped].any() and not is_set[kept].any() else []
    if lost:
        report.note(
            f"Left out the only values of {listed(lost)}: they are in the last rows of episodes, "
            "which give only final observations. To keep them, move them up by one row."
        )


def mention_lagging(
    table: Table, used: Mapping[str, Selection], segments: Segments, report: Report
) -> None:
    """Say if only the first action of each episode is padding, as in Dreamer's and DrQ's files."""
    actions = [c.values for c in _main_columns(table, used, "action") if c.values.dtype.kind == "f"]
    if not actions or "next_obs" in used or len(segments.final_rows) < 2:
        return
    firsts = segments.rows[np.append(True, segments.ends[:-1])]
    later = np.setdiff1d(segments.rows[:_ROWS_TO_COMPARE], firsts)
    if len(later) and not any(action[firsts].any() for action in actions):
        acted = (action[later].reshape(len(later), -1).any(axis=1) for action in actions)
        if reduce(np.logical_or, acted).all():
            report.note(
                "The action is 0 in each episode's first row, and only there. If a row holds the "
                "action and the reward that led to its observation, move them up by one row."
            )


def mention_disorder(table: Table, segments: Segments, report: Report) -> None:
    """Say if a clock runs backwards within an episode, as after a spreadsheet was sorted."""
    for name, column in table.columns.items():
        if _TIME.fullmatch(_spaced(name)) and column.values.ndim == 1:
            times, known = column.values[segments.rows], ~column.missing[segments.rows]
            within = ~segments.ends[:-1] & known[1:] & known[:-1]
            if times.dtype.kind in "iuf" and (times[1:] < times[:-1])[within].any():
                report.note(
                    f"'{name}' goes back within an episode, whose rows keep the order of the file. "
                    f"To go by it, pass columns={json.dumps({'step': name})}."
                )


def mention_unfilled(table: Table, used: Mapping[str, Selection], report: Report) -> None:
    """Say if the table ends in rows of zeros, as the arrays of a buffer that never filled do."""
    if "obs" not in used or len(table) < 3:
        return
    columns = _main_columns(table, used, *ESSENTIAL, "next_obs", "done", "terminated", "episode")
    if all(not c.fault and not c.missing[-2:].any() and not c.values[-2:].any() for c in columns):
        report.note(
            f"{table.name} ends in rows of nothing but zeros, which were read as steps. If they "
            "are the unused room of a buffer, delete them."
        )


def mention_resets(values: Mapping[str, Any], ends: Array, report: Report) -> None:
    """Say if episodes begin with a row that is no step, as under next-step autoreset."""
    firsts = np.flatnonzero(ends[:-1]) + 1
    if "reward" not in values or len(firsts) < 2:
        return
    unpaid = ~next(leaves(values["reward"]))[1].reshape(len(ends), -1).any(axis=1)
    only_there = np.count_nonzero(unpaid) == np.count_nonzero(unpaid[firsts]) > 2
    carried = _carried_over(values, firsts[:_ROWS_TO_COMPARE])
    if (only_there and unpaid[firsts].mean() > 0.5) or (
        len(carried) and unpaid[carried].all() and not unpaid.all()
    ):
        report.note(
            "Episodes that follow another begin with a row of no reward. If those rows are the "
            "resets of a vector environment, and no steps, delete them."
        )


def _carried_over(values: Mapping[str, Any], firsts: Array) -> Array:
    """Those of `firsts` that hold the final observation of the episode before, if most do."""
    if not {"obs", "next_obs"} <= values.keys():
        return firsts[:0]
    obs, following = (next(leaves(values[name]))[1] for name in ("obs", "next_obs"))
    if obs.shape != following.shape:
        return firsts[:0]
    carried: Array = firsts[(following[firsts - 1] == obs[firsts]).reshape(len(firsts), -1).all(1)]
    # Single numbers are equal by chance, but only a reset leads from several states to one.
    is_telling = np.size(obs[0]) > 1 or (
        len(np.unique(obs[carried])) > 1 == len(np.unique(following[carried]))
    )
    return carried if is_telling and 2 * len(carried) > len(firsts) else firsts[:0]


def mention_halves(table: Table, used: Mapping[str, Selection], report: Report) -> None:
    """Say if the second of an observation's two columns is the next row's first, as in s0, s1."""
    names = used["obs"].names if "obs" in used and "next_obs" not in used else []
    parts = [table.columns[name].values[:_ROWS_TO_COMPARE] for name in names]
    if len(parts) != 2 or parts[0].shape != parts[1].shape or len(table) < 3:
        return
    now, then = parts
    if np.mean(then[:-1] == now[1:]) > 0.5 + np.mean(then == now) / 2:
        report.note(
            f"'{names[1]}' looks like a next observation, and was not used as one. To use it, pass "
            f"columns={json.dumps({'obs': names[0], 'next_obs': names[1]}, ensure_ascii=False)}."
        )


@contextmanager
def minding_totals(
    table: Table, used: Mapping[str, Selection], rows: Array, report: Report
) -> Iterator[None]:
    """Say, in the warning or in an error, if the last row sums up the others."""

    def sums_up(column: Column) -> bool:
        if column.values.ndim != 1 or column.values.dtype.kind not in "iuf" or len(rows) < 3:
            return False
        above, last = column.values[rows[:-1]], column.values[rows[-1]]
        is_sum = np.count_nonzero(above) > 1 and np.isclose(above.sum(), last, 1e-6, 0)
        is_mean = last % 1 and last not in above and np.isclose(above.mean(), last, 1e-6, 0)
        return bool(last and (is_sum or is_mean))

    def fits(column: Column) -> bool:
        is_label = column.fault is not None and column.fault.row == rows[-1]
        return is_label or column.missing[rows[-1]] or sums_up(column)

    columns = _main_columns(table, used, *ESSENTIAL)
    with np.errstate(all="ignore"):
        is_totals = any(map(sums_up, _main_columns(table, used, "reward")))
        is_totals = is_totals and 2 * sum(map(fits, columns)) > max(len(columns), 2)
    del columns  # Their memory is freed as they are read.
    if not is_totals:
        yield
        return
    doubt = (
        f"{table.where(rows[-1])} holds the sums or the means of the rows above it. If it is a "
        "spreadsheet's totals, and no step, delete it."
    )
    report.note(doubt)
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{doubt} {error}") from None
