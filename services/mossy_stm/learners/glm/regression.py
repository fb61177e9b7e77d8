"""Fits one regression: selects terms, and then alternates Newton steps for the weights with updates of the priors."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from mossy_stm.array_types import Float64Array, Int64Array, RecordArray
from mossy_stm.learners.glm.likelihoods import IDENTITY, LOGIT, compute_derivatives
from mossy_stm.learners.glm.posterior import SHARED, TERM, Posterior
from mossy_stm.learners.glm.priors import (
    CHANGE,
    COMPONENT,
    GROUP_COUNT,
    JOINT_CHANGE,
    PRODUCT,
    SHIFT,
    Shrinkage,
    fit_priors,
)
from mossy_stm.learners.glm.problem import Problem
from mossy_stm.learners.glm.screening import choose_factors, list_candidates, list_joint_changes
from mossy_stm.learners.glm.solver import Design

MAX_BLOCK_TERMS = 64  # besides an embedding's components
MAX_COVARIANCES = 400_000  # of all blocks together
_MAX_NEWTON_STEPS, _NEWTON_STEPS_WITH_PRIORS, _PRIOR_STEPS = 8, 2, 2
_MAX_SCORE_STEP = 2.0  # a trust region for each row
_CURVATURE_TOLERANCE = 0.05
# By group. A lower threshold for change points would keep many near copies of each.
_MIN_INCLUSION_PROBABILITIES = np.zeros(GROUP_COUNT)
_MIN_INCLUSION_PROBABILITIES[[PRODUCT, CHANGE, SHIFT, JOINT_CHANGE]] = 0.02, 0.2, 0.2, 0.1
_BASELINE_VARIANCE, _INITIAL_INTERCEPT_VARIANCE = 16.0, 0.25
_DISPERSION_PRIOR_COUNT, _MIN_DISPERSION = 30.0, 1e-4


class Start(NamedTuple):
    """Where a fit starts: usually the result of the previous one."""

    terms: RecordArray
    scores: Float64Array  # by row
    dispersions: Float64Array  # by block


def fit_regression(problem: Problem, start: Start) -> tuple[Posterior, Float64Array]:
    """Return the posterior for `problem` and each row's score."""
    scores, dispersions = start.scores, start.dispersions
    gradients, curvatures = _compute_row_derivatives(problem, scores, dispersions)
    terms, rejected, candidate_counts = _select_terms(problem, start.terms, gradients, curvatures)
    design = Design(problem, terms)
    for step in range(_MAX_NEWTON_STEPS):
        equations = design.build_equations(gradients + curvatures * scores, curvatures)
        posterior = design.solve(equations, terms, dispersions)
        for _ in range(_PRIOR_STEPS if step < _NEWTON_STEPS_WITH_PRIORS else 0):
            shrinkage = _fit_priors(problem, np.concatenate([terms, rejected], dtype=TERM), candidate_counts)
            # Half a step keeps two correlated terms from switching each other off and on.
            terms["prior_variance"][1:] = np.sqrt(terms["prior_variance"] * shrinkage.prior_variances[: len(terms)])[1:]
            posterior = design.solve(equations, terms, dispersions)
        change = design.compute_scores(posterior.compute_weights()) - scores
        max_step = np.inf if problem.link == IDENTITY else _MAX_SCORE_STEP
        scores, old_curvatures = scores + np.clip(change, -max_step, max_step), curvatures
        if problem.link != LOGIT:
            dispersions = _fit_dispersions(problem, terms, scores)
        gradients, curvatures = _compute_row_derivatives(problem, scores, dispersions)
        is_settled = np.abs(curvatures - old_curvatures).sum() < _CURVATURE_TOLERANCE * curvatures.sum()
        if is_settled and np.abs(change).max() < 2 * max_step:
            break
    return posterior, scores


def _compute_row_derivatives(
    problem: Problem, scores: Float64Array, dispersions: Float64Array
) -> tuple[Float64Array, Float64Array]:
    gradients, curvatures = compute_derivatives(problem.link, scores + problem.offsets, problem.targets)
    return gradients / dispersions[problem.blocks], curvatures / dispersions[problem.blocks]


