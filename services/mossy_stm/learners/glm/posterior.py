"""The Gaussian posterior of a linear mixed model, as in hybrid LinUCB (Li, Chu, Langford and Schapire, 2010).

    score = z @ shared_weights + x @ action_weights

Each term of z and x is the product of two features, from a start time on. Given the shared weights, an action's are
normal with the mean `means - couplings @ shared_weights` and the covariance of its block. So with
z' = z - x @ couplings, the score has

    mean = z' @ shared_weights + x @ means,    variance = z' @ shared_covariance @ z' + x @ covariance @ x

and both it and its update are exact, although no covariance between two actions is stored.
"""

from math import sqrt
from typing import NamedTuple, cast

import numpy as np

from mossy_stm.array_types import Float32Array, Float64Array, Int64Array, RecordArray
from mossy_stm.jit import add_scaled, dot, jit_helper
from mossy_stm.learners.glm.likelihoods import IDENTITY, compute_derivatives

SHARED = cast(int, np.int64(0))  # numba would compile a function again for a plain int
NO_BLOCK, FIRST_ACTION_BLOCK = 1, 2
"""Blocks. NO_BLOCK holds the prior of an action that has none of its own, and is never updated."""

_NEWTON_STEPS, _MAX_NEWTON_STEP = 6, 1.5

TERM = np.dtype(
    [
        ("block", np.int64),
        ("first", np.int64),  # a feature
        ("second", np.int64),
        ("start_time", np.int64),
        ("group", np.int64),  # of its prior
        ("prior_variance", np.float64),
        # The likelihood of its weight w, with the other weights marginalized: exp(gradient w - curvature w^2 / 2).
        ("gradient", np.float64),
        ("curvature", np.float64),
    ]
)


class Posterior(NamedTuple):
    terms: RecordArray  # sorted by block; a block's first term is its intercept
    offsets: Int64Array  # by block: its first term, and its first element of `covariances`; then the totals
    means: Float64Array  # by term
    covariances: Float64Array  # of each block, flattened
    couplings: Float64Array  # by term and shared term
    dispersions: Float64Array  # by block

    def compute_weights(self) -> Float64Array:
        """Return the posterior mean of each term's weight."""
        return self.means - self.couplings @ self.means[: self.couplings.shape[1]]


@jit_helper
def compute_inputs(
    posterior: Posterior, block: int, features: Float32Array, time: int
) -> tuple[Float64Array, Float64Array, float]:
    """Return z', x and the score's mean under `posterior`, for the action of `block` with `features` at `time`."""
    shared = _evaluate_terms(posterior, SHARED, features, time)
    specific, start = _evaluate_terms(posterior, block, features, time), posterior.offsets[block, 0]
    for term in range(len(specific)):
        add_scaled(shared, -specific[term], posterior.couplings[start + term])
    return shared, specific, dot(shared, posterior.means) + dot(specific, posterior.means[start:])


@jit_helper
def apply_covariance(posterior: Posterior, block: int, vector: Float64Array) -> tuple[Float64Array, float]:
    """Return the covariance of `block` in `posterior` times `vector`, and the variance along `vector`."""
    start, size = posterior.offsets[block, 1], len(vector)
    product = np.empty(size)
    for row in range(size):
        product[row] = dot(vector, posterior.covariances[start + row * size :])
    return product, max(dot(vector, product), 1e-12)


@jit_helper
def update_posterior(
    posterior: Posterior, block: int, features: Float32Array, time: int, link: int, target: float, is_revision: bool
) -> tuple[float, float, float]:
    """Condition `posterior` on `target` by Laplace's method. Return the old and new score, and the standardized error.

    `is_revision` says that this row was already learned with the opposite target of a gate, so only the means move.
    """
    shared, specific, mean = compute_inputs(posterior, block, features, time)
    shared_gain, shared_variance = apply_covariance(posterior, SHARED, shared)
    gain, specific_variance = apply_covariance(posterior, block, specific)
    variance, dispersion = shared_variance + specific_variance, posterior.dispersions[block]
    gradient, curvature = compute_derivatives(link, mean, target)
    error, score = gradient / sqrt(curvature * (dispersion + curvature * variance)), mean
    for _ in range(_NEWTON_STEPS):
        step = (gradient * variance - (score - mean) * dispersion) / (curvature * variance + dispersion)
        score += step if link == IDENTITY else min(max(step, -_MAX_NEWTON_STEP), _MAX_NEWTON_STEP)
        gradient, curvature = compute_derivatives(link, score, target)
    mean_step, precision = (score - mean) / variance, curvature / dispersion
    if is_revision:  # the ratio of the two likelihoods is exp(score), which shifts a normal by its variance
        mean_step, precision = (2 * target - 1) * min(_MAX_NEWTON_STEP / variance, 1.0), 0.0
    if block != NO_BLOCK:
        # With the shared weights fixed, the row is one step of recursive least squares for the action's weights.
        start, specific_step = posterior.offsets[block, 0], precision / (1 + precision * specific_variance)
        shared_score = mean_step * shared_variance + dot(shared, posterior.means)
        add_scaled(posterior.means[start : start + len(gain)], mean_step + specific_step * shared_score, gain)
        for term in range(len(gain)):
            add_scaled(posterior.couplings[start + term], specific_step * gain[term], shared)
        _subtract_outer_product(posterior, block, specific_step, gain)
    add_scaled(posterior.means[: len(shared)], mean_step, shared_gain)
    _subtract_outer_product(posterior, SHARED, precision / (1 + precision * variance), shared_gain)
    return mean, mean + mean_step * variance, error


@jit_helper
def _evaluate_terms(posterior: Posterior, block: int, features: Float32Array, time: int) -> Float64Array:
    terms = posterior.terms[posterior.offsets[block, 0] : posterior.offsets[block + 1, 0]]
    values = np.empty(len(terms))
    for index in range(len(terms)):
        term = terms[index]
        values[index] = features[term.first] * features[term.second] if time >= term.start_time else 0.0
    return values


@jit_helper
def _subtract_outer_product(posterior: Posterior, block: int, scale: float, vector: Float64Array) -> None:
    start, size = posterior.offsets[block, 1], len(vector)
    for row in range(size):
        add_scaled(posterior.covariances[start + row * size : start + (row + 1) * size], -scale * vector[row], vector)
