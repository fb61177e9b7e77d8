"""Provides one compiled call per prediction and one per interaction, for both heads.

In every function, `heads` holds one `Heads` record, `reward_stats` holds one `RewardStats` record, `task_type` is one
of the constants below, `scaler` is the array of `temperature.py`, `packed` is the model's input, and
`log_priors` are those of `ActionHistory`, or empty.
"""

from msgspec import Struct

from mossy_stm.array_types import Float64Array, Int64Array, RecordArray
from mossy_stm.jit import jit_helper, jit_kernel
from mossy_stm.learners.drift import DriftDetector, detect_drift
from mossy_stm.learners.exploration import argmax
from mossy_stm.learners.features.layout import has_embedding
from mossy_stm.learners.heads import classification, regression
from mossy_stm.learners.heads.classification import LABEL_NOISE, MIN_UPDATE, ClassificationOptions
from mossy_stm.learners.heads.regression import RegressionState
from mossy_stm.learners.models import additive
from mossy_stm.learners.models.action_history import TRAINING_WEIGHT
from mossy_stm.learners.models.additive import ALL_ACTIONS, NO_ACTION, ModelInput, PackedInput, PosteriorUpdate, Scores
from mossy_stm.learners.reward_stats import get_binary_rewards, is_mostly_binary

# While the classification head is active, the regression head skips errors below this fraction of the reward gap.
REGRESSION_TOLERANCE = 0.3

# Task types, inferred from the interactions so far: no `next` state, the same but with questions, or a `next` state.
BANDIT, BANDIT_WITH_QUESTIONS, EPISODIC = range(3)


class Heads(Struct, array_like=True):
    """The heads' state and options, as one argument for compiled code."""

    regression: RegressionState
    drift: DriftDetector
    options: ClassificationOptions


@jit_kernel
def predict(
    heads: RecordArray,
    scaler: Float64Array,
    reward_stats: RecordArray,
    correct_counts: Int64Array,
    log_priors: Float64Array,
    packed: PackedInput,
    is_classifying: bool,
    regression_epsilon: float,
    out: Float64Array,
) -> int:
    """Fill the rows of `out` with one head's values, probabilities and confidences. Return the greedy action.

    The head is classification if `is_classifying` and there are several actions. Otherwise it is regression, whose
    policy is uniform with the probability `regression_epsilon`. `correct_counts` is that of `ActionHistory`.
    """
    inputs = additive.unpack_input(packed)
    scores = additive.compute_scores(inputs, ALL_ACTIONS)
    if is_classifying and len(scores) > 1:
        return classification.predict(
            heads[0].options, scaler, reward_stats[0], correct_counts, log_priors, inputs, scores, out
        )
    return regression.predict(heads[0].regression, inputs, scores, regression_epsilon, out)


@jit_kernel
def predict_action(heads: RecordArray, scaler: Float64Array, packed: PackedInput, action: int) -> tuple[float, float]:
    """Return the classification head's probability that `action` is correct, and the regression head's value."""
    inputs, state = additive.unpack_input(packed), heads[0]
    scores = additive.compute_scores(inputs, ALL_ACTIONS)
    probability, _ = classification.compute_confidence(state.options, scaler, inputs, scores, action)
    return probability, regression.compute_value(state.regression, inputs, scores, action)


