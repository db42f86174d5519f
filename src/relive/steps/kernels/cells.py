"""Handing out the cells of an array, and counting their users."""

from typing import Any

from relive._jit import helper, inline
from relive.steps.kernels.bounds import expect
from relive.steps.kernels.memory import int32s
from relive.steps.kernels.records import CELLS_BYTES, as_cells


@inline
def users(address: int) -> Any:
    return int32s(address + CELLS_BYTES)


@inline
def has_room(address: int, wanted: int) -> bool:
    cells = as_cells(address)
    return bool(cells.taken + wanted < cells.size)


@helper
def take(address: int) -> int:
    """A free cell, which now has one user. The caller has made sure that there is room."""
    cells = as_cells(address)
    cell: int = cells.free
    if cell:
        expect(0 < cell <= cells.top and users(address)[cell] <= 0)
        cells.free = -users(address)[cell]
    else:
        expect(cells.taken == cells.top < cells.size - 1)
        cell = cells.top = cells.top + 1
    users(address)[cell] = 1
    cells.taken += 1
    return cell


@inline
def _check_taken(address: int, cell: int) -> None:
    expect(0 < cell <= as_cells(address).top and users(address)[cell] > 0)


@helper
def retain(address: int, cell: int) -> None:
    """Count one more user of a cell that is taken."""
    _check_taken(address, cell)
    users(address)[cell] += 1


@helper
def let_go(address: int, cell: int) -> bool:
    """Count one user less, and say whether that freed the cell."""
    cells = as_cells(address)
    _check_taken(address, cell)
    users(address)[cell] -= 1
    if users(address)[cell]:
        return False
    users(address)[cell] = -cells.free
    cells.free = cell
    cells.taken -= 1
    return True
