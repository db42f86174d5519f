"""Training rows as files that the `datasets` library loads with no options."""

import base64
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from relive._extras import require
from relive.formats.agents import parquet
from relive.formats.conversations.entries import Json
from relive.formats.conversations.images import media_type
from relive.formats.conversations.plain import is_unicode
from relive.formats.files.output import atomic_file

# `datasets` takes a file's schema from its first 10 MiB, and fails on a later row that differs.
_SCHEMA_BYTES = 4 << 20

_Path = tuple[str, ...]


def write_json_lines(rows: Iterable[Json], path: Path) -> int:
    """Write the rows in order, except that a late row of a new shape moves forward."""
    shapes: dict[_Path, set[Any]] = {}
    count = written = 0
    with atomic_file(path) as file, tempfile.TemporaryFile() as later:
        for row in map(_portable, rows):
            line = msgspec.json.encode(row) + b"\n"
            news = [_learn(value, (name,), shapes) for name, value in row.items()]
            (file if any(news) or written < _SCHEMA_BYTES else later).write(line)
            count, written = count + 1, written + len(line)
        later.seek(0)
        shutil.copyfileobj(later, file)
    return count


def _learn(value: Any, path: _Path, shapes: dict[_Path, set[Any]]) -> bool:
    """Add the shape of `value` to `shapes`, and say whether any of it was new."""
    known = shapes.setdefault(path, set())
    if value is None or len(known - {int, float}) > 1:  # Mixed shapes are loaded as free JSON.
        return False
    shape = frozenset(value) if isinstance(value, dict) else type(value)
    news = [shape not in known]
    known.add(shape)
    if isinstance(value, dict):
        news += [_learn(item, (*path, key), shapes) for key, item in value.items()]
    elif isinstance(value, list):
        news += [_learn(item, (*path, ""), shapes) for item in value]
    return any(news)


def write_parquet(rows: Iterable[Json], columns: Iterable[str], path: Path) -> int:
    """Write each message and tool as Arrow's JSON type, which keeps its own keys."""
    arrow = require("pyarrow", "parquet")
    image = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
    typed = {"label": arrow.bool_(), "images": arrow.list_(image)}
    kinds = {name: typed.get(name, arrow.list_(arrow.json_())) for name in columns}
    # With this, `datasets` decodes the images.
    features = {"info": {"features": {"images": [{"_type": "Image"}]}}}
    metadata = {"huggingface": msgspec.json.encode(features)} if "images" in kinds else None

    def encoded() -> Iterator[tuple[Json, int]]:
        for row in rows:
            images = row.pop("images", [])
            texts = {
                name: [msgspec.json.encode(_portable(item)).decode() for item in value]
                for name, value in row.items()
                if isinstance(value, list)
            }
            size = sum(len(item) for column in (images, *texts.values()) for item in column)
            files = {"images": [{"bytes": data, "path": ""} for data in images]}
            yield dict.fromkeys(kinds) | row | texts | files, size

    return parquet.write_rows(encoded(), arrow.schema(kinds, metadata), path)


def _portable(value: Any) -> Any:
    """`value` without what a tokenizer or the loader's JSON parser would stop at."""
    if isinstance(value, str):
        whole = is_unicode(value)
        return (
            value if whole else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        )
    if isinstance(value, dict):
        return {_portable(str(key)): _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_portable(item) for item in value]
    if isinstance(value, np.ndarray):
        return _portable(value.tolist())
    if isinstance(value, bytes):
        kind = media_type(value) or "application/octet-stream"
        return f"data:{kind};base64,{base64.b64encode(value).decode()}"
    if isinstance(value, int):
        return value if abs(value) < 2**63 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return None if value is None else str(value)
