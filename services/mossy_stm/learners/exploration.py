"""Exploration by a softmax (Boltzmann) policy over upper confidence bounds, mixed with a uniform policy.

ucb(a) = mean(a) + ucb_coefficient * std(a)
p(a) = epsilon / K + (1 - epsilon) * softmax(ucb / temperature)(a)

The probability of being the best action is approximated from each action's odds against the greedy action g:

best(a) = softmax(1.702 * (mean - mean(g)) / sqrt(std^2 + std(g)^2))(a)
"""

from math import exp, sqrt

import numpy as np

from mossy_stm.array_types import Float64Array
from mossy_stm.jit import jit_helper, jit_kernel
from mossy_stm.learners.models import additive
from mossy_stm.learners.models.additive import ModelInput, Scores

_PROBIT_SLOPE = 1.702  # the logistic function with this slope is within 0.01 of the normal CDF


@jit_helper
def argmax(values: Float64Array) -> int:
    """Return the first index of the maximum of `values`. NumPy's version takes a second to compile."""
    best = 0
    for index in range(len(values)):
        best = index if values[index] > values[best] else best
    return best


@jit_kernel
def fill_epsilon_softmax(out: Float64Array, logits: Float64Array, temperature: float, epsilon: float) -> None:
    """Write softmax(`logits` / `temperature`) to `out`, mixed with the fraction `epsilon` of a uniform policy."""
    max_logit, total = logits[argmax(logits)], 0.0
    for action in range(len(logits)):
        out[action] = exp(max((logits[action] - max_logit) / temperature, -700.0))
        total += out[action]
    for action in range(len(logits)):
        out[action] = epsilon / len(logits) + (1 - epsilon) * out[action] / total


@jit_helper
def compute_upper_bounds(
    inputs: ModelInput, scores: Scores, means: Float64Array, head: int, ucb_coefficient: float
) -> tuple[Float64Array, Float64Array]:
    """Return `means + ucb_coefficient * std` and the stds, from `head`'s `scores` at `inputs`.

    A variance is expensive, so an action that is too far behind to be selected gets the std 0.
    """
    upper_bounds, stds = np.empty(len(means)), np.zeros(len(means))
    cutoff = means[argmax(means)] - 1.5 * ucb_coefficient * sqrt(additive.compute_variance_bound(scores, head))
    for action in range(len(means)):
        if means[action] >= cutoff:
            stds[action] = sqrt(additive.compute_variance(inputs, scores, action, head))
        upper_bounds[action] = means[action] + ucb_coefficient * stds[action]
    return upper_bounds, stds


@jit_kernel
def fill_best_probabilities(out: Float64Array, means: Float64Array, stds: Float64Array) -> None:
    """Write to `out` the approximate probability that each Gaussian of `means` and `stds` is the largest."""
    greedy = argmax(means)
    for action in range(len(means)):
        difference_std = sqrt(stds[action] * stds[action] + stds[greedy] * stds[greedy]) + 1e-30
        out[action] = _PROBIT_SLOPE * (means[action] - means[greedy]) / difference_std
    fill_epsilon_softmax(out, out, 1.0, 0.0)
