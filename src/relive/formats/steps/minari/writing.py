"""Writing a data set that `minari.load_dataset` takes."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from relive._extras import require
from relive._trees import KeyPath, by_name, leaves, nest, tree_map
from relive.errors import ArgumentError
from relive.formats.files.drafts import atomic_path, clear_leftovers
from relive.formats.files.progress import Bar
from relive.formats.report import Report
from relive.formats.steps.minari.reading import KEEPS_TEXT, MAIN_FILE, blank, is_minari
from relive.formats.tables.export import Export
from relive.formats.tables.loading import episode_rows, flagged, mention_lost_starts

WRITTEN_VERSION = "0.5.4"

_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
_NOT_IN_HDF5 = re.compile("[\0\ud800-\udfff]")


def write(export: Export, path: Path, report: Report, dataset_id: str | None = None) -> None:
    """Write `path`/data in HDF5. Fields that Minari has no name for go into `infos`."""
    h5py = require("h5py", "hdf5")
    export.refuse_complex("Minari")
    clear_leftovers(path.resolve().parent)  # That may put back a folder at `path`.
    _check_writable(export, path)
    name = re.sub(r"[^-\w]", "-", path.absolute().name)
    dataset_id = dataset_id or (name if _ID.fullmatch(name) else f"{name}-v0")
    if not _ID.fullmatch(dataset_id):
        raise ArgumentError(f"dataset_id must be like 'group/name-v0', not {dataset_id!r}.")
    mention_lost_starts(export.episode, export.step, report)
    episodes, seen = episode_rows(export.episode), dict[KeyPath, set[Any]]()
    with atomic_path(path) as draft, Bar("Writing", len(export.ids)) as bar:
        (draft / "data").mkdir(parents=True)
        with h5py.File(draft / "data" / MAIN_FILE, "w", track_order=True) as file:
            for number, rows in enumerate(episodes):
                episode = _episode(export.read(export.ids[rows]), export.cut[rows[-1]], report)
                group = file.create_group(f"episode_{number}")
                group.attrs.update(id=number, total_steps=len(rows))
                for keys, array in leaves(episode):
                    parts = (
                        f"_index_{k}" if isinstance(k, int) else k.replace("/", ".") for k in keys
                    )
                    is_text = array.dtype == object
                    dtype = h5py.string_dtype() if is_text else None
                    group.create_dataset("/".join(parts), data=array, dtype=dtype)
                    if is_text or (array.dtype == np.int64 and array.ndim == 1):
                        extremes = array.flat if is_text else (int(array.min()), int(array.max()))
                        seen.setdefault(keys, set()).update(extremes)
                bar.advance(len(rows))
        metadata = {
            "dataset_id": dataset_id,
            "minari_version": WRITTEN_VERSION,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            KEEPS_TEXT: True,
            "total_episodes": len(episodes),
            "total_steps": len(export.ids),
            "dataset_size": round((draft / "data" / MAIN_FILE).stat().st_size / 1e6, 1),
            "observation_space": json.dumps(_space(export.sample["obs"], ("observations",), seen)),
            "action_space": json.dumps(_space(export.sample["action"], ("actions",), seen)),
        }
        (draft / "data" / "metadata.json").write_text(json.dumps(metadata))


def _check_writable(export: Export, path: Path) -> None:
    if absent := [n for n in ("obs", "action", "reward", "next_obs") if n not in export.sample]:
        raise ArgumentError(
            f"Minari needs the fields obs, action, reward and next_obs, and the buffer has no "
            f"{' or '.join(absent)}. Write Parquet, CSV or NPZ instead."
        )
    reward = export.sample["reward"]
    if not isinstance(reward, np.ndarray) or np.prod(reward.shape[1:]) != 1:
        raise ArgumentError("Minari needs one reward for each step. Write Parquet or NPZ instead.")
    for name, array in by_name(export.sample).items():
        texts = set(export.stored(name, export.ids).flat) if array.dtype == object else ()
        is_list = array.ndim > 1 and name.split(".")[0] in ("obs", "action")
        if texts and (is_list or any(map(_NOT_IN_HDF5.search, texts))):
            raise ArgumentError(
                f"Minari cannot hold '{name}': it has no space for a list of texts, and no text "
                "with a NUL or a lone surrogate. Write Parquet instead."
            )
    replaceable = path.is_dir() and {child.name for child in path.iterdir()} <= {"data"}
    if path.exists() and not (replaceable and (is_minari(path) or not any(path.iterdir()))):
        raise ArgumentError(
            f"{path} holds something other than a Minari data set. Choose a new folder."
        )


def _episode(fields: dict[str, Any], is_cut: bool, report: Report) -> dict[str, Any]:
    """An episode in Minari's terms, in which a cut or an open end is a truncation."""
    steps = len(fields["reward"])
    if not is_cut and not flagged(fields, steps)[-1]:
        report.note("Episodes that had not ended were written as truncated.")
    unset = np.zeros(steps, bool)
    truncated = fields.pop("truncated", unset).reshape(-1) != 0
    if "terminated" in fields:
        terminated = fields.pop("terminated").reshape(-1) != 0
    else:
        terminated = (fields.pop("done", unset).reshape(-1) != 0) & ~truncated
    truncated[-1] |= not terminated[-1]
    pairs = zip(leaves(fields.pop("obs")), leaves(fields.pop("next_obs")), strict=True)
    episode = {
        "observations": nest((p, np.concatenate([x, y[-1:]])) for (p, x), (_, y) in pairs),
        "actions": fields.pop("action"),
        "rewards": fields.pop("reward").reshape(-1),
        "terminations": terminated,
        "truncations": truncated,
    }
    if isinstance(fields.get("infos"), dict) and not fields["infos"].keys() & fields.keys():
        fields.update(fields.pop("infos"))
    with_reset = tree_map(lambda x: np.concatenate([blank(x, 1), x]), fields)
    return {**episode, "infos": with_reset}


def _space(node: Any, path: KeyPath, seen: dict[KeyPath, set[Any]]) -> Any:
    """The widest space of each dtype, or one just wide enough for the counts or texts `seen`."""
    if isinstance(node, dict):
        subspaces = {k.replace("/", "."): _space(v, (*path, k), seen) for k, v in node.items()}
        return {"type": "Dict", "subspaces": subspaces}
    if isinstance(node, tuple):
        parts = [_space(part, (*path, index), seen) for index, part in enumerate(node)]
        return {"type": "Tuple", "subspaces": parts}
    values = seen.get(path, set())
    if node.dtype == object:
        letters, longest = "".join(sorted(set().union(*values))), max(map(len, values), default=0)
        return {"type": "Text", "min_length": 0, "max_length": longest, "charset": letters}
    if values and (count := max(values) - min(values) + 1) < 2**31:
        return {"type": "Discrete", "dtype": "int64", "start": min(values), "n": count}
    dtype, shape = node.dtype, node.shape[1:]
    bounds: tuple[Any, Any] = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = (np.full(shape, bound, dtype).tolist() for bound in bounds)
    return {"type": "Box", "dtype": dtype.name, "shape": shape, "low": low, "high": high}
