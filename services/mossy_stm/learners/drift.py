"""Drift detection with a one-sided EWMA control chart on the reward (Roberts, 1959).

    weight(reward) = exp(-(latest decision's number - its decision's number) / (fast_window * decisions per reward))
    alarm = fast_mean < slow_mean - 3 * sqrt(variance / (2 * sum(weight)))

The fast mean weighs a reward by the age of its decision, not of its arrival, so a run of late zeros is no change.
Logged rewards have no decision order. They count in order of arrival, unless that order looks sorted by reward.
"""

from math import exp, sqrt

from msgspec import Struct, field

from mossy_stm.jit import jit_helper
from mossy_stm.learners.running_stats import Count, Finite, RunningMean, update_mean

NO_SEQUENCE = -1
_FAST_WINDOW, _SLOW_WINDOW = 60.0, 2_000.0  # rewards
_CONTROL_LIMIT = 3.0  # standard errors of the fast mean
_MIN_SAMPLES = 50


class DriftDetector(Struct, array_like=True):
    """Snapshots store its fields by position."""

    fast_mean: RunningMean = field(default_factory=RunningMean)
    slow_mean: RunningMean = field(default_factory=RunningMean)
    variance: RunningMean = field(default_factory=RunningMean)
    fast_weight: Finite = 0.0
    sequence_end: Count = 0  # one more than the latest sequence number
    spacing: RunningMean = field(default_factory=RunningMean)  # decisions per reward
    last_logged_reward: Finite = 0.0
    # For how many more logged rewards the last rise, and the last fall, show that the log is not sorted.
    rise_ttl: Count = 0
    fall_ttl: Count = 0


@jit_helper
def detect_drift(detector: DriftDetector, reward: float, sequence: int) -> bool:
    """Add `reward` to `detector`. Return True if the chart is in alarm and `reward` is recent and below the slow mean.

    `sequence` is the number of the reward's decision, or NO_SEQUENCE if it was logged.
    """
    if sequence == NO_SEQUENCE:
        if _is_log_sorted(detector, reward):
            return False
        advance, age = 1.0, 0.0
    else:
        advance = max(sequence + 1 - detector.sequence_end, 0) if detector.sequence_end else 1.0
        detector.sequence_end = max(detector.sequence_end, sequence + 1)
        age = detector.sequence_end - 1.0 - sequence
    update_mean(detector.spacing, advance, _SLOW_WINDOW)
    window = _FAST_WINDOW * max(detector.spacing.value, 1.0)
    weight = exp(-min(age / window, 50.0))
    detector.fast_weight = abs(detector.fast_weight) * exp(-advance / window) + weight
    detector.fast_mean.value += (reward - detector.fast_mean.value) * weight / detector.fast_weight
    update_mean(detector.slow_mean, reward, _SLOW_WINDOW)
    slow_mean = detector.slow_mean.value
    update_mean(detector.variance, (reward - slow_mean) * (reward - slow_mean), _SLOW_WINDOW)
    standard_error = sqrt(abs(detector.variance.value) / (2 * min(detector.fast_weight, _FAST_WINDOW)))
    is_alarm = detector.fast_mean.value < slow_mean - _CONTROL_LIMIT * standard_error
    return is_alarm and detector.slow_mean.count > _MIN_SAMPLES and reward < slow_mean and age < 3 * window


@jit_helper
def _is_log_sorted(detector: DriftDetector, reward: float) -> bool:
    """Record the logged `reward`, and return whether the last `_FAST_WINDOW` logged rewards are monotonic."""
    previous, detector.last_logged_reward = detector.last_logged_reward, reward
    detector.rise_ttl = int(_FAST_WINDOW) if reward > previous else max(detector.rise_ttl - 1, 0)
    detector.fall_ttl = int(_FAST_WINDOW) if reward < previous else max(detector.fall_ttl - 1, 0)
    return not (detector.rise_ttl and detector.fall_ttl)
