"""A floor on every action's probability, so that a log can be evaluated and an action that improves is noticed.

    floor(a) = EPSILON / K * exp(cusum(a)^2 / 3),    p'(a) = floor(a) + (1 - sum(floor)) * p(a)

cusum(a) is a one-sided CUSUM (Page, 1954) of the standardized errors on the decisions where a was improbable. So after
a few such rewards above its value, an action is retried until the excess is either refuted or learned.
"""

from math import exp
from typing import Annotated

from msgspec import Meta, Struct

from mossy_stm.learners.protocol import ActionSet, Interaction

EPSILON = 0.007
# Where one action is correct, a random one is almost surely a mistake, and any change lowers the greedy one's reward.
CONFIDENT_EPSILON, MAX_CONFIDENT_FLOOR = 0.003, 0.0005
_MAX_RETRY_PROBABILITY = 0.05  # of all retried actions together
_CUSUM_SLACK, _MAX_CUSUM, _MAX_ERROR = 0.4, 5.0, 2.5
_MAX_TRACKED_ACTIONS = 64


class ExplorationFloor(Struct, array_like=True):
    """Snapshots store its fields by position."""

    cusums: dict[str, Annotated[float, Meta(gt=0, le=_MAX_CUSUM)]] = {}  # by action id, least recently updated first

    def add_error(self, step: Interaction, error: float) -> None:
        """Count the standardized prediction `error` of `step`, if the agent took its action only to explore."""
        if step.sequence is None or (step.propensity or 1) > 2 * _MAX_RETRY_PROBABILITY:
            return
        action_id = step.context.action_set.actions[step.action_index].id
        if (cusum := self.cusums.pop(action_id, 0) + min(error, _MAX_ERROR) - _CUSUM_SLACK) > 0:
            self.cusums[action_id] = min(cusum, _MAX_CUSUM)
        if len(self.cusums) > _MAX_TRACKED_ACTIONS:
            del self.cusums[next(iter(self.cusums))]

    def apply(self, probabilities: list[float], action_set: ActionSet) -> list[float]:
        """Return `probabilities`, which are those of `action_set`, with the floor."""
        floor, cusums = EPSILON / len(probabilities), self.cusums
        if not cusums:
            return _mix_uniform(probabilities, floor)
        retries = [floor * (exp(cusums[a.id] ** 2 / 3) - 1) if a.id in cusums else 0 for a in action_set.actions]
        scale = _MAX_RETRY_PROBABILITY / max(total := sum(retries), _MAX_RETRY_PROBABILITY)
        rest = 1 - EPSILON - scale * total
        return [floor + scale * retry + rest * p for retry, p in zip(retries, probabilities, strict=True)]


def apply_classification_floor(probabilities: list[float], confidence: float) -> list[float]:
    """Return `probabilities` with a floor that falls as the `confidence` that one action is correct rises."""
    epsilon = max(
        min(CONFIDENT_EPSILON, MAX_CONFIDENT_FLOOR * len(probabilities)), EPSILON * min(2 - 2 * confidence, 1)
    )
    return _mix_uniform(probabilities, epsilon / len(probabilities))


def _mix_uniform(probabilities: list[float], floor: float) -> list[float]:
    rest = 1 - floor * len(probabilities)
    return [floor + rest * probability for probability in probabilities]
