"""Imports of optional packages, with a message that names the extra to install."""

import importlib
from types import ModuleType

from relive.errors import MissingExtra


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `MissingExtra` naming the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package '{error.name}'. Install relive with its '{extra}' extra: "
            f'pip install ".[{extra}]" in a clone of relive.'
        ) from error
    except ImportError as error:
        if not module.startswith("pyarrow"):
            raise
        raise MissingExtra(
            f"PyArrow cannot be imported ({error}). Beside NumPy 1, install an earlier one: "
            'pip install "pyarrow<26".'
        ) from error
