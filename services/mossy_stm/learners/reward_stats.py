"""Statistics of the rewards: their range, for clipping outliers, and their most frequent terminal values.

Rewards are binary if two values account for nearly all terminal rewards. The lower then means "wrong" and the
higher "correct". In compiled functions, `stats` is the element of `RewardStats.convert_to_records()`.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mossy_stm.array_types import Record, RecordArray
from mossy_stm.jit import jit_helper, jit_kernel
from mossy_stm.learners.running_stats import Count, Finite

_CLIP_FACTOR = 4  # a reward may lie this many times the observed range outside that range
_MIN_REWARDS_TO_CLIP = 30
_EARLY_OUTLIER_FACTOR = 10  # the same for a reward that came too early to be clipped
_TRACKED_VALUE_COUNT = 4
_MAX_NON_BINARY_FRACTION = 0.05
_MAX_OUTLIER_SCORE = 0.9  # one higher reward exceeds it for about 20 steps, and two for 160
_OUTLIER_WINDOW = 200  # terminal rewards

_STATS = np.dtype(
    [
        ("minimum", float),
        ("maximum", float),
        ("count", int),
        ("terminal_count", int),
        ("outlier_score", float),
        ("top_values", float, _TRACKED_VALUE_COUNT),
        ("top_counts", int, _TRACKED_VALUE_COUNT),  # 0 marks a free slot
    ]
)


class RewardStats(Struct, array_like=True):
    """Snapshots store its fields by position."""

    minimum: Finite = 0.0
    maximum: Finite = 0.0
    count: Count = 0
    terminal_count: Count = 0
    value_counts: Annotated[dict[Finite, Count], Meta(max_length=_TRACKED_VALUE_COUNT)] = {}  # most frequent first
    outlier_score: Finite = 0.0  # a decaying count of terminal rewards outside the two most frequent values

    def convert_to_records(self) -> RecordArray:
        """Return these statistics as an array of one element, for compiled code."""
        slots = [*self.value_counts.items(), *[(0.0, 0)] * _TRACKED_VALUE_COUNT][:_TRACKED_VALUE_COUNT]
        scalars = self.minimum, self.maximum, self.count, self.terminal_count, self.outlier_score
        return np.array([(*scalars, *zip(*slots, strict=True))], _STATS)

    @classmethod
    def convert_from_records(cls, records: RecordArray) -> RewardStats:
        """Return the statistics in `records`, as the inverse of `convert_to_records`."""
        fields = (np.array(field).tolist() for field in records.item())
        minimum, maximum, reward_count, terminal_count, outlier_score, top_values, top_counts = fields
        value_counts = {value: count for value, count in zip(top_values, top_counts, strict=True) if count}
        return cls(minimum, maximum, reward_count, terminal_count, value_counts, outlier_score)


def screen_early_rewards(rewards: list[float]) -> bool | None:
    """Return whether the sorted `rewards`, which could not be clipped, had a lone outlier, and remove it from them.

    Return None while they are too few, or while all but one are 0. One 0 is then removed, which bounds the list.
    """
    if len(rewards) < _MIN_REWARDS_TO_CLIP:
        return None
    index = 0 if abs(rewards[0] - rewards[1]) > abs(rewards[-1] - rewards[-2]) else -1
    others = rewards[1:] if index == 0 else rewards[:-1]
    if not (scale := others[-1] - others[0] or abs(others[0])):
        del rewards[1]
        return None
    if has_outlier := abs(rewards[index] - others[index]) > _EARLY_OUTLIER_FACTOR * scale:
        del rewards[index]
    return has_outlier


@jit_kernel
def record_reward(records: RecordArray, reward: float, is_terminal: bool, has_label: bool) -> float:
    """Clip `reward`, add it to the statistics in `records`, and return it. `is_terminal` says that its episode ended.

    A clipped outlier still widens the range, so a large reward that recurs is soon learned in full. An interaction
    that `has_label` shows both a correct action and a wrong one, so it implies the second of two binary rewards.
    """
    stats = records[0]
    if not stats.count:
        stats.minimum = stats.maximum = reward
    elif stats.count >= _MIN_REWARDS_TO_CLIP and (stats.minimum or stats.maximum):
        margin = _CLIP_FACTOR * (stats.maximum - stats.minimum or abs(stats.maximum))
        reward = min(max(reward, stats.minimum - margin), stats.maximum + margin)
    stats.minimum, stats.maximum = min(stats.minimum, reward), max(stats.maximum, reward)
    stats.count += 1
    if is_terminal:
        stats.terminal_count += 1
        _count_value(stats, reward)
        # One higher reward exceeds _MAX_OUTLIER_SCORE, because it is worth exploring. A lower one must occur twice.
        low, high = get_binary_rewards(stats)
        if has_label and not stats.top_counts[1]:
            _count_value(stats, low if reward == high else high)
        stats.outlier_score = stats.outlier_score * (1 - 1 / _OUTLIER_WINDOW) + (reward > high) + 0.6 * (reward < low)
    return reward


@jit_kernel
def get_binary_rewards(stats: Record) -> tuple[float, float]:
    """Return the rewards in `stats` for a wrong and a correct action. A lone value is correct if it is positive."""
    first, second = stats.top_values[0], stats.top_values[1]
    if first == second or (first < 0 and not stats.top_counts[1]):
        return first, 1.0
    return min(first, second), max(first, second)


@jit_kernel
def find_binary_rewards(records: RecordArray) -> tuple[bool, float, float]:
    """Return whether the rewards in `records` are binary with no recent outlier, and then `get_binary_rewards`."""
    stats = records[0]
    low, high = get_binary_rewards(stats)
    return is_mostly_binary(stats) and stats.outlier_score < _MAX_OUTLIER_SCORE, low, high


@jit_helper
def is_mostly_binary(stats: Record) -> bool:
    """Return whether two values account for nearly all terminal rewards in `stats`."""
    return bool(stats.top_counts[0] + stats.top_counts[1] >= (1 - _MAX_NON_BINARY_FRACTION) * stats.terminal_count)


@jit_helper
def compute_reward_epsilon(stats: Record) -> float:
    """Return the probability of uniform exploration that searches for a reward above those in `stats`.

    It is 0 once the higher value is 1 and the lower one has been observed.
    """
    terminal_count: int = stats.terminal_count
    if stats.top_counts[1]:
        return 0.0 if get_binary_rewards(stats)[1] == 1 else min(0.2, 4 / (terminal_count + 1))
    return min(0.1, terminal_count / 100) if stats.maximum > 0 else 0.0


@jit_helper
def _count_value(stats: Record, reward: float) -> None:
    """Count `reward`, keeping the slots sorted by count. A new value takes a free slot, or evicts the rarest."""
    values, counts, slot = stats.top_values, stats.top_counts, 0
    while slot < _TRACKED_VALUE_COUNT - 1 and counts[slot] and values[slot] != reward:
        slot += 1
    count = counts[slot] + 1 if values[slot] == reward else 1
    while slot and counts[slot - 1] < count:
        values[slot], counts[slot] = values[slot - 1], counts[slot - 1]
        slot -= 1
    values[slot], counts[slot] = reward, count
