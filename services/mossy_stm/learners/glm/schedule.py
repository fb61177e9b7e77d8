"""Decides when to refit: after the sample has grown by a fixed share, so that the cost per row is constant, or early.

An early refit follows an alarm: a reward that the hurdle model cannot represent, a burst of unknown features or
actions, or a two-sided CUSUM (Page, 1954) on one action's standardized errors. An alarm changes nothing by itself, so
a false one costs only time, and consecutive ones wait exponentially longer.
"""

from typing import Annotated

from msgspec import Meta, Struct

from mossy_stm.learners.running_stats import Count, Finite

GROWTH, IDLE_GROWTH = 0.15, 1.0
_MIN_INTERVAL = 16  # rows; a smaller sample is refitted at every unknown feature or action
_MIN_ALARM_GROWTH = 1 / 256
_CUSUM_SLACK, _CUSUM_THRESHOLD, _MAX_ERROR = 0.4, 7.0, 3.0
_NOVELTY_FACTOR = 4  # by which unknown features must exceed their rate in the previous interval


class Schedule(Struct, array_like=True):
    """Snapshots store its fields by position."""

    fitted_count: Count = 0  # rows in the latest refit
    new_count: Count = 0  # rows since then
    unknown_count: Count = 0  # unknown features and actions in those
    unknown_rate: Finite = 0.0
    has_alarm: bool = False
    early_count: Annotated[int, Meta(ge=0, le=64)] = 0  # consecutive early refits
    cusums: dict[int, tuple[Finite, Finite]] = {}  # by block

    def add_row(self, block: int, error: float, unknown_count: int, is_expected: bool) -> None:
        """Count a row of `block`, with its standardized `error`. `is_expected` is false for a new kind of reward."""
        self.new_count += 1
        self.unknown_count += unknown_count
        error, (rise, fall) = min(max(error, -_MAX_ERROR), _MAX_ERROR), self.cusums.get(block, (0.0, 0.0))
        rise, fall = self.cusums[block] = max(rise + error - _CUSUM_SLACK, 0.0), max(fall - error - _CUSUM_SLACK, 0.0)
        is_novel = self.unknown_count > _NOVELTY_FACTOR * self.unknown_rate * self.new_count + _MIN_INTERVAL
        self.has_alarm |= is_novel or not is_expected or max(rise, fall) > _CUSUM_THRESHOLD

    def is_due(self, is_idle: bool) -> bool:
        """Return whether to refit now. A model that `is_idle` is far behind another one, and is refitted rarely."""
        if is_idle:
            return self.new_count >= IDLE_GROWTH * self.fitted_count
        if self.fitted_count < 2 * _MIN_INTERVAL and (self.unknown_count or self.has_alarm):
            return True
        if self.has_alarm and self.new_count >= 2**self.early_count * max(_MIN_ALARM_GROWTH * self.fitted_count, 1):
            return True
        return self._has_grown()

    def start_interval(self, row_count: int) -> Schedule:
        """Return the schedule that follows a refit on `row_count` rows."""
        early_count = 0 if self._has_grown() or row_count < 2 * _MIN_INTERVAL else min(self.early_count + 1, 64)
        return Schedule(row_count, unknown_rate=self.unknown_count / max(self.new_count, 1), early_count=early_count)

    def _has_grown(self) -> bool:
        return self.new_count >= max(GROWTH * self.fitted_count, min(self.fitted_count, _MIN_INTERVAL))
