"""Gives compiled code access to the arrays of every action's Gaussian process. No other module handles addresses.

Each process has arrays of its own size, and numba would convert a list of thousands of arrays on every call. So a
`BufferTable` passes one array of descriptors, which hold sizes and raw addresses. It also holds a reference to each
described array, so that no address in the table outlives its memory. Indices are not bounds-checked.
"""

from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import carray
from numpy.typing import NDArray

from mossy_stm.array_types import Record, RecordArray
from mossy_stm.jit import jit_helper

# Buffer indices. They are NumPy integers, because numba compiles a function again for each plain int constant.
POINTS, SQUARED_NORMS, INVERSE_CHOLESKY, COVARIANCE_ROOTS, WEIGHTS, _UPDATE_COUNTS = cast(list[int], np.arange(6))

_SIZE_FIELDS = ("is_trained", "point_count", "capacity", "dimension_count")
_DESCRIPTOR = np.dtype([*((name, np.int64) for name in _SIZE_FIELDS), ("addresses", np.int64, 6)])


class BufferOwner(Protocol):
    point_count: int
    dimension_count: int

    def get_buffers(self) -> Sequence[NDArray[Any]]:
        """Return C-contiguous arrays in the order of the buffer indices, whose last axis is the capacity."""


class BufferTable[Owner: BufferOwner]:
    """Owners and their descriptors, by row. Row 0 is all zeros: a process without inducing points."""

    def __init__(self) -> None:
        self.descriptors: RecordArray = np.zeros(1, _DESCRIPTOR)
        self.owners: dict[int, Owner] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Describe the owners again, because the arrays of a pickled or deep copy are at other addresses."""
        vars(self).update(state)
        for row, owner in self.owners.items():
            self.descriptors[row] = _describe_buffers(owner)

    def append(self, owner: Owner) -> int:
        """Add `owner`, and return its row. This replaces `descriptors` with a new array."""
        row, descriptor = len(self.descriptors), np.array([_describe_buffers(owner)], _DESCRIPTOR)
        self.owners[row], self.descriptors = owner, np.concatenate([self.descriptors, descriptor], dtype=_DESCRIPTOR)
        return row

    def replace(self, row: int, owner: Owner) -> None:
        """Put `owner` in `row`. Call it whenever an owner's sizes or arrays change."""
        self.owners[row], self.descriptors[row] = owner, _describe_buffers(owner)

    def remove(self, row: int) -> None:
        """Remove the owner in `row`, and move the last owner there."""
        last = len(self.descriptors) - 1
        self.replace(row, self.owners[last])
        del self.owners[last]
        self.descriptors = self.descriptors[:last]


def _describe_buffers(owner: BufferOwner) -> tuple[Any, ...]:
    buffers = owner.get_buffers()
    update_counts, addresses = buffers[_UPDATE_COUNTS], [buffer.ctypes.data for buffer in buffers]
    return int(update_counts.any()), owner.point_count, len(update_counts), owner.dimension_count, addresses


@jit_helper
def get_row(gp: Record, buffer: int, row: int) -> Any:
    """Return a view of `row` of the float32 `buffer` of the descriptor `gp`. Leading axes are flattened."""
    return carray(_cast_to_pointer(gp.addresses[buffer] + 4 * gp.capacity * row), gp.capacity, np.float32)


@jit_helper
def get_update_counts(gp: Record) -> Any:
    """Return a view of the update counts of the descriptor `gp`."""
    return carray(_cast_to_pointer(gp.addresses[_UPDATE_COUNTS]), gp.capacity, np.int64)


def _define_pointer_cast(typing_context: Any, address_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address_type), generate_code


_cast_to_pointer: Any = intrinsic(_define_pointer_cast)
