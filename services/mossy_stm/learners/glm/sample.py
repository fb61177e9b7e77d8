"""The rows on which the model is refitted. They are kept in arrays that grow, up to a limit in rows and bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mossy_stm.array_types import BoolArray, Float32Array, Int64Array, RecordArray
from mossy_stm.learners.glm.encoding import Entries

MAX_ROWS, MAX_BYTES = 2**16, 12 * 2**20
LOGGED, LABELED = -1, -2
"""In place of a sequence number: a logged interaction, and a row that is derived from a label."""

_MIN_SORTED_CORRELATION, _MIN_SORTED_ROWS = 0.5, 16

ROW = np.dtype(
    [
        ("time", np.int64),  # orders rows by when they were decided
        ("sequence", np.int64),  # of the decision
        ("action_key", np.int64),
        ("reward", np.float64),
        ("scores", np.float32, 2),  # the latest fit of the gate and of the amount, where the next refit starts
        ("weight", np.float32),  # the inverse of the probability that thinning kept it
        ("offset", np.float32),  # the log of that probability for an open gate, over that for a closed one
        ("entry_count", np.int32),
        ("is_imputed", np.int32),
    ]
)


class Sample:
    """`rows`, with their concatenated `entries` and one row each of `embeddings`, which may have no columns."""

    def __init__(self, rows: RecordArray, entries: Entries, embeddings: NDArray[np.float16]) -> None:
        self._rows, self._entries, self._embeddings = rows, entries, embeddings
        self.row_count, self._entry_count = len(rows), len(entries)

    @classmethod
    def create_empty(cls) -> Sample:
        return cls(np.zeros(0, ROW), np.zeros(0, np.uint64), np.zeros((0, 0), np.float16))

    @property
    def rows(self) -> RecordArray:
        return self._rows[: self.row_count]

    @property
    def entries(self) -> Entries:
        return self._entries[: self._entry_count]

    @property
    def embeddings(self) -> NDArray[np.float16]:
        return self._embeddings[: self.row_count]

    @property
    def is_full(self) -> bool:
        row_bytes = ROW.itemsize + 2 * self._embeddings.shape[1]
        return self.row_count >= MAX_ROWS or self.row_count * row_bytes + 8 * self._entry_count >= MAX_BYTES

    def append_row(self, fields: tuple[Any, ...], entries: bytes, embedding: Float32Array) -> None:
        """Add a row with the `fields` of `ROW`, its packed `entries` and its `embedding`, which may be empty."""
        index, start, stop = self.row_count, self._entry_count, self._entry_count + len(entries) // 8
        if index == len(self._rows):
            self._rows, self._embeddings = _grow(self._rows, index + 1), _grow(self._embeddings, index + 1)
        if stop > len(self._entries):
            self._entries = _grow(self._entries, stop)
        self._rows[index], self._entries[start:stop] = fields, np.frombuffer(entries, np.uint64)
        if len(embedding):
            if len(embedding) != self._embeddings.shape[1]:
                self._embeddings = np.zeros((len(self._rows), len(embedding)), np.float16)
            self._embeddings[index] = embedding
        self.row_count, self._entry_count = index + 1, stop

    def find_row(self, sequence: int) -> int | None:
        """Return the index of the imputed row of the decision `sequence`, unless thinning has dropped it."""
        matches = np.flatnonzero(self.rows["sequence"] == sequence)
        return int(matches[-1]) if len(matches) and self._rows["is_imputed"][matches[-1]] else None

    def find_sorted_rows(self) -> BoolArray:
        """Return a mask of the logged rows if their order follows their rewards, and so is not the order of time."""
        is_logged: BoolArray = self.rows["sequence"] == LOGGED
        rewards = self.rows["reward"][is_logged]
        if len(rewards) < _MIN_SORTED_ROWS:
            return np.zeros_like(is_logged)
        ranks = np.searchsorted(np.sort(rewards), rewards).astype(float)
        ranks -= ranks.mean()
        return is_logged & bool(ranks[1:] @ ranks[:-1] > _MIN_SORTED_CORRELATION * (ranks @ ranks))

    def get_entry_offsets(self) -> Int64Array:
        """Return where each row's entries start, followed by where the last ones stop."""
        return np.cumulative_sum(self.rows["entry_count"], dtype=np.int64, include_initial=True)

    def select_rows(self, mask: BoolArray) -> Sample:
        """Return a sample of the rows where `mask` is true."""
        return Sample(self.rows[mask], self.entries[np.repeat(mask, self.rows["entry_count"])], self.embeddings[mask])


def _grow(array: NDArray[Any], min_length: int) -> NDArray[Any]:
    larger = np.zeros((max(min_length, len(array) * 3 // 2, 16), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
