"""A sparse online Gaussian process for one action (Csató and Opper, "Sparse on-line Gaussian processes", 2002).

With inducing points Z, the RBF kernel vector k = exp(-|x - Z|^2 / 2), and K_ZZ = L @ L.T:

    mean(x) = weights @ k
    variance(x) = 1 - |u|^2 + |R @ u|^2,  where u = inverse(L) @ k

R is a square root of the posterior covariance of the whitened weights. That covariance is kept in full, so an update
moves the weights mostly in directions that earlier data did not constrain, which limits forgetting. The heads share
Z and L, and each has its own weights and R. In compiled functions, `gp` is a descriptor from `gp_buffers.py`.
"""

from contextlib import suppress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mossy_core.arrays import Arrays
from mossy_stm.array_types import Float32Array, Record, RecordArray
from mossy_stm.jit import add_scaled, dot, jit_helper, jit_kernel
from mossy_stm.learners.models.gp_buffers import (
    COVARIANCE_ROOTS,
    INVERSE_CHOLESKY,
    POINTS,
    SQUARED_NORMS,
    WEIGHTS,
    get_row,
    get_update_counts,
)
from mossy_stm.learners.models.pruning import marginalize_posterior, select_kept_points

BASE_POINT_LIMIT, MAX_POINT_LIMIT = 256, 1_024
HEAD_COUNT = 2
_JITTER = 1e-3  # added to the diagonal of K_ZZ, for numerical stability
_PRUNED_FRACTION = 1 / 8  # deleting points in batches amortizes the cubic cost
_SIMD_WIDTH = 8
_ONLY_ROW = cast(int, np.int64(0))  # numba would compile `get_row` again for a plain int
_STORED_NAMES = ("places", "squares", "whitener", "roots", "weights", "writes")  # in the order of `get_buffers`


def compute_point_limit(features: RecordArray) -> int:
    """Return how many inducing points contexts like `features` may use: about one per input dimension."""
    dimension_count = int(np.count_nonzero(features["dimension"] >= 0))
    return min(max(1 << dimension_count.bit_length() >> 1, BASE_POINT_LIMIT), MAX_POINT_LIMIT)


