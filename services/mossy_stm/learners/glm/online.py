"""The compiled prediction and update of the hurdle model, one call each.

An action's upper bound moves each score by its standard deviation times a coefficient, as in Lai's finite-horizon
index (1987). With the variance v, the information h of one more reward, and the horizon T:

    bonus^2 = EXPLORATION * v * log(1 + T * h * v)

So an action is explored only as far as T rewards could resolve its uncertainty. T is a quarter of the decisions so far,
and for an action's own weights a quarter of those that offered it, which are few in a rotating catalog.
"""

from math import hypot, log1p, pi, sqrt
from typing import Any, cast

import numpy as np

from mossy_stm.array_types import Float32Array, Float64Array, Int64Array
from mossy_stm.jit import add_scaled, jit_helper, jit_kernel
from mossy_stm.learners.exploration import argmax, fill_best_probabilities, fill_epsilon_softmax
from mossy_stm.learners.glm.basis import Basis, add_entries, expand_embedding
from mossy_stm.learners.glm.encoding import Entries
from mossy_stm.learners.glm.likelihoods import LOGIT, compute_mean
from mossy_stm.learners.glm.outcomes import Outcomes, compute_target
from mossy_stm.learners.glm.posterior import SHARED, Posterior, apply_covariance, compute_inputs, update_posterior

EXPLORATION = 0.75
TEMPERATURE = 0.1  # of the softmax over upper bounds, in units of the leader's bonus
# NumPy scalars, because numba would compile a function again for each plain constant.
_NOW, _IS_NO_REVISION = cast(int, np.int64(2**62)), cast(bool, np.False_)

type PackedFit = tuple[Any, Any, Any, Any]
"""The basis, the gate, the amount and the outcomes, as plain tuples, which numba converts faster than named ones."""


@jit_kernel
def predict_actions(
    fit: PackedFit,
    entries: bytes,
    embedding: Float32Array,
    action_entries: bytes,
    offsets: Int64Array,
    blocks: Int64Array,
    horizon: float,
    action_horizon: float,
    out: Float64Array,
) -> int:
    """Fill the rows of `out` with each action's value, probability and confidence. Return the greedy action."""
    basis, gate, amount, outcomes = Basis(*fit[0]), Posterior(*fit[1]), Posterior(*fit[2]), Outcomes(*fit[3])
    context = expand_embedding(basis, embedding)
    add_entries(basis, np.frombuffer(entries, np.uint64), context)
    actions = context, np.frombuffer(action_entries, np.uint64), offsets, blocks
    gate_scores = amount_scores = np.zeros((len(blocks), 3))
    open_share = 1.0  # a reward says something about the amount only if its gate is open
    if outcomes.has_gate:
        gate_scores, open_share = _compute_scores(basis, gate, LOGIT, actions, horizon, action_horizon), 0.0
        for action in range(len(blocks)):
            open_share += compute_mean(LOGIT, gate_scores[action, 0]) / len(blocks)
    if outcomes.has_amount:
        horizons = open_share * horizon, open_share * action_horizon
        amount_scores = _compute_scores(basis, amount, outcomes.link, actions, *horizons)
    values, upper_bounds, stds, bonuses = out[0], out[1], np.empty(len(blocks)), np.empty(len(blocks))
    for action in range(len(blocks)):
        size, size_std, size_bonus = _scale_means(outcomes.link, outcomes.scale, amount_scores[action])
        size, probability, gate_std, gate_bonus = outcomes.center + size, 1.0, 0.0, 0.0
        if outcomes.has_gate:
            probability = compute_mean(LOGIT, gate_scores[action, 0])
            _, gate_std, gate_bonus = _scale_means(LOGIT, size, gate_scores[action])
        values[action] = outcomes.base + probability * size
        stds[action] = hypot(gate_std, probability * size_std)
        bonuses[action] = hypot(gate_bonus, probability * size_bonus)
        upper_bounds[action] = probability * size + bonuses[action]
    fill_epsilon_softmax(out[1], upper_bounds, TEMPERATURE * bonuses[argmax(upper_bounds)] + 1e-200, 0.0)
    fill_best_probabilities(out[2], values, stds)
    return argmax(values)


