"""Moving values between NumPy and torch or JAX, without importing either until it is needed."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relive._extras import require
from relive.errors import ArgumentError

Array = NDArray[Any]

_MOST_AXES = 64


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> Array:
    """`value` as an array, which may share its memory. Formats that NumPy lacks become float32."""
    if type(value) is np.ndarray and value.dtype.kind != "V":
        return value
    if is_tensor(value):
        if "bfloat" in str(value.dtype) or "float8" in str(value.dtype):
            value = value.float()
        return np.asarray(value.numpy(force=True))
    if isinstance(value, list | tuple) and is_tensor(first_item(value)):
        value = [to_numpy(item) for item in value]
    array = np.asarray(value)
    if array.dtype.kind == "V" and "float" in array.dtype.name:
        return array.astype(np.float32)
    return array


def first_item(value: Any) -> Any:
    """The first thing inside nested lists that is not itself a list."""
    for _ in range(_MOST_AXES + 1):
        if not (isinstance(value, list | tuple) and value):
            return value
        value = value[0]
    raise RecursionError(f"a list contains itself, or is nested more than {_MOST_AXES} deep")


def torch_device(device: Any) -> Any:
    """`device` as a `torch.device` that this machine has."""
    torch = require("torch", "torch")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ArgumentError(f"torch cannot use the device {device!r}: {reason}") from error


def to_device(value: Any, device: Any) -> Any:
    """A tensor on `device`. It shares an array's memory on the CPU, and is pinned towards CUDA."""
    torch = sys.modules["torch"]
    if not is_tensor(value):
        array = np.asarray(value)
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0
        value = torch.from_numpy(array if shareable else array.copy())
    # A copy that does not block may only read memory of our own, and pin_memory makes no copy of a
    # tensor that is pinned already.
    if device.type == "cuda" and value.device.type == "cpu" and not value.is_pinned():
        return value.pin_memory().to(device, non_blocking=True)
    return value.to(device)
