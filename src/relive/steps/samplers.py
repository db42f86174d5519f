"""How a buffer draws its steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

from relive._arguments import real


@dataclass(frozen=True)
class Uniform:
    """The default sampler: every step is equally likely, and every weight is 1.

    Priorities are checked and then ignored, so one training loop serves both samplers.
    """


class _Tunable(Protocol):
    def tuning(self, name: str) -> float: ...
    def tune(self, name: str, value: float) -> None: ...


class _Users:
    """The buffers that use a sampler. One thread may go through them while another adds one."""

    def __init__(self) -> None:
        self._by_id: WeakValueDictionary[int, _Tunable] = WeakValueDictionary()

    def add(self, buffer: _Tunable) -> None:
        self._by_id[id(buffer)] = buffer

    def __iter__(self) -> Iterator[_Tunable]:
        buffers = [reference() for reference in self._by_id.valuerefs()]
        return (buffer for buffer in buffers if buffer is not None)


class _Setting:
    """A number that lives in the buffers that use the sampler, once there are any."""

    def __init__(self, most: float = math.inf) -> None:
        self.most = most

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, sampler: "Prioritized", owner: type) -> float:
        if sampler is None:
            return self
        for buffer in sampler._buffers:
            return buffer.tuning(self.name)
        return sampler._values[self.name]

    def __set__(self, sampler: "Prioritized", value: float) -> None:
        value = real(self.name, value, 0.0, self.most)
        for buffer in sampler._buffers:
            buffer.tune(self.name, value)
        sampler._values[self.name] = value


class Prioritized:
    """Draws stratified, in proportion to `(|priority| + eps) ** alpha` (Schaul et al., 2016).

    A new step gets the largest priority so far, and `update_priorities` sets the real ones. The
    three settings can be changed at any time: `beta` for nothing, and the other two for one pass
    over each buffer that uses this sampler.

    Args:
        alpha: How much priorities count. 0 is uniform.
        beta: How much of the bias the weights correct, from none at 0 to all at 1. A batch's
            `weights` are `(N * P) ** -beta` over the largest among them.
        eps: Keeps a step whose priority is 0 from never being drawn again. With `eps=0` such a
            step is drawn only if every priority is 0, and then draws are uniform.
    """

    __slots__ = ("_buffers", "_values")

    alpha = _Setting(most=100.0)
    beta = _Setting()
    eps = _Setting(most=1e2)

    def __init__(self, alpha: float = 0.6, beta: float = 0.4, eps: float = 1e-6) -> None:
        self._buffers = _Users()
        self._values: dict[str, float] = {}
        self.alpha, self.beta, self.eps = alpha, beta, eps

    def __reduce__(self) -> tuple[Any, ...]:
        return Prioritized, (self.alpha, self.beta, self.eps)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prioritized) and self.__reduce__() == other.__reduce__()

    def __repr__(self) -> str:
        return f"Prioritized(alpha={self.alpha}, beta={self.beta}, eps={self.eps})"


Sampler = Uniform | Prioritized
