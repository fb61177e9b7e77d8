"""Online temperature scaling (Guo et al., "On calibration of modern neural networks", 2017) of class probabilities.

    confidence = softmax(exp(weights @ features) * logit / scale)
    features = (1, std(greedy), logit(greedy) / 10, has_vector(greedy) / (1 + point_count(greedy)))

The second and third features show how far a context is from the training data. The last is 1 while a logit comes only
from the action's vector, and falls as the action gets inducing points. The order of the actions does not change.
Each outcome is scored before the head learns it, and the weights take one extended Kalman step on its log likelihood.
In every function, `scaler` holds the weights in its first row, and their covariance in the others.
"""

from math import exp
from typing import Annotated

import numpy as np
from msgspec import Meta

from mossy_stm.array_types import Float64Array
from mossy_stm.jit import jit_helper
from mossy_stm.learners.exploration import fill_epsilon_softmax

_FEATURE_COUNT = 4
# The similarity weight is set low so that rewards can overrule it, which makes similarities alone underconfident.
_INITIAL_WEIGHTS = (0.0, 0.0, 0.0, 0.8)
_PRIOR_VARIANCE = 0.1  # of each weight
_PROCESS_NOISE = 1e-5  # per informative outcome, because the best temperature changes as the head learns
_LOGIT_UNIT, _MAX_LOGIT = 10.0, 30.0
_MAX_LOG_GAIN = 3.0
_OUTCOME_NOISE = 0.001  # keeps the gradient finite

type ScalerFeatures = tuple[float, float, float, float]
type StoredScaler = Annotated[
    list[Annotated[float, Meta(ge=-1e6, le=1e6)]],
    Meta(min_length=_FEATURE_COUNT * (_FEATURE_COUNT + 1), max_length=_FEATURE_COUNT * (_FEATURE_COUNT + 1)),
]


def create_initial_scaler() -> StoredScaler:
    """Return the elements of a new agent's scaler."""
    return [*_INITIAL_WEIGHTS, *create_scaler(None)[1:].ravel().tolist()]


def create_scaler(stored: StoredScaler | None) -> Float64Array:
    """Return the scaler whose elements are `stored`, or for None one that leaves the probabilities unchanged."""
    if stored is None:
        return np.vstack([np.zeros(_FEATURE_COUNT), _PRIOR_VARIANCE * np.eye(_FEATURE_COUNT)])
    return np.array(stored).reshape(-1, _FEATURE_COUNT)


@jit_helper
def fill_confidences(
    out: Float64Array, scaler: Float64Array, logits: Float64Array, scale: float, features: ScalerFeatures
) -> float:
    """Write the calibrated softmax of `logits / scale` to `out`, and return its temperature."""
    log_gain = 0.0
    for index in range(_FEATURE_COUNT):
        log_gain += scaler[0, index] * features[index]
    temperature = scale * exp(-min(max(log_gain, -_MAX_LOG_GAIN), _MAX_LOG_GAIN))
    fill_epsilon_softmax(out, logits, temperature, 0.0)
    return temperature


@jit_helper
def update_scaler(
    scaler: Float64Array, logits: Float64Array, scale: float, features: ScalerFeatures, action: int, is_correct: bool
) -> None:
    """Update `scaler` with whether `action` `is_correct`. The other arguments are as in `fill_confidences`."""
    confidences = np.empty(len(logits))
    temperature = fill_confidences(confidences, scaler, logits, scale, features)
    slope = 0.0  # of the action's confidence, with respect to the log gain
    for other in range(len(logits)):
        slope += confidences[action] * confidences[other] * (logits[action] - logits[other]) / temperature
    p = _OUTCOME_NOISE + (1 - 2 * _OUTCOME_NOISE) * confidences[action]
    gradient = slope * (is_correct - p) / (p * (1 - p))
    # The squared gradient replaces the Fisher information after a surprise, which bounds the step.
    information = max(slope * slope / (p * (1 - p)), gradient * gradient / 4)
    gains, variance = np.zeros(_FEATURE_COUNT), 0.0
    for row in range(_FEATURE_COUNT):
        for column in range(_FEATURE_COUNT):
            gains[row] += scaler[1 + row, column] * features[column]
        variance += gains[row] * features[row]
    divisor = 1 + information * abs(variance)
    for row in range(_FEATURE_COUNT):
        scaler[0, row] += gains[row] * gradient / divisor
        for column in range(_FEATURE_COUNT):
            scaler[1 + row, column] -= gains[row] * gains[column] * information / divisor
        if scaler[1 + row, row] < _PRIOR_VARIANCE:
            scaler[1 + row, row] += _PROCESS_NOISE * min(information, 1.0)


@jit_helper
def compute_features(logit: float, std: float, has_vector: bool, point_count: int) -> ScalerFeatures:
    """Return the features of a greedy action with `logit` and `std`, and `point_count` inducing points."""
    return 1.0, min(std, 1.0), min(max(logit, -_MAX_LOGIT), _MAX_LOGIT) / _LOGIT_UNIT, has_vector / (1.0 + point_count)
