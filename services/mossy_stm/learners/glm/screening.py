"""Lists the terms that a model lacks, each with the gradient and curvature of Rao's score test.

The candidates are every feature, products of two features, and change points. A change point repeats a term from some
time on, and is found by the sup-LM test (Andrews, 1993) in the order of decisions.
"""

from typing import Any

import numpy as np

from mossy_stm.array_types import Float32Array, FloatArray, Int64Array, RecordArray
from mossy_stm.learners.glm.encoding import ACTION_FLAG, NUMBER_FLAG
from mossy_stm.learners.glm.posterior import SHARED, TERM
from mossy_stm.learners.glm.priors import CHANGE, CROSS, GROUP_COUNT, JOINT_CHANGE, LINEAR, PRODUCT, SHIFT
from mossy_stm.learners.glm.problem import Problem

_MAX_FACTORS = 64  # features whose products are screened
_MAX_NEW_PRODUCTS, _MAX_NEW_CHANGES = 6, 4  # of a block, in one refit
_MAX_MONITORED_TERMS, _MIN_SEGMENT_ROWS = 16, 4
_MAX_JOINT_CHANGES, _MIN_JOINT_Z_SCORE = 8, 4.5
_TESTS_PER_CHANGE_SEARCH = 10  # about how many independent tests a search over all times amounts to


def choose_factors(features: RecordArray, terms: RecordArray) -> Int64Array:
    """Return the `features` whose products are screened: those with large weights in `terms`, then the most varied."""
    weight_variances = sum(
        np.bincount(terms[name], terms["prior_variance"], len(features)) for name in ("first", "second")
    )
    linear = np.flatnonzero(features["group"] == LINEAR)
    relevances = (features["variance"] * (0.01 + weight_variances))[linear]
    return np.sort(linear[np.argsort(-relevances, kind="stable")[:_MAX_FACTORS]])


def list_joint_changes(problem: Problem, terms: RecordArray) -> RecordArray:
    """Return the latest of the certain change points in `terms`, for each action that lacks them.

    Whatever changed one action may have changed the others. Without these terms they would keep their low variance,
    and an action that has become the best would not be tried.
    """
    is_change = terms["start_time"] > 0
    is_certain = np.square(terms["gradient"]) > _MIN_JOINT_Z_SCORE**2 * terms["curvature"]
    sources = terms[is_change & is_certain & (terms["group"] != JOINT_CHANGE)]
    sources = sources[np.argsort(-sources["start_time"], kind="stable")[:_MAX_JOINT_CHANGES]]
    known, joint = terms[is_change][["block", "first", "second", "start_time"]].tolist(), []
    for _, first, second, start_time in sources[["block", "first", "second", "start_time"]].tolist():
        tolerance = (problem.times.max() - start_time) / 2
        near = {each[0] for each in known if each[1:3] == (first, second) and abs(each[3] - start_time) <= tolerance}
        added = [(block, first, second, start_time) for block in problem.slope_blocks if block not in near]
        known += added
        joint += [(*fields, JOINT_CHANGE, 0, 0, 0) for fields in added]
    return np.array(joint, TERM)


