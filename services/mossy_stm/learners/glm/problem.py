"""The data of one regression, arranged by block."""

from typing import NamedTuple

import numpy as np

from mossy_stm.array_types import Float32Array, Float64Array, Int64Array, RecordArray
from mossy_stm.learners.glm.posterior import SHARED


class Problem(NamedTuple):
    """Every array that is by row is sorted by block, and then by time."""

    link: int
    features: RecordArray
    design: Float32Array  # by row and feature
    targets: Float64Array
    offsets: Float64Array  # added to the scores, to correct for thinning
    times: Int64Array
    blocks: Int64Array
    bounds: Int64Array  # by block: its first row; then the row count
    slope_blocks: list[int]  # the action blocks that have more terms than an intercept

    @property
    def block_count(self) -> int:
        return len(self.bounds) - 1

    def get_rows(self, block: int) -> slice:
        """Return the rows to which the terms of `block` apply."""
        return slice(None) if block == SHARED else slice(self.bounds[block], self.bounds[block + 1])

    def compute_start_odds(self, start_times: Int64Array) -> Float64Array:
        """Return the factor on the prior odds of terms with `start_times`.

        A change is equally likely at any time, so one that is confined to the last few rows is improbable. Without
        this, every chance run of errors that triggers a refit would be taken for a change.
        """
        first_time, last_time = self.times.min(), self.times.max()
        odds: Float64Array = np.clip(4 * (last_time - start_times + 1) / (last_time - first_time + 1), 1e-9, 1)
        return odds

    def evaluate_terms(self, block: int, terms: RecordArray) -> Float32Array:
        """Return the values of `terms`, by row of `block` and term."""
        rows = self.get_rows(block)
        values = self.design[rows].take(terms["first"], axis=1)
        for index in np.flatnonzero(terms["second"]):
            values[:, index] *= self.design[rows, terms["second"][index]]
        for index in np.flatnonzero(terms["start_time"]):
            values[:, index] *= self.times[rows] >= terms["start_time"][index]
        return values
