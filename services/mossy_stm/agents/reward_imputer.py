"""Imputes a reward to each pending decision that is older than the mean delay of the rewards that arrive.

This is the elapsed-time form of the "fake negative" method for delayed feedback. At the mean delay, the imputed rewards
that will be replaced offset the decisions that are too recent to be imputed, so a stationary mean reward is unbiased.

Ktena et al., "Addressing delayed feedback for continuous training with neural networks in CTR prediction", 2019.
Yang et al., "Capturing delayed feedback in conversion rate prediction via elapsed-time sampling", AAAI 2021.
"""

from collections.abc import Collection, Iterable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from msgspec import field

from mossy_core import limits
from mossy_stm.agents.feedback_statistics import FeedbackStatistics
from mossy_stm.agents.records import Config, DecisionRecord, Record
from mossy_stm.agents.work_limits import count_decision_crosses
from mossy_stm.learners.protocol import Learner

_INFERENCE_INTERVAL = 16  # decisions
# Limits on the decisions that one event imputes, beyond twice the size of the latest batch.
_MAX_BACKLOG_DECISIONS, _MAX_BACKLOG_CROSSES, _MAX_SCANNED_SEQUENCES = 64, 1_000_000, 3 * limits.BATCH_ITEMS
_RECENT_DECISIONS = 6
_MAX_REBUILT_DECISIONS = 100_000
_BYTES_PER_ENTRY = 80


class Imputation(NamedTuple):
    decision: DecisionRecord
    reward: float
    replaced_reward: float | None  # an earlier imputation for the same decision


class ExportRule(NamedTuple):
    missing_reward: float
    mature_end: int  # the sequence number of the first decision that is too recent to be imputed


class ImputerState(Record):
    batch_start: int  # the sequence number of the latest batch's first decision
    batch_end: int
    is_batch_rewarded: bool = False  # some decision of that batch has a reward
    batch_crosses: int = 0  # the work of learning that batch; 0 while nothing is imputed
    statistics: FeedbackStatistics = field(default_factory=FeedbackStatistics)
    missing_reward: float | None = None  # None while a missing reward means nothing
    min_age: int = 0  # in decisions, for a reward to be imputed
    cursor: int = 0  # the sequence number of the next decision to impute
    imputed_rewards: dict[int, float] = {}  # of pending decisions, by sequence number
    imputed_count: int = 0  # of decisions that were imputed `missing_reward`
    replaced_count: int = 0  # of those that got an explicit reward later