class SparseGP:
    """Zeroed arrays with capacity for `point_count` inducing points in `dimension_count` input dimensions."""

    def __init__(self, point_count: int = 0, dimension_count: int = 0) -> None:
        self.point_count, self.dimension_count = point_count, dimension_count
        capacity = min(max(4, 1 << (point_count - 1).bit_length()), MAX_POINT_LIMIT)
        self._points = np.zeros((dimension_count, capacity), np.float32)
        self._squared_norms = np.zeros(capacity, np.float32)
        self._inverse_cholesky = np.zeros((capacity, capacity), np.float32)
        self._covariance_roots = np.zeros((HEAD_COUNT, capacity, capacity), np.float32)
        self.weights = np.zeros((HEAD_COUNT, capacity), np.float32)
        self.update_counts = np.zeros(capacity, np.int64)

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.get_buffers())

    def get_buffers(self) -> list[NDArray[Any]]:
        """Return the arrays, in the order of the buffer indices in `gp_buffers.py`."""
        basis = [self._points, self._squared_norms, self._inverse_cholesky]
        return [*basis, self._covariance_roots, self.weights, self.update_counts]

    def get_state(self, prefix: str) -> Arrays:
        """Return the arrays under their stored names, which start with `prefix`."""
        return {prefix + name: buffer for name, buffer in zip(_STORED_NAMES, self.get_buffers(), strict=True)}

    def add_inducing_point(self, descriptor: Record, features: RecordArray) -> SparseGP:
        """Add `features` as an inducing point, unless the existing ones span it. `descriptor` describes this process.

        Return this process, or a larger copy if it lacked capacity.
        """
        new, whitened = self.point_count, _whiten(descriptor, compute_kernel(descriptor, features))[: self.point_count]
        if (residual_variance := 1 - whitened @ whitened) < 3 * _JITTER:
            return self
        has_dimension = features["dimension"] >= 0
        dimensions, coordinates = features["dimension"][has_dimension], features["coordinate"][has_dimension]
        gp = self._ensure_capacity(max(int(dimensions.max(initial=-1)) + 1, self.dimension_count))
        gp._points[dimensions, new] = coordinates
        gp._squared_norms[new] = coordinates @ coordinates
        gp._inverse_cholesky[new, :new] = -whitened @ gp._inverse_cholesky[:new, :new]
        gp._inverse_cholesky[new, new] = 1
        gp._inverse_cholesky[new] /= np.sqrt(residual_variance + _JITTER)
        gp._covariance_roots[:, new, new] = 1
        gp.point_count = new + 1
        return gp

    def prune_points(self) -> None:
        """Delete the least useful inducing points in place. A state that cannot be factorized stays as it is."""
        count = self.point_count
        inverse_cholesky = self._inverse_cholesky[:count, :count].astype(float)
        roots, weights = self._covariance_roots[:, :count, :count].astype(float), self.weights[:, :count].astype(float)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            kept = select_kept_points(inverse_cholesky, weights, int(_PRUNED_FRACTION * count))
            new_inverse, new_roots, new_weights = marginalize_posterior(inverse_cholesky, roots, weights, kept)
            basis = self._points[:, kept], self._squared_norms[kept], new_inverse
            contents: list[NDArray[Any]] = [*basis, new_roots, new_weights, self.update_counts[kept]]
            if all((np.abs(content) < 1e37).all() for content in contents):
                for buffer, content in zip(self.get_buffers(), contents, strict=True):
                    buffer.fill(0)
                    buffer[tuple(map(slice, content.shape))] = content
                self.point_count = len(kept)

    def release_dimension(self, dimension: int) -> None:
        """Make `dimension` unused. The squared norms stay, so distances to the inducing points are otherwise kept."""
        self._points[dimension : dimension + 1] = 0

    def reset_head(self, head: int) -> None:
        """Return the posterior of `head` to the prior."""
        count = self.point_count
        self.weights[head], self._covariance_roots[head, :count, :count] = 0, np.eye(count)

    def _ensure_capacity(self, dimension_count: int) -> SparseGP:
        if self.point_count < len(self.update_counts) and dimension_count == self.dimension_count:
            return self
        larger = SparseGP(self.point_count + 1, dimension_count)
        for old, new in zip(self.get_buffers(), larger.get_buffers(), strict=True):
            new[tuple(map(slice, old.shape))] = old
        return larger


@jit_kernel
def compute_kernel(gp: Record, features: RecordArray) -> Float32Array:
    """Return the kernel between `features` and each inducing point of `gp`, zero-padded to the SIMD width."""
    kernel, squared_norm = np.zeros(_pad_length(gp, gp.point_count), np.float32), np.float32(0)
    for feature in features:
        squared_norm += feature.coordinate * feature.coordinate
        if 0 <= feature.dimension < gp.dimension_count:
            add_scaled(kernel, np.float32(-2) * feature.coordinate, get_row(gp, POINTS, feature.dimension))
    squared_norms = get_row(gp, SQUARED_NORMS, _ONLY_ROW)
    for point in range(len(kernel)):
        squared_distance = kernel[point] + squared_norms[point] + squared_norm
        kernel[point] = _evaluate_rbf(squared_distance) if point < gp.point_count else 0
    return kernel


@jit_kernel
def compute_residual_variance(gp: Record, features: RecordArray) -> float:
    """Return the part of the prior variance at `features` that the inducing points of `gp` cannot represent."""
    whitened = _whiten(gp, compute_kernel(gp, features))
    return float(1 - dot(whitened, whitened))


@jit_helper
def compute_mean(gp: Record, kernel: Float32Array, head: int) -> float:
    """Return the posterior mean of `gp` for `head`, at the input whose kernel vector is `kernel`."""
    return float(dot(kernel, get_row(gp, WEIGHTS, head)))


