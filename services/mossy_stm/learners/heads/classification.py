"""The classification head: bandit multiclass classification, trained by assumed-density filtering (ADF).

It assumes that exactly one action is correct, so a reward for one action is evidence about all of them.

    logit(a) = score(a) + similarity_weight * similarity(a)
    scale(a) = sqrt(1 + pi / 8 * (variance(a) + variance(greedy))) / LOGIT_GAIN
    prior(a) = softmax((logit - logit(greedy)) / scale)(a)
    posterior(a) is proportional to prior(a) * P(feedback | a is correct)
    mean_step(a) = PRIOR_VARIANCE * (posterior(a) - prior(a)) / scale(a)

The scale is the probit approximation of MacKay, "The evidence framework applied to classification networks", 1992.
"""

from math import pi, sqrt

import numpy as np
from msgspec import Struct

from mossy_stm.array_types import Float64Array, Int64Array, Record
from mossy_stm.jit import jit_helper
from mossy_stm.learners.exploration import argmax, compute_upper_bounds, fill_epsilon_softmax
from mossy_stm.learners.features.layout import has_embedding
from mossy_stm.learners.heads.temperature import ScalerFeatures, compute_features, fill_confidences, update_scaler
from mossy_stm.learners.models import additive
from mossy_stm.learners.models.additive import CLASSIFICATION, ModelInput, PosteriorUpdate, Scores
from mossy_stm.learners.models.hashed_linear import MEAN
from mossy_stm.learners.reward_stats import compute_reward_epsilon, get_binary_rewards

PRIOR_VARIANCE = 12.0  # of a logit
LOGIT_GAIN = 1.8
REWARD_NOISE, LABEL_NOISE = 0.002, 0.0002  # the probability that a reward, or a label, is wrong
MAX_LOG_ODDS = 8.0  # without this cap, a confident model would attribute every contradiction to noise
CANDIDATE_COUNT = 8  # an update changes only the most probable actions
UCB_COEFFICIENT = 0.1
TEMPERATURE = 0.02
# An action's vector may describe it badly, and then better-known actions take its contexts. So its upper bound has a
# count-based bonus: these log odds over sqrt(1 + the number of times that it was correct).
SIMILARITY_BONUS = 2.5
UNTRIED_EPSILON = 0.03  # the probability of an untried action, whose reward may exceed the highest one so far
INDUCING_POINT_THRESHOLD = 0.1  # the change in an action's probability that adds an inducing point
MIN_UPDATE = 3e-3  # the smallest change in a probability that is applied
# The fractions of a wrong action's lost probability that the other candidates get by Bayes' rule, and uniformly.
# By Bayes' rule alone, two wrong actions could exchange it indefinitely, and the correct one would never be tried.
POSTERIOR_FRACTION, UNIFORM_FRACTION = 0.6, 0.3
_SCREENING_VARIANCE = 0.5  # a generous estimate for a context in which the model is confident
_MAX_LOGIT_GAP = 20.0  # an action further behind the greedy one is not a candidate
_SELECTED = -1e300
_MIN_UNTRIED_SAMPLES = 50  # rewards before `UNTRIED_EPSILON` applies


class ClassificationOptions(Struct, array_like=True):
    """The options of these names in `DefaultConfig`."""

    similarity_weight: float
    smooth_negative_updates: bool


@jit_helper
def compute_logits(options: ClassificationOptions, inputs: ModelInput, scores: Scores) -> Float64Array:
    """Return each action's logit: its mean in `scores`, plus its similarity in `inputs` weighted by `options`."""
    logits, similarity_weight = np.empty(len(scores)), options.similarity_weight
    for action in range(len(scores)):
        logits[action] = scores[action, CLASSIFICATION, MEAN] + similarity_weight * inputs.similarities[action]
    return logits


@jit_helper
def add_log_priors(scores: Scores, inputs: ModelInput, log_priors: Float64Array, weight: float) -> None:
    """Add `weight` times `log_priors`, which are by row of `inputs.gps` or empty, to the means in `scores`."""
    for action in range(len(scores) if len(log_priors) else 0):
        scores[action, CLASSIFICATION, MEAN] += weight * log_priors[inputs.gp_rows[action]]


