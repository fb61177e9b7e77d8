"""Infers what a missing reward means, from the values and delays of the rewards that the caller does send.

`docs/agents.md` states the rules. Each threshold is looser for keeping a conclusion than for reaching it (hysteresis).
Delays are measured in later decisions, so that the result depends on the calls and not on their timing.
"""

from collections.abc import Iterable
from math import copysign, inf, isfinite, sqrt
from typing import NamedTuple

from mossy_stm.agents.records import Record

_REWARD_HORIZON = 2_048  # past this many rewards, the counts are rescaled to half of it
_DECISION_HORIZON = 1_024  # likewise for decisions, unless the delays need more
_MAX_DISTINCT_REWARDS = 16
_MIN_REWARDS, _MIN_REWARDS_AFTER_RESET = 3, 20  # of one sign, before the caller counts as reporting only that sign
_MIN_REWARDS_PER_OUTLIER = 30  # among fewer rewards, even one exception is not an outlier
_MIN_MATURE_DECISIONS = 10


class _Thresholds(NamedTuple):
    max_outlier_share: float
    min_unrewarded_share: float  # of mature decisions, for rewards to be sparse
    max_unrewarded_share: float  # for rewards to be complete
    min_delay_ratio: float  # of a late value's mean delay to that of the other rewards
    min_backlog_share: float  # of the decisions whose reward is in transit, that will get the late value


_START = _Thresholds(0.001, 0.1, 0.1, 3.0, 0.75)
_CONTINUE = _Thresholds(0.003, 0.05, 0.25, 1.5, 0.5)


class Delays(Record):
    """The moments of the delays of some rewards."""

    count: float = 0.0
    total: float = 0.0
    square_total: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def upper_bound(self) -> float:
        """The mean plus three standard deviations: nearly every reward has arrived by then."""
        variance = self.square_total / self.count - self.mean * self.mean if self.count else 0.0
        return self.mean + 3 * sqrt(max(variance, 0))


def _pool_delays(groups: Iterable[Delays]) -> Delays:
    pooled = Delays()
    for group in groups:
        pooled.count += group.count
        pooled.total += group.total
        pooled.square_total += group.square_total
    return pooled


