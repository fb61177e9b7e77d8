"""Splits rewards into a hurdle model (Cragg, 1971): reward = base + gate * amount, where the gate is 0 or 1.

Clicks have only a gate, ratings only an amount, and revenue both. Rewards are first truncated at a bound that grows
with the square root of their count (Bubeck, Cesa-Bianchi and Lugosi, 2013). The sample keeps the true values, so a
large reward counts in full once it has recurred.
"""

from math import copysign, log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from mossy_stm.array_types import BoolArray, Float64Array, FloatArray, Int64Array
from mossy_stm.jit import jit_helper
from mossy_stm.learners.glm.likelihoods import IDENTITY, LOG

_RECURRENCE_COUNT = 3  # the bound is a multiple of the third largest deviation
_MIN_BOUND_FACTOR = 3.0
# The share of rewards that makes a value a base: at one end of their range, and inside it, as with refunds.
_MIN_OUTER_BASE_SHARE, _MIN_INNER_BASE_SHARE = 0.3, 0.6
_MIN_GAMMA_GAIN = 0.1  # in nats per reward


class Outcomes(NamedTuple):
    """An amount is `center + scale * target`, and `target` follows `link`."""

    has_gate: bool
    has_amount: bool
    link: int
    base: float
    center: float
    scale: float
    min_reward: float
    max_reward: float

    def find_open_gates(self, rewards: Float64Array) -> BoolArray:
        """Return which of `rewards` have an amount."""
        is_open: BoolArray = (rewards != self.base) | (not self.has_gate)
        return is_open

    def is_expected(self, reward: float) -> bool:
        """Return whether the model can represent `reward`."""
        if self.has_amount:
            return self.min_reward <= reward <= self.max_reward
        return reward == self.base or reward - self.base == self.center


@jit_helper
def compute_target(outcomes: Outcomes, reward: Any) -> Any:
    """Return the amount's target under `outcomes` for `reward`, a number or an array."""
    truncated = np.minimum(np.maximum(reward, outcomes.min_reward), outcomes.max_reward)
    return (truncated - outcomes.base - outcomes.center) / outcomes.scale


def fit_outcomes(rewards: Float64Array, weights: FloatArray) -> Outcomes:
    """Return the hurdle model that suits `rewards`, each of which stands for its element of `weights` rewards."""
    values, inverse, counts = np.unique(rewards, return_inverse=True, return_counts=True)
    shares = np.bincount(inverse, weights) / weights.sum()
    if len(values) <= 2:
        # A lone value is a success if it is positive. Otherwise a higher one is assumed to exist.
        base = 0.0 if 0 in values or (len(values) == 1 and values[0] > 0) else float(values[0])
        gap = float(values[values != base].sum() - base) if (values != base).any() else abs(base) or 1.0
        bound = _MIN_BOUND_FACTOR * abs(gap)
        return Outcomes(True, False, IDENTITY, base, gap, 1.0, base - bound, base + bound)
    candidates = [*np.flatnonzero(values == 0).tolist(), int(shares.argmax())]
    bases = [float(values[index]) for index in candidates if _is_base(values, counts, shares[index], index)]
    origin = bases[0] if bases else float(np.median(rewards))
    deviations = np.sort(np.abs(rewards[rewards != origin] - origin))
    bound = float(deviations[-_RECURRENCE_COUNT:][0]) * max(sqrt(len(deviations)) / 4, _MIN_BOUND_FACTOR)
    base, low, high = origin if bases else 0.0, origin - bound, origin + bound
    amounts = np.clip(rewards[rewards != base] if bases else rewards, low, high) - base
    mean, min_scale = float(amounts.mean()), max(1e-4 * bound, 1e-100)
    if _is_gamma_likelier(amounts):
        low, high = (base, high) if mean > 0 else (low, base)
        return Outcomes(bool(bases), True, LOG, base, 0.0, copysign(max(abs(mean), 1e-100), mean), low, high)
    return Outcomes(bool(bases), True, IDENTITY, base, mean, max(float(amounts.std()), min_scale), low, high)


def _is_base(values: Float64Array, counts: Int64Array, share: float, index: int) -> bool:
    """Return whether `values[index]`, with `share` of the rewards, is a point mass apart from the other `values`."""
    if counts[index] < _RECURRENCE_COUNT or min(counts[:index].sum(), counts[index + 1 :].sum()) >= _RECURRENCE_COUNT:
        return bool(share >= _MIN_INNER_BASE_SHARE)
    gap = np.abs(np.delete(values, index) - values[index]).min()
    return bool(share >= _MIN_OUTER_BASE_SHARE or gap > 1.5 * np.median(np.diff(values)))


def _is_gamma_likelier(amounts: Float64Array) -> bool:
    """Return whether a gamma distribution fits `amounts` clearly better than a normal one."""
    if not (amounts.min() > 0 or amounts.max() < 0):
        return False
    ratios = np.maximum(amounts / amounts.mean(), 1e-100)
    if (spread := -np.log(ratios).mean()) < 1e-6:
        return False
    shape = (3 - spread + sqrt((spread - 3) ** 2 + 24 * spread)) / (12 * spread)  # approximate maximum likelihood
    gamma_loss = gammaln(shape) - shape * log(shape) + (shape - 1) * spread + shape
    return bool(gamma_loss + _MIN_GAMMA_GAIN < (log(2 * pi * ratios.var()) + 1) / 2)
