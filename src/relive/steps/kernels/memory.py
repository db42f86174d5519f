"""Addresses as kernels use them.

A kernel gets one address and finds every array through it, because Numba would take longer to
unpack twenty array arguments than to write a step.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from relive._jit import inline

CACHE_LINE = 64

_BYTES = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)


def _primitive(result: Any, arity: int, emit: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `arity` integers, whose body `emit(context, builder, *values)` writes."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = emit(context, builder, *values)
        return context.get_dummy_value() if result is types.none else value

    typed = result(*[types.int64] * arity), lower
    definitions = [lambda _: typed, lambda _, a: typed, lambda _, a, b: typed]
    definitions.append(lambda _, a, b, c: typed)
    return intrinsic(definitions[arity])  # type: ignore[no-any-return]


def _cast_to(kind: Any) -> Callable[[int], Any]:
    return _primitive(kind, 1, lambda c, builder, at: builder.inttoptr(at, c.get_value_type(kind)))


def record_at(dtype: np.dtype[Any]) -> Callable[[int], Any]:
    """The kernel function that views an address as one record of `dtype`."""
    return _cast_to(numba.from_dtype(dtype))


uint8s = _cast_to(types.CPointer(types.uint8))
int32s = _cast_to(types.CPointer(types.int32))
int64s = _cast_to(types.CPointer(types.int64))
float32s = _cast_to(types.CPointer(types.float32))
float64s = _cast_to(types.CPointer(types.float64))


@intrinsic  # type: ignore[untyped-decorator]
def address_of(_: Any, kind: Any) -> Any:
    """Where a record, a contiguous array or a bytes object starts."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = values[0]
        if not isinstance(kind, types.Record):
            start = context.make_helper(builder, kind, start).data
        return builder.ptrtoint(start, ir.IntType(64))

    return types.int64(kind), lower


def _call(builder: Any, name: str, result: Any, values: list[Any]) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _emit_copy(_: Any, builder: Any, target: Any, source: Any, size: Any) -> None:
    cgutils.raw_memcpy(
        builder, builder.inttoptr(target, _BYTES), builder.inttoptr(source, _BYTES), size, 1
    )


def _emit_same(_: Any, builder: Any, one: Any, other: Any, size: Any) -> Any:
    starts = [builder.inttoptr(one, _BYTES), builder.inttoptr(other, _BYTES)]
    return builder.icmp_signed("==", _call(builder, "memcmp", _INT32, [*starts, size]), _INT32(0))


def _same_of_size(size: int) -> Callable[[int, int], Any]:
    pointer = ir.IntType(8 * size).as_pointer()

    def emit(_: Any, builder: Any, *starts: Any) -> Any:
        loaded = [builder.load(builder.inttoptr(at, pointer), align=1) for at in starts]
        return builder.icmp_unsigned("==", *loaded)

    return _primitive(types.boolean, 2, emit)


def _emit_prefetch(_: Any, builder: Any, at: Any) -> None:
    read_data_into_every_cache = [_INT32(0), _INT32(3), _INT32(1)]
    values = [builder.inttoptr(at, _BYTES), *read_data_into_every_cache]
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), values)


def _emit_word(_: Any, builder: Any, at: Any) -> Any:
    return builder.load(builder.inttoptr(at, ir.IntType(64).as_pointer()), align=1)


copy = _primitive(types.none, 3, _emit_copy)
"""copy(target, source, size), for regions that do not overlap."""
same = _primitive(types.boolean, 3, _emit_same)
"""same(one, other, size): whether the bytes are equal."""
_same_16, _same_32 = _same_of_size(16), _same_of_size(32)
prefetch = _primitive(types.none, 1, _emit_prefetch)
word = _primitive(types.int64, 1, _emit_word)
"""word(address): eight bytes, aligned or not."""
in_order = _primitive(types.none, 0, lambda _, builder: builder.fence("seq_cst", "singlethread"))
"""Keeps the compiler from moving stores across it, so that a killed process leaves a prefix."""


@inline
def copy_small(target: int, source: int, size: int) -> None:
    """`copy`, without a call where a few moves of a fixed size, overlapping, cover the bytes."""
    if size > 128:
        copy(target, source, size)
    elif size >= 64:
        copy(target, source, 64)
        copy(target + size - 64, source + size - 64, 64)
    elif size >= 32:
        copy(target, source, 32)
        copy(target + size - 32, source + size - 32, 32)
    elif size >= 16:
        copy(target, source, 16)
        copy(target + size - 16, source + size - 16, 16)
    elif size >= 8:
        copy(target, source, 8)
        copy(target + size - 8, source + size - 8, 8)
    elif size >= 4:
        copy(target, source, 4)
        copy(target + size - 4, source + size - 4, 4)
    elif size >= 2:
        copy(target, source, 2)
        copy(target + size - 2, source + size - 2, 2)
    elif size == 1:
        copy(target, source, 1)


@inline
def _copy_each(target: int, stride: int, source: int, size: int, count: int) -> None:
    for i in range(count):
        copy_small(target + i * stride, source + i * size, size)


@inline
def copy_column(target: int, stride: int, source: int, size: int, count: int) -> None:
    """Copy `count` adjacent values to places that are `stride` apart."""
    if size == 1:  # The two commonest sizes get loops without a branch.
        _copy_each(target, stride, source, 1, count)
    elif size == 4:
        _copy_each(target, stride, source, 4, count)
    else:
        _copy_each(target, stride, source, size, count)


@inline
def same_small(one: int, other: int, size: int) -> bool:
    """`same`, in the manner of `copy_small`."""
    if size == 1:
        return bool(uint8s(one)[0] == uint8s(other)[0])
    if size > 128 or size < 16:
        return bool(same(one, other, size))
    if size < 32:
        return bool(_same_16(one, other) & _same_16(one + size - 16, other + size - 16))
    equal = _same_32(one, other) & _same_32(one + size - 32, other + size - 32)
    if size > 64:
        equal &= _same_32(one + 32, other + 32) & _same_32(one + size - 64, other + size - 64)
    return bool(equal)


@inline
def prefetch_span(start: int, size: int) -> None:
    line = start & -CACHE_LINE
    while line < start + size:
        prefetch(line)
        line += CACHE_LINE
