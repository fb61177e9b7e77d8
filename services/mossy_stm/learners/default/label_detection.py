"""Detects, while the GLM decides, that the task has one correct action: its success probabilities then sum to 1.

There the best action is the one that turns out correct, so confidence is the probability of success. Elsewhere, as with
clicks, the best action is that with the highest mean, which can be certain although a success is rare.
"""

from msgspec import Struct, field

from mossy_stm.learners.running_stats import RunningMean, update_mean

CHECK_INTERVAL = 16  # interactions
_WINDOW = 20.0  # checks
_MAX_TOTAL_ERROR, _MIN_TOP_PROBABILITY = 0.35, 0.6


class LabelDetector(Struct, array_like=True):
    """Snapshots store its fields by position."""

    total_error: RunningMean = field(default_factory=RunningMean)
    top_probability: RunningMean = field(default_factory=RunningMean)

    @property
    def has_one_correct_action(self) -> bool:
        return self.total_error.value < _MAX_TOTAL_ERROR and self.top_probability.value > _MIN_TOP_PROBABILITY

    def add_values(self, values: list[float], low: float, high: float) -> None:
        """Count the `values` of all actions in one context, where the rewards are `low` and `high`."""
        probabilities = _compute_success_probabilities(values, low, high)
        update_mean(self.total_error, min(abs(sum(probabilities) - 1), 1), _WINDOW)
        update_mean(self.top_probability, max(probabilities), _WINDOW)


def compute_label_confidences(values: list[float], low: float, high: float) -> list[float]:
    """Return the probability that each action is the correct one, from `values` between `low` and `high`."""
    probabilities = _compute_success_probabilities(values, low, high)
    total = max(sum(probabilities), 1)
    return [probability / total for probability in probabilities]


def _compute_success_probabilities(values: list[float], low: float, high: float) -> list[float]:
    return [min(max((value - low) / (high - low or 1), 0.0), 1.0) for value in values]