@jit_kernel
def learn_row(
    fit: PackedFit, entries: bytes, embedding: Float32Array, block: int, time: int, reward: float, is_revision: bool
) -> tuple[float, float, float, float, int]:
    """Learn `reward` for the action of `block`. `is_revision` says that the row was learned with the opposite gate.

    Return the value from before, the new scores of the gate and the amount, the standardized prediction error, and
    how many of `entries` the basis lacks.
    """
    basis, gate, amount, outcomes = Basis(*fit[0]), Posterior(*fit[1]), Posterior(*fit[2]), Outcomes(*fit[3])
    features = expand_embedding(basis, embedding)
    unknown_count = add_entries(basis, np.frombuffer(entries, np.uint64), features)
    is_open = not outcomes.has_gate or reward != outcomes.base
    size, probability, gate_score, amount_score, error = outcomes.center, 1.0, 0.0, 0.0, 0.0
    if outcomes.has_amount:
        if is_open:
            target = compute_target(outcomes, reward)
            score, amount_score, error = update_posterior(
                amount, block, features, time, outcomes.link, target, _IS_NO_REVISION
            )
        else:
            score = amount_score = compute_inputs(amount, block, features, time)[2]
        size += outcomes.scale * compute_mean(outcomes.link, score)
    if outcomes.has_gate:
        score, gate_score, gate_error = update_posterior(gate, block, features, time, LOGIT, 1.0 * is_open, is_revision)
        probability = compute_mean(LOGIT, score)
        error = error if abs(error) > abs(gate_error) else gate_error
    return outcomes.base + probability * size, gate_score, amount_score, error, unknown_count


@jit_helper
def _compute_scores(
    basis: Basis,
    posterior: Posterior,
    link: int,
    actions: tuple[Float32Array, Entries, Int64Array, Int64Array],
    horizon: float,
    action_horizon: float,
) -> Float64Array:
    """Return each action's score, its standard deviation and its bonus.

    `actions` has the context's features, and the actions' entries, offsets and blocks. Uncertainty that all actions
    have in common is left out, since it cannot change their order.
    """
    context, entries, offsets, blocks = actions
    scores, contrasts = np.empty((len(blocks), 3)), np.zeros((len(blocks), posterior.couplings.shape[1]))
    mean_inputs = np.zeros(contrasts.shape[1])
    for action, block in enumerate(blocks):
        features = context.copy()
        add_entries(basis, entries[offsets[action] : offsets[action + 1]], features)
        shared, specific, scores[action, 0] = compute_inputs(posterior, block, features, _NOW)
        scores[action, 1] = apply_covariance(posterior, block, specific)[1]
        add_scaled(contrasts[action], 1.0, shared)
        add_scaled(mean_inputs, 1 / len(blocks), shared)
    for action, block in enumerate(blocks):
        add_scaled(contrasts[action], -1.0, mean_inputs)
        shared_variance, specific_variance = (
            apply_covariance(posterior, SHARED, contrasts[action])[1],
            scores[action, 1],
        )
        variance, curvature = shared_variance + specific_variance, 1 / posterior.dispersions[block]
        if link == LOGIT:  # at the mean probability, by the probit approximation
            probability = compute_mean(link, scores[action, 0] / sqrt(1 + pi / 8 * variance))
            curvature = probability * (1 - probability)
        shared_part = shared_variance * log1p(horizon * curvature * variance)
        specific_part = specific_variance * log1p(action_horizon * curvature * variance)
        scores[action, 1], scores[action, 2] = sqrt(variance), sqrt(EXPLORATION * (shared_part + specific_part))
    return scores


@jit_helper
def _scale_means(link: int, scale: float, score: Float64Array) -> tuple[float, float, float]:
    """Return `scale` times the mean at one row `score` of `_compute_scores`, and what each of its two widths adds."""
    mean, sign = scale * compute_mean(link, score[0]), 1.0 if scale > 0 else -1.0
    at_std, at_bonus = compute_mean(link, score[0] + sign * score[1]), compute_mean(link, score[0] + sign * score[2])
    return mean, scale * at_std - mean, scale * at_bonus - mean