def list_candidates(
    problem: Problem,
    block: int,
    active: RecordArray,
    factors: Int64Array,
    gradients: Float32Array,
    curvatures: Float32Array,
) -> tuple[RecordArray, Int64Array]:
    """Return candidate terms for `block` beside its `active` ones, and how many were considered in each group.

    `factors` are from `choose_factors`. `gradients` and `curvatures` are the log likelihood's derivatives by row.
    """
    rows, features = problem.get_rows(block), problem.features
    gradients, curvatures, design = gradients[rows], curvatures[rows], problem.design[rows]
    # Centering approximates the projection on the block's intercept.
    centered = design - curvatures @ design / max(curvatures.sum(), np.float32(1e-9))
    squares = np.square(centered)
    singles = _create_terms(np.arange(len(features)), 0, features["group"], gradients @ centered, curvatures @ squares)

    centered, squares = centered.take(factors, axis=1), squares.take(factors, axis=1)
    pairs = np.triu_indices(len(factors))
    first, second = factors[pairs[0]], factors[pairs[1]]
    first_names, second_names = features["name"][first], features["name"][second]
    groups = np.where((first_names ^ second_names) & ACTION_FLAG * (block == SHARED), CROSS, PRODUCT)
    pair_gradients, pair_curvatures = (centered.T * gradients) @ centered, (squares.T * curvatures) @ squares
    products = _create_terms(first, second, groups, pair_gradients[pairs], pair_curvatures[pairs])
    products = products[(first_names != second_names) | ((first == second) & (first_names & NUMBER_FLAG > 0))]

    active = active[active["start_time"] == 0]
    changes = _list_changes(problem, block, active[:_MAX_MONITORED_TERMS], gradients, curvatures)
    terms = np.concatenate([singles, products], dtype=TERM)
    counts = np.bincount(terms["group"], minlength=GROUP_COUNT)
    counts[[CHANGE, SHIFT]] = _TESTS_PER_CHANGE_SEARCH * np.array([max(len(changes) - 1, 1), 1])
    terms = terms[~np.isin(terms["first"] << 32 | terms["second"], active["first"] << 32 | active["second"])]
    is_product = terms["group"] == PRODUCT
    strongest = _keep_strongest(terms[is_product], _MAX_NEW_PRODUCTS), _keep_strongest(changes, _MAX_NEW_CHANGES)
    candidates = np.concatenate([terms[~is_product], *strongest], dtype=TERM)
    candidates["block"] = block
    return candidates, counts


def _list_changes(
    problem: Problem, block: int, terms: RecordArray, gradients: Float32Array, curvatures: Float32Array
) -> RecordArray:
    """Return the likeliest change point of each of `terms`."""
    times = problem.times[problem.get_rows(block)]
    order = np.argsort(times, kind="stable")[::-1]
    times = times[order]
    # A split lies between two different times, and leaves enough rows on each side.
    splits = np.flatnonzero(times[:-1] > times[1:])
    splits = splits[(splits + 1 >= _MIN_SEGMENT_ROWS) & (splits + 1 <= len(times) - _MIN_SEGMENT_ROWS)]
    if not len(splits):
        return terms[:0]
    values = np.ascontiguousarray(problem.evaluate_terms(block, terms)[order].T)
    later_gradients = np.cumsum(values * gradients[order], axis=1)
    later_curvatures = np.cumsum(np.square(values) * curvatures[order], axis=1) + np.float32(1e-9)
    split_curvatures = later_curvatures.take(splits, axis=1)
    shares = split_curvatures / later_curvatures[:, -1:]
    split_gradients = later_gradients.take(splits, axis=1) - shares * later_gradients[:, -1:]
    split_curvatures *= 1 - shares
    log_odds = np.log(problem.compute_start_odds(times[splits]), dtype=np.float32)
    best = np.arange(len(terms)), (_score_candidates(split_gradients, split_curvatures) + 2 * log_odds).argmax(axis=1)
    groups = np.where(terms["first"], CHANGE, SHIFT)
    changes = _create_terms(terms["first"], terms["second"], groups, split_gradients[best], split_curvatures[best])
    changes["start_time"] = times[splits[best[1]]]
    return changes


def _create_terms(first: Int64Array, second: Any, group: Any, gradients: Any, curvatures: Any) -> RecordArray:
    terms = np.zeros(len(first), TERM)
    terms["first"], terms["second"], terms["group"] = first, second, group
    terms["gradient"], terms["curvature"] = gradients, np.maximum(curvatures, 0)
    return terms


def _score_candidates(gradients: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Return the score statistic, shrunk by a standard normal prior so that a few rows cannot make it large."""
    return np.square(gradients) / (1 + curvatures)


def _keep_strongest(terms: RecordArray, count: int) -> RecordArray:
    return terms[np.argsort(-_score_candidates(terms["gradient"], terms["curvature"]), kind="stable")[:count]]
