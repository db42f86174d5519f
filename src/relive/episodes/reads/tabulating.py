"""Episodes' fields and tags as an Arrow table. Steps are never read."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from relive._extras import require
from relive.episodes.database.backend import Row
from relive.episodes.database.fetching import HEADER_DATA
from relive.episodes.database.sql import Query, statement
from relive.episodes.database.tables import episodes
from relive.episodes.encoding import codec, keys
from relive.episodes.episode import FIELDS
from relive.episodes.filters.fields import COLUMNS, FLAGS, LABELS, REALS
from relive.episodes.filters.selection import Plan, Selection
from relive.errors import ArgumentError

_BUILT_IN = tuple(name for name in FIELDS if name not in ("tags", "steps"))


def column_names(columns: object) -> list[str] | None:
    if columns is None:
        return None
    if not isinstance(columns, list | tuple) or not all(isinstance(it, str) for it in columns):
        raise ArgumentError(
            f"columns must be a list of names such as ['task', 'reward'], not {columns!r:.60}."
        )
    return list(columns)


@statement
def _rows(plan: Plan, columns: tuple[str, ...], with_header: bool) -> Query:
    last = HEADER_DATA if with_header else sa.null()
    query = sa.select(*(episodes.c[name] for name in columns), last).select_from(episodes)
    return query.where(*plan.where()).order_by(episodes.c.seq)


def _stored_columns(wanted: list[str] | None) -> tuple[str, ...]:
    return tuple(name for name in COLUMNS if wanted is None or name in wanted)


def fetch(selection: Selection, wanted: list[str] | None) -> list[Row]:
    """For each match its `_stored_columns`, then its header if that is needed."""
    for name in wanted or ():
        if name != "tags":
            selection.names.of_episodes(selection.tx, name, "columns")
    with_header = wanted is None or not set(wanted).issubset(COLUMNS)
    plan, values = selection.in_sql()
    return selection.tx.rows(_rows(plan, _stored_columns(wanted), with_header), **values)


def table(rows: list[Row], wanted: list[str] | None) -> Any:
    arrow = require("pyarrow", "parquet")
    columns = {}
    for place, name in enumerate(_stored_columns(wanted)):
        values = [row[place] for row in rows]
        if name == "id":
            columns[name] = _array(list(map(keys.decode, values)), arrow.string())
        else:
            numbers = arrow.array(values, arrow.float64() if name in REALS else arrow.int64())
            columns[name] = numbers.cast(arrow.bool_()) if name in FLAGS else numbers

    # The members of a group often have one header, which is decoded once.
    places: dict[bytes | None, int] = {}
    order = np.array([places.setdefault(row[-1], len(places)) for row in rows], np.int64)
    headers = [{} if data is None else _flat_header(data) for data in places]
    tags = sorted(set().union(*headers).difference(LABELS))
    names = [*_BUILT_IN, *tags] if wanted is None else _expanded(wanted, tags)
    for name in names:
        if name not in columns:
            values = [header.get(name) for header in headers]
            columns[name] = _array(values, arrow.string() if name in LABELS else None).take(order)
    return arrow.table({name: columns[name] for name in names})


def _flat_header(data: bytes) -> dict[str, Any]:
    ((task, group, tags),) = codec.unpack(data, 1)
    return _flatten(tags, "", {"task": task, "group": group})


def _flatten(tags: dict[Any, Any], prefix: str, found: dict[str, Any]) -> dict[str, Any]:
    for name, value in tags.items():
        if type(value) is dict:
            _flatten(value, f"{prefix}{name}.", found)
        elif value is not None:
            found[f"{prefix}{name}"] = value.tolist() if type(value) is np.ndarray else value
    return found


def _expanded(wanted: list[str], tags: list[str]) -> list[str]:
    """`wanted`, with a dict's dotted keys in place of its name."""
    names = []
    for given in wanted:
        name = given.removeprefix("tags.")
        inside = [tag for tag in tags if tag == name or tag.startswith(f"{name}.")]
        names += tags if given == "tags" else inside or [name]
    return names


def _array(values: Sequence[Any], if_empty: Any) -> Any:
    """The values in Arrow's type for them if it holds them exactly, else as JSON text."""
    arrow = require("pyarrow", "parquet")
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return arrow.nulls(len(values), if_empty)
    if kinds == {list}:
        kinds = {type(item) for value in values for item in value or ()} - {type(None)}
    elif list in kinds:
        kinds = {list}
    if kinds <= {int, float} or kinds in ({bool}, {str}, {bytes}):
        try:
            return arrow.array(values)
        except (arrow.ArrowInvalid, OverflowError, UnicodeEncodeError):
            pass  # a huge whole number, or half of a surrogate pair
    return arrow.array([None if value is None else _json(value) for value in values])


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=_for_json)
    return text.encode(errors="backslashreplace").decode()  # JSON's own escape for a surrogate


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value) if isinstance(value, complex) else f"<image {value.width}x{value.height}>"
