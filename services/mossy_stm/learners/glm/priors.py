"""Hierarchical priors by adaptive shrinkage (Stephens, "False discovery rates: a new deal", 2017).

A weight's prior is a spike at zero plus a slab, which is a mixture of normals on a fixed grid of variances. Each group
of terms has its own slab share and slab scale. Their posterior is computed on a grid, so the data choose between many
small effects and a few large ones. Within a group, the terms of one percept shift each other's mixture proportions,
which gives each percept a relevance. Weights are in logits, in log units, or in standard deviations of the amount.
"""

from typing import NamedTuple

import numpy as np

from mossy_stm.array_types import Float64Array, Int64Array, RecordArray

GROUP_COUNT = 9
INTERCEPT, LINEAR, RAMP, COMPONENT, CROSS, PRODUCT, CHANGE, SHIFT, JOINT_CHANGE = range(GROUP_COUNT)
"""A CROSS is a shared product of a context's and an action's feature, and a PRODUCT is any other. A SHIFT is a
change point of an intercept, and a CHANGE is one of a slope. A JOINT_CHANGE repeats another action's change
point."""

# The hyperprior's medians, by group: the number of nonzero weights in a block, and their standard deviation.
_COUNTS = np.array([1e9, 8, 1.5, 1e9, 12, 0.7, 0.02, 0.08, 3])
_SCALES = np.array([0.5, 0.2, 0.2, 0.1, 0.2, 0.2, 0.7, 1.2, 1.5])
_NAME_PRIOR_COUNT = 8.0  # the weight of the group's proportions, against that of one other term of the same percept
_REJECTED_WEIGHT = 0.5  # a candidate that screening rejected is weak evidence for the spike

_OCTAVES = np.arange(-6, 4)
_VARIANCES = np.append(0, 4.0**_OCTAVES)
_SLAB_OCTAVES, _LOG_ODDS_OFFSETS = (axis.ravel() for axis in np.meshgrid(np.arange(-6, 2.1, 0.75), np.arange(-2, 4)))
_SLABS = np.exp(-2 * np.abs(_OCTAVES - _SLAB_OCTAVES[:, None]))
_SLABS /= _SLABS.sum(axis=1, keepdims=True)


class Shrinkage(NamedTuple):
    """By term."""

    prior_variances: Float64Array  # of the normal priors that give the same posterior means
    second_moments: Float64Array
    inclusion_probabilities: Float64Array


def fit_priors(
    terms: RecordArray, names: Int64Array, slab_odds: Float64Array, candidate_counts: Int64Array, block_count: int
) -> Shrinkage:
    """Fit the priors of `terms`, which come from the percepts `names` and from `block_count` blocks.

    `candidate_counts` has each group's size, including the candidates that screening rejected and `terms` omits.
    `slab_odds` multiplies each term's prior odds of being nonzero.
    """
    gradients, curvatures, groups = terms["gradient"][:, None], terms["curvature"][:, None], terms["group"]
    shrinkages = 1 / (1 + _VARIANCES * curvatures)
    variances = _VARIANCES * shrinkages
    log_likelihoods = (gradients**2 * variances + np.log(shrinkages)) / 2
    log_likelihoods[:, 0] -= np.log(slab_odds)
    likelihoods = np.exp(np.maximum(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True), -600))
    proportions = np.zeros((GROUP_COUNT, len(_VARIANCES)))
    for group in set(groups.tolist()):
        proportions[group] = _fit_proportions(group, likelihoods[groups == group], candidate_counts[group], block_count)
    responsibilities = _normalize_rows(proportions[groups] * likelihoods)
    name_indices = np.unique(names * GROUP_COUNT + groups, return_inverse=True)[1]
    totals = np.stack([np.bincount(name_indices, column) for column in responsibilities.T], axis=1)
    has_siblings = (groups > INTERCEPT) & (groups < PRODUCT)
    siblings = np.maximum(totals[name_indices] - responsibilities, 0) * has_siblings[:, None]
    responsibilities = _normalize_rows((_NAME_PRIOR_COUNT * proportions[groups] + siblings) * likelihoods)
    gains = (responsibilities * variances).sum(axis=1)
    second_moments = gains + (responsibilities * (gradients * variances) ** 2).sum(axis=1)
    prior_variances = np.maximum(gains / (responsibilities * shrinkages).sum(axis=1), 1e-10)
    return Shrinkage(prior_variances, second_moments, 1 - responsibilities[:, 0])


def _fit_proportions(group: int, likelihoods: Float64Array, candidate_count: int, block_count: int) -> Float64Array:
    """Return the posterior mean of the mixture proportions of `group`, given its terms' `likelihoods`."""
    odds = _COUNTS[group] * block_count / max(candidate_count, 1) * np.exp(_LOG_ODDS_OFFSETS)
    mixtures = np.column_stack([np.ones(len(odds)), odds[:, None] * _SLABS]) / (1 + odds[:, None])
    log_posterior = np.log(likelihoods @ mixtures.T).sum(axis=0)
    log_posterior -= _REJECTED_WEIGHT * max(candidate_count - len(likelihoods), 0) * np.log1p(odds)
    log_posterior -= ((_SLAB_OCTAVES - np.log2(_SCALES[group])) ** 2 + _LOG_ODDS_OFFSETS**2) / 2
    posterior = np.exp(log_posterior - log_posterior.max())
    proportions: Float64Array = posterior @ mixtures / posterior.sum()
    return proportions


def _normalize_rows(rows: Float64Array) -> Float64Array:
    normalized: Float64Array = rows / rows.sum(axis=1, keepdims=True)
    return normalized
