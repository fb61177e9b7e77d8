"""The likelihoods of a score: Bernoulli with a logit link, Gaussian, and gamma with a log link.

The last two serve as quasi-likelihoods (Wedderburn, 1974): they estimate the mean without bias whatever the noise's
true distribution is, which a fit to log rewards would not. `link` is one of the constants below.
"""

from typing import Any, cast

import numpy as np

from mossy_stm.jit import jit_helper

LOGIT = cast(int, np.int64(0))  # numba would compile a function again for a plain int
IDENTITY, LOG = 1, 2
_MAX_EXPONENT = 30.0


@jit_helper
def compute_mean(link: int, score: Any) -> Any:
    """Return the expected target at `score`, a number or an array."""
    if link == IDENTITY:
        return score
    power = np.exp(np.minimum(np.maximum(score, -_MAX_EXPONENT), _MAX_EXPONENT))
    return power if link == LOG else power / (1 + power)


@jit_helper
def compute_derivatives(link: int, score: Any, target: Any) -> tuple[Any, Any]:
    """Return the gradient and the curvature of the log likelihood of `target` at `score`, at a dispersion of 1."""
    mean = compute_mean(link, score)
    if link == LOG:  # the mean of the expected and the observed curvature keeps Newton's steps below 2
        return target / mean - 1, (1 + target / mean) / 2
    return target - mean, mean * (1 - mean) if link == LOGIT else 1 + 0 * mean
