"""Trains the additive model's two heads and the mixture model, and predicts with them for `DefaultLearner`.

features/      encodes a context
models/        scores each action, with a posterior variance
heads/         turns scores into a policy, and rewards into posterior updates
acquisition/   plans questions with a mixture model, for an agent that has any
"""

from bisect import insort
from collections.abc import Sequence
from math import nan
from typing import Literal

import numpy as np
from msgspec.msgpack import encode
from msgspec.structs import replace

from mossy_core.arrays import Arrays
from mossy_stm.learners.default.config import DefaultConfig
from mossy_stm.learners.default.kernel_components import KernelComponents
from mossy_stm.learners.default.kernel_state import LearnerState
from mossy_stm.learners.drift import NO_SEQUENCE
from mossy_stm.learners.heads import selection
from mossy_stm.learners.heads.classification import CANDIDATE_COUNT
from mossy_stm.learners.heads.selection import BANDIT
from mossy_stm.learners.heads.temperature import create_initial_scaler
from mossy_stm.learners.models.additive import (
    ALL_ACTIONS,
    CLASSIFICATION,
    NO_ACTION,
    REGRESSION,
    count_sample,
    select_variant,
)
from mossy_stm.learners.protocol import ActionSet, ActionSupport, Context, Interaction, Prediction, WeightSummary
from mossy_stm.learners.reward_stats import find_binary_rewards, get_binary_rewards, record_reward, screen_early_rewards

type Head = Literal["classification", "kernel_regression"]

# Target variances after a drift alarm, where the prior is 1. Among many actions, the cause is usually a new class.
_INFLATED_VARIANCES = {CLASSIFICATION: 1.0, REGRESSION: 1.0}
_MANY_ACTIONS_INFLATED_VARIANCES = {CLASSIFICATION: 0.5, REGRESSION: 1.0}
_WARMUP_INTERACTIONS = 32  # after these, the length scale of categories is fixed
_REGRESSION_EPSILON = 0.01  # the probability of a uniformly random action in `predict`
_MAX_BOOTSTRAP_VALUE = 1e20  # Q-learning on shared weights can diverge; a larger value counts as 0, so all stay finite


