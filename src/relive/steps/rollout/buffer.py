"""`RolloutBuffer`: one on-policy rollout of a vector environment."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from relive._arguments import generator, real, whole
from relive._tensors import Array, to_numpy
from relive._trees import tree_map
from relive.errors import ArgumentError, CapacityError, FieldError, NotEnoughData
from relive.steps.batch import Batch
from relive.steps.rollout import advantages, memory
from relive.steps.values.arguments import Names, given_fields, row_mask
from relive.steps.values.fields import Field, by_dotted_name
from relive.steps.values.near_misses import warn_of_near_misses
from relive.steps.values.schema import Schema


class RolloutBuffer:
    """Up to `steps` rows, each with one step from each of `num_envs` environments.

    Fields are those of a `ReplayBuffer`, and `fields` overrides their shapes and dtypes. With a
    torch `device` the rows are kept there, and every read gives tensors. Calls are atomic.
    """

    def __init__(
        self,
        steps: int,
        num_envs: int = 1,
        *,
        fields: Mapping[str, Any] | None = None,
        device: Any = None,
        seed: int | None = None,
    ) -> None:
        self._shape = (whole("steps", steps), whole("num_envs", num_envs))
        self._overrides = by_dotted_name({} if fields is None else fields)
        for name, field in self._overrides.items():
            if field.compress or field.stack_axis is not None:
                raise ArgumentError(
                    f"A rollout keeps '{name}' as it is given. Leave out stack_axis and compress."
                )
        self._memory = memory.Host() if device is None else memory.Device(device)
        self._random = generator(seed)
        self._lock = threading.Lock()
        self._schema = Schema()
        self._computed: dict[str, Any] = {}
        self.clear()

    @property
    def steps(self) -> int:
        return self._shape[0]

    @property
    def num_envs(self) -> int:
        return self._shape[1]

    @property
    def device(self) -> Any:
        return self._memory.device

    @property
    def full(self) -> bool:
        return self._rows == self.steps

    @property
    def mask(self) -> Any:
        """A copy of the masks of the rows written so far: False for filler."""
        with self._lock:
            return self._memory.hold(self._mask[: self._rows].copy())

    def add(
        self, mapping: Mapping[str, Any] | None = None, /, *, mask: Any = None, **fields: Any
    ) -> None:
        """Write one row. Every value, and the bool `mask`, has a leading axis of `num_envs`.

        A step whose `mask` is False is filler: it is stored, but never drawn. Fields that were
        computed from the earlier rows, such as `advantage`, are dropped.
        """
        values = given_fields(mapping, fields)
        is_real = None if mask is None else row_mask(mask, self._shape[1:])
        with self._lock:
            if self.full:
                raise CapacityError(
                    f"This rollout is full: it has all its {self.steps:,} rows. "
                    "Call clear() before you collect the next one."
                )
            schema = self._schema if self._schema.leaves else self._infer(values)
            row = {
                position: self._memory.cast(schema.leaves[position], value, self._shape[1:])
                for position, value in schema.flatten(values).items()
            }
            if self.device is None:  # On a device it would wait; compute_advantages checks too.
                schema.refuse_nan_flags(values, is_real)
            if schema is not self._schema:
                warn_of_near_misses(schema.tree, pairs=False)
            if self._rows == 0:
                self._allocate(schema)
            for position, value in row.items():
                self._columns[position][self._rows] = value
            self._mask[self._rows] = self._drawable[self._rows] = mask is None or is_real
            self._computed = {}
            self._rows += 1

    def _infer(self, values: Mapping[str, Any]) -> Schema:
        # An estimate of 0 in the first row must not make the column an integer one.
        floats = {
            leaf.name: Field(dtype=np.float32)
            for leaf in Schema.infer(values, 1).leaves
            if leaf.name in ("value", "final_value") and leaf.dtype.kind in "biu"
        }
        return Schema.infer(values, 1, floats | self._overrides)

    def _allocate(self, schema: Schema) -> None:
        try:
            columns = [
                self._memory.empty(self._shape + leaf.shape, leaf.dtype) for leaf in schema.leaves
            ]
            self._mask, self._drawable = np.zeros((2, *self._shape), bool)
        except (MemoryError, ValueError, RuntimeError) as error:
            size = math.prod(self._shape) * sum(leaf.nbytes for leaf in schema.leaves)
            raise CapacityError(
                f"{self.steps:,} steps of {self.num_envs:,} environments need {size:,} bytes, "
                "which do not fit. Collect fewer, or store smaller fields."
            ) from error
        self._schema, self._columns = schema, columns

    def clear(self) -> None:
        """Make room for the next rollout, with the same fields. Earlier reads stay as they are."""
        with self._lock:
            self._rows = 0
            self._columns = []
            self._computed = {}
            self._mask, self._drawable = np.zeros((2, 0, self.num_envs), bool)

    def compute_advantages(
        self, last_value: Any, gamma: float = 0.99, gae_lambda: float = 0.95
    ) -> None:
        """Add the fields `advantage` and `returns`, shaped like `reward`, by GAE.

        `last_value` is each environment's value of the observation that its newest step led to.
        A truncation bootstraps from the field `final_value`, else from the `value` of the masked
        row after it, or from `last_value` in the newest row; otherwise it raises `FieldError`.
        """
        gamma = real("gamma", gamma, 0.0, 1.0)
        gae_lambda = real("gae_lambda", gae_lambda, 0.0, 1.0)
        with self._lock:
            if self._rows == 0:
                raise NotEnoughData("This rollout is empty. Add steps before computing advantages.")
            for name in ("advantage", "returns"):
                if name in self._schema.tree:
                    raise FieldError(f"'{name}' would replace a field of yours. Rename that one.")
            mask = self._mask[: self._rows]
            found = advantages.estimate(self._on_host, mask, last_value, gamma, gae_lambda)
            self._computed["advantage"], self._computed["returns"] = map(self._memory.hold, found)

    def _on_host(self, name: str) -> Array | None:
        """A field's rows so far as one real array, or None if there is no such field."""
        node = self._schema.tree.get(name)
        rows = self._columns[node] if isinstance(node, int) else self._computed.get(name, node)
        if rows is None:
            return None
        array = None if isinstance(rows, dict | tuple) else to_numpy(rows[: self._rows])
        if array is None or array.dtype.kind == "c":
            raise advantages.unusable(name)
        return array

    def epoch(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        fields: Names = None,
    ) -> Iterator[Batch]:
        """Every step that is held at this call, once. An id is `row * num_envs + environment`."""
        batch_size = whole("batch_size", batch_size)
        with self._lock:
            chosen = self._select(fields)
            ids = np.flatnonzero(self._drawable)
            if shuffle:
                self._random.shuffle(ids)
        stop = len(ids) - len(ids) % batch_size if drop_last else len(ids)
        ids = self._memory.hold(ids)
        return (self._gather(chosen, ids[i : i + batch_size]) for i in range(0, stop, batch_size))

    def take(self, batch_size: int, *, fields: Names = None) -> Batch:
        """Draw distinct steps, which are then never drawn again. Only `clear` frees their rows."""
        batch_size = whole("batch_size", batch_size)
        with self._lock:
            left = np.flatnonzero(self._drawable)
            if len(left) < batch_size:
                raise NotEnoughData(
                    f"This rollout has {len(left):,} steps left, too few to take {batch_size:,}. "
                    "Ask for at most len(rollout)."
                )
            chosen = self._select(fields)
            ids = self._random.choice(left, batch_size, replace=False)
            batch = self._gather(chosen, self._memory.hold(ids))
            self._drawable.flat[ids] = False
            return batch

    def _gather(self, fields: dict[str, Any], ids: Any) -> Batch:
        return Batch(
            tree_map(lambda rows: self._memory.gather(rows, ids), fields),
            ids=ids,
            weights=self._memory.hold(np.ones(len(ids), np.float32)),
            mask=ids >= 0,
        )

    def _names(self) -> list[str]:
        return [*self._schema.tree, *self._computed] if self._rows else []

    def _select(self, names: Names) -> dict[str, Any]:
        """Views of the rows written so far."""
        if isinstance(names, str) or not isinstance(names, Iterable | None):
            raise ArgumentError(f"fields must be a list of names, not {names!r}.")
        return {name: self._view(name) for name in (self._names() if names is None else names)}

    def _view(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._names():
            computed = isinstance(name, str) and name in ("advantage", "returns")
            remedy = "Call compute_advantages after the last add." if computed else "Add it first."
            raise FieldError(f"There is no field {name!r} among {self._names()}. {remedy}")
        if name in self._computed:
            return self._computed[name]
        return tree_map(lambda i: self._columns[i][: self._rows], self._schema.tree[name])

    def __getitem__(self, name: str) -> Any:
        """A view of one field, `(rows so far, num_envs, ...)`, filler and taken steps included."""
        with self._lock:
            return self._view(name)

    def __setitem__(self, name: str, value: Any) -> None:
        """Overwrite a field in every row so far, or attach one until the next `add` or `clear`."""
        with self._lock:
            if self._rows == 0:
                raise NotEnoughData(f"This rollout is empty. Add steps before setting {name!r}.")
            stored = name in self._schema.tree
            schema = self._schema if stored else Schema.infer({name: value}, 2)
            leading = (self._rows, self.num_envs)
            arrays = {
                position: self._memory.cast(schema.leaves[position], part, leading)
                for position, part in schema.flatten({name: value}, partial=True).items()
            }
            columns = self._columns
            if not stored:
                columns = [self._memory.empty(leading + f.shape, f.dtype) for f in schema.leaves]
                self._computed |= schema.nest(columns, [name])
            for position, array in arrays.items():
                columns[position][: self._rows] = array

    def __contains__(self, name: object) -> bool:
        known = isinstance(name, str) and (name in self._schema.tree or name in self._computed)
        return known and self._rows > 0

    def __len__(self) -> int:
        """How many steps can be drawn: those that are neither filler nor taken."""
        with self._lock:
            return int(np.count_nonzero(self._drawable))

    def __repr__(self) -> str:
        return (
            f"RolloutBuffer({self._rows:,} of {self.steps:,} rows, num_envs={self.num_envs}, "
            f"fields={self._names()})"
        )

    def __copy__(self) -> "RolloutBuffer":
        return deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
