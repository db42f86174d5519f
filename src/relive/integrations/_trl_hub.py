"""Keeps the rollouts, which hold every prompt, out of what Transformers uploads to the Hub."""

from pathlib import Path

from relive.errors import ArgumentError, StorageError

PUBLIC, PRIVATE = "rollouts.db", "_rollouts.db"
_NOT_UPLOADED = ("_", "checkpoint-")


def default_store(output_dir: Path) -> Path:
    return output_dir / (PRIVATE if (output_dir / PRIVATE).exists() else PUBLIC)


def hide_default_store(output_dir: Path) -> None:
    """Rename the store, which is one file once its last handle has closed."""
    if (output_dir / f"{PUBLIC}-wal").exists():
        raise StorageError(
            f"{output_dir / PUBLIC} must become {PRIVATE}, or it would be uploaded to the Hub, "
            "but it is open elsewhere. Close the other handle or the viewer."
        )
    (output_dir / PUBLIC).rename(output_dir / PRIVATE)


def refuse_uploaded_stores(output_dir: Path, store: Path | None) -> None:
    """Neither this run's store nor one that an earlier run has left may lie in the upload."""
    for path in filter(None, (store and store.resolve(), output_dir / PUBLIC)):
        inside = path.is_relative_to(output_dir) and path.exists()
        if inside and not str(path.relative_to(output_dir)).startswith(_NOT_UPLOADED):
            raise ArgumentError(
                f"{path} would be uploaded to the Hub, with every prompt in it. "
                "Move it out of output_dir, or give it a name that starts with _."
            )
