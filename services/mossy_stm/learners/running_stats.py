"""A running mean, and bounded number types with which msgspec rejects a corrupt snapshot while decoding it."""

from typing import Annotated

from msgspec import Meta, Struct

from mossy_stm.jit import jit_helper

Count = Annotated[int, Meta(ge=0, le=2**53)]
Finite = Annotated[float, Meta(ge=-1e100, le=1e100)]

UNBOUNDED_WINDOW = 2.0**53


class RunningMean(Struct, array_like=True):
    value: Finite = 0.0
    count: Count = 0


@jit_helper
def update_mean(mean: RunningMean, sample: float, window: float) -> None:
    """Add `sample` to `mean`: an arithmetic mean up to `window` samples, and then an EWMA with weight 1 / `window`."""
    mean.count += 1
    mean.value += (sample - mean.value) / min(mean.count, window)


def get_quasirandom(index: int) -> float:
    """Return element `index` of the golden-ratio sequence, which is uniform on [0, 1) and has no period."""
    return (index * 0x9E3779B9 & 0xFFFFFFFF) / 2**32
