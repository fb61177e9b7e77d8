"""The test by which versions 1 and 2 of the default learner selected a head. Only their snapshots have samples."""

from msgspec import Struct, field

from mossy_stm.learners.running_stats import RunningMean

_WINDOW = 1_000.0
_MIN_SAMPLES = 50
_HIGH_ACCURACY = 0.9  # passes the test by itself
_MIN_SLOPE = 0.55


class LegacyCalibration(Struct, array_like=True):
    """Moments of the classification head's probability p for the taken action, and of the outcome y (1 if correct)."""

    p: RunningMean = field(default_factory=RunningMean)
    y: RunningMean = field(default_factory=RunningMean)
    p_squared: RunningMean = field(default_factory=RunningMean)
    p_times_y: RunningMean = field(default_factory=RunningMean)

    def is_calibrated(self) -> bool:
        """Return whether the slope of y on p is consistent with one action being correct."""
        p, y = self.p.value, self.y.value
        if self.y.count <= _MIN_SAMPLES or y >= _HIGH_ACCURACY:
            return True
        ridge = 1 / min(self.y.count, _WINDOW)
        return self.p_times_y.value - p * y + ridge >= _MIN_SLOPE * (self.p_squared.value - p * p + ridge)
