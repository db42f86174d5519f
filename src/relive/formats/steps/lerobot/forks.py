"""Opens videos so that a later fork, such as a `DataLoader`'s, is safe.

PyAV's codecs lie in cycles of references, and freeing one waits for its threads. A child has none
of those, so its garbage collector would wait for ever. The parent therefore collects first.
"""

import gc
import os
from pathlib import Path
from typing import Any

_has_opened = False


def open_video(av: Any, path: Path, *mode: str, **options: Any) -> Any:
    global _has_opened
    _has_opened = True
    return av.open(str(path.absolute()), *mode, **options)


def _collect() -> None:
    global _has_opened
    if _has_opened:
        _has_opened = False
        gc.collect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_collect)