@jit_kernel
def compute_updates(
    heads: RecordArray,
    scaler: Float64Array,
    reward_stats: RecordArray,
    log_priors: Float64Array,
    task_type: int,
    packed: PackedInput,
    taken_index: int,
    target: float,
    correct_index: int,
    is_terminal: bool,
    sequence: int,
    reward_noise: float,
    is_classifying: bool,
) -> tuple[list[PosteriorUpdate], bool, float, float, float]:
    """Return both heads' updates for one interaction, whether it raised a drift alarm, its error, and two predictions.

    The error is the outcome, 0 or 1, minus the classification head's uncalibrated probability of it being 1, or 0 if
    that head ignored the interaction. The predictions are those of `predict_action`, with `log_priors`.

    The action `taken_index` earned `target` at the decision `sequence`, and `correct_index` is the label or NO_ACTION.
    Only an interaction that `is_terminal` enters the drift detector. `is_classifying` says that the classification
    head selects actions, and `reward_noise` is the probability of a wrong reward. If there are no updates, the sample
    is counted here, which saves a call.
    """
    inputs, (low, high), state = additive.unpack_input(packed), get_binary_rewards(reward_stats[0]), heads[0]
    has_label, is_episodic = correct_index != NO_ACTION, task_type == EPISODIC
    scores = additive.compute_scores(inputs, ALL_ACTIONS if task_type == BANDIT or has_label else taken_index)
    # A rare reward beyond the usual two counts as the nearer one.
    is_binary = has_label or target in (low, high) or (is_mostly_binary(reward_stats[0]) and not low < target < high)
    is_binary = is_binary and task_type == BANDIT
    value = regression.compute_value(state.regression, inputs, scores, taken_index)
    probability, std, error = 0.0, 0.0, 0.0
    if is_binary or (task_type == BANDIT and is_mostly_binary(reward_stats[0])) or is_classifying:
        probability, std = classification.compute_confidence(state.options, scaler, inputs, scores, taken_index)
        if len(log_priors):  # the other models track label shift, so the probability compared with theirs must too
            shifted = scores.copy()
            classification.add_log_priors(shifted, inputs, log_priors, 1.0)
            probability, _ = classification.compute_confidence(state.options, scaler, inputs, shifted, taken_index)
    is_classifying = is_classifying and is_binary and len(scores) > 1
    tolerance = REGRESSION_TOLERANCE * (high - low) if is_classifying and not has_embedding(inputs.features) else 0.0
    updates, policy_reward = _create_update_list(), target
    if has_label:  # a label also says that the best other action is wrong
        runner_up = _find_runner_up(state.regression, inputs, scores, correct_index)
        for action, reward in (runner_up, low), (correct_index, high):
            if action not in (NO_ACTION, taken_index):
                regression.append_update(
                    updates, state.regression, inputs, scores, action, reward, is_episodic, tolerance
                )
    regression.append_update(updates, state.regression, inputs, scores, taken_index, target, is_episodic, tolerance)
    if is_binary:
        observed, is_correct = correct_index if has_label else taken_index, has_label or target >= high
        noise, logits = (
            LABEL_NOISE if has_label else reward_noise,
            classification.compute_logits(state.options, inputs, scores),
        )
        classification.add_log_priors(scores, inputs, log_priors, TRAINING_WEIGHT)
        p = classification.append_updates(
            updates, state.options, inputs, scores, observed, is_correct, noise, MIN_UPDATE
        )
        if len(scores) > 1:
            error = is_correct - p
            classification.calibrate_confidence(scaler, inputs, logits, std, observed, is_correct, has_label)
        if has_label:  # the caller may have chosen the action, so monitor what the greedy one would have earned
            policy_reward = high if argmax(logits) == correct_index else low
    if not updates:
        additive.count_sample(packed, taken_index, correct_index)
    return updates, is_terminal and detect_drift(state.drift, policy_reward, sequence), error, probability, value


@jit_kernel
def compute_rehearsal_updates(
    heads: RecordArray,
    log_priors: Float64Array,
    packed: PackedInput,
    action: int,
    is_correct: bool,
    noise: float,
    min_surprise: float,
) -> list[PosteriorUpdate]:
    """Return the classification head's updates for a stored outcome: whether `action` `is_correct` at `packed`.

    `noise` and `min_surprise` are as in `classification.append_updates`.
    """
    inputs, state, updates = additive.unpack_input(packed), heads[0], _create_update_list()
    scores = additive.compute_scores(inputs, ALL_ACTIONS)
    classification.add_log_priors(scores, inputs, log_priors, TRAINING_WEIGHT)
    classification.append_updates(updates, state.options, inputs, scores, action, is_correct, noise, min_surprise)
    return updates


@jit_kernel
def compute_max_value(heads: RecordArray, packed: PackedInput, only_action: int) -> float:
    """Return the regression head's value at `packed` for `only_action`, or its maximum for ALL_ACTIONS."""
    inputs = additive.unpack_input(packed)
    scores, max_value = additive.compute_scores(inputs, only_action), -1e300
    for action in range(len(scores)):
        if only_action in (ALL_ACTIONS, action):
            max_value = max(max_value, regression.compute_value(heads[0].regression, inputs, scores, action))
    return max_value


@jit_helper
def _create_update_list() -> list[PosteriorUpdate]:
    """numba cannot infer the element type of an empty list literal."""
    return [PosteriorUpdate(0, 0, 0.0, 0.0, False) for _ in range(0)]


@jit_helper
def _find_runner_up(state: RegressionState, inputs: ModelInput, scores: Scores, correct_index: int) -> int:
    """Return the highest-valued action that is neither `correct_index` nor a question, or NO_ACTION."""
    runner_up, max_value = NO_ACTION, -1e300
    for action in range(len(scores)):
        value = regression.compute_value(state, inputs, scores, action)
        if action != correct_index and not inputs.actions[action].is_question and value > max_value:
            runner_up, max_value = action, value
    return runner_up
