"""Chooses centered features from a sample, and expands entries into them. Feature 0 is the constant 1.

Input        Features
category     an indicator
number       its normal score, ramps at evenly spaced quantiles and, if it is sometimes missing, an indicator
embedding    its leading principal components
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from mossy_stm.array_types import BoolArray, Float32Array, Int64Array, RecordArray
from mossy_stm.jit import dot, jit_helper, jit_kernel
from mossy_stm.learners.glm.encoding import NUMBER_FLAG, Entries, get_keys
from mossy_stm.learners.glm.priors import COMPONENT, INTERCEPT, LINEAR, RAMP
from mossy_stm.learners.glm.sample import Sample

KNOT_COUNT, MAX_NUMBER_FEATURES = 33, 9
MAX_COMPONENTS = 128
_MAX_KEYS, _MAX_DESIGN_SIZE = 1_024, 2**24  # the second is rows times features
_KNOT_LEVELS = ndtr(np.linspace(-2.5, 2.5, KNOT_COUNT))
_INDICATOR_SCALE = 2.0  # gives a balanced indicator the variance 1
_EMBEDDING_VARIANCE = 16.0  # of all components together
_MAX_ROWS_FOR_SINGLETONS = 100  # in a larger sample, a category needs two rows to get a feature

FEATURE = np.dtype([("id", np.int64), ("name", np.int64), ("group", np.int64), ("variance", np.float64)])
"""`id` is stable between refits. `name` is the high half of its entries, and `group` is that of its prior."""


class Basis(NamedTuple):
    """The arrays from which compiled code expands a row."""

    keys: Int64Array  # sorted
    locations: Int64Array  # by key: its first feature, its feature count, and for a number its index in `knots`
    knots: Float32Array  # by number: KNOT_COUNT values, in order
    knot_features: Float32Array  # by number and knot: what is added to its features; interpolated between knots
    defaults: Float32Array  # the features of a row with no entries
    components: Float32Array  # their scores are the last features
    embedding_mean: Float32Array


def fit_basis(sample: Sample) -> tuple[Basis, RecordArray, Float32Array]:
    """Return a basis for `sample`, its `FEATURE` records, and the design matrix: the features of each row."""
    components, embedding_mean, scores = _fit_components(sample.embeddings)
    keys, locations, knots, knot_features, records = _fit_entry_features(sample)
    # Components share a name within each octave of rank, so that their prior can depend on it.
    records += [(-1 - rank, -4 - 4 * rank.bit_length(), COMPONENT, 0.0) for rank in range(len(components))]
    features = np.array(records, FEATURE)
    basis = Basis(
        keys, locations, knots, knot_features, np.zeros(len(features), np.float32), components, embedding_mean
    )
    design = np.zeros((sample.row_count, len(features)), np.float32)
    _add_rows(basis, sample.entries, sample.get_entry_offsets(), design)
    basis.defaults[:] = -design.mean(axis=0, dtype=np.float64)
    basis.defaults[0] = 1
    design += basis.defaults
    design[:, len(features) - len(components) :] = scores
    features["variance"] = np.einsum("ij,ij->j", design, design) / sample.row_count
    return basis, features, design


@jit_helper
def expand_embedding(basis: Basis, embedding: Float32Array) -> Float32Array:
    """Return the features under `basis` of a row that has `embedding`, which may be empty, and no entries."""
    features = basis.defaults.copy()
    if len(embedding) == len(basis.embedding_mean):
        centered, first = embedding.copy(), len(features) - len(basis.components)
        for index in range(len(centered)):
            centered[index] -= basis.embedding_mean[index]
        for index in range(len(basis.components)):
            features[first + index] = dot(centered, basis.components[index])
    return features


@jit_helper
def add_entries(basis: Basis, entries: Entries, features: Float32Array) -> int:
    """Add the contribution of `entries` under `basis` to `features`. Return how many entries are unknown."""
    keys, values, unknown_count = entries.view(np.int64), entries.view(np.float32), 0
    for position in range(len(entries)):
        is_number = keys[position] >> 32 & NUMBER_FLAG
        key = keys[position] >> 32 << 32 if is_number else keys[position]
        index = _count_below(basis.keys, key)
        if index == len(basis.keys) or basis.keys[index] != key:
            unknown_count += 1
            continue
        first, count, number = basis.locations[index, 0], basis.locations[index, 1], basis.locations[index, 2]
        if not is_number:
            if count:
                features[first] += _INDICATOR_SCALE
            continue
        knots, value = basis.knots[number], np.float64(values[2 * position])
        upper = _count_below(knots, values[2 * position])
        lower, upper = max(upper - 1, 0), min(upper, KNOT_COUNT - 1)
        width = np.float64(knots[upper]) - np.float64(knots[lower])
        fraction = (value - knots[lower]) / width if width > 0 else 0.0
        for offset in range(count):
            start, stop = basis.knot_features[number, lower, offset], basis.knot_features[number, upper, offset]
            features[first + offset] += start + fraction * (stop - start)
    return unknown_count


@jit_kernel
def _add_rows(basis: Basis, entries: Entries, offsets: Int64Array, design: Float32Array) -> None:
    for row in range(len(design)):
        add_entries(basis, entries[offsets[row] : offsets[row + 1]], design[row])


@jit_helper
def _count_below(ordered: NDArray[Any], value: Any) -> int:
    """Bisect. NumPy's `searchsorted` is slow to compile."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


