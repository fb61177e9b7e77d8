"""A Bayesian linear model on hashed context-action cross features, with a diagonal posterior covariance.

    x[i, j] = action_feature[i] * context_feature[j]
    mean = sum(x * weight),  variance = sum(x^2 * weight_variance)

It covers what the Gaussian process has no dimensions for: user ids, rare categories, and the features of an action
that is offered once. A weight's step is proportional to its own variance, so new weights absorb most of an error.
Weights live in a bounded hash table with linear probing. When it is full, a new key evicts a rarely updated one.
"""

import numpy as np

from mossy_core.arrays import Arrays, copy_arrays
from mossy_stm.array_types import Float32Array, Float64Array, Int64Array, RecordArray
from mossy_stm.jit import jit_helper, jit_kernel
from mossy_stm.learners.models.sparse_gp import HEAD_COUNT

MIN_CAPACITY, MAX_DOUBLINGS = 64, 13
MEAN, VARIANCE = 0, 1
_MAX_PROBES = 8

_SLOT = np.dtype([("key", np.int64), ("moments", np.float32, (HEAD_COUNT, 2)), ("update_count", np.int64)])
"""A free slot has the key 0."""

_STORED_NAMES = {"key": "tokens.keys", "moments": "tokens.contents", "update_count": "tokens.writes"}


class HashedLinearModel:
    """An empty table of `MIN_CAPACITY << doubling_count` slots."""

    def __init__(self, doubling_count: int = 0) -> None:
        self.doubling_count, self.used_count = doubling_count, 0
        self.table: RecordArray = np.zeros(MIN_CAPACITY << doubling_count, _SLOT)

    @property
    def weights(self) -> Float32Array:
        """By head and slot."""
        return self.table["moments"][:, :, MEAN].T

    @property
    def update_counts(self) -> Int64Array:
        return self.table["update_count"]

    def find_active_slots(self, features: RecordArray, action_features: RecordArray) -> list[int]:
        """Return the slots that hold a cross of `features` with `action_features`."""
        context_keys = features["key"][features["value"] > 0]
        keys = (_cross_keys(action_key, key) for action_key in action_features["key"] for key in context_keys)
        return [slot for key in keys if (slot := _find_slot(self.table, key)) >= 0]

    def reserve_slots(self, count: int) -> None:
        """Grow the table, within its limit, until `count` more keys would leave it at most half full."""
        while self.doubling_count < MAX_DOUBLINGS and 2 * (self.used_count + count) > len(self.table):
            larger = np.zeros(2 * len(self.table), _SLOT)
            self.used_count = _rehash_table(self.table, larger)
            self.table, self.doubling_count = larger, self.doubling_count + 1

    def reset_head(self, head: int) -> None:
        """Return the weights of `head` to the prior."""
        self.table["moments"][self.table["key"] != 0, head] = 0, 1

    def get_state(self) -> Arrays:
        """Return views of the table's columns, under their stored names."""
        return {stored_name: self.table[field] for field, stored_name in _STORED_NAMES.items()}

    def load_state(self, arrays: Arrays) -> None:
        """Copy the table from `arrays`, which must have the same capacity."""
        copy_arrays(self.get_state(), arrays)
        self.used_count = int(np.count_nonzero(self.table["key"]))


@jit_helper
def add_moments(table: RecordArray, features: RecordArray, action_features: RecordArray, out: Float64Array) -> None:
    """Add each head's mean and variance in `table`, for `features` crossed with `action_features`, to `out`."""
    for action_feature in action_features:
        for feature in features:
            if not feature.value:  # features without a weight come last
                break
            x = action_feature.value * feature.value
            slot = _find_slot(table, _cross_keys(action_feature.key, feature.key))
            for head in range(HEAD_COUNT):
                if slot >= 0:
                    out[head, MEAN] += x * table[slot].moments[head, MEAN]
                out[head, VARIANCE] += x * x * (table[slot].moments[head, VARIANCE] if slot >= 0 else 1)


@jit_helper
def update_posterior(
    table: RecordArray,
    features: RecordArray,
    action_features: RecordArray,
    head: int,
    mean_step: float,
    variance_step: float,
) -> int:
    """Update `head`'s weights in `table` for `features` crossed with `action_features`. Return the slots newly used.

    With gain = x * variance, a weight rises by `mean_step * gain`, and its variance falls by `variance_step * gain**2`.
    """
    newly_used_count = 0
    for action_feature in action_features:
        for feature in features:
            if not feature.value:
                break
            key = _cross_keys(action_feature.key, feature.key)
            index = _find_slot(table, key)
            slot = table[index if index >= 0 else _choose_slot(table, key)]
            if index < 0:
                newly_used_count += not slot.key
                slot.key, slot.update_count = key, 0
                for other_head in range(HEAD_COUNT):
                    slot.moments[other_head, MEAN], slot.moments[other_head, VARIANCE] = 0, 1
            variance = slot.moments[head, VARIANCE]
            gain = action_feature.value * feature.value * variance
            slot.moments[head, MEAN] += mean_step * gain
            slot.moments[head, VARIANCE] = min(max(variance - variance_step * gain * gain, 0.01 * variance), 1)
            slot.update_count += 1
    return newly_used_count


@jit_kernel
def _cross_keys(action_key: int, context_key: int) -> int:
    mixed = (action_key * 0x2545F4914F6CDD1D + context_key) * 0x5851F42D4C957F2D
    return (mixed ^ (mixed >> 32)) | (1 << 62)  # never 0


@jit_kernel
def _find_slot(table: RecordArray, key: int) -> int:
    """Return the index of `key`, or -1."""
    for probe in range(_MAX_PROBES):
        slot = (key + probe) & (len(table) - 1)
        if table[slot].key == key:
            return slot
        if not table[slot].key:
            break
    return -1


@jit_helper
def _choose_slot(table: RecordArray, key: int) -> int:
    """Return the index for a new `key`: the first free slot in its probe sequence, or the least updated one."""
    chosen = key & (len(table) - 1)
    for probe in range(1, _MAX_PROBES):
        slot = (key + probe) & (len(table) - 1)
        if table[slot].update_count < table[chosen].update_count:
            chosen = slot
    return chosen


@jit_kernel
def _rehash_table(source: RecordArray, target: RecordArray) -> int:
    """Copy every key from `source` to `target`, and return how many slots of `target` are used."""
    used_count = 0
    for slot in source:
        if slot.key:
            index = _choose_slot(target, slot.key)
            used_count += not target[index].key
            target[index] = slot
    return used_count
