"""The GLM's interface: it owns the sample and the latest fit, and runs refits when the schedule says so."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from mossy_core.arrays import Arrays
from mossy_stm.array_types import Float32Array
from mossy_stm.blas import limit_blas_threads
from mossy_stm.jit import release_gil
from mossy_stm.learners.glm import online
from mossy_stm.learners.glm.encoding import ContextEncoder
from mossy_stm.learners.glm.posterior import FIRST_ACTION_BLOCK, NO_BLOCK, SHARED
from mossy_stm.learners.glm.refit import AMOUNT, FREE_KEY, GATE, Fit, refit_model
from mossy_stm.learners.glm.sample import LABELED, LOGGED, Sample
from mossy_stm.learners.glm.schedule import Schedule
from mossy_stm.learners.glm.storage import deserialize_model, serialize_model
from mossy_stm.learners.glm.thinning import thin_sample
from mossy_stm.learners.protocol import Context, Interaction, Prediction, WeightSummary
from mossy_stm.learners.running_stats import Count

_MAX_ACTIONS_WITH_GIL = 1_000
_MAX_COVERED_KEYS = 256
_UNTRIED_EPSILON = 0.05
_RECENT_ROW_COUNT = 256


class Residual(NamedTuple):
    value: float  # the prediction
    error: float  # standardized


class GlmState(Struct, array_like=True):
    """Snapshots store its fields by position."""

    schedule: Schedule = field(default_factory=Schedule)
    time: Count = 0  # of the latest row
    logged_count: Count = 0  # rows without a sequence number, each of which also takes one unit of time
    thinning_count: Count = 0
    is_log_sorted: bool = False


class GlmModel:
    """An untrained model. `seed` determines which rows thinning drops."""

    def __init__(self, seed: int) -> None:
        self._seed, self._encoder = seed, ContextEncoder()
        self.state, self._sample = GlmState(), Sample.create_empty()
        self._set_fit(None)

    @property
    def is_fitted(self) -> bool:
        return self._fit is not None

    @property
    def has_embeddings(self) -> bool:
        return bool(self._sample.embeddings.shape[1])

    @property
    def covers_features(self) -> bool:
        """Whether the categories are few enough for its terms, which is not so with user ids."""
        return self._fit is not None and len(self._fit.basis.keys) <= _MAX_COVERED_KEYS

    def estimate_typical_rewards(self) -> tuple[float, float] | None:
        """Return the medians of the recent rewards below and above their mean, or None if they are all equal."""
        rewards = self._sample.rows["reward"][-_RECENT_ROW_COUNT:]
        if not len(rewards) or (is_high := rewards > rewards.mean()).all() or not is_high.any():
            return None
        return float(np.median(rewards[~is_high])), self.truncate_reward(float(np.median(rewards[is_high])))

    def truncate_reward(self, reward: float) -> float:
        """Return `reward`, limited to the range that the model believes."""
        outcomes = self._fit and self._fit.outcomes
        return min(max(reward, outcomes.min_reward), outcomes.max_reward) if outcomes else reward

    def predict(self, context: Context) -> Prediction:
        """Return the prediction for `context`, with no floor on probabilities. The model must be fitted."""
        entries, embedding, actions = self._encoder.encode_context(context)
        block_list = [self._blocks.get(key, NO_BLOCK) for key in actions.keys]
        blocks, out = np.array(block_list), np.empty((3, len(block_list)))
        predict = release_gil(online.predict_actions) if len(blocks) > _MAX_ACTIONS_WITH_GIL else online.predict_actions
        horizon, offered_share = self.state.time / 4, min(len(blocks) / len(self._blocks), 1)
        action_horizon = horizon * offered_share
        greedy_index = predict(
            self._packed_fit, entries, embedding, actions.entries, actions.offsets, blocks, horizon, action_horizon, out
        )
        if not actions.entries and NO_BLOCK in block_list:
            # No model of the rewards so far can rule out that an untried action earns more than any of them.
            epsilon, is_untried = _UNTRIED_EPSILON * offered_share, blocks == NO_BLOCK
            out[1] = (1 - epsilon) * out[1] + epsilon * is_untried / is_untried.sum()
        values, probabilities, confidences = out.tolist()
        return Prediction(values, probabilities, greedy_index, confidences)

    def learn(self, step: Interaction, labeled_rewards: dict[int, float], is_idle: bool) -> Residual | None:
        """Learn the terminal `step`. Return how it was predicted, unless it is the first or changes nothing.

        `labeled_rewards` are what its label implies, by action index. `is_idle` is as in `Schedule.is_due`.
        """
        state, (entries, embedding, actions) = self.state, self._encoder.encode_context(step.context)
        state.logged_count += step.sequence is None
        time = state.time + 1 if step.sequence is None else step.sequence + state.logged_count + 1
        state.time = max(state.time, time)
        sequence = step.sequence if step.sequence is not None else LOGGED if step.correct_index is None else LABELED
        residual = None
        for index, reward in {step.action_index: step.reward, **labeled_rewards}.items():
            row_entries = entries + actions.entries[8 * actions.offsets[index] : 8 * actions.offsets[index + 1]]
            row = actions.keys[index], row_entries, embedding, time, reward
            if index != step.action_index:
                self._append_row(*row, LABELED, is_imputed=False)
            elif step.replaced_reward is not None and (row_index := self._sample.find_row(sequence)) is not None:
                residual = self._replace_row(row_index, *row, step.is_imputed)
            elif reward != step.replaced_reward:  # otherwise thinning has dropped a row that counted this reward
                residual = self._append_row(*row, sequence, step.is_imputed)
        if self._sample.is_full or state.schedule.is_due(is_idle):
            self._refit()
        return residual

    def discard_imputed_rows(self) -> bool:
        """Refit without the rows whose reward is imputed. Return whether there were any."""
        if (is_imputed := self._sample.rows["is_imputed"] != 0).any():
            self._sample = self._sample.select_rows(~is_imputed)
            self._set_fit(None)
            self._refit()
        return bool(is_imputed.any())

    def summarize_weights(self) -> WeightSummary:
        """Return the weights of the gate and then of the amount. Each counts the sample's rows of its action."""
        if not self._fit:
            return WeightSummary(np.zeros(0), np.zeros(0, np.int64))
        blocks = [self._blocks.get(key, NO_BLOCK) for key in self._sample.rows["action_key"].tolist()]
        row_counts = np.bincount(blocks, minlength=len(self._fit.action_keys))
        row_counts[SHARED] = len(blocks)
        posteriors = self._fit.posteriors.values()
        return WeightSummary(
            np.hstack([posterior.compute_weights() for posterior in posteriors]),
            np.hstack([row_counts[posterior.terms["block"]] for posterior in posteriors]),
        )

    def list_action_weights(self, context: Context) -> list[list[int]]:
        """Return, for each action in `context`, the indices in `summarize_weights` of its own weights."""
        blocks = [self._blocks.get(key, NO_BLOCK) for key in self._encoder.encode_context(context).actions.keys]
        indices, first_index = [list[int]() for _ in blocks], 0
        for posterior in self._fit.posteriors.values() if self._fit else ():
            for action_indices, block in zip(indices, blocks, strict=True):
                action_indices += range(*first_index + posterior.offsets[block : block + 2, 0])
            first_index += len(posterior.terms)
        return indices

    def get_state(self) -> Arrays:
        """Return the arrays of the sample and the fit. The caller stores `state`."""
        return serialize_model(self._sample, self._fit)

    def load_state(self, state: GlmState, arrays: Arrays) -> None:
        """Restore `state` and the `arrays` of `get_state`. Invalid ones raise KeyError or ValueError."""
        self.state, (self._sample, fit) = state, deserialize_model(arrays)
        self._set_fit(fit)

    def _append_row(
        self,
        key: int,
        entries: bytes,
        embedding: Float32Array,
        time: int,
        reward: float,
        sequence: int,
        is_imputed: bool,
    ) -> Residual | None:
        residual, scores = self._update_fit(key, entries, embedding, time, reward, is_revision=False)
        fields = time, sequence, key, reward, scores, 1, 0, len(entries) // 8, is_imputed
        self._sample.append_row(fields, entries, embedding)
        return residual

    def _replace_row(
        self, index: int, key: int, entries: bytes, embedding: Float32Array, time: int, reward: float, is_imputed: bool
    ) -> Residual | None:
        """Replace the imputed reward of the row `index`. Return its residual if that changes its gate."""
        assert self._fit  # a sample with rows always has one
        row, outcomes, residual = self._sample.rows[index], self._fit.outcomes, None
        old_reward, row["reward"], row["is_imputed"] = float(row["reward"]), reward, is_imputed
        if outcomes.has_gate and (reward == outcomes.base) != (old_reward == outcomes.base):
            residual, row["scores"] = self._update_fit(key, entries, embedding, time, reward, is_revision=True)
        elif reward != old_reward:  # the next refit learns it
            self.state.schedule.add_row(NO_BLOCK, 0.0, 0, outcomes.is_expected(reward))
        return residual

    def _update_fit(
        self, key: int, entries: bytes, embedding: Float32Array, time: int, reward: float, is_revision: bool
    ) -> tuple[Residual | None, tuple[float, float]]:
        """Learn one row online. Return how it was predicted, and its new scores."""
        if not self._fit:
            return None, (0.0, 0.0)
        block, free_block = self._blocks.get(key, NO_BLOCK), FIRST_ACTION_BLOCK + len(self._blocks)
        if block == NO_BLOCK and free_block < len(self._fit.action_keys):
            block = self._blocks[key] = free_block
            self._fit.action_keys[block] = key
        value, gate_score, amount_score, error, unknown_count = online.learn_row(
            self._packed_fit, entries, embedding, block, time, float(reward), is_revision
        )
        unknown_count += block == NO_BLOCK or block >= self._fit.fitted_block_count
        self.state.schedule.add_row(block, error, unknown_count, self._fit.outcomes.is_expected(reward))
        return Residual(value, error), (gate_score, amount_score)

    def _refit(self) -> None:
        state = self.state
        with limit_blas_threads():
            while self._sample.is_full and self._fit:
                state.thinning_count += 1
                rng = np.random.default_rng([self._seed, state.thinning_count])
                self._sample = thin_sample(self._sample, self._fit.outcomes, rng)
            self._set_fit(refit_model(self._sample, self._fit) if self._sample.row_count else None)
        state.schedule = state.schedule.start_interval(self._sample.row_count)
        state.is_log_sorted = bool(self._sample.find_sorted_rows().any())

    def _set_fit(self, fit: Fit | None) -> None:
        self._fit, self._blocks = fit, dict[int, int]()
        if fit:
            self._blocks = {key: block for block, key in enumerate(fit.action_keys.tolist()) if key != FREE_KEY}
            # An absent part is never read, but compiled code needs an argument of its type.
            gate, amount = (fit.posteriors.get(part) or fit.posteriors[1 - part] for part in (GATE, AMOUNT))
            self._packed_fit = tuple(fit.basis), tuple(gate), tuple(amount), tuple(fit.outcomes)
