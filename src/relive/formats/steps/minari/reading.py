"""Reading a data set in HDF5, Arrow or Parquet, an episode at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relive._extras import require
from relive._trees import KeyPath, dotted, leaves, nest
from relive.errors import ArgumentError, FormatError
from relive.formats.files.hdf5 import hdf5_tree, members, open_hdf5
from relive.formats.files.progress import Bar
from relive.formats.files.sources import Source, blamed, natural_order
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.steps import parquet
from relive.formats.tables import arrow
from relive.formats.tables.arrays import table_of
from relive.formats.tables.columns import Array, Table, take
from relive.formats.tables.jpeg import is_jpeg, pixels_of
from relive.formats.tables.loading import Steps, count_ends
from relive.formats.tables.options import Options

MAIN_FILE = "main_data.hdf5"
KEEPS_TEXT = "relive_keeps_text"
"""Set in the metadata of the data sets that relive writes, so that their texts read back."""

_FIELDS = {"rewards": "reward", "terminations": "terminated", "truncations": "truncated"}
_KEYS = {"observations": "obs", "actions": "action", **_FIELDS, "infos": "infos"}
_NAMES = {"next_obs": "next_observations", **{field: key for key, field in _KEYS.items()}}


def is_minari(folder: Path) -> bool:
    """Whether `folder` is a Minari data set, or the `data` folder of one."""
    return any(
        (data / "metadata.json").is_file()
        and any((data / name).exists() for name in (MAIN_FILE, "0"))
        for data in (folder / "data", folder)
    )


def claims(probe: Probe) -> bool:
    return "episode_0/terminations" in probe.paths or is_minari(probe.source.path)


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table | Steps]:
    """An episode at a time, from a data set's folder or from its HDF5 file."""
    source = probe.source
    if options.time_limit is not None or not options.episodic:
        raise ArgumentError(
            f"{source} is a Minari data set, which says how its episodes end. "
            "Drop time_limit and episodic, or use transform."
        )
    data = source.path.parent if source.path.is_file() else source.path
    data = data / "data" if (data / "data" / "metadata.json").is_file() else data
    main = source if source.path.is_file() else Source(data / MAIN_FILE)
    with blamed(data / "metadata.json"):
        described = (data / "metadata.json").is_file()
        metadata = dict(json.loads((data / "metadata.json").read_bytes())) if described else {}
        total = int(metadata.get("total_episodes", 0))
        spaces = [
            json.loads(metadata.get(f"{name}_space", "{}")) for name in ("observation", "action")
        ]
    episodes = _from_hdf5(main, report) if main.path.is_file() else _from_arrow(data)
    kept = {name: metadata[name] for name in ("dataset_id", "env_spec") if name in metadata}
    keeps_text = bool(options.mapping.given or metadata.get(KEEPS_TEXT))
    decoder, count = _Decoder(spaces, options.transitions, keeps_text, report), 0
    with Bar("Reading", total or None) as bar:
        for origin, episode in episodes:
            with blamed(origin):
                fields = decoder.fields(episode)
            if options.mapping.given:
                arrays = {_NAMES[name]: value for name, value in fields.items()}
                yield table_of(arrays, origin, options, report, is_episode=True)
            else:
                yield _steps(fields, origin, kept, report)
            count += 1
            bar.advance()
    if count < total:
        raise FormatError(f"{source} is incomplete: it has {count:,} of its {total:,} episodes.")


def _steps(fields: dict[str, Any], origin: str, metadata: dict[str, Any], report: Report) -> Steps:
    last = np.arange(len(fields["reward"])) == len(fields["reward"]) - 1
    steps = Steps(fields, np.zeros(len(last), np.int64), last, origin, {}, metadata)
    for name in fields:
        report.use(name, "observations" if name == "next_obs" else _NAMES[name])
    count_ends(steps, report)
    return steps


def _from_hdf5(source: Source, report: Report) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_hdf5(source) as file:
        groups = members(file, report)
        for name in sorted(groups, key=natural_order):
            if name.startswith("episode_"):
                yield f"{source}, {name}", hdf5_tree(groups.pop(name), report)
            else:
                report.note(f"Left out '{name}': it belongs to no episode.")


