"""An agent's policy: the learner's prediction, adjusted by the agent's settings."""

from mossy_core.errors import MossyError
from mossy_stm.agents.records import Config
from mossy_stm.learners.protocol import ActionSet, Prediction


def should_abstain(config: Config, prediction: Prediction, action_set: ActionSet) -> bool:
    """Return whether an agent with `config` takes its fallback action, given its `prediction` for `action_set`."""
    if not config.min_confidence or config.apprentice:
        return False
    return not _find_eligible(config, prediction, action_set)[prediction.greedy_index]


def compute_probabilities(
    config: Config, prediction: Prediction, action_set: ActionSet, explore: bool = True
) -> list[float]:
    """Return the probability with which an agent with `config` takes each of `action_set`, given its `prediction`.

    The first of these cases applies:

    1. An apprentice takes the first action.
    2. An agent that abstains takes the fallback action. If that is not in `action_set`, every probability is 0.
    3. Without `explore`, the policy is greedy.
    4. The learner's policy is restricted to questions and to the actions that reach `config.min_confidence`. Then, if
       any of the K probabilities is below floor = min(`config.min_probability`, 1/K), each p becomes
       floor + (1 - K floor) p.
    """
    probabilities = prediction.probabilities
    if config.apprentice:
        return _encode_one_hot(0, len(probabilities))
    if config.min_confidence:
        if should_abstain(config, prediction, action_set):
            return [float(action.id == config.fallback_action) for action in action_set.actions]
        probabilities = _restrict_probabilities(prediction, _find_eligible(config, prediction, action_set))
    if not explore:
        return _encode_one_hot(prediction.greedy_index, len(probabilities))
    if config.min_probability and min(probabilities) < (floor := min(config.min_probability, 1 / len(probabilities))):
        scale = max(1 - floor * len(probabilities), 0)
        return [floor + scale * probability for probability in probabilities]
    return probabilities


def get_confidence(prediction: Prediction, index: int) -> float | None:
    """Return the confidence of the action at `index` in `prediction`, or None if the learner reports none."""
    return float(prediction.confidences[index]) if prediction.confidences else None


def _find_eligible(config: Config, prediction: Prediction, action_set: ActionSet) -> list[bool]:
    if not prediction.confidences:  # a plugin may have changed since `min_confidence` was validated
        raise MossyError(f"The {config.learner!r} learner returned no `confidences`. Set `min_confidence` to 0.")
    return [
        confidence >= config.min_confidence or action.is_question
        for confidence, action in zip(prediction.confidences, action_set.actions, strict=True)
    ]


def _restrict_probabilities(prediction: Prediction, is_eligible: list[bool]) -> list[float]:
    masked = [probability * mask for probability, mask in zip(prediction.probabilities, is_eligible, strict=True)]
    if not (total := sum(masked)):  # an optimistic learner may give the greedy action no probability
        return _encode_one_hot(prediction.greedy_index, len(masked))
    return [probability / total for probability in masked]


def _encode_one_hot(index: int, size: int) -> list[float]:
    probabilities = [0.0] * size
    probabilities[index] = 1.0
    return probabilities
