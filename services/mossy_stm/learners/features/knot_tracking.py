"""Replaces a number's knots when its distribution has moved, and otherwise leaves them exactly as they are.

A tracker collects a new sample like the one that gave the knots, and compares them by Kuiper's test (1960), which
detects a change of spread as well as of location:

    V = max(F_sample - F_knots) + max(F_knots - F_sample)

After two rejections in a row, the second sample becomes the knots. Each replacement halves the sampling rate, so the
samples of a slow cycle soon span its period, and steady growth causes only logarithmically many replacements.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mossy_stm.learners.features.quantiles import MAX_KNOTS, Knots
from mossy_stm.learners.running_stats import Count

MIN_STRIDE, _MAX_STRIDE = 4, 2**20
_MAX_DRAWS = 2 * MAX_KNOTS
_MAX_KUIPER_STATISTIC = 0.6  # two samples from one distribution exceed it with a probability near 1e-8
_MIN_OUTSIDE_FRACTION = 0.75  # of a sample with too few distinct values for Kuiper's test
_MIN_RANK_STEP = MAX_KNOTS / 4  # independent draws average MAX_KNOTS / 3, and a trend 1


class KnotTracker(Struct, array_like=True):
    """Snapshots store its fields by position."""

    sample: Annotated[list[float], Meta(max_length=MAX_KNOTS - 1)] = []  # distinct, in order of arrival
    draw_count: Count = 0
    stride: Annotated[int, Meta(ge=MIN_STRIDE, le=_MAX_STRIDE)] = MIN_STRIDE  # the mean number of steps per draw
    was_rejected: bool = False


def track_knots(knots: Knots, tracker: KnotTracker, value: float) -> None:
    """Add the drawn `value` to `tracker`. If that completes a sample that has moved, replace `knots` in place."""
    sample = tracker.sample
    tracker.draw_count += 1
    if value not in sample:
        sample.append(value + 0.0)
    if len(sample) < MAX_KNOTS and tracker.draw_count < _MAX_DRAWS:
        return
    is_rejected = _has_moved(knots, sample)
    if is_rejected and tracker.was_rejected:
        knots[:], tracker.stride, is_rejected = sorted(sample), min(2 * tracker.stride, _MAX_STRIDE), False
    elif not is_rejected and np.abs(np.diff(np.argsort(np.argsort(sample)))).sum() > _MIN_RANK_STEP * MAX_KNOTS:
        tracker.stride = MIN_STRIDE  # without serial correlation, a short window is representative
    tracker.sample, tracker.draw_count, tracker.was_rejected = [], 0, is_rejected


def _has_moved(knots: Knots, sample: list[float]) -> bool:
    if len(sample) < MAX_KNOTS:  # one value may be a placeholder for a missing number
        outside_count = sum(not knots[0] <= value <= knots[-1] for value in sample)
        return len(sample) > 1 and outside_count >= _MIN_OUTSIDE_FRACTION * len(sample)
    differences = np.searchsorted(knots, sorted(sample)) - np.arange(MAX_KNOTS)
    return bool(differences.max(initial=0) - differences.min(initial=0) > _MAX_KUIPER_STATISTIC * MAX_KNOTS)
