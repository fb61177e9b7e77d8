"""An online quantile transform, which makes a numeric feature independent of its units and skew.

The first `MAX_KNOTS` distinct values of a feature are the knots of a piecewise-linear empirical CDF, scaled to
(-1, 1). Outside the knots, the transform continues logarithmically.
"""

from bisect import bisect_left
from math import log1p

MAX_KNOTS = 64
MAX_FEATURES = 4_096  # that have knots
_MAX_EXTRAPOLATION = 1e6  # in multiples of the knots' range

Knots = list[float]
"""Sorted and distinct. `add_knot` never changes a full list, so its transform is then fixed."""


def add_knot(knots_by_name: dict[str, Knots], name: str, value: float) -> Knots:
    """Add `value` to `knots_by_name[name]` if both have capacity, and return that feature's knots."""
    if name not in knots_by_name and len(knots_by_name) >= MAX_FEATURES:
        return []
    knots = knots_by_name.setdefault(name, [])
    if len(knots) < MAX_KNOTS and value not in knots:
        knots.insert(bisect_left(knots, value), value + 0.0)  # adding zero turns True into 1.0, and -0.0 into 0.0
    return knots


def compute_quantile(knots: Knots, value: float) -> float:
    """Return the interpolated rank of `value` among `knots`, scaled to (-1, 1)."""
    if len(knots) < 2:  # the feature may be a flag, or a count that is omitted when it is 0
        only_knot = knots[0] if knots else value
        knots = sorted([0.0, only_knot or 1.0])
    count, upper = len(knots), bisect_left(knots, value)
    if 0 < upper < count:
        return (2 * (upper - 1 + _invert_lerp(value, knots[upper - 1], knots[upper])) + 1) / count - 1
    nearest, farthest, sign = (knots[-1], knots[0], 1) if upper else (knots[0], knots[-1], -1)
    return sign * (1 - 1 / count + log1p(2 * min(-_invert_lerp(value, nearest, farthest), _MAX_EXTRAPOLATION)))


def _invert_lerp(value: float, start: float, end: float) -> float:
    """Return (value - start) / (end - start). Halving keeps the largest floats from overflowing."""
    return (value / 2 - start / 2) / (end / 2 - start / 2 or end - start)