@jit_helper
def compute_variance(gp: Record, kernel: Float32Array, head: int) -> float:
    """Return the posterior variance of `gp` for `head` at `kernel`. The prior variance is 1."""
    whitened = _whiten(gp, kernel)
    projected = _apply_covariance_root(gp, head, whitened)
    return float(max(1 - dot(whitened, whitened), 0) + dot(projected, projected))


@jit_helper
def update_posterior(gp: Record, kernel: Float32Array, head: int, mean_step: float, variance_step: float) -> None:
    """Apply a rank-1 update to `gp` for `head`.

    At `kernel`, the mean rises by `mean_step * variance`, and the variance falls by `variance_step * variance**2`.
    This is Potter's square-root form of the Kalman update, in which rounding cannot make a variance negative.
    """
    projected, first_row = _apply_covariance_root(gp, head, _whiten(gp, kernel)), head * gp.capacity
    gain = np.zeros(len(kernel), np.float32)
    for point in range(gp.point_count):
        add_scaled(gain, projected[point], get_row(gp, COVARIANCE_ROOTS, first_row + point))
    root_step = variance_step / (1 + np.sqrt(max(1 - variance_step * dot(projected, projected), 0)))
    weights = get_row(gp, WEIGHTS, head)
    for point in range(gp.point_count):
        root_row = get_row(gp, COVARIANCE_ROOTS, first_row + point)[: len(kernel)]
        add_scaled(root_row, np.float32(-root_step * projected[point]), gain)
        leading_weights = weights[: _pad_length(gp, point + 1)]  # the inverse Cholesky factor is lower triangular
        add_scaled(leading_weights, np.float32(mean_step * gain[point]), get_row(gp, INVERSE_CHOLESKY, point))


@jit_helper
def count_sample(gp: Record, features: RecordArray) -> None:
    """Count one interaction at the inducing point of `gp` that is nearest to `features`."""
    kernel, nearest = compute_kernel(gp, features), 0
    for point in range(gp.point_count):
        nearest = point if kernel[point] > kernel[nearest] else nearest
    if gp.point_count:
        get_update_counts(gp)[nearest] += 1
        gp.is_trained = True


@jit_helper
def _evaluate_rbf(squared_distance: Any) -> Any:
    """Return exp(-squared_distance / 2) as a power of a Taylor polynomial, which vectorizes where libm does not."""
    x = -min(max(np.float64(squared_distance), 0.0), 30.0) / 128
    root = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return root**64


@jit_kernel
def _whiten(gp: Record, kernel: Float32Array) -> Float32Array:
    whitened = np.empty(len(kernel), np.float32)
    for point in range(0, len(kernel), 4):
        _multiply_four_rows(whitened, point, kernel[: _pad_length(gp, point + 4)], gp, INVERSE_CHOLESKY, point)
    return whitened


@jit_helper
def _apply_covariance_root(gp: Record, head: int, whitened: Float32Array) -> Float32Array:
    projected = np.empty(len(whitened), np.float32)
    for point in range(0, len(whitened), 4):
        _multiply_four_rows(projected, point, whitened, gp, COVARIANCE_ROOTS, head * gp.capacity + point)
    return projected


@jit_helper
def _multiply_four_rows(out: Float32Array, start: int, vector: Float32Array, gp: Record, buffer: int, row: int) -> None:
    """Compute `out[start : start + 4] = buffer[row : row + 4] @ vector`, loading each element of `vector` once."""
    w, x = get_row(gp, buffer, row), get_row(gp, buffer, row + 1)
    y, z = get_row(gp, buffer, row + 2), get_row(gp, buffer, row + 3)
    a = b = c = d = np.float32(0)
    for i in range(len(vector)):
        a, b, c, d = a + vector[i] * w[i], b + vector[i] * x[i], c + vector[i] * y[i], d + vector[i] * z[i]
    out[start], out[start + 1], out[start + 2], out[start + 3] = a, b, c, d


@jit_helper
def _pad_length(gp: Record, length: int) -> Any:
    return min(-(-length // _SIMD_WIDTH) * _SIMD_WIDTH, gp.capacity)
