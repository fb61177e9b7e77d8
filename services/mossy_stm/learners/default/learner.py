"""The default learner: trains three models on every reward, and lets the one that predicts best decide.

classification      a sparse Gaussian process with a softmax head, for tasks where one action is correct
kernel_regression   the same process with a Gaussian head, for rewards that are far from linear, and for episodes
glm                 a hierarchical generalized linear model, for noisy rewards: clicks, ratings and revenue

An agent with episodes or questions uses `KernelLearner` alone.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from msgspec import Struct, field
from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from mossy_core.arrays import Arrays
from mossy_core.errors import InvalidInput
from mossy_core.hash_random import hash_to_int
from mossy_stm.learners.default.config import DefaultConfig
from mossy_stm.learners.default.exploration_floor import ExplorationFloor, apply_classification_floor
from mossy_stm.learners.default.kernel_learner import Head, KernelLearner
from mossy_stm.learners.default.label_detection import CHECK_INTERVAL, LabelDetector, compute_label_confidences
from mossy_stm.learners.default.model_selection import (
    CLASSIFICATION,
    GLM,
    INCUMBENT_LOG_PRIOR,
    KERNEL_REGRESSION,
    ModelSelector,
)
from mossy_stm.learners.glm.model import GlmModel, GlmState
from mossy_stm.learners.protocol import ActionSupport, Context, Interaction, Learner, Prediction, WeightSummary
from mossy_stm.learners.running_stats import Count, get_quasirandom

HEAD_NAMES: tuple[Head, Head] = ("classification", "kernel_regression")
_STATE_ARRAY = "selection"
_LABEL_NEGATIVE_COUNT = 2  # wrong actions that the GLM learns from a label
_IDLE_KERNEL_SHARE = 1 / 5  # of the rewards, which keeps both heads able to overtake the GLM


class DefaultState(Struct, array_like=True):
    """Snapshots store its fields by position."""

    selector: ModelSelector = field(default_factory=ModelSelector)
    glm: GlmState = field(default_factory=GlmState)
    floor: ExplorationFloor = field(default_factory=ExplorationFloor)
    labels: LabelDetector = field(default_factory=LabelDetector)
    step_count: Count = 0
    inherited_count: Count = 0  # rewards that only the kernel learner has, from a snapshot of version 1 or 2


class DefaultLearner(Learner[DefaultConfig]):
    """It does not use propensities."""

    version: ClassVar[int] = 3  # versions 1 and 2 had only the kernel learner
    masks_answered_questions: ClassVar[bool] = True
    reports_confidence: ClassVar[bool] = True
    accepts_imputed_rewards: ClassVar[bool] = True

    def __init__(self, seed: int, discount: float, config: DefaultConfig) -> None:
        super().__init__(seed, discount, config)
        self._kernel, self._glm = KernelLearner(seed, discount, config), GlmModel(seed)
        self._state = DefaultState(glm=self._glm.state)
        self._select_model()

    def predict(self, contexts: Sequence[Context]) -> list[Prediction]:
        kernel = self._kernel
        if kernel.is_sequential():
            return kernel.predict(contexts)
        return [
            kernel.predict([context])[0] if kernel.is_sequential(context) else self._predict_bandit(context)
            for context in contexts
        ]

    def learn(self, interactions: Sequence[Interaction]) -> None:
        kernel = self._kernel
        for step in interactions:
            self._state.step_count += 1
            if not step.reward:  # -0.0 must give the same state as 0.0
                step = replace(step, reward=0.0)
            is_bandit = not (step.next_context or kernel.is_sequential(step.context))
            head_values = None
            if not (is_bandit and self._skips_kernel(step)):
                # The kernel learner cannot unlearn, so it never learns a reward that may be replaced.
                if not step.is_imputed:
                    head_values = kernel.learn_interaction(step, self._model == CLASSIFICATION)
                elif is_bandit:
                    head_values = kernel.predict_taken_rewards(step)
            if is_bandit and self.config.glm:
                self._learn_glm(step, head_values)
            self._select_model()

    def discard_imputed_rewards(self) -> None:
        if self._glm.discard_imputed_rows():
            self._reset_selector()

    def get_active_model(self) -> str:
        return self._kernel.get_active_model() if self._kernel.is_sequential() else (*HEAD_NAMES, "glm")[self._model]

    def get_state(self) -> Arrays:
        state = np.frombuffer(encode(self._state), np.uint8)
        return {_STATE_ARRAY: state, **self._kernel.get_state(), **self._glm.get_state()}

    def load_state(self, arrays: Arrays) -> None:
        self._kernel.load_state(arrays)
        if any(name == _STATE_ARRAY or name.startswith("glm.") for name in arrays):
            try:
                self._state = decode(arrays[_STATE_ARRAY].tobytes(), type=DefaultState)
                self._glm.load_state(self._state.glm, arrays)
            except (KeyError, ValueError) as error:
                raise InvalidInput(f"This is not a whole mossy snapshot: {error}") from error
        else:
            self._state.inherited_count = self._kernel.reward_count
            self._reset_selector()
        self._select_model()

    def summarize_weights(self) -> WeightSummary:
        head = HEAD_NAMES[min(self._model, KERNEL_REGRESSION)] if not self._kernel.is_sequential() else None
        weights, update_counts = zip(self._kernel.summarize_weights(head), self._glm.summarize_weights(), strict=True)
        return WeightSummary(np.hstack(weights), np.hstack(update_counts))

    def get_support(self, context: Context) -> list[ActionSupport]:
        supports = self._kernel.get_support(context)
        if self._model != GLM or self._kernel.is_sequential(context):
            return supports
        first_index = len(self._kernel.summarize_weights().weights)
        return [
            ActionSupport([first_index + index for index in indices], support.sample_count)
            for indices, support in zip(self._glm.list_action_weights(context), supports, strict=True)
        ]

    def _predict_bandit(self, context: Context) -> Prediction:
        if self._model == GLM:
            prediction = self._glm.predict(context)
            if self._state.labels.has_one_correct_action and self._kernel.can_classify:
                prediction.confidences = compute_label_confidences(prediction.values, *self._kernel.get_label_rewards())
        else:
            prediction = self._kernel.predict_with_head(context, HEAD_NAMES[self._model])
        if self._model == CLASSIFICATION:
            confidence = max(prediction.confidences or [0])
            prediction.probabilities = apply_classification_floor(prediction.probabilities, confidence)
        else:
            prediction.probabilities = self._state.floor.apply(prediction.probabilities, context.action_set)
        return prediction

    def _skips_kernel(self, step: Interaction) -> bool:
        if self._model != GLM or step.correct_index is not None or not self._glm.covers_features:
            return False
        return get_quasirandom(self._state.step_count) > _IDLE_KERNEL_SHARE and self._state.selector.is_kernel_idle()

    def _learn_glm(self, step: Interaction, head_values: tuple[float, float] | None) -> None:
        """Train the GLM on `step`, and score its prediction beside `head_values`, if the heads made any."""
        glm, reward = self._glm, self._glm.truncate_reward(step.reward)
        # A caller who knows the label may always take the correct action, so such a step compares no models.
        is_labeled_log = step.sequence is None and step.correct_index is not None
        if self._model == GLM and self._state.step_count % CHECK_INTERVAL == 0 and self._kernel.can_classify:
            self._state.labels.add_values(glm.predict(step.context).values, *self._kernel.get_label_rewards())
        is_idle = self._model != GLM and (is_labeled_log or self._state.selector.is_glm_idle(self._model))
        if not (residual := glm.learn(step, self._list_labeled_rewards(step), is_idle)) or is_labeled_log:
            return
        self._state.floor.add_error(step, residual.error)
        if step.sequence is None and glm.state.is_log_sorted:
            # On a sorted log, the model that forgets fastest predicts best. Only the GLM ignores the order.
            if 2 * glm.state.logged_count > self._state.step_count + self._state.inherited_count:
                self._state.selector = ModelSelector(incumbent=GLM, incumbent_log_prior=INCUMBENT_LOG_PRIOR)
        elif head_values:
            self._state.selector.has_embeddings = glm.has_embeddings
            self._state.selector.add_errors(reward, (*head_values, residual.value), *self._kernel.get_label_rewards())

    def _list_labeled_rewards(self, step: Interaction) -> dict[int, float]:
        """Return the rewards that the label of `step` implies for its correct action and a few random others."""
        if step.correct_index is None:
            return {}
        graded_rewards = None if self._kernel.can_classify else self._glm.estimate_typical_rewards()
        low, high = graded_rewards or self._kernel.get_label_rewards()
        action_count, time = len(step.context.action_set.actions), self._glm.state.time
        wrong = (hash_to_int(self.seed, "negative", time, draw) % action_count for draw in range(_LABEL_NEGATIVE_COUNT))
        rewards = dict.fromkeys(wrong, low) | {step.correct_index: high}
        rewards.pop(step.action_index, None)
        return rewards

    def _reset_selector(self) -> None:
        """Forget the models' errors. An inherited head goes on deciding until another model is clearly better."""
        self._state.selector = ModelSelector()
        if 2 * self._state.inherited_count > self._kernel.reward_count:
            head = CLASSIFICATION if self._kernel.get_active_model() == "classification" else KERNEL_REGRESSION
            self._state.selector = ModelSelector(incumbent=head, incumbent_log_prior=INCUMBENT_LOG_PRIOR)
        self._select_model()

    def _select_model(self) -> None:
        if self.config.head == "classification":
            self._model = CLASSIFICATION
        else:
            self._model = self._state.selector.select_model(self._kernel.can_classify, self._glm.is_fitted)