@jit_helper
def compute_confidence(
    options: ClassificationOptions, scaler: Float64Array, inputs: ModelInput, scores: Scores, action: int
) -> tuple[float, float]:
    """Return the calibrated probability that `action` is correct at `inputs`, and the greedy action's std."""
    logits, confidences = compute_logits(options, inputs, scores), np.empty(len(scores))
    std = sqrt(additive.compute_variance(inputs, scores, argmax(logits), CLASSIFICATION))
    fill_confidences(confidences, scaler, logits, _compute_greedy_scale(std), _describe_greedy(inputs, logits, std))
    return float(confidences[action]), std


@jit_helper
def calibrate_confidence(
    scaler: Float64Array,
    inputs: ModelInput,
    logits: Float64Array,
    std: float,
    observed: int,
    is_correct: bool,
    has_label: bool,
) -> None:
    """Update `scaler` with whether the action `observed` `is_correct` at `inputs`. `std` is the greedy action's.

    If the interaction `has_label`, the label was not chosen by the head, so the greedy action is scored instead.
    """
    action, features = argmax(logits) if has_label else observed, _describe_greedy(inputs, logits, std)
    update_scaler(scaler, logits, _compute_greedy_scale(std), features, action, is_correct and action == observed)


@jit_helper
def predict(
    options: ClassificationOptions,
    scaler: Float64Array,
    reward_stats: Record,
    correct_counts: Int64Array,
    log_priors: Float64Array,
    inputs: ModelInput,
    scores: Scores,
    out: Float64Array,
) -> int:
    """Fill the rows of `out` with values, probabilities and confidences, and return the greedy action.

    A value interpolates the two rewards in `reward_stats` by the probability that the action is correct.
    `correct_counts` says how often each action was, by row of `inputs.gps`. `log_priors` are as in
    `add_log_priors`, and change only the probabilities.
    """
    values, probabilities, confidences = out[0], out[1], out[2]
    low, high = get_binary_rewards(reward_stats)
    logits = compute_logits(options, inputs, scores)
    ucb_coefficient = UCB_COEFFICIENT * sqrt(PRIOR_VARIANCE)
    upper_bounds, stds = compute_upper_bounds(inputs, scores, logits, CLASSIFICATION, ucb_coefficient)
    std = stds[argmax(logits)]
    scale = _compute_greedy_scale(std)
    fill_confidences(confidences, scaler, logits, scale, _describe_greedy(inputs, logits, std))
    for action in range(len(logits)):
        if len(log_priors):
            upper_bounds[action] += log_priors[inputs.gp_rows[action]]
        if inputs.similarities[action]:
            upper_bounds[action] += SIMILARITY_BONUS * scale / sqrt(1 + correct_counts[inputs.gp_rows[action]])
    fill_epsilon_softmax(probabilities, upper_bounds, TEMPERATURE * scale, compute_reward_epsilon(reward_stats))
    untried_count = 0
    for action in range(len(logits)):
        values[action] = low + (high - low) * confidences[action]
        untried_count += _is_untried(inputs, action)
    if untried_count and reward_stats.terminal_count > _MIN_UNTRIED_SAMPLES:
        for action in range(len(logits)):
            bonus = UNTRIED_EPSILON / untried_count * _is_untried(inputs, action)
            probabilities[action] = (1 - UNTRIED_EPSILON) * probabilities[action] + bonus
    return argmax(logits)


