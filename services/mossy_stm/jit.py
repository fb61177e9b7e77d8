"""Decorators that compile hot loops with numba, and two vector kernels that several modules share."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast
from zlib import crc32

import numpy as np
from numba import njit
from numba.extending import register_jitable

from mossy_stm.array_types import FloatArray

# numba invalidates a cached function when its own file changes, but not when a callee's file does.
# So the cache key includes a checksum of every file that names this module, and of this file.
_SOURCES = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_SOURCE_CHECKSUM = crc32(
    b"".join(source for source in _SOURCES if __name__.encode() in source) + Path(__file__).read_bytes()
)

_KERNEL_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return `numba.njit` with `options`, and with a disk cache if any cache directory is writable."""

    def decorate(function: Function) -> Function:
        dispatcher = njit(**options)(function)
        with suppress(RuntimeError):  # a read-only install with no home directory
            dispatcher.enable_caching()
        return cast(Function, dispatcher)

    return decorate


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with fast math, as an entry point that Python can call."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:x}"  # numba derives the cache file's name from it
    return jit(**_KERNEL_OPTIONS)(function)


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` only as part of its compiled callers, which takes less time. Python calls it uncompiled."""
    return register_jitable(**_KERNEL_OPTIONS)(function)


@cache
def release_gil[Function: Callable[..., Any]](kernel: Function) -> Function:
    """Return a wrapper that runs `kernel` without the GIL. It is compiled at its first call in each process."""
    return cast(Function, njit(nogil=True)(lambda *arguments: kernel(*arguments)))


@jit_helper
def dot(left: FloatArray, right: FloatArray) -> Any:
    """Return the dot product of `left` and the first `len(left)` elements of `right`."""
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@jit_helper
def add_scaled(target: FloatArray, scale: Any, source: FloatArray) -> None:
    """Add `scale * source[: len(target)]` to `target` in place, like BLAS's axpy."""
    for index in range(len(target)):
        target[index] += scale * source[index]
