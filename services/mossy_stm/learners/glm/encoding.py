"""Encodes contexts and actions as 64-bit entries that need no vocabulary, so a later refit can choose any features.

An entry's high half is the hash of its name, with two flag bits. Its low half is the hash of a category, or a number
as float32.
"""

import struct
from array import array
from collections.abc import Iterable
from functools import lru_cache
from math import copysign, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mossy_core.hash_random import hash_to_int
from mossy_core.tokens import Percept
from mossy_stm.array_types import Float32Array, Int64Array
from mossy_stm.learners.features.vectors import MEASUREMENT_NAMES, center_action_vectors, normalize_vector
from mossy_stm.learners.protocol import ActionSet, Context
from mossy_stm.sdm.cache import BoundedCache

NUMBER_FLAG, ACTION_FLAG = 1, 2
MAX_EMBEDDING_SIZE = 512

_MAX_NUMBER = 1e38  # within float32
_NO_EMBEDDING = np.zeros(0, np.float32)
_pack_category, _pack_number = struct.Struct("<II").pack, struct.Struct("<fI").pack

type Entries = NDArray[np.uint64]


class EncodedActions(NamedTuple):
    keys: list[int]
    entries: bytes
    offsets: Int64Array  # where each action's entries start, and then where the last ones stop
    vectors: Float32Array | None  # if there are any, each action's first entry is its similarity with the context


class EncodedContext(NamedTuple):
    entries: bytes
    embedding: Float32Array  # empty if there is none
    actions: EncodedActions


class ContextEncoder:
    """It has no state but a cache."""

    def __init__(self) -> None:
        self._action_cache: BoundedCache[ActionSet, EncodedActions] = BoundedCache(1)

    def encode_context(self, context: Context) -> EncodedContext:
        """Encode `context`. A short vector counts as numbers, and a long one as its unit vector and log norm."""
        actions = self._action_cache.get(context.action_set) or self._encode_actions(context.action_set)
        entries = _encode_percepts(context.observation.percepts.items(), 0)
        if not (vector := context.observation.vector):
            return EncodedContext(entries, _NO_EMBEDDING, actions)
        unit_vector, norm = normalize_vector(vector)
        if actions.vectors is not None:
            halves = np.frombuffer(actions.entries, np.float32).copy()
            halves[2 * actions.offsets[:-1]] = actions.vectors @ unit_vector
            actions = actions._replace(entries=halves.tobytes())
        if len(unit_vector) <= len(MEASUREMENT_NAMES):
            entries += _encode_percepts(zip(MEASUREMENT_NAMES, array("f", vector), strict=False), 0)
            return EncodedContext(entries, _NO_EMBEDDING, actions)
        # Rounding hides the noise in the norm of a normalized embedding.
        entries += _encode_percepts([("\0norm", round(log(norm or 1), 2) + 0.0)], 0)
        return EncodedContext(entries, _shorten_embedding(unit_vector), actions)

    def _encode_actions(self, action_set: ActionSet) -> EncodedActions:
        vectors = center_action_vectors(action_set)
        similarity = b"" if vectors is None else _encode_percepts([("\0similarity", 0.0)], ACTION_FLAG)
        entries = [similarity + _encode_percepts(action.features, ACTION_FLAG) for action in action_set.actions]
        offsets = np.array([0, *map(len, entries)]).cumsum() // 8
        keys = [_hash_text(action.id) for action in action_set.actions]
        nbytes = 2 * action_set.nbytes + 64 * len(keys) + getattr(vectors, "nbytes", 0)
        return self._action_cache.put(action_set, EncodedActions(keys, b"".join(entries), offsets, vectors), nbytes)


def get_keys(entries: Entries) -> Int64Array:
    """Return what identifies the feature of each of `entries`: a category's whole entry, or a number's name."""
    keys = entries.view(np.int64)
    return np.where(keys >> 32 & NUMBER_FLAG, keys >> 32 << 32, keys)


def _encode_percepts(percepts: Iterable[tuple[str, Percept]], flags: int) -> bytes:
    return b"".join(
        [
            _encode_category(name, value, flags)
            if isinstance(value, str)
            else _pack_number(
                value + 0.0 if -_MAX_NUMBER < value < _MAX_NUMBER else copysign(_MAX_NUMBER, value),  # never -0.0
                _hash_name(name, flags | NUMBER_FLAG),
            )
            for name, value in percepts
        ]
    )


@lru_cache(maxsize=2**14)
def _encode_category(name: str, value: str, flags: int) -> bytes:
    return _pack_category(hash_to_int(value) & 0xFFFF_FFFF, _hash_name(name, flags))


@lru_cache(maxsize=2**14)
def _hash_name(name: str, flags: int) -> int:
    return hash_to_int(name) & 0x7FFF_FFFC | flags


_hash_text = lru_cache(maxsize=2**14)(hash_to_int)


def _shorten_embedding(vector: Float32Array) -> Float32Array:
    """Return `vector`, or its count sketch (Charikar, Chen and Farach-Colton, 2002) if it is too long."""
    if len(vector) <= MAX_EMBEDDING_SIZE:
        return vector
    buckets = np.arange(len(vector)) % MAX_EMBEDDING_SIZE
    return np.bincount(buckets, _get_signs(len(vector)) * vector).astype(np.float32)


@lru_cache(maxsize=8)
def _get_signs(size: int) -> Int64Array:
    return np.array([hash_to_int("sketch", index) % 2 * 2 - 1 for index in range(size)])