def _from_arrow(data: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """In these files every column has a row for the final observation, as padding."""
    pa = require("pyarrow", "parquet")
    for folder in sorted((p for p in data.iterdir() if p.name.isdigit()), key=natural_order):
        with blamed(folder):
            batches: list[Any] = []
            for path in sorted(folder.glob("part-*"), key=natural_order):
                with pa.OSFile(str(path)) as file:
                    batches += parquet.batches_of(file)[1]
            table = pa.Table.from_batches(batches)
            episode = {
                field.name: _arrow_tree(column.combine_chunks(), field)
                for field, column in zip(table.schema, table.columns, strict=True)
            }
            for name in ("actions", *_FIELDS):
                episode[name] = take(episode[name], slice(-1))
        yield str(folder), episode


def _arrow_tree(array: Any, field: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        parts = zip(array.type, array.flatten(), strict=True)
        return {child.name: _arrow_tree(part, child) for child, part in parts}
    if pa.types.is_binary(array.type):
        frames = np.empty(len(array), object)
        for row, frame in enumerate(array.to_pylist()):
            frames[row] = np.frombuffer(frame or b"", np.uint8)
        return frames
    if pa.types.is_string(array.type):
        return array.fill_null("").to_numpy(zero_copy_only=False)
    column = arrow.column_of(array)
    if column.fault:
        return np.full(len(array), "")
    if (shape := (field.metadata or {}).get(b"shape")) is not None:
        return column.values.reshape(len(array), *map(int, filter(None, shape.split(b","))))
    return column.values


class _Decoder:
    """Gives every episode the fields of the first."""

    def __init__(
        self, spaces: list[Any], transitions: bool, keeps_text: bool, report: Report
    ) -> None:
        self._spaces, self._transitions, self._report = spaces, transitions, report
        self._keeps_text = keeps_text
        self._infos: dict[KeyPath, Array] | None = None

    def fields(self, episode: dict[str, Any]) -> dict[str, Any]:
        for key in episode:
            if key not in _KEYS:
                self._report.note(f"Left out '{key}': Minari has no such key.")
        flags = {new: np.reshape(episode[old], -1) for old, new in _FIELDS.items()}
        steps = len(flags["reward"])
        obs = self._value(episode["observations"], self._spaces[0], "obs")
        action = self._value(episode["actions"], self._spaces[1], "action")
        is_short = steps > 0 and obs is not None and len(next(leaves(obs))[1]) == steps
        for tree, rows in ((obs, steps + 1 - is_short), (action, steps), (flags, steps)):
            if tree is not None and any(len(array) != rows for _, array in leaves(tree)):
                raise ValueError(f"its arrays do not all fit its {steps:,} rewards")
        following = np.minimum(np.arange(steps) + 1, steps - 1) if is_short else slice(1, None)
        fields = {
            "obs": None if obs is None else take(obs, slice(steps)),
            "action": action,
            "reward": flags["reward"],
            "next_obs": None if obs is None or not self._transitions else take(obs, following),
            "terminated": flags["terminated"].astype(bool),
            "truncated": flags["truncated"].astype(bool),
            "infos": self._step_infos(episode.get("infos", {}), steps) or None,
        }
        fields = {name: value for name, value in fields.items() if value is not None}
        return self._without_final(fields) if is_short and self._transitions else fields

    def _without_final(self, fields: dict[str, Any]) -> dict[str, Any]:
        """An episode that lacks its final observation, which only a termination can do without."""
        self._report.note(
            "Some episodes lack their final observation. Where one terminates, its last next_obs "
            "repeats obs. To keep every step of the others, pass transitions=False."
        )
        if not fields["terminated"][-1]:
            self._report.leave_out("last steps without a next observation")
            fields = take(fields, slice(-1))
            fields["truncated"][-1:] = True
        return fields

    def _value(self, stored: Any, space: dict[str, Any], name: str) -> Any:
        """The arrays of one space, or None if it holds only text."""
        if isinstance(stored, dict):
            return self._container(stored, space, name)
        shape = tuple(space.get("shape", stored.shape[1:]))
        is_encoded = len(stored) and len(shape) != 1 and is_jpeg(stored[0])
        if is_encoded and stored[0].size != np.prod(shape or -1):
            return pixels_of(stored)
        if not self._takes(stored):
            self._report.note(f"Left out '{name}': it holds text.")
            return None
        if space.get("type") == "MultiDiscrete":
            shape = np.shape(space["nvec"])
        elif space.get("type") == "MultiBinary":
            shape = tuple(np.atleast_1d(space["n"]))
        return stored.reshape(len(stored), *shape)

    def _takes(self, array: Array) -> bool:
        is_text = array.dtype == object and all(isinstance(cell, str) for cell in array.flat)
        return array.dtype.kind in "biuf" or (is_text and self._keeps_text)

    def _container(self, stored: dict[str, Any], space: dict[str, Any], name: str) -> Any:
        is_tuple = space.get("type") == "Tuple" or all(k.startswith("_index_") for k in stored)
        subspaces = space.get("subspaces", {})
        subspaces = dict(enumerate(subspaces)) if isinstance(subspaces, list) else subspaces
        keyed = {int(k.removeprefix("_index_")) if is_tuple else k: v for k, v in stored.items()}
        values = {
            key: value
            for key in sorted(keyed)
            if (value := self._value(keyed[key], subspaces.get(key, {}), f"{name}.{key}"))
            is not None
        }
        return (tuple(values.values()) if is_tuple else values) or None

    def _step_infos(self, stored: Any, steps: int) -> Any:
        """The infos that came with each step. Those of the reset, if any, are the first row."""
        found = {
            path: array[len(array) - steps :]
            for path, array in leaves(stored)
            if self._takes(array) and array.shape[:1] in ((steps,), (steps + 1,))
        }
        if self._infos is None:
            self._infos = {path: array[:0] for path, array in found.items()}
        for path, _ in leaves(stored):
            if path not in self._infos:
                self._report.note(
                    f"Left out 'infos.{dotted(path)}': it is not a number for each step "
                    "from the first episode on."
                )
        for path in self._infos.keys() - found.keys():
            self._report.note(f"'infos.{dotted(path)}' became 0 in the episodes that lack it.")
        return nest(
            (path, found[path] if path in found else blank(like, steps))
            for path, like in self._infos.items()
        )


def blank(like: Array, rows: int) -> Array:
    """Rows of zeros, or of empty text."""
    return np.full((rows, *like.shape[1:]), "" if like.dtype == object else 0, like.dtype)
