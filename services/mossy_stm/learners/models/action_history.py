"""Counts how often each action was correct, to detect label shift: an action whose contexts no longer occur.

    expected_count = offers since it was last correct * its rate of being correct until then
    log_prior = -min(log(1 + _ABSENCE_ODDS * exp(expected_count)), _MAX_PENALTY)

This is the log probability that it still occurs, under a Poisson model. Added to the logits in training, it is logit
adjustment (Menon et al., "Long-tail learning via logit adjustment", 2021): the prior explains the absence, so the
action's weights are not lowered for it.
"""

import numpy as np

from mossy_stm.array_types import Float64Array, Int64Array

# The weight of the log prior in training. At 0 the scores favor the latest classes, and at 1 the earliest.
TRAINING_WEIGHT = 0.4
_ABSENCE_ODDS = 0.01
_MAX_PENALTY = 3.0  # logits, so an action that returns is still selected in its typical contexts
_MIN_CORRECT_COUNT = 4  # for an estimate of the rate


class ActionHistory:
    """Counts by row of `ActionTable`. Row 0 stands for every action without a Gaussian process."""

    def __init__(self) -> None:
        self.correct_counts: Int64Array = np.zeros(1, np.int64)
        self.offer_counts: Int64Array = np.zeros(1, np.int64)
        self.last_correct_offers: Int64Array = np.zeros(1, np.int64)  # the offer count when it was last correct

    def count_correct(self, row: int) -> None:
        """Record that the action in `row` was correct at its latest offer."""
        self.correct_counts[row] += 1
        self.last_correct_offers[row] = self.offer_counts[row]

    def compute_log_priors(self) -> Float64Array:
        """Return each row's `log_prior`. It is 0 for a row with no estimate of its rate."""
        counts, last_offers = self.correct_counts, self.last_correct_offers
        expected_counts = (self.offer_counts - last_offers) * (counts / np.maximum(last_offers, counts).clip(1))
        penalties = np.minimum(np.log1p(_ABSENCE_ODDS * np.exp(np.minimum(expected_counts, 30))), _MAX_PENALTY)
        return np.where((counts >= _MIN_CORRECT_COUNT) & (last_offers > 0), -penalties, 0.0)

    def append_row(self, offer_count: int) -> None:
        """Add a last row for an action that was never correct in `offer_count` offers."""
        self.correct_counts, self.offer_counts, self.last_correct_offers = (
            np.append(counts, 0) for counts in self._get_arrays()
        )
        self.offer_counts[-1] = offer_count

    def remove_row(self, row: int) -> None:
        """Remove `row`, and move the last row there."""
        for counts in self._get_arrays():
            counts[row] = counts[-1]
        self.correct_counts, self.offer_counts, self.last_correct_offers = (
            counts[:-1] for counts in self._get_arrays()
        )

    def _get_arrays(self) -> tuple[Int64Array, Int64Array, Int64Array]:
        return self.correct_counts, self.offer_counts, self.last_correct_offers
