"""Bounds the computation that a request causes, before it is journalled.

The default learner crosses each percept with each action and each action feature, so the unit is one feature cross.
"""

from typing import Any

from mossy_core import limits
from mossy_core.errors import TooLarge
from mossy_stm.agents.records import ActionSetKey, DecisionRecord
from mossy_stm.learners.protocol import Learner, Observation


def count_crosses(learner: Learner[Any], observation: Observation, key: ActionSetKey, question_count: int = 0) -> int:
    """Count `learner`'s work on `observation` with the action set `key`, and on `question_count` earlier steps."""
    term_count = len(key) // 2 if isinstance(key, bytes) else sum(1 + len(action.features) for action in key)
    return max(len(observation.percepts), learner.min_crosses_per_action) * term_count * (1 + question_count)


def count_decision_crosses(learner: Learner[Any], decision: DecisionRecord) -> int:
    """Count `learner`'s work on `decision`, which is 0 if that is finalized."""
    if not decision.observation:
        return 0
    return count_crosses(learner, decision.observation, decision.action_set_key, len(decision.trace or ()))


def check_state_crosses(cross_count: int) -> None:
    """Raise `TooLarge` if `cross_count` exceeds the limit for one state."""
    if cross_count > limits.STATE_CROSSES:
        raise TooLarge(
            f"A state may have {limits.STATE_CROSSES:,} feature crosses (percepts times actions and their features), "
            f"and this counts as {cross_count:,}. Send fewer percepts, actions or features."
        )


def check_call_crosses(cross_count: int) -> None:
    """Raise `BatchTooLarge` if `cross_count` exceeds the limit for one call."""
    limits.check_call_work(cross_count, limits.CALL_CROSSES, "percepts times actions and their features")
