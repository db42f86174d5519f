"""`RolloutBuffer`: one on-policy rollout of a vector environment."""

import math
import threading
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from relive._arguments import generator, real, whole
from relive._tensors import Array, to_numpy
from relive._trees import part, path_to, pruned, tree_map
from relive.errors import ArgumentError, CapacityError, FieldError, NotEnoughData
from relive.steps.batch import Batch
from relive.steps.rollout import advantages, memory, sequences
from relive.steps.state.arrays import check_fits
from relive.steps.values import selection
from relive.steps.values.arguments import FieldNames, Value, given_fields, row_mask
from relive.steps.values.fields import Field, Leaf, Overrides, by_dotted_name
from relive.steps.values.near_misses import warn_of_near_misses
from relive.steps.values.schema import Schema, flag_names

if TYPE_CHECKING:
    import torch


class RolloutBuffer:
    """One on-policy rollout of a vector environment, with its advantages and minibatches.

    Fields are those of a `ReplayBuffer`: any names, nested in dicts and tuples. The first row
    fixes their shapes and dtypes. Every call is atomic across threads.

    Args:
        steps: The most rows. A row has one step from each environment.
        num_envs: The number of environments.
        fields: Overrides, as in `{"action": Field(dtype="float32")}`. Nothing is stacked or
            compressed.
        device: A torch device on which to keep the rows. Every read then gives tensors.
        seed: Fixes the order of the minibatches.
    """

    def __init__(
        self,
        steps: int,
        num_envs: int = 1,
        *,
        fields: Overrides | None = None,
        device: "str | int | torch.device | None" = None,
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
        self._rows = 0
        self._ended: Any = True  # For each environment, whether row 0 begins an episode.
        self.clear()

    @property
    def steps(self) -> int:
        """The most rows that it can hold."""
        return self._shape[0]

    @property
    def num_envs(self) -> int:
        """The number of steps in a row."""
        return self._shape[1]

    @property
    def device(self) -> "torch.device | None":
        """Where the rows are, or None if they are in NumPy arrays."""
        return self._memory.device

    @property
    def full(self) -> bool:
        """Whether it has all its rows, so that `add` needs a `clear` first."""
        return self._rows == self.steps

    @property
    def mask(self) -> Any:
        """A copy of the masks of the rows written so far: False for filler."""
        with self._lock:
            return self._memory.hold(self._mask[: self._rows].copy())

    def add(
        self,
        mapping: Mapping[str, Value] | None = None,
        /,
        *,
        mask: ArrayLike | None = None,
        **fields: Value,
    ) -> None:
        """Write one row. Fields that were computed from earlier rows, such as `advantage`, go.

        Args:
            mapping: The fields, for names that cannot be keywords.
            mask: A bool for each environment. False is filler, which is stored but never drawn.
            **fields: Each has a leading axis of `num_envs`, even if that is 1.

        Raises:
            CapacityError: The rollout is `full`.
            FieldError: A field is missing or unknown, or does not fit its shape or dtype.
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
            if self._rows:
                self._ended = self._episode_ends()[-1]
            self._rows = 0
            self._columns = []
            self._computed = {}
            self._mask, self._drawable = np.zeros((2, 0, self.num_envs), bool)

    def compute_advantages(
        self, last_value: ArrayLike, gamma: float = 0.99, gae_lambda: float = 0.95
    ) -> None:
        """Add the fields `advantage` and `returns`, shaped like `reward`, by GAE.

        It reads `reward`, `value` and, if they are there, `terminated` (or `done`) and
        `truncated`. A truncation bootstraps from the field `final_value`, else from the `value` of
        the filler after it, or from `last_value` in the newest row.

        A critic's `(num_envs, 1)` output needs no squeezing, and a vector reward with a vector
        `value` gets an advantage for each component. Sums are float32, or float64 if `value` is.

        Args:
            last_value: Each environment's value of the observation that its newest step led to.
            gamma: The discount.
            gae_lambda: From 0, for one-step errors, to 1, for whole returns.

        Raises:
            FieldError: A field is missing, or a truncation has nothing to bootstrap from.
            NotEnoughData: There are no rows.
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
        length: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        fields: FieldNames = None,
    ) -> Iterator[Batch]:
        """Deal out every step that is held at this call, once.

        Args:
            batch_size: The steps in each batch or, with `length`, the sequences.
            length: Cut each environment's steps into sequences this long, for a recurrent policy.
                Arrays are then `(batch_size, length, ...)`. `batch.first` and `batch.last` mark
                the bounds of episodes. `batch.mask` is False on filler and taken steps, which
                keep their values, and on the zeros that pad a short last sequence. A new buffer's
                first row begins episodes, and the first after `clear` follows the flags before.
            shuffle: In random order, or else by id.
            drop_last: Leave out a last batch that is short.
            fields: Read only these. A dotted name, such as "obs.state", is a part of a field.

        Returns:
            Batches whose `ids` are `row * num_envs + environment`, or -1 where `mask` is False.
            Their weights are 1, and they have no `discount`.
        """
        size = whole("batch_size", batch_size)
        with self._lock:
            chosen = self._select(fields)
            if length is None:
                ids = np.flatnonzero(self._drawable)
            else:
                length, drawable = whole("length", length), self._drawable[: self._rows].copy()
                ids, ended = sequences.starts(drawable, length), self._episode_ends()
                step_bytes = 32 + sum(leaf.nbytes for leaf in self._schema.leaves)
                nbytes = min(size, len(ids)) * length * step_bytes
                check_fits(nbytes, "A batch", "Ask for a shorter length.")
            if shuffle:
                self._random.shuffle(ids)
        places = range(0, len(ids) - len(ids) % size if drop_last else len(ids), size)
        if length is None:
            held = self._memory.hold(ids)
            return (self._gather(chosen, held[i : i + size]) for i in places)
        return (
            sequences.gather(self._memory, chosen, ended, drawable, ids[i : i + size], length)
            for i in places
        )

    def _episode_ends(self) -> Any:
        flags = [self._view(name) for name in flag_names(self)]
        return sequences.episode_ends(self._memory, self._ended, flags, self._mask[: self._rows])

    def take(self, batch_size: int, *, fields: FieldNames = None) -> Batch:
        """Draw distinct steps, which are then never drawn again. Only `clear` frees their rows.

        Raises:
            NotEnoughData: Fewer than `batch_size` steps are left.
        """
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

    def _select(self, names: FieldNames) -> dict[str, Any]:
        """Views of the rows written so far."""
        views = {name: self._view(name) for name in self._names()}
        if names is None:
            return views
        paths = []
        for name in selection.listed(names):
            if not (path := isinstance(name, str) and path_to(views, name)):
                computed = isinstance(name, str) and name in ("advantage", "returns")
                remedy = (
                    "Call compute_advantages after the last add" if computed else "Add it first"
                )
                raise FieldError(f"There is no field {name!r} among {list(views)}. {remedy}.")
            paths.append(path)
        return pruned(views, paths)  # type: ignore[no-any-return]

    def _view(self, name: str) -> Any:
        if name in self._computed:
            return self._computed[name]
        return tree_map(lambda i: self._columns[i][: self._rows], self._schema.tree[name])

    def __getitem__(self, name: str) -> Any:
        """A view of a field or a dotted part of one, shaped `(rows so far, num_envs, ...)`.

        It includes filler, which `mask` marks, and taken steps.
        """
        with self._lock:
            return self._view(name) if name in self else part(self._select([name]), name)

    def __setitem__(self, name: str, value: Value) -> None:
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
        """Plain data, so that a pickle does not depend on private classes."""
        leaves = [leaf.to_json() for leaf in self._schema.leaves]
        return {**vars(self), "_lock": None, "_schema": leaves, "_memory": self.device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        leaves, device = state["_schema"], state["_memory"]
        if isinstance(leaves, Schema):  # As the first release pickled them.
            leaves, device = [leaf.to_json() for leaf in leaves.leaves], device.device
        vars(self).update({"_ended": True, **state}, _lock=threading.Lock())
        self._schema = Schema(map(Leaf.from_json, leaves))
        self._memory = memory.Host() if device is None else memory.Device(device)