@jit_helper
def append_updates(
    updates: list[PosteriorUpdate],
    options: ClassificationOptions,
    inputs: ModelInput,
    scores: Scores,
    observed: int,
    is_correct: bool,
    noise: float,
    min_surprise: float,
) -> float:
    """Append to `updates` one ADF step from the `scores` at `inputs`, given whether action `observed` `is_correct`.

    That outcome is wrong with probability `noise`. Return the action's prior probability. If it differs from the
    outcome by less than `min_surprise`, there is no step.
    """
    logits, action_count = compute_logits(options, inputs, scores), len(scores)
    if action_count == 1:  # a single action is compared with a dummy one that has the prior
        logits = np.array([logits[0], 0.0])
    candidates = _select_candidates(logits, observed)
    variances, scales, priors = np.empty(len(candidates)), np.empty(len(candidates)), np.empty(len(candidates))
    # Exact variances are expensive, so first test whether the update is negligible even with generous ones.
    # Inducing points cover an embedding space sparsely, so there only the upper bound is safe.
    is_sparse = has_embedding(inputs.features)
    screening_variance = additive.compute_variance_bound(scores, CLASSIFICATION) if is_sparse else _SCREENING_VARIANCE
    variances.fill(PRIOR_VARIANCE * screening_variance)
    p = _fill_priors(priors, scales, variances, logits, candidates, observed)
    needs_update = abs(is_correct - p) > min_surprise
    if needs_update:
        for rank, action in enumerate(candidates):
            variance = (
                additive.compute_variance(inputs, scores, action, CLASSIFICATION) if action < action_count else 1.0
            )
            variances[rank] = PRIOR_VARIANCE * variance
        p = _fill_priors(priors, scales, variances, logits, candidates, observed)
    if not needs_update:
        return p
    observed_likelihood, other_likelihood = (1 - noise, noise) if is_correct else (noise, 1 - noise)
    evidence = p * observed_likelihood + (1 - p) * other_likelihood
    lost_probability = p - p * observed_likelihood / evidence
    is_smoothed = options.smooth_negative_updates and not is_correct
    for rank, action in enumerate(candidates):
        prior, scale = priors[rank], scales[rank]
        posterior = prior * (observed_likelihood if action == observed else other_likelihood) / evidence
        change = posterior - prior
        if is_smoothed and action != observed:
            change = POSTERIOR_FRACTION * change + UNIFORM_FRACTION * lost_probability / (len(candidates) - 1)
        if action < action_count and abs(change) > max(MIN_UPDATE, min_surprise / 3):
            curvature = max(prior * (1 - prior) - posterior * (1 - posterior), 0.0) / (scale * scale)
            variance_step = PRIOR_VARIANCE * min(curvature, 0.9 / variances[rank])
            mean_step, adds_point = PRIOR_VARIANCE * change / scale, abs(change) > INDUCING_POINT_THRESHOLD
            updates.append(PosteriorUpdate(action, CLASSIFICATION, mean_step, variance_step, adds_point))
    return p


@jit_helper
def _fill_priors(
    priors: Float64Array,
    scales: Float64Array,
    variances: Float64Array,
    logits: Float64Array,
    candidates: Int64Array,
    observed: int,
) -> float:
    """Fill `priors` and `scales` for each candidate, and return the prior of the action `observed`."""
    for rank, action in enumerate(candidates):
        scales[rank] = _compute_probit_scale(variances[rank] + variances[0])
        priors[rank] = -min((logits[candidates[0]] - logits[action]) / scales[rank], MAX_LOG_ODDS)
    fill_epsilon_softmax(priors, priors, 1.0, 0.0)
    observed_prior = 0.0
    for rank, action in enumerate(candidates):
        observed_prior += priors[rank] * (action == observed)
    return observed_prior


@jit_helper
def _select_candidates(logits: Float64Array, observed: int) -> Int64Array:
    """Return the actions with the highest logits, highest first, followed by `observed` if it is not among them."""
    candidates, remaining, count = np.empty(CANDIDATE_COUNT + 1, np.int64), logits.copy(), 0
    while count < min(CANDIDATE_COUNT, len(logits)):
        action = argmax(remaining)
        if count > 1 and logits[action] <= logits[candidates[0]] - _MAX_LOGIT_GAP:
            break
        candidates[count], remaining[action], count = action, _SELECTED, count + 1
    candidates[count] = observed
    return candidates[: count + (remaining[observed] != _SELECTED)]


@jit_helper
def _is_untried(inputs: ModelInput, action: int) -> bool:
    """An action with features never counts as untried, because the linear model generalizes to it."""
    record = inputs.actions[action]
    return not inputs.gps[inputs.gp_rows[action]].is_trained and record.stop - record.start == 1


@jit_helper
def _describe_greedy(inputs: ModelInput, logits: Float64Array, std: float) -> ScalerFeatures:
    """Return the scaler's features for the action with the highest of `logits` at `inputs`, which has `std`."""
    greedy = argmax(logits)
    point_count = inputs.gps[inputs.gp_rows[greedy]].point_count
    return compute_features(logits[greedy], std, inputs.similarities[greedy] != 0, point_count)


@jit_helper
def _compute_greedy_scale(std: float) -> float:
    """Return the probit scale if every action has the greedy action's `std`."""
    return _compute_probit_scale(2 * PRIOR_VARIANCE * std * std)


@jit_helper
def _compute_probit_scale(variance: float) -> float:
    """Return the divisor by which `variance` moderates a difference of logits."""
    return sqrt(1 + pi / 8 * variance) / LOGIT_GAIN