def _select_terms(
    problem: Problem, terms: RecordArray, gradients: Float64Array, curvatures: Float64Array
) -> tuple[RecordArray, RecordArray, Int64Array]:
    """Return the terms to fit, the other candidates, and the groups' sizes for shared terms and for the actions'."""
    features, terms = problem.features, _complete_intercepts(problem, terms)
    factors, parts, counts = choose_factors(features, terms), [terms], np.zeros((2, GROUP_COUNT), np.int64)
    derivatives = gradients.astype(np.float32), curvatures.astype(np.float32)
    for block in SHARED, *problem.slope_blocks:
        active = terms[terms["block"] == block]
        candidates, block_counts = list_candidates(problem, block, active, factors, *derivatives)
        parts.append(candidates)
        counts[int(block != SHARED)] += block_counts
    terms = np.concatenate([*parts, list_joint_changes(problem, terms)], dtype=TERM)
    counts[1, JOINT_CHANGE] = np.count_nonzero(terms["group"] == JOINT_CHANGE)
    shrinkage = _fit_priors(problem, terms, counts)
    terms["prior_variance"] = np.where(terms["prior_variance"], terms["prior_variance"], shrinkage.prior_variances)
    # The expected square of a term's contribution counts its uncertainty too, which exploration needs.
    importance = shrinkage.second_moments * features["variance"][terms["first"]] * features["variance"][terms["second"]]
    importance[shrinkage.inclusion_probabilities < _MIN_INCLUSION_PROBABILITIES[terms["group"]]] = 0
    importance[: problem.block_count] = np.inf
    order = np.lexsort((-importance, terms["block"]))
    terms, importance = terms[order], importance[order]
    ranks = np.arange(len(terms)) - np.searchsorted(terms["block"], terms["block"])
    shared_limit = MAX_BLOCK_TERMS + int(np.count_nonzero(features["group"] == COMPONENT))
    action_limit = min(shared_limit, isqrt(MAX_COVARIANCES // (1 + len(problem.slope_blocks))))
    is_kept = (ranks < np.where(terms["block"] == SHARED, shared_limit, action_limit)) & (importance > 0)
    return terms[is_kept], terms[~is_kept], counts


def _complete_intercepts(problem: Problem, terms: RecordArray) -> RecordArray:
    """Return an intercept for every block, followed by the other `terms` of the blocks that may have slopes."""
    is_intercept = (terms["first"] == 0) & (terms["start_time"] == 0)
    intercepts = np.zeros(problem.block_count, TERM)
    intercepts["block"], intercepts["prior_variance"] = np.arange(problem.block_count), _INITIAL_INTERCEPT_VARIANCE
    intercepts[terms["block"][is_intercept]] = terms[is_intercept]
    intercepts["prior_variance"][SHARED] = _BASELINE_VARIANCE
    slopes = terms[~is_intercept & np.isin(terms["block"], [SHARED, *problem.slope_blocks])]
    return np.concatenate([intercepts, slopes], dtype=TERM)


def _fit_priors(problem: Problem, terms: RecordArray, candidate_counts: Int64Array) -> Shrinkage:
    """Fit the priors of `terms`. The shared terms also count as evidence about the actions' own, but not vice versa.

    While one action has most rows, its effects look shared. Otherwise that would teach that actions do not differ,
    and the other actions would never be explored.
    """
    names, odds = problem.features["name"][terms["first"]], problem.compute_start_odds(terms["start_time"])
    terms, is_shared = terms.copy(), terms["block"] == SHARED
    terms["gradient"][0] = terms["curvature"][0] = 0  # the baseline has a fixed prior
    columns = np.array(fit_priors(terms, names, odds, candidate_counts.sum(axis=0), 1 + len(problem.slope_blocks)))
    columns[:, is_shared] = fit_priors(terms[is_shared], names[is_shared], odds[is_shared], candidate_counts[0], 1)
    return Shrinkage(*columns)


def _fit_dispersions(problem: Problem, terms: RecordArray, scores: Float64Array) -> Float64Array:
    """Return each block's Pearson dispersion, shrunk toward the pooled one."""
    signal = terms["prior_variance"] * terms["curvature"]
    parameter_counts = np.bincount(terms["block"], signal / (1 + signal), problem.block_count)  # effective ones
    squares = compute_derivatives(problem.link, scores, problem.targets)[0] ** 2
    pooled = max((squares.sum() + 1) / (max(len(scores) - parameter_counts.sum(), 0) + 1), _MIN_DISPERSION)
    totals = np.bincount(problem.blocks, squares, problem.block_count) + _DISPERSION_PRIOR_COUNT * pooled
    counts: Float64Array = np.maximum(np.diff(problem.bounds) - parameter_counts, 0) + _DISPERSION_PRIOR_COUNT
    return np.divide(totals, counts)
