"""Builds the kernel learner's components from its stored state, and converts them back to named arrays."""

import numpy as np
from msgspec.msgpack import decode, encode

from mossy_core.arrays import Arrays
from mossy_core.errors import InvalidInput
from mossy_stm.learners.acquisition.policy import AcquisitionPolicy
from mossy_stm.learners.acquisition.state import AcquisitionState
from mossy_stm.learners.default.config import DefaultConfig
from mossy_stm.learners.default.kernel_state import LearnerState
from mossy_stm.learners.default.mixture_selection import MixtureSelector
from mossy_stm.learners.default.rehearsal import Rehearsal
from mossy_stm.learners.drift import DriftDetector
from mossy_stm.learners.features.encoder import FeatureEncoder
from mossy_stm.learners.heads.classification import ClassificationOptions
from mossy_stm.learners.heads.regression import RegressionState
from mossy_stm.learners.heads.selection import Heads
from mossy_stm.learners.heads.temperature import create_scaler
from mossy_stm.learners.models.action_table import ActionTable
from mossy_stm.learners.models.additive import REGRESSION, PackedInput
from mossy_stm.learners.protocol import Context
from mossy_stm.learners.reward_stats import RewardStats
from mossy_stm.learners.running_stats import RunningMean
from mossy_stm.learners.struct_records import convert_from_records, convert_to_records

_STATE_ARRAY = "mind"  # the stored name of the encoded `LearnerState`


class KernelComponents:
    """The components that `state` and `config` describe, with empty arrays. They modify `state` in place."""

    def __init__(self, state: LearnerState, discount: float, config: DefaultConfig) -> None:
        self.state, self._discount, self._config = state, discount, config
        self.encoder = FeatureEncoder(
            state.seed,
            state.vocabulary,
            hashed_features=config.hashed_features,
            quantile_transform=config.quantile_transform,
        )
        self.model = ActionTable(config.max_gp_bytes)
        self.rehearsal = Rehearsal(self.encoder, self.model, state.exemplars, state.reward_noise)
        self.scaler = create_scaler(state.scaler)
        self._build_reward_models()

    @classmethod
    def load_state(cls, arrays: Arrays, discount: float, config: DefaultConfig) -> KernelComponents:
        """Return the components in the `arrays` of `get_state`, or raise `InvalidInput` if those are invalid."""
        try:
            components = cls(decode(arrays[_STATE_ARRAY].tobytes(), type=LearnerState), discount, config)
            components.model.load_state(components.state.shapes, arrays)
            components.acquisition.load_state(arrays)
            components.rehearsal.memory.load_state(arrays)
        except (KeyError, ValueError) as error:
            raise InvalidInput(f"This is not a whole mossy snapshot: {error}") from error
        return components

    def get_state(self) -> Arrays:
        """Return everything that was learned, as named arrays."""
        state, heads = self.state, convert_from_records(self.heads, Heads)
        state.regression, state.drift, state.shapes = heads.regression, heads.drift, self.model.get_shapes()
        state.reward_stats = RewardStats.convert_from_records(self.reward_stats)
        state.scaler = self.scaler.ravel().tolist()
        arrays = {**self.model.get_state(), **self.acquisition.mixture.get_state(), **self.rehearsal.memory.get_state()}
        return {_STATE_ARRAY: np.frombuffer(encode(state), np.uint8), **arrays}

    def pack_input(self, context: Context) -> PackedInput:
        """Return the model's input for `context`. It is valid until the model next grows."""
        return self.model.get_arrays(context.action_set) + self.encoder.encode_context(context)

    def reset_reward_scale(self, low: float, high: float) -> None:
        """Unlearn all that depends on the scale of rewards, after one outlier outside the range `low` to `high`."""
        state = self.state
        self.model.reset_head(REGRESSION)
        state.regression, state.drift, state.acquisition = RegressionState(), DriftDetector(), AcquisitionState()
        state.regression_error, state.mixture_error = RunningMean(), RunningMean()
        stats = state.reward_stats = RewardStats.convert_from_records(self.reward_stats)
        stats.minimum, stats.maximum = low, high
        stats.value_counts = {value: count for value, count in stats.value_counts.items() if low <= value <= high}
        stats.terminal_count, stats.outlier_score = max(stats.terminal_count - 1, 0), 0.0
        self._build_reward_models()

    def _build_reward_models(self) -> None:
        config, state = self._config, self.state
        self.acquisition = AcquisitionPolicy(
            self.encoder,
            self._discount,
            state.acquisition,
            question_exploration=config.question_exploration,
            split_components=config.split_components,
        )
        options = ClassificationOptions(config.similarity_weight, config.smooth_negative_updates)
        # Compiled code modifies these copies, and `get_state` writes them back to `state`.
        self.heads = convert_to_records(Heads(state.regression, state.drift, options))
        self.reward_stats = state.reward_stats.convert_to_records()
        self.mixture_selector = MixtureSelector(state, self.acquisition, self.heads, self.reward_stats)