def _fit_entry_features(
    sample: Sample,
) -> tuple[Int64Array, Int64Array, Float32Array, Float32Array, list[tuple[int, int, int, float]]]:
    """Return the first four fields of a basis for `sample`, and the records of the constant and their features."""
    row_count, entries = sample.row_count, np.sort(sample.entries)
    keys, starts, counts = np.unique(get_keys(entries), return_index=True, return_counts=True)
    feature_budget = _MAX_DESIGN_SIZE // row_count
    chosen = np.sort(np.argsort(-counts, kind="stable")[: min(feature_budget, _MAX_KEYS)])
    chosen = chosen[counts[chosen] > (row_count > _MAX_ROWS_FOR_SINGLETONS)]
    keys, starts, counts = keys[chosen], starts[chosen], counts[chosen]
    number_count = np.count_nonzero(keys >> 32 & NUMBER_FLAG)
    ramp_count = 7 if number_count <= 8 else 3 if 4 * number_count <= min(feature_budget, _MAX_KEYS) else 0
    values, records, locations, knots, tables = entries.view(np.float32)[::2], [(0, 0, INTERCEPT, 1.0)], [], [], []
    is_redundant = _find_redundant_categories(keys, counts, row_count)
    for index, (key, start, count) in enumerate(zip(keys.tolist(), starts.tolist(), counts.tolist(), strict=True)):
        groups = [] if is_redundant[index] else [LINEAR]
        if key >> 32 & NUMBER_FLAG:
            ordered = np.sort(values[start : start + count])
            knots.append(ordered[(_KNOT_LEVELS * count).astype(int)])
            table, groups = _fit_number_features(ordered, knots[-1], count < row_count, ramp_count)
            tables.append(table)
        locations.append((len(records), len(groups), max(len(knots) - 1, 0)))
        records += [(key + offset, key >> 32, group, 0.0) for offset, group in enumerate(groups)]
    return (
        keys,
        np.array(locations, np.int64).reshape(-1, 3),
        np.array(knots, np.float32).reshape(-1, KNOT_COUNT),
        np.array(tables, np.float32).reshape(-1, KNOT_COUNT, MAX_NUMBER_FEATURES),
        records,
    )


def _find_redundant_categories(keys: Int64Array, counts: Int64Array, row_count: int) -> BoolArray:
    """Return which of `keys` are in every row, or in exactly the rows that lack the previous category."""
    is_redundant = counts >= row_count
    is_redundant[1:] |= (keys[1:] >> 32 == keys[:-1] >> 32) & (counts[1:] + counts[:-1] == row_count)
    return is_redundant


def _fit_number_features(
    ordered: Float32Array, knots: Float32Array, is_optional: bool, ramp_count: int
) -> tuple[Float32Array, list[int]]:
    """Return the features of a number at its `knots`, and their groups. `ordered` has all its values."""
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / (2 * len(ordered))
    distinct_count = len(set(knots.tolist()))
    ramp_count = min(ramp_count, max(distinct_count - 2, 0))
    linear = [np.full(KNOT_COUNT, _INDICATOR_SCALE)] * is_optional + [ndtri(ranks)] * (distinct_count > 1)
    # Adjacent ramps meet, so together they span every piecewise-linear function of the rank.
    ramps = np.clip(2 * (ranks * (ramp_count + 1) - np.arange(1, ramp_count + 1)[:, None]), -1, 1)
    table = np.zeros((MAX_NUMBER_FEATURES, KNOT_COUNT), np.float32)
    table[: len(linear) + ramp_count] = np.reshape([*linear, *ramps], (-1, KNOT_COUNT))
    return table.T, [LINEAR] * len(linear) + [RAMP] * ramp_count


def _fit_components(embeddings: NDArray[np.float16]) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return the leading principal components of `embeddings`, their mean, and each row's scores.

    A row of zeros has no embedding. The components are scaled so that the scores' total variance is constant.
    """
    centered, is_present = embeddings.astype(np.float32), embeddings.any(axis=1)
    mean = (centered.sum(axis=0) / (int(is_present.sum()) or 1)).astype(np.float32)
    centered[is_present] -= mean
    variances, vectors = np.linalg.eigh(centered.T @ centered)
    count = min(int((variances > 1e-4).sum()), MAX_COMPONENTS)
    scale = np.sqrt(_EMBEDDING_VARIANCE * is_present.sum() / max(variances.sum(), 1e-4))
    components = np.ascontiguousarray(scale * vectors.T[::-1][:count], np.float32)
    return components, mean, centered @ components.T
