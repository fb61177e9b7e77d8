"""The regression head: a Gaussian likelihood for the taken action's reward, trained by Kalman updates (Kalman, 1960).

    value(a) = baseline + score(a) + similarity_weight * similarity(a)
    gain = variance / (variance + noise)
    score(a) += gain * (target - value(a))

The target is the reward or, in episodes, Q-learning's reward + discount * max(next values). Variances and noise
are in units of the prior variance, and the noise is estimated from the fraction of variance that stays unexplained.
"""

from math import sqrt

import numpy as np
from msgspec import Struct, field

from mossy_stm.array_types import Float64Array
from mossy_stm.jit import jit_helper
from mossy_stm.learners.exploration import argmax, compute_upper_bounds, fill_best_probabilities, fill_epsilon_softmax
from mossy_stm.learners.models import additive
from mossy_stm.learners.models.additive import REGRESSION, ModelInput, PosteriorUpdate, Scores
from mossy_stm.learners.models.hashed_linear import MEAN
from mossy_stm.learners.running_stats import UNBOUNDED_WINDOW, Finite, RunningMean, update_mean

UCB_COEFFICIENT = 0.6
TEMPERATURE = 0.15
INDUCING_POINT_THRESHOLD = 0.2  # the error, in standard deviations of the targets, that adds an inducing point
MIN_NOISE, UNEXPLAINED_NOISE = 0.03, 0.7  # the second is added in proportion to the unexplained variance
IRREDUCIBLE_FRACTION = 0.85  # of variance that stays unexplained for long, as with rare clicks
# Variance floors, in units of the noise. A bootstrapped target is nonstationary, so it needs a higher one.
MIN_VARIANCE, MIN_BOOTSTRAP_VARIANCE = 0.001, 0.2

_BASELINE_SAMPLES = 32
_ERROR_WINDOW = 300.0
_MAX_CHEAP_POINT_COUNT = 32  # a variance with this few inducing points costs about as much as a mean


class RegressionState(Struct, array_like=True):
    """Snapshots store its fields by position."""

    baseline: RunningMean = field(default_factory=RunningMean)  # the prior mean: the value of an untried action
    target_mean: RunningMean = field(default_factory=RunningMean)
    target_variance: RunningMean = field(default_factory=RunningMean)
    squared_error: RunningMean = field(default_factory=RunningMean)
    variance_scale: RunningMean = field(default_factory=RunningMean)  # converts variances to squared reward units
    similarity_weight: Finite = 0.0
    similarity_weight_variance: Finite = 1.0


@jit_helper
def compute_value(state: RegressionState, inputs: ModelInput, scores: Scores, action: int) -> float:
    """Return the expected return of `action` under `state`, from the `scores` at `inputs`."""
    score = scores[action, REGRESSION, MEAN]
    return float(state.baseline.value + score + state.similarity_weight * inputs.similarities[action])


@jit_helper
def predict(state: RegressionState, inputs: ModelInput, scores: Scores, epsilon: float, out: Float64Array) -> int:
    """Fill the rows of `out` with values, probabilities and confidences, and return the greedy action.

    They come from `state` and the `scores` at `inputs`. The policy is uniform with the probability `epsilon`.
    """
    values, probabilities, confidences = out[0], out[1], out[2]
    for action in range(len(scores)):
        values[action] = compute_value(state, inputs, scores, action)
    # The floors keep a bonus for the most uncertain action while all rewards have been equal.
    reward_scale = max(sqrt(abs(state.variance_scale.value)), 1e-6 * abs(state.baseline.value), 1e-20)
    upper_bounds, stds = compute_upper_bounds(inputs, scores, values, REGRESSION, UCB_COEFFICIENT * reward_scale)
    greedy = argmax(values)
    greedy_std = stds[greedy]
    fill_epsilon_softmax(probabilities, upper_bounds, TEMPERATURE * reward_scale * greedy_std + 1e-30, epsilon)
    for action in range(len(scores)):
        if not stds[action]:  # an action with many inducing points was tried often, like the greedy one
            is_cheap = inputs.gps[inputs.gp_rows[action]].point_count <= _MAX_CHEAP_POINT_COUNT
            stds[action] = (
                sqrt(additive.compute_variance(inputs, scores, action, REGRESSION)) if is_cheap else greedy_std
            )
        stds[action] *= reward_scale
    fill_best_probabilities(confidences, values, stds)
    return greedy


@jit_helper
def append_update(
    updates: list[PosteriorUpdate],
    state: RegressionState,
    inputs: ModelInput,
    scores: Scores,
    action: int,
    target: float,
    is_episodic: bool,
    tolerance: float,
) -> None:
    """Update `state`, and append to `updates` a Kalman step of `action`'s `scores` at `inputs` toward `target`.

    An error below `tolerance` updates only the statistics. `is_episodic` says that targets may be bootstrapped.
    """
    if state.baseline.count < _BASELINE_SAMPLES:
        tolerance = 0.0
        # Early step costs would make the baseline pessimistic.
        update_mean(state.baseline, max(target, 0.0) if is_episodic else target, UNBOUNDED_WINDOW)
    error, target_variance = target - compute_value(state, inputs, scores, action), state.target_variance
    unexplained = min(abs(state.squared_error.value / target_variance.value), 1.0) if target_variance.value else 0.4
    irreducible = IRREDUCIBLE_FRACTION * unexplained * min(state.squared_error.count / _ERROR_WINDOW, 1.0)
    noise = MIN_NOISE + UNEXPLAINED_NOISE * unexplained / (1 - irreducible)
    update_mean(state.target_mean, target, UNBOUNDED_WINDOW)
    deviation = target - state.target_mean.value
    update_mean(target_variance, deviation * deviation, UNBOUNDED_WINDOW)
    update_mean(state.squared_error, error * error, _ERROR_WINDOW)
    if abs(error) < tolerance and inputs.gp_rows[action]:  # without an inducing point it would stay untried
        return
    variance = additive.compute_variance(inputs, scores, action, REGRESSION)
    similarity = np.float64(inputs.similarities[action])
    update_mean(state.variance_scale, error * error / (variance + noise), _ERROR_WINDOW)
    innovation_variance = variance + noise + abs(state.similarity_weight_variance) * similarity * similarity
    weight_gain = state.similarity_weight_variance * similarity / innovation_variance
    state.similarity_weight += weight_gain * error
    state.similarity_weight_variance *= 1 - weight_gain * similarity
    floored_variance = max(variance, noise * (MIN_BOOTSTRAP_VARIANCE if is_episodic else MIN_VARIANCE))
    gain = floored_variance / (floored_variance + noise)
    is_large_error = error * error >= INDUCING_POINT_THRESHOLD * INDUCING_POINT_THRESHOLD * target_variance.value
    mean_step, variance_step = gain * error / variance, (variance - gain * noise) / (variance * variance)
    updates.append(PosteriorUpdate(action, REGRESSION, mean_step, variance_step, is_large_error or variance > 0.5))
