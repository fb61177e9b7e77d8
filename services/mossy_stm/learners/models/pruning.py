"""Deletes the least useful inducing points of a sparse Gaussian process (Csató and Opper, 2002, section 3.3).

    score(i) = weights[i]^2 / inverse(K_ZZ)[i, i]

The score is the squared change of the mean function, in the kernel's norm, from projecting point i onto the others.
The posterior at the remaining points is unchanged. Symbols are as in `sparse_gp.py`.
"""

import numpy as np

from mossy_stm.array_types import Float64Array, Int64Array


def select_kept_points(inverse_cholesky: Float64Array, weights: Float64Array, removed_count: int) -> Int64Array:
    """Return the points that remain after greedily deleting `removed_count`. `weights` has one row per head."""
    precision = inverse_cholesky.T @ inverse_cholesky
    diagonal, is_removed = precision.diagonal().copy(), np.zeros(len(precision), bool)
    # The heads have different units, so each is normalized by its total score.
    weights = weights / (np.sqrt((weights**2 / diagonal).sum(axis=1, keepdims=True)) + 1e-30)
    downdates = np.zeros((removed_count, len(precision)))
    for rank in range(removed_count):
        point = np.where(is_removed, np.inf, (weights**2).sum(axis=0) / diagonal).argmin()
        column = precision[point] - downdates[:rank, point] @ downdates[:rank]
        weights = weights - np.outer(weights[:, point], column / diagonal[point])
        downdates[rank], is_removed[point] = column / np.sqrt(diagonal[point]), True
        diagonal = np.maximum(diagonal - downdates[rank] ** 2, 1e-9)
    return np.flatnonzero(~is_removed)


def marginalize_posterior(
    inverse_cholesky: Float64Array, covariance_roots: Float64Array, weights: Float64Array, kept: Int64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the new `inverse_cholesky`, `covariance_roots` and `weights` for only the points `kept`."""
    cholesky = np.linalg.inv(inverse_cholesky)
    projection, upper = np.linalg.qr(cholesky[kept].T)
    kept_inverse = np.tril(np.linalg.inv(upper.T))
    roots = np.linalg.qr(covariance_roots @ projection, mode="r")
    return kept_inverse, roots, weights @ cholesky @ projection @ kept_inverse
