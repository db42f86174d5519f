"""A SQLite connection whose locks survive a copy of its folder.

SQLite's locks belong to the process, which loses them all when it closes any descriptor of the
file, as a checkpoint uploader does. Another process would then delete the log, or write at the same
time. So the locks that matter are held a second time, in a kind that belongs to the descriptor.
Only Linux has that kind.
"""

import os
import sqlite3
import struct
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

if sys.platform == "linux":
    import fcntl

# Where SQLite says "I have this open", as (start, length): in the database and in the log's index.
_OPEN_MARKS = {"": (0x4000_0002, 510), "-shm": (128, 1)}

_MOUNTS = Path("/proc/self/mountinfo")
_NETWORK_DISKS = (
    *("nfs", "cifs", "smb", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "afs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.gcsfuse", "fuse.s3fs", "fuse.rclone", "fuse.juicefs"),
)

# One set of marks for each file, since closing a second would drop this process's own locks.
_marks: dict[tuple[int, int], tuple[ExitStack, set[int]]] = {}
_marks_lock = threading.RLock()


class Connection(sqlite3.Connection):
    _file: tuple[int, int] | None = None
    _log: int | None = None

    def protect(self, path: str) -> None:
        """Call once SQLite has opened the log. Without a log there is nothing to protect."""
        if sys.platform != "linux" or self._file is not None:
            return
        try:
            self._log = os.open(f"{path}-wal", os.O_RDONLY)
            status = os.stat(path)  # noqa: PTH116
            file = status.st_dev, status.st_ino
            with _marks_lock:
                if file not in _marks:
                    _marks[file] = _mark_as_open(path), set()
                _marks[file][1].add(id(self))
                self._file = file
        except OSError:
            self._close_log()

    def lock_writers_out(self, timeout: float) -> None:
        if sys.platform != "linux" or self._log is None:
            return
        deadline = time.monotonic() + timeout
        while True:
            try:
                fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    error = sqlite3.OperationalError("database is locked")
                    error.sqlite_errorcode = sqlite3.SQLITE_BUSY
                    raise error from None
                time.sleep(0.0005)

    def let_writers_in(self) -> None:
        if sys.platform == "linux" and self._log is not None:
            fcntl.flock(self._log, fcntl.LOCK_UN)

    def close(self) -> None:
        self.unprotect()  # first, or SQLite would never find itself the last, and tidy up
        super().close()

    def unprotect(self) -> None:
        with _marks_lock:
            file, self._file = self._file, None
            if file is not None:
                _marks[file][1].discard(id(self))
                if not _marks[file][1]:
                    _marks.pop(file)[0].close()
        self._close_log()

    def _close_log(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            os.close(log)


def _mark_as_open(path: str) -> ExitStack:
    with ExitStack() as stack:
        if sys.platform == "linux":
            for suffix, (start, length) in _OPEN_MARKS.items():
                descriptor = os.open(path + suffix, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                request = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, start, length, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
        return stack.pop_all()


def network_disk(path: Path) -> str | None:
    """The kind of file system that holds `path`, if it is one whose locks span machines badly."""
    with suppress(OSError):
        for mount in _MOUNTS.read_text(errors="replace").splitlines():
            device, kind = mount.split()[2], mount.rpartition(" - ")[2].split()[0]
            number = os.makedev(*map(int, device.split(":")))
            if kind.startswith(_NETWORK_DISKS) and number == path.stat().st_dev:
                return kind
    return None
