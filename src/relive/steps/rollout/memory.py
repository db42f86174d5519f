"""Where a rollout keeps its rows."""

import sys
from typing import Any

import numpy as np

from relive._tensors import Array, is_tensor, to_device, to_numpy, torch_device
from relive.steps.values.fields import Leaf
from relive.steps.values.tensors import torch_dtype


class Host:
    """Rows in NumPy arrays."""

    device: Any = None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def cast(self, leaf: Leaf, value: Any, leading: tuple[int, ...]) -> Any:
        return leaf.cast(value, leading)

    def hold(self, array: Array) -> Any:
        return array

    def gather(self, rows: Any, ids: Any) -> Any:
        return rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:]).take(ids, axis=0)


class Device(Host):
    """Rows in torch tensors, except for text."""

    def __init__(self, device: Any) -> None:
        self.device = torch_device(device)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        if dtype.hasobject:
            return super().empty(shape, dtype)
        torch = sys.modules["torch"]
        # Rollouts are often collected in inference mode, whose tensors cannot be trained on.
        with torch.inference_mode(False):
            return torch.empty(shape, dtype=torch_dtype(dtype), device=self.device)

    def cast(self, leaf: Leaf, value: Any, leading: tuple[int, ...]) -> Any:
        """Only a value that needs a check on its numbers passes through the host."""
        if leaf.dtype.hasobject:
            return super().cast(leaf, value, leading)
        dtype = torch_dtype(leaf.dtype)
        if is_tensor(value) and (value.dtype, value.shape) == (dtype, leading + leaf.shape):
            return to_device(value.detach(), self.device)
        return self.hold(leaf.cast(value, leading))

    def hold(self, array: Array) -> Any:
        with sys.modules["torch"].inference_mode(False):
            return to_device(array, self.device)

    def gather(self, rows: Any, ids: Any) -> Any:
        return rows.flatten(0, 1)[ids] if is_tensor(rows) else super().gather(rows, to_numpy(ids))
