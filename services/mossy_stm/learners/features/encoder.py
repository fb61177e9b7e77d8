"""Encodes a context as a point for the Gaussian process and as hashed features for the linear model.

Input          Gaussian process                      Linear model (the hashing trick)
category       a one-hot dimension                   one key
number         its quantile, on one dimension        a coarse bin, a fine bin and, for an integer, its value
short vector   each element as a number              each element as a number
embedding      its unit vector and its log norm      nothing
"""

from array import array
from collections.abc import Callable, Iterable
from functools import lru_cache
from math import floor, log, sqrt

import numpy as np
from msgspec import Struct

from mossy_core.hash_random import hash_to_int
from mossy_core.tokens import Percept
from mossy_stm.array_types import Float32Array, RecordArray
from mossy_stm.learners.features.dimensions import DimensionTable
from mossy_stm.learners.features.knot_tracking import MIN_STRIDE, KnotTracker, track_knots
from mossy_stm.learners.features.layout import (
    ACTION_FEATURE,
    ACTION_RECORD,
    COMMON,
    INTERCEPT,
    NO_DIMENSION,
    RARE,
    UNHASHED,
    pack_embedding,
    pack_feature,
)
from mossy_stm.learners.features.quantiles import MAX_FEATURES, MAX_KNOTS, Knots, add_knot, compute_quantile
from mossy_stm.learners.features.vectors import MEASUREMENT_NAMES, center_action_vectors, normalize_vector
from mossy_stm.learners.features.vocabulary import ISOLATED_CATEGORY_SCALE, MAX_EMBEDDING_GAIN, Vocabulary
from mossy_stm.learners.protocol import ActionSet, Context, Observation
from mossy_stm.learners.running_stats import get_quasirandom
from mossy_stm.sdm.cache import BoundedCache

# Inverse length scales of the RBF kernel for a bandit. Other agents keep those of a new `Vocabulary`.
_BANDIT_CATEGORY_SCALE = 1.25
_RESIDUAL_EMBEDDING_SCALE = 1.5  # beside action vectors, where the process learns only a correction to similarities
# Distances concentrate as numbers are added, so beyond this many the scale grows with the root of their count.
_BASE_NUMBER_COUNT, _MAX_NUMBER_SCALE = 6, 2.4
_MAX_NARROW_KERNEL_PERCEPTS = 24  # among more percepts many are likely irrelevant, and a narrow kernel fits their noise

# Some models' embeddings lie in a narrow cone. The total variance of the actions' vectors shows how much to rescale.
_TYPICAL_EMBEDDING_VARIANCE = 0.7
# A large embedding gets four times the inducing points, so a narrower kernel suffices and updates interfere less.
_LARGE_EMBEDDING_SIZE, _LARGE_EMBEDDING_GAIN = 1_024, 1.3

_COARSE_BINS, _FINE_BINS = 2, 8  # per unit of quantile. They are also hash salts, so stored weights depend on them.
_ACTION_FEATURE_VARIANCE = 3.0  # the prior variance that an action's features share

type EncodedContext = tuple[bytes, RecordArray, RecordArray, Float32Array]
"""The packed features, the actions, the actions' features, and each action's cosine similarity with the context."""


class EncodedActions(Struct, gc=False):
    actions: RecordArray  # of ACTION_RECORD
    features: RecordArray  # of ACTION_FEATURE
    vectors: Float32Array | None
    zero_similarities: Float32Array


