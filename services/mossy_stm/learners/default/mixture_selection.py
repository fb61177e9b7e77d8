"""Selects between the mixture model and the regression head for an agent with questions, by prequential error."""

from msgspec.structs import replace

from mossy_stm.array_types import RecordArray
from mossy_stm.learners.acquisition.policy import AcquisitionPolicy
from mossy_stm.learners.default.kernel_state import LearnerState
from mossy_stm.learners.heads.selection import compute_max_value
from mossy_stm.learners.models.additive import PackedInput, select_variant
from mossy_stm.learners.protocol import Interaction
from mossy_stm.learners.reward_stats import get_binary_rewards
from mossy_stm.learners.running_stats import update_mean

# The mixture decides, unless the regression head's error is below this fraction of its own.
_ERROR_RATIO = 0.75
_ERROR_MARGIN = 0.05  # of the reward variance, so that two small errors count as equal
_MIN_ERROR_SAMPLES = 200
_ERROR_WINDOW = 1_000


class MixtureSelector:
    """Compares `acquisition` with the regression head in `heads`. Their errors are in `state`, modified in place."""

    def __init__(
        self, state: LearnerState, acquisition: AcquisitionPolicy, heads: RecordArray, reward_stats: RecordArray
    ) -> None:
        self._state, self._acquisition, self._heads, self._reward_stats = state, acquisition, heads, reward_stats

    def is_mixture_preferred(self, has_questions: bool) -> bool:
        """Return whether the mixture should decide in a context that `has_questions`."""
        state = self._state
        if state.mixture_error.count < _MIN_ERROR_SAMPLES:
            return (has_questions or state.has_questions) and not state.warmed_up_without_questions
        margin = _ERROR_MARGIN * float(self._heads["drift"]["variance"]["value"][0])
        return state.regression_error.value + margin >= _ERROR_RATIO * state.mixture_error.value

    def add_errors(self, step: Interaction, packed: PackedInput) -> None:
        """Score both models on a terminal `step`, whose input is `packed`, before either learns it."""
        state = self._state
        if step.correct_index is not None:  # the caller may always take the correct action, so rotate through all
            indices = [index for index, action in enumerate(step.context.action_set.actions) if not action.is_question]
            index = indices[state.mixture_error.count % len(indices)]
            low, high = get_binary_rewards(self._reward_stats[0])
            step = replace(step, action_index=index, reward=high if index == step.correct_index else low)
        regression_value = select_variant(compute_max_value, packed)(self._heads, packed, step.action_index)
        mixture_value = self._acquisition.predict_terminal_reward(step)
        update_mean(state.regression_error, (step.reward - regression_value) ** 2, _ERROR_WINDOW)
        update_mean(state.mixture_error, (step.reward - mixture_value) ** 2, _ERROR_WINDOW)
