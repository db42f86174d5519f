"""A saved `ShardedBuffer`: an ordinary snapshot for each shard, and a manifest written last."""

import contextlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

from relive._disk import sync_file, sync_folder
from relive._migration import Format, NewerFormat
from relive._trees import by_name
from relive.errors import FormatError, StorageError
from relive.integrations.ray._arguments import MANIFEST, checked_limits
from relive.integrations.ray._spec import Sampler, Spec, new_token
from relive.steps import Field, Prioritized, Uniform

_NAME = "relive-shards"
_MAX_BYTES = 2**24
_OWN_NAME = re.compile(rf"(?:shard-\d+-|{re.escape(MANIFEST)}\.)([0-9a-f]{{16}})(?:\.part)?")


def _add_quality(manifest: dict[str, Any]) -> None:
    """Version 2 has fields of JPEG, with a `quality`, and of text."""
    for field in manifest["fields"].values():
        field["quality"] = None


FORMAT = Format([_add_quality])


def shard_folder(folder: Path, lineage: str, index: int) -> Path:
    return folder / f"shard-{index}-{lineage}"


def write(folder: Path, spec: Spec, sampler: Sampler) -> None:
    """Finish a save whose shards are written, and delete those of the buffer that it replaces."""
    for index in range(spec.shards):
        if not shard_folder(folder, spec.lineage, index).is_dir():
            raise StorageError(
                f"Shard {index} saved to {folder} on its own node, where this process cannot see "
                "it. Choose a folder that every node mounts at the same path."
            )
    replaced = _replaced(folder)
    manifest = {
        "format": _NAME,
        "version": FORMAT.version,
        "lineage": spec.lineage,
        "shards": spec.shards,
        "capacity": spec.capacity,
        "max_episodes": spec.max_episodes,
        "prioritized": [sampler.alpha, sampler.beta, sampler.eps]
        if isinstance(sampler, Prioritized)
        else None,
        "fields": {name: _as_json(field) for name, field in by_name(spec.fields or {}).items()},
    }
    draft = folder / f"{MANIFEST}.{new_token()}.part"
    try:
        draft.write_text(json.dumps(manifest))
        sync_file(draft)
        draft.replace(folder / MANIFEST)
        sync_folder(folder)  # Before the shards that the old manifest names are deleted.
        sync_folder(folder.parent)
    except OSError as error:
        raise StorageError(f"Cannot write to {folder}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)
    if replaced and replaced["lineage"] != spec.lineage:
        for index in range(replaced["shards"]):
            shutil.rmtree(shard_folder(folder, replaced["lineage"], index), ignore_errors=True)


def prepare(folder: Path, lineage: str) -> None:
    """Refuse a newer format, and delete what another buffer's interrupted save left."""
    replaced = _replaced(folder)
    if replaced is None and (folder / MANIFEST).exists():
        return  # The shards of a damaged manifest may be sound.
    in_use = (lineage, replaced and replaced["lineage"])
    for path in folder.glob("*"):
        if (name := _OWN_NAME.fullmatch(path.name)) and name[1] not in in_use:
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _replaced(folder: Path) -> dict[str, Any] | None:
    """The manifest that a save would replace, if it can be read. A newer format is refused."""
    try:
        return read(folder)
    except NewerFormat:
        raise
    except (FormatError, StorageError):
        return None


def read(folder: Path) -> dict[str, Any]:
    """The settings in a manifest, as arguments of `Spec`."""
    path = folder / MANIFEST
    try:
        if not folder.exists():
            raise FileNotFoundError("the folder does not exist")
        if not path.exists():
            raise FormatError(
                f"{folder} is not a saved ShardedBuffer: {MANIFEST} is missing. "
                "Load a single buffer's snapshot with relive.load."
            )
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES)
    except OSError as error:
        raise StorageError(f"Cannot read {folder}: {error}.") from error
    try:
        return _settings(json.loads(text), folder)
    except NewerFormat:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"{folder} is damaged: {MANIFEST} cannot be read ({error!r}).") from error


def _settings(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    FORMAT.migrate(manifest, manifest["version"], str(folder))
    if manifest["format"] != _NAME or not re.fullmatch("[0-9a-f]{16}", manifest["lineage"]):
        raise ValueError("it is not a manifest")
    prioritized = manifest["prioritized"]
    return {
        "lineage": manifest["lineage"],
        "sampler": Uniform() if prioritized is None else Prioritized(*prioritized),
        "fields": {name: Field(**field) for name, field in manifest["fields"].items()},
        **checked_limits(manifest["capacity"], manifest["shards"], manifest["max_episodes"]),
    }


def _as_json(field: Field) -> dict[str, Any]:
    return {**vars(field), "dtype": None if field.dtype is None else field.dtype.name}