class FeatureEncoder:
    """Assigns dimensions and knots on first use and records them in `vocabulary`. `seed` salts the hash keys.

    `hashed_features` and `quantile_transform` are the options of those names in `DefaultConfig`.
    """

    def __init__(self, seed: int, vocabulary: Vocabulary, *, hashed_features: bool, quantile_transform: bool) -> None:
        self._seed, self._vocabulary = seed, vocabulary
        self._transform_number = compute_quantile if quantile_transform else _clip_number
        groups = (INTERCEPT, COMMON, RARE) if hashed_features else (UNHASHED, UNHASHED, UNHASHED)
        intercept_group, self._common_group, self._rare_group = groups
        self._intercept = pack_feature(seed, intercept_group, NO_DIMENSION, 0)
        self._dimensions = DimensionTable(vocabulary)
        self._category_cache: dict[tuple[str, Percept], bytes] = {}  # of categories that have a dimension
        self._action_cache: BoundedCache[ActionSet, EncodedActions] = BoundedCache(1)

    def update_vocabulary(
        self, context: Context, taken_index: int, release_dimension: Callable[[int], None], is_bandit: bool
    ) -> None:
        """Add the training `context` and the features of its action `taken_index` to the vocabulary.

        `release_dimension` gets each dimension that changes its meaning. Full knots can change only if `is_bandit`.
        """
        vocabulary, observation = self._vocabulary, context.observation
        is_first = not (vocabulary.step_count or vocabulary.dimension_keys or vocabulary.embedding_size)
        vocabulary.step_count += 1
        if observation.vector and not (vocabulary.embedding_size or vocabulary.has_measurements):
            self._infer_vector_encoding(observation.vector, context.action_set)
        percepts = self._get_percepts(observation)
        if is_bandit and is_first:
            self._set_bandit_scales(percepts, context.action_set)
        for key, dimension in self._dimensions.observe_percepts(percepts):
            self._category_cache.pop(key, None)  # type: ignore[arg-type]
            release_dimension(dimension)
        draw = get_quasirandom(vocabulary.step_count) if is_bandit else 1.0
        if features := context.action_set.actions[taken_index].features:
            self._update_knots(vocabulary.action_feature_knots, vocabulary.action_feature_trackers, features, draw)
        self._update_knots(vocabulary.percept_knots, vocabulary.percept_trackers, percepts.items(), draw)

    def encode_context(self, context: Context) -> EncodedContext:
        """Encode `context`, without changing the vocabulary."""
        observation, action_set = context.observation, context.action_set
        percepts = self._get_percepts(observation)
        try:
            packed = b"".join(map(self._category_cache.__getitem__, percepts.items()))
        except KeyError:
            packed = b"".join(
                [
                    self._category_cache.get((name, value)) or self._encode_category(name, value)
                    if isinstance(value, str)
                    else self._encode_number(name, value)
                    for name, value in percepts.items()
                ]
            )
        encoded = self._action_cache.get(action_set) or self._encode_actions(action_set)
        if not observation.vector:
            return self._intercept + packed, encoded.actions, encoded.features, encoded.zero_similarities
        packed, similarities = self._append_embedding(packed, observation.vector, encoded)
        return packed, encoded.actions, encoded.features, similarities

    def set_category_isolation(self, is_isolated: bool) -> None:
        """Set the length scale of categories. If `is_isolated`, almost nothing generalizes between them."""
        if self._vocabulary.category_scale != (
            scale := ISOLATED_CATEGORY_SCALE if is_isolated else self._vocabulary.shared_category_scale
        ):
            self._vocabulary.category_scale = scale
            self._category_cache.clear()

    def discretize_percept(self, name: str, value: Percept) -> Percept:
        """Return `value`, or its quartile if the percept `name` has had more than 8 distinct numbers."""
        if isinstance(value, str):
            return value
        knots = self._vocabulary.percept_knots.get(name, [])
        if len(knots) <= 8:
            return value + 0.0
        return f"quarter {floor(2 * self._transform_number(knots, value))}"  # snapshots store this string

    def _get_percepts(self, observation: Observation) -> dict[str, Percept]:
        if observation.vector and self._vocabulary.has_measurements:
            return observation.percepts | dict(zip(MEASUREMENT_NAMES, array("f", observation.vector), strict=False))
        return observation.percepts

    def _set_bandit_scales(self, percepts: dict[str, Percept], action_set: ActionSet) -> None:
        """Set the length scales from the `percepts` and `action_set` of the first context."""
        vocabulary, number_count = self._vocabulary, sum(not isinstance(value, str) for value in percepts.values())
        if len(percepts) <= _MAX_NARROW_KERNEL_PERCEPTS:
            gain = sqrt(max(number_count / _BASE_NUMBER_COUNT, 1))
            vocabulary.number_scale = min(gain * vocabulary.number_scale, _MAX_NUMBER_SCALE)
            vocabulary.category_scale = vocabulary.shared_category_scale = _BANDIT_CATEGORY_SCALE
        if sum(bool(action.vector) for action in action_set.actions) > 1:
            vocabulary.embedding_scale = _RESIDUAL_EMBEDDING_SCALE

    def _update_knots(
        self,
        knots_by_name: dict[str, Knots],
        trackers: dict[str, KnotTracker],
        features: Iterable[tuple[str, Percept]],
        draw: float,
    ) -> None:
        """Add the numbers among `features` to their knots, or to their `trackers` if `draw` is below the rate."""
        for name, value in features:
            if isinstance(value, str):
                continue
            if (knots := knots_by_name.get(name)) is None and len(knots_by_name) >= MAX_FEATURES:
                # Fewer names than that have a dimension, so the oldest without one exists.
                evicted = next(key for key in knots_by_name if self._dimensions.find_dimension((key, None)) is None)
                del knots_by_name[evicted]
                trackers.pop(evicted, None)
            if knots is None or len(knots) < MAX_KNOTS:
                add_knot(knots_by_name, name, value)
            elif draw * MIN_STRIDE < 1 and draw * (tracker := trackers.setdefault(name, KnotTracker())).stride < 1:
                track_knots(knots, tracker, value)

    def _infer_vector_encoding(self, vector: bytes, action_set: ActionSet) -> None:
        """Decide from the first `vector` whether vectors are measurements or embeddings."""
        vocabulary, size, norm = self._vocabulary, len(vector) // 4, normalize_vector(vector)[1]
        vocabulary.has_measurements = size <= len(MEASUREMENT_NAMES) and abs(norm - 1) > 1e-3
        if vocabulary.has_measurements:
            return
        vocabulary.embedding_offset, vocabulary.embedding_size = len(vocabulary.dimension_keys), size
        vocabulary.reference_norm = norm or 1.0
        action_vectors = [normalize_vector(action.vector)[0] for action in action_set.actions if action.vector]
        if len(action_vectors) > 1:
            gain = _TYPICAL_EMBEDDING_VARIANCE / (float(np.var(action_vectors, axis=0, ddof=1).sum()) + 1e-9)
            vocabulary.embedding_gain = min(max(gain, 1.0), MAX_EMBEDDING_GAIN)
        elif size >= _LARGE_EMBEDDING_SIZE:
            vocabulary.embedding_gain = _LARGE_EMBEDDING_GAIN

    def _encode_category(self, name: str, value: str) -> bytes:
        key = _hash_feature(self._seed, name, value)
        if (dimension := self._dimensions.find_dimension((name, value))) is None:
            return pack_feature(key, self._rare_group, NO_DIMENSION, 0)
        packed = pack_feature(key, self._common_group, dimension, self._vocabulary.category_scale)
        return self._category_cache.setdefault((name, value), packed)

    def _encode_number(self, name: str, value: float) -> bytes:
        knots, dimension = self._vocabulary.percept_knots.get(name, []), self._dimensions.find_dimension((name, None))
        quantile, group = self._transform_number(knots, value), self._common_group
        coarse_key, fine_feature = _encode_bins(self._seed, name, floor(_FINE_BINS * quantile), group)
        dimension, coordinate = (
            (NO_DIMENSION, 0.0) if dimension is None else (dimension, self._vocabulary.number_scale * quantile)
        )
        packed = pack_feature(coarse_key, group, dimension, coordinate) + fine_feature
        if value % 1 == 0 and len(knots) == MAX_KNOTS:  # it may be an id, unrelated to neighboring values
            packed += pack_feature(_hash_feature(self._seed, name, value + 0.0), self._rare_group, NO_DIMENSION, 0)
        return packed

    def _append_embedding(self, packed: bytes, vector: bytes, actions: EncodedActions) -> tuple[bytes, Float32Array]:
        """Return all packed features, and the similarity of `vector` with each action."""
        vocabulary, (unit_vector, norm) = self._vocabulary, normalize_vector(vector)
        gain = vocabulary.embedding_gain
        similarities = actions.zero_similarities if actions.vectors is None else actions.vectors @ unit_vector * gain
        if not vocabulary.embedding_size:
            return self._intercept + packed, similarities
        log_norm = log(norm / vocabulary.reference_norm) if norm else 0
        coordinates = np.append(vocabulary.embedding_scale * sqrt(gain) * unit_vector, np.float32(log_norm))
        # No intercept: beside an embedding, it would only bias scores toward the most recently rewarded actions.
        return packed + pack_embedding(vocabulary.embedding_offset, coordinates), similarities

    def _encode_actions(self, action_set: ActionSet) -> EncodedActions:
        features: list[tuple[int, float]] = []
        actions, seed = [], self._seed
        for action in action_set.actions:
            start, scale = len(features), sqrt(_ACTION_FEATURE_VARIANCE / (len(action.features) or 1))
            features.append((_hash_feature(seed, action.id), 1.0))
            for name, value in action.features:
                if isinstance(value, str):
                    features.append((_hash_feature(seed, name, value), scale))
                else:
                    quantile = self._transform_number(self._vocabulary.action_feature_knots.get(name, []), value)
                    features.append((_hash_feature(seed, name, None), scale * quantile))
                    features.append((_hash_feature(seed, name, _COARSE_BINS, floor(_COARSE_BINS * quantile)), scale))
            actions.append((start, len(features), action.is_question))
        vectors, zeros = center_action_vectors(action_set), np.zeros(len(actions), np.float32)
        encoded = EncodedActions(np.array(actions, ACTION_RECORD), np.array(features, ACTION_FEATURE), vectors, zeros)
        if len(features) == len(actions):  # only ids; other features depend on knots, which can still change
            nbytes = action_set.nbytes + 64 * len(actions) + getattr(vectors, "nbytes", 0)
            self._action_cache.put(action_set, encoded, nbytes)
        return encoded


def _clip_number(knots: Knots, value: float) -> float:
    """Replaces `compute_quantile` when the quantile transform is disabled."""
    return max(min(value, 1e6), -1e6)


@lru_cache(maxsize=2**15)
def _encode_bins(seed: int, name: str, fine_bin: int, group: int) -> tuple[int, bytes]:
    """Return the key of the coarse bin that contains `fine_bin`, and `fine_bin` as a packed feature."""
    coarse_bin = fine_bin * _COARSE_BINS // _FINE_BINS
    fine_feature = pack_feature(hash_to_int(seed, name, _FINE_BINS, fine_bin), group, NO_DIMENSION, 0)
    return hash_to_int(seed, name, _COARSE_BINS, coarse_bin), fine_feature


@lru_cache(maxsize=2**14, typed=True)
def _hash_feature(seed: int, *parts: Percept | None) -> int:
    return hash_to_int(seed, *parts)  # type: ignore[arg-type]
