"""A bounded, class-balanced memory of past outcomes, which the classification head rehearses.

An update at context x changes the scores of nearby contexts in proportion to the kernel. So the exemplars that it
interferes with most (Aljundi et al., "Online continual learning with maximally interfered retrieval", 2019) are

    argmin |x - x_i|^2,  over the exemplars i whose outcome pulls an action's score the other way

A class is an action and an outcome. A full memory evicts from its largest class (Chrysakis and Moens, "Online
continual learning from imbalanced data", 2020), so an action keeps its exemplars when its contexts stop coming.
"""

from collections import Counter
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mossy_core.arrays import Arrays, copy_arrays
from mossy_stm.array_types import Float32Array, Int64Array, RecordArray
from mossy_stm.jit import add_scaled, jit_kernel
from mossy_stm.learners.features.layout import unpack_features
from mossy_stm.learners.models.additive import PackedInput
from mossy_stm.learners.protocol import Observation

MAX_EXEMPLARS, MAX_EXEMPLAR_BYTES = 5_376, 8 * 2**20
MAX_REHEARSALS = 4  # that are counted against one exemplar
_MAX_SKETCH_SIZE = 256  # further input dimensions are folded onto these
_MIN_CAPACITY = 16

_FIELDS = ("action_key", "is_correct", "number", "rehearsal_count")
_RECORD = np.dtype([(name, np.int64) for name in _FIELDS])


class ExemplarState(Struct, array_like=True):
    """The memory's state apart from its arrays. Snapshots store its fields by position."""

    observations: Annotated[list[Observation], Meta(max_length=MAX_EXEMPLARS)] = []
    capacity: Annotated[int, Meta(ge=0, le=MAX_EXEMPLARS)] = 0
    sketch_size: Annotated[int, Meta(ge=0, le=_MAX_SKETCH_SIZE)] = 0
    added_count: Annotated[int, Meta(ge=0, le=2**53)] = 0


class ExemplarMemory:
    """The exemplars of `state`, which is modified in place. An exemplar's sketch is its position at insertion."""

    def __init__(self, state: ExemplarState) -> None:
        self._state = state
        self._records: RecordArray = np.zeros(state.capacity, _RECORD)
        self._sketches = np.zeros((state.sketch_size + 1, state.capacity), np.float32)  # the last row: squared norms
        self._class_sizes = Counter[tuple[int, int]]()
        self._nbytes = sum(map(_estimate_bytes, state.observations))

    def find_interfered(
        self, packed: PackedInput, action: int, is_correct: bool, count: int
    ) -> list[tuple[int, Observation, int, bool]]:
        """Return up to `count` exemplars that oppose the outcome `is_correct` of `action` at `packed`, nearest first.

        Each is its index, its observation, its action's index in `packed`, and whether that action was correct.
        """
        observations = self._state.observations
        found = _find_nearest(self._records[: len(observations)], self._sketches, packed, action, is_correct, count)
        return [(index, observations[index], other, bool(outcome)) for index, other, outcome in found.tolist()]

    def count_rehearsal(self, index: int) -> None:
        """Count one use of the exemplar at `index` toward `MAX_REHEARSALS`."""
        self._records["rehearsal_count"][index] += 1

    def retire_exemplar(self, index: int) -> None:
        """Never return the exemplar at `index` again."""
        self._records["rehearsal_count"][index] = MAX_REHEARSALS

    def add(self, observation: Observation, packed: PackedInput, action: int, is_correct: bool) -> None:
        """Store whether `action` `is_correct` for `observation`, whose encoding is `packed`."""
        # Adding zero turns True into 1.0 and -0.0 into 0.0, so that equal percepts give equal states.
        percepts = {name: v if isinstance(v, str) else v + 0.0 for name, v in observation.percepts.items()}
        state, observation = self._state, Observation(percepts, vector=observation.vector)
        self._nbytes += _estimate_bytes(observation)
        while state.observations and (len(state.observations) >= MAX_EXEMPLARS or self._nbytes > MAX_EXEMPLAR_BYTES):
            self._evict_exemplar()
        index, sketch = len(state.observations), _compute_sketch(packed[3])
        if index == state.capacity or len(sketch) > state.sketch_size:
            self._grow_arrays(index + 1, len(sketch))
        action_key = packed[5].item(packed[4].item(action)[0])[0]
        self._records[index] = action_key, is_correct, state.added_count, 0
        self._sketches[: len(sketch), index], self._sketches[-1, index] = sketch, sketch @ sketch
        self._class_sizes[action_key, is_correct] += 1
        state.observations.append(observation)
        state.added_count += 1

    def get_state(self) -> Arrays:
        """Return the arrays under their stored names. An empty memory has none, like a snapshot that predates it."""
        records = self._records.view(np.int64).reshape(-1, len(_FIELDS))
        return {"exemplars.records": records, "exemplars.sketches": self._sketches} if len(records) else {}

    def load_state(self, arrays: Arrays) -> None:
        """Copy the arrays from `arrays`, or raise ValueError if they are inconsistent with `state`."""
        if (count := len(self._state.observations)) > self._state.capacity:
            raise ValueError("the exemplar memory has more observations than its capacity")
        copy_arrays(self.get_state(), arrays)
        self._class_sizes.update(self._records[:count][["action_key", "is_correct"]].tolist())

    def _evict_exemplar(self) -> None:
        """Remove the oldest exemplar of the largest classes, and move the last one into its slot."""
        observations, max_size = self._state.observations, max(self._class_sizes.values())
        records, last = self._records[: len(observations)], len(observations) - 1
        if max_size > 1:
            action_key, is_correct = max(key for key, size in self._class_sizes.items() if size == max_size)
            members = np.flatnonzero((records["action_key"] == action_key) & (records["is_correct"] == is_correct))
        else:
            members = np.arange(len(records))
        index = int(members[records["number"][members].argmin()])
        key = records.item(index)[:2]
        self._class_sizes[key] -= 1
        if not self._class_sizes[key]:
            del self._class_sizes[key]
        self._nbytes -= _estimate_bytes(observations[index])
        observations[index], records[index] = observations[last], records[last]
        self._sketches[:, index] = self._sketches[:, last]
        self._sketches[:, last] = 0
        observations.pop()

    def _grow_arrays(self, count: int, sketch_size: int) -> None:
        state, records, sketches = self._state, self._records, self._sketches
        if count > state.capacity:
            state.capacity = min(max(2 * state.capacity, _MIN_CAPACITY), MAX_EXEMPLARS)
        state.sketch_size = max(state.sketch_size, sketch_size)
        self._records = np.zeros(state.capacity, _RECORD)
        self._sketches = np.zeros((state.sketch_size + 1, state.capacity), np.float32)
        self._records[: len(records)] = records
        self._sketches[: len(sketches) - 1, : len(records)] = sketches[:-1]
        self._sketches[-1, : len(records)] = sketches[-1]


