"""Selects a model by prequential error (Dawid, 1984): each one predicts a reward before it learns it.

With each model's discounted sum of squared errors E over n rewards, its log evidence is that of a normal likelihood:

    log_evidence = log_prior - n / 2 * log(E + n * min_variance)

When most rewards are the higher of two values, errors are rare and large, and a normal likelihood overstates what a few
of them show. So `min_variance` and the classification head's prior rise with the share of such successes.
"""

from math import isnan, log
from typing import Annotated

from msgspec import Meta, Struct

CLASSIFICATION, KERNEL_REGRESSION, GLM = range(3)

WINDOW = 1_000  # rewards
LOG_PRIORS = (-4.0, -16.0, 0.0)  # in a tie the GLM decides, because it explores best under noise
INITIAL_LOG_PRIOR = 7.0  # of the classification head, which learns fastest from few rewards where it applies
INCUMBENT_LOG_PRIOR = 20.0
_SUCCESS_LOG_PRIOR, _SUCCESS_VARIANCE = 24.0, 0.1  # if every reward is a success; the second is times the squared gap
# After a change, the GLM soon predicts the failures, but the classification head finds the new correct action sooner.
_SUCCESS_ERROR_DISCOUNT = 0.35
# On embeddings the GLM fits the latest subclass well, but only the classification head rehearses the earlier ones.
_EMBEDDING_ERROR_DISCOUNT = 0.5
_IDLE_ERROR_RATIO, _IDLE_LOG_EVIDENCE, _MIN_IDLE_COUNT = 1.5, 10.0, 0.6 * WINDOW

_NonNegative = Annotated[float, Meta(ge=0, le=1e100)]


class ModelSelector(Struct, array_like=True):
    """Snapshots store its fields by position."""

    squared_errors: tuple[_NonNegative, _NonNegative, _NonNegative] = (0.0, 0.0, 0.0)
    count: _NonNegative = 0.0
    success_count: _NonNegative = 0.0
    other_count: _NonNegative = 0.0  # of rewards that are neither of the two values
    reward_gap: _NonNegative = 0.0  # between the two values
    has_embeddings: bool = False
    # One model can start with an advantage, which decays like the errors.
    incumbent: Annotated[int, Meta(ge=0, le=GLM)] = CLASSIFICATION
    incumbent_log_prior: _NonNegative = INITIAL_LOG_PRIOR

    def add_errors(self, reward: float, values: tuple[float, float, float], low: float, high: float) -> None:
        """Score each model's prediction of `reward`, in `values`. The first is NaN where its head does not apply.

        `low` and `high` are the two most frequent rewards.
        """
        decay, errors = 1 - 1 / WINDOW, self.squared_errors
        self.squared_errors = (
            decay * errors[CLASSIFICATION] + (reward - values[GLM if isnan(values[0]) else CLASSIFICATION]) ** 2,
            decay * errors[KERNEL_REGRESSION] + (reward - values[KERNEL_REGRESSION]) ** 2,
            decay * errors[GLM] + (reward - values[GLM]) ** 2,
        )
        self.count, self.reward_gap = decay * self.count + 1, abs(high - low)
        self.success_count = decay * self.success_count + (reward == high)
        self.other_count = decay * self.other_count + (reward != low and reward != high)
        self.incumbent_log_prior *= decay

    def select_model(self, can_classify: bool, has_glm: bool) -> int:
        """Return the model with the most evidence among those that apply."""
        evidence = self._compute_log_evidence()
        candidates = [CLASSIFICATION] * can_classify + [KERNEL_REGRESSION] + [GLM] * has_glm
        return max(candidates, key=evidence.__getitem__)

    def is_glm_idle(self, active_model: int) -> bool:
        """Return whether the GLM is so far behind `active_model` that frequent refits would be wasted."""
        errors, evidence = self.squared_errors, self._compute_log_evidence()
        is_worse = errors[GLM] > _IDLE_ERROR_RATIO * errors[active_model] or self._get_success_margin() > 0.9
        return is_worse and evidence[active_model] - evidence[GLM] > _IDLE_LOG_EVIDENCE

    def is_kernel_idle(self) -> bool:
        """Return whether both heads have stayed so far behind the GLM that they need only a share of the rewards."""
        *head_errors, glm_error = self.squared_errors
        is_behind = self.count / 2 * log(min(head_errors) / (glm_error + 1e-200) + 1e-200) > _IDLE_LOG_EVIDENCE
        return is_behind and self.count > _MIN_IDLE_COUNT and not self._get_success_margin()

    def _is_binary(self) -> bool:
        return self.other_count < 1.5  # one stray value is tolerated

    def _get_success_margin(self) -> float:
        """Return the share of successes minus that of the rest, if that is positive and rewards are binary."""
        return max(2 * self.success_count / (self.count + 20) - 1, 0) * self._is_binary()

    def _compute_log_evidence(self) -> list[float]:
        margin, scale = self._get_success_margin(), self.count / 2
        # One pseudo-error keeps a model that has predicted a few equal rewards exactly from winning outright.
        min_error = (self._is_binary() + self.count * margin * _SUCCESS_VARIANCE) * self.reward_gap**2 + 1e-200
        evidence = [
            LOG_PRIORS[model] - scale * log(error + min_error) for model, error in enumerate(self.squared_errors)
        ]
        discount = margin**4 * _SUCCESS_ERROR_DISCOUNT + margin * _EMBEDDING_ERROR_DISCOUNT * self.has_embeddings
        evidence[CLASSIFICATION] += margin**2 * _SUCCESS_LOG_PRIOR + scale * discount
        evidence[self.incumbent] += self.incumbent_log_prior
        return evidence