class RewardImputer:
    """Tracks the pending ones among `decisions`, to impute their rewards for `learner`."""

    def __init__(self, state: ImputerState, decisions: Iterable[DecisionRecord], learner: Learner[Any]) -> None:
        self.state, self.statistics = state, state.statistics
        self._count_crosses = partial(count_decision_crosses, learner)
        self._pending = {decision.sequence: decision for decision in decisions if decision.observation}

    def estimate_bytes(self) -> int:
        return _BYTES_PER_ENTRY * (len(self._pending) + len(self.state.imputed_rewards))

    def is_inference_due(self) -> bool:
        """Return whether the latest batch crossed a multiple of the inference interval, or rewards are still few."""
        state = self.state
        if self._pending and 0 < self.statistics.rewarded_count < _INFERENCE_INTERVAL:
            return True
        return state.batch_start // _INFERENCE_INTERVAL != state.batch_end // _INFERENCE_INTERVAL

    def update_missing_reward(self, config: Config, has_questions: bool) -> bool:
        """Infer what a missing reward means under `config`. Return whether earlier imputations are now invalid."""
        state = self.state
        self.statistics.decay()
        if (missing_reward := self._infer_missing_reward(config, has_questions)) is not None:
            state.min_age = round(self.statistics.pool_delays(missing_reward).mean)
        if missing_reward == (previous := state.missing_reward):
            return False
        # A caller who starts to report every outcome confirms that the earlier silence was one.
        is_confirmed = missing_reward is None and config.missing_rewards != "ignore" and self._is_feedback_complete()
        if is_invalid := previous is not None and not is_confirmed:
            state.imputed_rewards = {}
        state.missing_reward = missing_reward
        state.cursor = min(self._pending, default=state.batch_end)
        state.imputed_count = state.replaced_count = 0
        return is_invalid

    def get_export_rule(self, config: Config, has_questions: bool) -> ExportRule | None:
        """Return how an export imputes rewards under `config`, or None if it does not.

        An exported reward is never replaced, so a decision must be older than nearly all delays, not just their mean.
        """
        missing_reward = self.state.missing_reward
        if self.state.is_batch_rewarded:  # no inference has used that batch, which may be the whole log
            missing_reward = self._infer_missing_reward(config, has_questions)
        if missing_reward is None:
            return None
        min_age = round(self.statistics.pool_delays(missing_reward).upper_bound)
        return ExportRule(missing_reward, self._get_mature_end(min_age))

    def add_decisions(self, decisions: Collection[DecisionRecord]) -> None:
        """Track the new batch `decisions`."""
        state = self.state
        state.batch_start, state.batch_end = state.batch_end, state.batch_end + len(decisions)
        state.is_batch_rewarded = False
        state.batch_crosses = 0 if state.missing_reward is None else sum(map(self._count_crosses, decisions))
        for decision in decisions:
            self._pending[decision.sequence] = decision
            self.statistics.decision_count += decision.is_active

    def observe_first_reward(self, decision: DecisionRecord, reward: float) -> None:
        """Count `reward`, the first of the active `decision`."""
        self.statistics.add_reward(reward, max(self.state.batch_start - decision.sequence, 0))
        self.state.is_batch_rewarded |= decision.sequence >= self.state.batch_start
        self.state.replaced_count += decision.sequence in self.state.imputed_rewards

    def observe_activation(self, decision: DecisionRecord) -> None:
        """Count the deferred `decision`, and any reward that it already has."""
        self.statistics.decision_count += 1
        if decision.reward_fingerprints:
            self.observe_first_reward(decision, decision.total_reward)

    def remove_decision(self, decision: DecisionRecord) -> float | None:
        """Stop tracking the finalized `decision`, and return its imputed reward, if it has one."""
        self._pending.pop(decision.sequence, None)
        return self.state.imputed_rewards.pop(decision.sequence, None)

    def impute_mature_decisions(self) -> list[Imputation]:
        """Impute a bounded number of decisions that have reached the minimum age, oldest first."""
        if (state := self.state).missing_reward is None:
            return []
        imputations: list[Imputation] = []
        end = min(self._get_mature_end(state.min_age), state.cursor + _MAX_SCANNED_SEQUENCES)
        max_count = 2 * (state.batch_end - state.batch_start) + _MAX_BACKLOG_DECISIONS
        remaining_crosses = 2 * state.batch_crosses + _MAX_BACKLOG_CROSSES
        while state.cursor < end and len(imputations) < max_count and remaining_crosses > 0:
            if (decision := self._pending.get(state.cursor)) and (imputation := self.impute_decision(decision)):
                imputations.append(imputation)
                remaining_crosses -= self._count_crosses(decision)
            state.cursor += 1
        return imputations

    def impute_updated_decisions(self, decisions: Iterable[DecisionRecord]) -> list[Imputation]:
        """Impute those of `decisions` that have a partial total, or that were inactive when they became mature."""
        return [
            imputation
            for decision in decisions
            if (decision.reward_fingerprints or decision.sequence < self.state.cursor)
            and (imputation := self.impute_decision(decision))
        ]

    def impute_decision(self, decision: DecisionRecord) -> Imputation | None:
        """Impute `decision` its partial total or the missing reward. Return None if that is invalid or unchanged."""
        state = self.state
        if state.missing_reward is None or not decision.is_active or not decision.observation:
            return None
        if decision.action_index is None:  # the learner does not know this fallback action
            return None
        reward = decision.total_reward if decision.reward_fingerprints else state.missing_reward
        if reward == (replaced_reward := state.imputed_rewards.get(decision.sequence)):
            return None
        state.imputed_rewards[decision.sequence] = reward
        state.imputed_count += not decision.reward_fingerprints
        return Imputation(decision, reward, replaced_reward)

    def is_consistent(self, decision_count: int) -> bool:
        """Return whether the state is in range, for an agent that has made `decision_count` decisions."""
        state = self.state
        rewards = [state.missing_reward or 0, *state.imputed_rewards.values()]
        return (
            0 <= state.batch_start <= state.batch_end == decision_count
            and state.batch_end - state.batch_start <= limits.PENDING_DECISIONS
            and 0 <= state.cursor <= decision_count
            and min(state.min_age, state.batch_crosses) >= 0
            and state.imputed_rewards.keys() <= self._pending.keys()
            and all(abs(reward) <= limits.MAGNITUDE for reward in rewards)
            and self.statistics.is_consistent()
        )

    def _infer_missing_reward(self, config: Config, has_questions: bool) -> float | None:
        if config.missing_rewards == "ignore" or has_questions:
            return None
        state = self.state
        reward = self.statistics.infer_missing_reward(
            config.default_reward, state.missing_reward, state.imputed_count, state.replaced_count
        )
        low, high = config.reward_range or (-inf, inf)
        return reward if reward is not None and low <= reward <= high else None

    def _is_feedback_complete(self) -> bool:
        """Return whether nearly all of the last few decisions before the latest batch have their rewards."""
        sequences = range(self.state.batch_start - _RECENT_DECISIONS, self.state.batch_start)
        return sequences.start > 0 and sum(sequence in self._pending for sequence in sequences) <= 1

    def _get_mature_end(self, min_age: int) -> int:
        """Return the first sequence number whose age is below `min_age`. The latest batch has age 0."""
        state = self.state
        return state.batch_end if state.is_batch_rewarded and not min_age else state.batch_start + 1 - max(min_age, 1)


def rebuild_imputer_state(decisions: Iterable[DecisionRecord], decision_count: int) -> ImputerState:
    """Return a state for a snapshot that has none, from its stored `decisions`. Their delays are unknown."""
    state = ImputerState(decision_count, decision_count, is_batch_rewarded=True)
    for decision in decisions:
        if decision.is_active and decision.sequence >= decision_count - _MAX_REBUILT_DECISIONS:
            state.statistics.decision_count += 1
            state.statistics.label_count += bool(decision.correct_action)
            if decision.reward_fingerprints:
                state.statistics.add_reward(decision.total_reward, 0)
    return state
