"""JSON with a batch of columns in each record, as RLlib writes it; and its packed Parquet."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from relive.errors import FormatError
from relive.formats.entries import StepFormat
from relive.formats.files.records import Record, json_records
from relive.formats.files.sources import Source
from relive.formats.probe import Probe
from relive.formats.report import Report
from relive.formats.tables.cells import from_values
from relive.formats.tables.columns import Table
from relive.formats.tables.mapping import ColumnMapping, key_of
from relive.formats.tables.options import Options

_RLLIB_TYPES = ("SampleBatch", "MultiAgentBatch")
_PACKED = "BCJNG"  # The start of an LZ4 frame, in Base64.
_PLURALS = ("rewards", "rews", "dones", "terminals", "terminations", "terminateds")


def claims(probe: Probe) -> bool:
    """Whether a record holds many steps, as its lists of ids, flags or rewards show."""
    lists = {name: cells for name, cells in probe.record.items() if isinstance(cells, list)}
    return probe.record.get("type") in _RLLIB_TYPES or any(
        key_of(name) in _PLURALS
        or (len(cells) > 1 and probe.role(name) in ("episode", "step", "terminated", "done"))
        for name, cells in lists.items()
    )


def read(probe: Probe, options: Options, report: Report) -> Iterator[Table]:
    """A batch without episode ids is an episode, and may have one more observation than steps."""
    source, mapping = probe.source, options.mapping
    for number, record in enumerate(json_records(source)):
        value = record.value
        policies = value.get("policy_batches") if isinstance(value, dict) else None
        for batch in policies.values() if isinstance(policies, dict) else [value]:
            if not isinstance(batch, dict):
                raise FormatError(f"{record.where} is not a JSON object of columns.")
            cells = _columns_of(batch, record, number, mapping, report)
            columns = {
                name: from_values(column, mapping.use(name)) for name, column in cells.items()
            }
            rows = len(next(iter(cells.values())))
            yield Table(columns, [str(source)], np.full(rows, record.line))


def _columns_of(
    batch: dict[str, Any], record: Record, number: int, mapping: ColumnMapping, report: Report
) -> dict[str, list[Any]]:
    roles = {name: mapping.role(name) for name in batch if name != "type"}
    lists = {name: batch[name] for name in roles if isinstance(batch[name], list)}
    counts = [len(lists[name]) for name in lists if roles[name] in ("reward", "action")]
    if not counts:
        raise FormatError(f"{record.where} has no list of actions or rewards.")
    steps = counts[0]
    rows = steps + any(len(lists[name]) == steps + 1 for name in lists if roles[name] == "obs")
    cells = {}
    for name, role in roles.items():
        if name in lists and len(lists[name]) in (steps, rows if role == "obs" else steps):
            padding = lists[name][-1:] if role in ("episode", "stream") else [None]
            cells[name] = lists[name] + padding * (rows - len(lists[name]))
        elif name in lists and role is None:
            report.note(f"Left out '{name}': its length is not that of the rewards.")
        elif name in lists:
            raise FormatError(f"{record.where}: '{name}' has {len(lists[name])} rows, not {steps}.")
        elif role in ("obs", "next_obs") and isinstance(batch[name], str):
            raise FormatError(
                f"{record.where}: '{name}' is a compressed pickle, which relive does not read. "
                "Have RLlib write the data with output_compress_columns=[]."
            )
        elif role in ("episode", "stream") or role is None:
            cells[name] = [batch[name]] * rows
        else:
            raise FormatError(f"{record.where}: '{name}' must be a list with a row for each step.")
    if "agent_index" in cells and "stream" not in mapping.given:
        cells = {name: column for name, column in cells.items() if roles[name] != "stream"}
        cells["stream"] = cells.pop("agent_index")
    if "episode" not in roles.values():
        cells["episode"] = [number] * rows
    return cells


def refuse_packed(batch: Any, source: Source, mapping: ColumnMapping) -> None:
    """Refuse an Arrow batch of RLlib's, if it holds Python objects in place of numbers."""
    names = batch.schema.names
    is_packed = names == ["item"] and isinstance(batch["item"][0].as_py(), bytes)
    for name, column in zip(names, batch.columns, strict=True):
        if mapping.role(name) in ("obs", "next_obs", "action") and "string" in str(column.type):
            is_packed |= str(column[0].as_py()).startswith(_PACKED)
    if is_packed:
        raise FormatError(
            f"{source} holds RLlib's packed episodes or compressed pickles, which relive does not "
            "read. Have RLlib write plain columns, with config.offline_data("
            "output_write_episodes=False, output_compress_columns=[])."
        )


FORMAT = StepFormat("rllib", claims, read)