class KernelLearner:
    """It updates once per interaction, rehearses a few stored ones, and does not use propensities."""

    def __init__(self, seed: int, discount: float, config: DefaultConfig) -> None:
        self._discount, self._config = discount, config
        state = LearnerState(seed, early_rewards=[], scaler=create_initial_scaler())
        self._components = KernelComponents(state, discount, config)

    @property
    def can_classify(self) -> bool:
        """Whether the classification head applies now: the task is a bandit with two-valued rewards."""
        return self._find_classification_rewards() is not None

    @property
    def reward_count(self) -> int:
        return int(self._components.reward_stats["count"][0])

    def get_label_rewards(self) -> tuple[float, float]:
        """Return the rewards that a label implies for a wrong action and for the correct one."""
        return find_binary_rewards(self._components.reward_stats)[1:]

    def is_sequential(self, context: Context | None = None) -> bool:
        """Return whether the agent is episodic or has questions, so that only `predict` can decide in `context`."""
        return self._components.state.task_type != BANDIT or (context is not None and context.action_set.has_questions)

    def get_active_model(self) -> Head | Literal["mixture"]:
        """Return the model of `predict` or, for a bandit, the head that a version 1 or 2 snapshot was using."""
        if self._is_mixture_active(has_questions=False):
            return "mixture"
        is_calibrated = self._config.head == "classification" or self._components.state.calibration.is_calibrated()
        return "classification" if self.can_classify and is_calibrated else "kernel_regression"

    def predict(self, contexts: Sequence[Context]) -> list[Prediction]:
        """Return a prediction for each of `contexts`, for which `is_sequential` must be true."""
        plans: dict[tuple[bytes, ActionSet], Prediction] = {}
        return [
            self._predict_with_mixture(context, plans)
            if self._is_mixture_active(context.action_set.has_questions)
            else self._predict_with_heads(context, self.get_active_model() == "classification", _REGRESSION_EPSILON)
            for context in contexts
        ]

    def predict_with_head(self, context: Context, head: Head) -> Prediction:
        """Return the prediction of `head` for `context`, with no floor on probabilities. One action uses regression."""
        return self._predict_with_heads(context, head == "classification", 0.0)

    def predict_taken_rewards(self, step: Interaction) -> tuple[float, float]:
        """Return the classification head's and the regression head's expected reward for the action of `step`.

        The first is NaN unless `can_classify` is true and `step` is a bandit round with several actions.
        """
        components = self._components
        packed = components.pack_input(step.context)
        probability, value = select_variant(selection.predict_action, packed)(
            components.heads, components.scaler, packed, step.action_index
        )
        return _interpolate_rewards(step, self._find_classification_rewards(), probability), value

    def learn_interaction(self, step: Interaction, is_classifying: bool) -> tuple[float, float]:
        """Learn `step`, and return the heads' predictions from before that, as in `predict_taken_rewards`.

        `is_classifying` says that the classification head selects actions, so regression may skip small errors.
        """
        components = self._components
        state, context, is_terminal = components.state, step.context, step.next_context is None
        binary_rewards = self._find_classification_rewards()
        # The common case, a warmed-up bandit, cannot change the task type.
        if (
            state.is_episodic
            or not (is_terminal and state.warmed_up_without_questions)
            or context.action_set.has_questions
        ):
            self._update_task_type(step)
        taken_index, label = step.action_index, NO_ACTION if step.correct_index is None else step.correct_index
        if (
            target := record_reward(components.reward_stats, step.reward, is_terminal, label != NO_ACTION)
        ) != step.reward:
            step = replace(step, reward=target)
        # In a sequential task the policy moves the distribution of states, and values depend on their old encoding.
        components.encoder.update_vocabulary(
            context, taken_index, components.model.release_dimension, state.task_type == BANDIT
        )
        components.model.count_offer(packed := components.pack_input(context))
        if state.has_questions and is_terminal:
            components.mixture_selector.add_errors(step, packed)
        if step.next_context:
            next_packed = components.pack_input(step.next_context)
            next_value = select_variant(selection.compute_max_value, next_packed)(
                components.heads, next_packed, ALL_ACTIONS
            )
            target += self._discount * next_value if abs(next_value) < _MAX_BOOTSTRAP_VALUE else 0
        sequence = NO_SEQUENCE if step.sequence is None else step.sequence
        arguments = packed, taken_index, target, label, is_terminal, sequence, components.rehearsal.get_reward_noise()
        log_priors = components.model.compute_log_priors(context.action_set)
        updates, is_drifting, error, probability, value = select_variant(selection.compute_updates, packed)(
            components.heads,
            components.scaler,
            components.reward_stats,
            log_priors,
            state.task_type,
            *arguments,
            is_classifying,
        )
        if updates:
            count_sample(components.model.apply_updates(packed, context.action_set, updates), taken_index, label)
        if error > 0:
            components.model.count_correct(context.action_set.actions[taken_index if label == NO_ACTION else label].id)
        if error and self._config.rehearsal:
            components.rehearsal.learn_outcome(components.heads, step, packed, updates, error, is_drifting)
        if state.has_questions:
            components.acquisition.learn(step, *get_binary_rewards(components.reward_stats[0]))
        if is_drifting:
            self._adapt_to_drift(step)
        if state.early_rewards is not None:
            self._screen_early_reward(state.early_rewards, step.reward)
        return _interpolate_rewards(step, binary_rewards, probability), value

    def get_state(self) -> Arrays:
        """Return everything that was learned, as named arrays of bounded size."""
        return self._components.get_state()

    def load_state(self, arrays: Arrays) -> None:
        """Restore the `arrays` of `get_state`, or raise `InvalidInput` if they are invalid."""
        self._components = KernelComponents.load_state(arrays, self._discount, self._config)

    def summarize_weights(self, head: Head | None = None) -> WeightSummary:
        """Return the mixture's weights and those of `head`, which by default is that of `get_active_model`."""
        is_classifying = (head or self.get_active_model()) == "classification"
        summaries = self._components.model.summarize_weights(CLASSIFICATION if is_classifying else REGRESSION)
        weights, update_counts = zip(self._components.acquisition.mixture.summarize_weights(), *summaries, strict=True)
        return WeightSummary(np.hstack(weights), np.hstack(update_counts))

    def get_support(self, context: Context) -> list[ActionSupport]:
        """Return the evidence for each action in `context`. The heads share their indices in `summarize_weights`."""
        components = self._components
        if self._is_mixture_active(context.action_set.has_questions):
            return components.acquisition.get_support(context)
        return components.model.get_support(
            components.pack_input(context), first_index=len(components.acquisition.mixture)
        )

    def _find_classification_rewards(self) -> tuple[float, float] | None:
        """Return the rewards of a wrong and a correct action, or None if the classification head does not apply."""
        if self._components.state.task_type != BANDIT or self._config.head == "regression":
            return None
        is_binary, low, high = find_binary_rewards(self._components.reward_stats)
        return (low, high) if is_binary or self._config.head == "classification" else None

    def _predict_with_heads(self, context: Context, is_classifying: bool, regression_epsilon: float) -> Prediction:
        components = self._components
        out, packed = np.empty((3, len(context.action_set.actions))), components.pack_input(context)
        predict = select_variant(selection.predict, packed)
        greedy_index = predict(
            components.heads,
            components.scaler,
            components.reward_stats,
            components.model.history.correct_counts,
            components.model.compute_log_priors(context.action_set),
            packed,
            is_classifying,
            regression_epsilon,
            out,
        )
        values, probabilities, confidences = out.tolist()
        return Prediction(values, probabilities, greedy_index, confidences)

    def _predict_with_mixture(self, context: Context, plans: dict[tuple[bytes, ActionSet], Prediction]) -> Prediction:
        """Concurrent episodes often share a context, so `plans` caches the predictions of one batch."""
        key = encode(context.observation), context.action_set
        return plans.get(key) or plans.setdefault(key, self._components.acquisition.predict(context))

    def _is_mixture_active(self, has_questions: bool) -> bool:
        return self._config.mixture_planning and self._components.mixture_selector.is_mixture_preferred(has_questions)

    def _update_task_type(self, step: Interaction) -> None:
        components = self._components
        state, count = components.state, self.reward_count
        state.update_task_type(step, count < _WARMUP_INTERACTIONS)
        # In a control task, generalizing across discrete states would remove the bonus of unvisited ones.
        if state.is_episodic and not state.has_questions and count < _WARMUP_INTERACTIONS:
            components.encoder.set_category_isolation(True)
        elif not state.is_episodic and count < 4 * _WARMUP_INTERACTIONS:  # a `next` state in the warm-up was stray
            components.encoder.set_category_isolation(False)

    def _screen_early_reward(self, early_rewards: list[float], reward: float) -> None:
        """Add `reward` to `early_rewards`. If an outlier among them has set a scale, unlearn all that depends on it."""
        insort(early_rewards, reward)
        if (has_outlier := screen_early_rewards(early_rewards)) is not None:
            self._components.state.early_rewards = None
        if has_outlier:
            self._components.reset_reward_scale(early_rewards[0], early_rewards[-1])

    def _adapt_to_drift(self, step: Interaction) -> None:
        components = self._components
        if self._config.covariance_inflation:
            has_few_actions = len(step.context.action_set.actions) <= CANDIDATE_COUNT
            targets = _INFLATED_VARIANCES if has_few_actions else _MANY_ACTIONS_INFLATED_VARIANCES
            components.model.inflate_covariance(components.pack_input(step.context), step.context.action_set, targets)
        if components.state.has_questions:
            components.acquisition.adapt_to_drift(step)


def _interpolate_rewards(step: Interaction, binary_rewards: tuple[float, float] | None, probability: float) -> float:
    """Return the expected reward of an action that is correct with `probability`, or NaN if `step` rules it out."""
    action_set = step.context.action_set
    if binary_rewards is None or step.next_context or action_set.has_questions or len(action_set.actions) == 1:
        return nan
    low, high = binary_rewards
    return low + (high - low) * probability