def _estimate_bytes(observation: Observation) -> int:
    percepts = observation.percepts.items()
    return len(observation.vector or b"") + sum(len(name) + len(str(value)) + 8 for name, value in percepts)


@jit_kernel
def _compute_sketch(packed_features: bytes) -> Float32Array:
    """Return the coordinates of `packed_features` as a dense vector of at most `_MAX_SKETCH_SIZE` elements."""
    sketch, size = np.zeros(_MAX_SKETCH_SIZE, np.float32), 0
    for feature in unpack_features(packed_features):
        if feature.dimension >= 0:
            sketch[feature.dimension % _MAX_SKETCH_SIZE] += feature.coordinate
            size = max(size, feature.dimension + 1)
    return sketch[:size]


@jit_kernel
def _find_nearest(
    records: RecordArray, sketches: Float32Array, packed: PackedInput, action: int, is_correct: bool, count: int
) -> Int64Array:
    """Return rows of an exemplar's index, its action's index and its outcome, as `find_interfered` describes."""
    _, _, _, packed_features, actions, action_features, _ = packed
    sketch, distances = _compute_sketch(packed_features), sketches[-1, : len(records)].copy()
    for dimension in range(min(len(sketch), len(sketches) - 1)):
        if sketch[dimension]:
            add_scaled(distances, np.float32(-2) * sketch[dimension], sketches[dimension])
    action_key, excluded = action_features[actions[action].start].key, np.float32(1e30)
    for index, record in enumerate(records):
        # The same action with the other outcome opposes this one, and so does another action with the same outcome.
        is_opposed = (record.action_key == action_key) != (bool(record.is_correct) == is_correct)
        if not is_opposed or record.rehearsal_count >= MAX_REHEARSALS:
            distances[index] = excluded
    found, found_count = np.empty((count, 3), np.int64), 0
    for _ in range(min(count, len(records))):
        nearest = 0
        for index in range(len(records)):
            nearest = index if distances[index] <= distances[nearest] else nearest
        if distances[nearest] >= excluded:
            break
        distances[nearest] = excluded
        for other in range(len(actions)):
            if action_features[actions[other].start].key == records[nearest].action_key:
                row = found[found_count]
                row[0], row[1], row[2] = nearest, other, records[nearest].is_correct
                found_count += 1
                break
    return found[:found_count]