class FeedbackStatistics(Record):
    """Decaying counts of an agent's active decisions, and of the first reward of each."""

    delays_by_reward: dict[float, Delays] = {}  # once it is full, other values are pooled by sign under +inf and -inf
    amount_count: float = 0.0  # of rewards too large for a rating or a score
    label_count: float = 0.0  # of rewards and experiences with a `correct_action`
    transition_count: float = 0.0  # of those with a `next` state
    decision_count: float = 0.0
    rewarded_count: float = 0.0  # decays with `decision_count`
    was_complete: bool = False  # nearly every decision has had a reward
    was_reset: bool = False

    def add_reward(self, reward: float, delay: int) -> None:
        """Count a decision's first `reward`, which arrived `delay` decisions after it."""
        if not (delays := self.delays_by_reward.get(reward)):
            has_capacity = len(self.delays_by_reward) < _MAX_DISTINCT_REWARDS or reward in (-1, 0, 1)
            delays = self.delays_by_reward.setdefault(reward + 0.0 if has_capacity else copysign(inf, reward), Delays())
        delays.count += 1
        delays.total += delay
        delays.square_total += delay * delay
        self.rewarded_count += 1
        if (magnitude := abs(reward)) > 5 and (magnitude > 10 or magnitude % 0.5):
            self.amount_count += 1

    def pool_delays(self, excluded_reward: float | None = None) -> Delays:
        """Return the delays of all rewards whose value is not `excluded_reward`."""
        return _pool_delays(delays for reward, delays in self.delays_by_reward.items() if reward != excluded_reward)

    def decay(self) -> None:
        """Reduce the weight of old feedback, so that a change in how the caller reports is detected."""
        pooled = self.pool_delays()
        if pooled.count > _REWARD_HORIZON:
            self._scale_rewards(factor := _REWARD_HORIZON / 2 / pooled.count)
            self.label_count *= factor
            self.transition_count *= factor
        if self.decision_count > (horizon := max(_DECISION_HORIZON, 8 * pooled.upper_bound)):
            self.rewarded_count *= horizon / 2 / self.decision_count
            self.decision_count = horizon / 2
        if self.rewarded_count >= 0.9 * self.decision_count >= 100:
            self.was_complete = True
        elif self.was_complete and (self._estimate_unrewarded_share(pooled.upper_bound) or 0) > 0.5:
            # Zeros that were sent while every decision had a reward do not show what a missing one means.
            self._scale_rewards(0)
            self.was_complete, self.was_reset = False, True

    def infer_missing_reward(
        self, default_reward: float | None, current: float | None, imputed_count: int, replaced_count: int
    ) -> float | None:
        """Return the reward that a decision without one most likely has, or None if its absence means nothing.

        Args:
            default_reward: The agent's setting.
            current: The previous result.
            imputed_count: How many decisions have been imputed `current`.
            replaced_count: How many of those got an explicit reward later.
        """
        thresholds, pooled = (_START if current is None else _CONTINUE), self.pool_delays()
        if not _are_outliers(self.transition_count, pooled.count, thresholds):
            return None
        has_labels = not _are_outliers(self.label_count, pooled.count, thresholds)
        candidate = default_reward
        if candidate is None and not has_labels and self._has_one_kind_of_outcome(thresholds):
            candidate = 0.0
        if candidate is not None:
            # The upper bound underestimates the share while delays are still growing; the mean does not.
            unrewarded_share = self._estimate_unrewarded_share(
                pooled.mean if candidate == current else pooled.upper_bound
            )
            if unrewarded_share is not None and unrewarded_share > thresholds.min_unrewarded_share:
                return candidate
            # An agent that has learned to earn a click nearly every time must keep the misses that it learned from.
            has_many_misses = imputed_count - replaced_count > max(pooled.upper_bound, 0.1 * imputed_count)
            if candidate == current and (unrewarded_share is None or has_many_misses):
                return candidate
        return None if has_labels else self._find_late_reward(thresholds)

    def is_consistent(self) -> bool:
        """Return whether every count is in range, and the number of distinct rewards is within its limit."""
        counts = [self.amount_count, self.label_count, self.transition_count, self.decision_count, self.rewarded_count]
        for delays in self.delays_by_reward.values():
            counts += [delays.count, delays.total, delays.square_total]
        return (
            all(0 <= count < 1e60 for count in counts)
            and all(delays.count >= 0.25 for delays in self.delays_by_reward.values())
            and len(self.delays_by_reward) <= _MAX_DISTINCT_REWARDS + 5
        )

    def _scale_rewards(self, factor: float) -> None:
        self.amount_count *= factor
        self.delays_by_reward = {
            reward: Delays(factor * delays.count, factor * delays.total, factor * delays.square_total)
            for reward, delays in self.delays_by_reward.items()
            if factor * delays.count >= 0.25
        }

    def _estimate_unrewarded_share(self, min_age: float) -> float | None:
        """Return the share of decisions older than `min_age` that have no reward, or None if too few are that old."""
        mature_count = self.decision_count - min_age
        return 1 - self.rewarded_count / mature_count if mature_count >= _MIN_MATURE_DECISIONS else None

    def _has_one_kind_of_outcome(self, thresholds: _Thresholds) -> bool:
        """Return whether the rewards are nonzero and of one sign, and are neither ratings nor scores."""
        counts = {reward: delays.count for reward, delays in self.delays_by_reward.items()}
        total_count = sum(counts.values())
        sign = copysign(1, sum(copysign(count, reward) for reward, count in counts.items() if reward))
        counts_by_magnitude = {abs(reward): count for reward, count in counts.items() if sign * reward > 0}
        return (
            total_count >= (_MIN_REWARDS_AFTER_RESET if self.was_reset else _MIN_REWARDS)
            and _are_outliers(total_count - sum(counts_by_magnitude.values()), total_count, thresholds)
            and not (_are_outliers(self.amount_count, total_count, _CONTINUE) and _is_rating_scale(counts_by_magnitude))
        )

    def _find_late_reward(self, thresholds: _Thresholds) -> float | None:
        """Return the value that arrives much later than the others, if nearly every decision gets a reward."""
        if len(self.delays_by_reward) < 2:
            return None
        reward, late = max(self.delays_by_reward.items(), key=lambda item: item[1].total)
        others = self.pool_delays(reward)
        is_late = (
            isfinite(reward)
            and late.count > 1
            and late.mean > thresholds.min_delay_ratio * (others.mean + 1)
            # By Little's law, a value's total delay is proportional to its share of the rewards in transit.
            and late.total > thresholds.min_backlog_share * (late.total + others.total)
            and (self._estimate_unrewarded_share(late.upper_bound) or 0) < thresholds.max_unrewarded_share
        )
        return reward if is_late else None


def _are_outliers(count: float, total_count: float, thresholds: _Thresholds) -> bool:
    """Return whether `count` exceptions among `total_count` rewards are few enough to ignore."""
    allowed_count = 1.5 if total_count >= _MIN_REWARDS_PER_OUTLIER else 0.5
    return count < max(allowed_count, thresholds.max_outlier_share * total_count)


def _is_rating_scale(counts_by_magnitude: dict[float, float]) -> bool:
    """Return whether small rewards are ratings or scores, as opposed to clicks, funnel steps or a few prices."""
    if counts_by_magnitude.get(1, 0) > 0.9 * sum(counts_by_magnitude.values()):
        return False
    grades = sorted(value for value in counts_by_magnitude if value <= 1 or (value <= 10 and not value % 0.5))
    return len(counts_by_magnitude) >= 8 or len(grades) > 2 or (len(grades) == 2 and grades[1] < 2 * grades[0])
