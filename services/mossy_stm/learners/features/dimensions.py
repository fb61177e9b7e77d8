"""Assigns the Gaussian process's input dimensions to percepts, and reassigns them when a limit is reached.

A key without a dimension replaces the least recently seen key once it has occurred `_ADMISSION_COUNT` times since
that one last did. As in TinyLFU (Einziger, Friedman and Manes, 2017), keys of equal frequency then rarely replace each
other, and a column of unique ids evicts nothing.
"""

from collections import Counter

from mossy_core.hash_random import hash_to_int
from mossy_core.tokens import Percept
from mossy_stm.learners.features.vocabulary import MAX_CANDIDATES, MAX_DIMENSIONS, DimensionKey, Vocabulary

_MAX_DIMENSIONS_PER_NAME = 64
_ADMISSION_COUNT = 16


class DimensionTable:
    """The dimensions of `vocabulary`, which is modified in place. A slot is an index into its `dimension_keys`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._slots = {key: slot for slot, key in enumerate(vocabulary.dimension_keys)}
        self._name_counts = Counter(name for name, _ in vocabulary.dimension_keys)

    def find_dimension(self, key: DimensionKey) -> int | None:
        """Return the dimension of `key`, or None if it has none."""
        slot, vocabulary = self._slots.get(key), self._vocabulary
        if slot is not None and vocabulary.embedding_size and slot >= vocabulary.embedding_offset:
            return slot + vocabulary.embedding_size + 1  # skips the embedding and its log norm
        return slot

    def observe_percepts(self, percepts: dict[str, Percept]) -> list[tuple[DimensionKey, int]]:
        """Record a training context's `percepts`. Return each key that lost its dimension, and that dimension."""
        vocabulary, new_keys = self._vocabulary, []
        # Recency matters only after some candidate's first occurrence, so it is not recorded before that.
        last_seen = vocabulary.last_seen_steps if vocabulary.candidates else {}
        for name, value in percepts.items():
            key = (name, value) if isinstance(value, str) else (name, None)
            if (slot := self._slots.get(key)) is None:
                new_keys.append(key)
            else:
                last_seen[slot] = vocabulary.step_count
        return [evicted for key in new_keys if (evicted := self._admit_key(key))]

    def _admit_key(self, key: DimensionKey) -> tuple[DimensionKey, int] | None:
        vocabulary, keys, evicted = self._vocabulary, self._vocabulary.dimension_keys, None
        if len(keys) < MAX_DIMENSIONS and self._name_counts[key[0]] < _MAX_DIMENSIONS_PER_NAME:
            slot = len(keys)
            keys.append(key)
        elif (victim := self._count_candidate(key)) is not None:
            slot, evicted = victim, (keys[victim], self.find_dimension(keys[victim]) or 0)
            del self._slots[keys[slot]]
            self._name_counts -= {keys[slot][0]: 1}
            keys[slot] = key
        else:
            return None
        self._slots[key] = slot
        self._name_counts[key[0]] += 1
        if vocabulary.candidates or evicted:
            vocabulary.last_seen_steps[slot] = vocabulary.step_count
        return evicted

    def _count_candidate(self, key: DimensionKey) -> int | None:
        """Count an occurrence of `key`, which has no dimension. Return the slot that it takes over, if any."""
        vocabulary, key_hash = self._vocabulary, hash_to_int(0, *key)  # type: ignore[arg-type]
        candidates, last_seen = vocabulary.candidates, vocabulary.last_seen_steps
        first_step, count = candidates.pop(key_hash, (vocabulary.step_count, 0))
        if count + 1 >= _ADMISSION_COUNT:
            is_name_full = self._name_counts[key[0]] >= _MAX_DIMENSIONS_PER_NAME
            slots = (slot for (name, _), slot in self._slots.items() if name == key[0] or not is_name_full)
            last_step, victim = min((last_seen.get(slot, 0), slot) for slot in slots)
            if last_step < first_step:
                return victim
            first_step, count = vocabulary.step_count, 0
        if len(candidates) >= MAX_CANDIDATES:
            del candidates[next(iter(candidates))]
        candidates[key_hash] = first_step, count + 1
        return None
