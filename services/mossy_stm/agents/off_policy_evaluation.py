"""Off-policy evaluation: estimates the mean reward that a learner would have earned on logged bandit data.

The log is replayed in order, with progressive validation. For event t, with action a and logged propensity p, the
learner trained on events 1 to t - 1 gives a policy pi, action values and the importance weight w = pi(a) / p. It then
learns the event. `off_policy_estimators` computes the estimates, which assume common support: the logging policy gives
a positive probability to every action that pi can take. This module rejects a log that evidently lacks it.
"""

from array import array
from collections import Counter
from collections.abc import Iterable
from math import inf

import numpy as np

from mossy_core.errors import InvalidInput, format_names
from mossy_core.schemas.agents import Experience
from mossy_core.schemas.insight import Evaluation
from mossy_stm.agents.agent import Agent
from mossy_stm.agents.commands.learn import handle_experiences
from mossy_stm.agents.off_policy_estimators import (
    WeightedLog,
    estimate_by_inverse_propensity,
    estimate_doubly_robust,
    estimate_unsampled_mass,
)
from mossy_stm.agents.policy import compute_probabilities
from mossy_stm.array_types import FloatArray

_MAX_UNSUPPORTED_SHARE = 0.01  # of the evaluated policy's probability mass
_MAX_MEAN_WEIGHT_DEFICIT = 0.05
_MAX_EXPECTED_SAMPLES = 7  # actions that are expected this often are absent from 0.1% of logs
_MIN_WEIGHTED_EVENTS = 30
_WEIGHT_RANGE = 1e-100, 1e100  # for squares to be positive and finite
_EXPLORATION_HINT = "Log decisions from an agent that gives every action a positive probability."


class InsufficientSupport(InvalidInput):
    """The log as a whole overlaps too little with the evaluated policy. No single event is at fault."""


class _SupportCheck:
    """Distinguishes actions that the logging policy could not take from those that it was unlikely to sample."""

    def __init__(self) -> None:
        self._policy_mass: Counter[str] = Counter()  # the sum of pi(a) over events, by action id
        self._logged_actions: set[str] = set()
        self._excluded_mass = 0.0  # the sum of pi over actions that a propensity of 1 excludes
        self._min_propensity = 1.0  # the logging policy gave some action at most this

    def add_event(self, experience: Experience, propensity: float, policy: dict[str, float]) -> None:
        """Count `experience`, which was logged with `propensity`. `policy` is pi, by action id."""
        if not experience.offered:  # a per-request action may be offered once, and so never be logged
            self._policy_mass.update(policy)
        self._logged_actions.add(experience.action)
        if propensity == 1:
            self._excluded_mass += 1 - policy[experience.action]
        else:
            self._min_propensity = min(self._min_propensity, propensity, (1 - propensity) / max(len(policy) - 1, 1))

    def check(self, weights: FloatArray) -> None:
        """Raise `InsufficientSupport` unless the events, whose importance weights are `weights`, allow an estimate."""
        if not (event_count := len(weights)):
            raise InsufficientSupport("No event can be scored: in each, the log or the evaluated agent abstained.")
        if (excluded_share := self._excluded_mass / event_count) > _MAX_UNSUPPORTED_SHARE:
            raise InsufficientSupport(
                f"Where this log took an action with probability 1 it never tried anything else, and "
                f"{excluded_share:.0%} of the learner's probability mass is on those other actions. {_EXPLORATION_HINT}"
            )
        # A smaller share could be unsampled by chance, at the log's lowest propensity. It widens the interval instead.
        max_chance_share = _MAX_EXPECTED_SAMPLES / (event_count * self._min_propensity)
        unlogged_ids = [id for id, _ in self._policy_mass.most_common() if id not in self._logged_actions]
        unlogged_share = sum(self._policy_mass[id] for id in unlogged_ids) / event_count
        if unlogged_share > max(_MAX_UNSUPPORTED_SHARE, max_chance_share):
            raise InsufficientSupport(
                f"This log never tried {format_names(unlogged_ids)}, "
                f"which the learner would choose {unlogged_share:.0%} of the time. {_EXPLORATION_HINT}"
            )
        if (weighted_count := np.count_nonzero(weights)) < _MIN_WEIGHTED_EVENTS:
            raise InsufficientSupport(
                f"This log too rarely tried the learner's actions: {weighted_count} events have one, "
                f"and an estimate needs {_MIN_WEIGHTED_EVENTS}. Log more events."
            )
        if estimate_unsampled_mass(weights, standard_errors=2) > max(_MAX_MEAN_WEIGHT_DEFICIT, max_chance_share):
            raise InsufficientSupport(
                f"In some states this log never tried the learner's actions: {1 - weights.mean():.0%} of the "
                f"learner's probability mass has no support. {_EXPLORATION_HINT}"
            )


def evaluate_policy(agent: Agent, experiences: Iterable[Experience]) -> Evaluation:
    """Return the inverse propensity and doubly robust estimates of the mean reward of `agent`.

    Args:
        agent: It learns every event, so pass a copy.
        experiences: The log, in order. Each `probability` must be the logging policy's true propensity.

    Raises:
        InvalidInput: An experience has no propensity, has a next state, or is invalid for `agent`.
        InsufficientSupport: The log lacks common support, or has too few events.
    """
    rows, support, min_reward, max_reward = array("d"), _SupportCheck(), inf, -inf
    for experience in experiences:
        if experience.probability is None:
            raise InvalidInput("It has no `probability`. Off-policy evaluation needs each logged propensity.")
        if experience.next is not None:
            raise InvalidInput("It has a `next` state. Only logs of single decisions can be evaluated, not episodes.")
        event, _ = handle_experiences(agent, 0, [experience.model_copy(update={"id": None})], 1)
        assert event
        [record] = event.interactions
        [prediction] = agent.predict([record.context])
        action_set, action_ids = agent.action_sets.resolve_key(record.context.action_set_key)
        probabilities, index = compute_probabilities(agent.config, prediction, action_set), record.action_index
        # An abstained decision supports no other action, and no logged action supports a fallback outside the set.
        if experience.abstained or index is None or not any(probabilities):
            agent.apply(event)
            continue
        # The values are clipped to the range of the earlier rewards, so that they do not depend on this one.
        values = np.clip(prediction.values, min_reward, max_reward) if rows else np.zeros(len(probabilities))
        weight = probabilities[index] / experience.probability
        weight = min(weight, _WEIGHT_RANGE[1]) if weight >= _WEIGHT_RANGE[0] else 0
        rows.extend([experience.reward, weight, values[index], float(values @ probabilities)])
        min_reward, max_reward = min(min_reward, experience.reward), max(max_reward, experience.reward)
        support.add_event(experience, experience.probability, dict(zip(action_ids, probabilities, strict=True)))
        agent.apply(event)

    log = WeightedLog(*np.array(rows).reshape(-1, 4).T)
    support.check(log.weights)
    return Evaluation(
        learner=agent.config.learner,
        events=len(log.rewards),
        effective_events=log.weights.sum() ** 2 / np.square(log.weights).sum(),
        logged=estimate_by_inverse_propensity(log.rewards, np.ones_like(log.weights)),
        inverse_propensity=estimate_by_inverse_propensity(log.rewards, log.weights),
        doubly_robust=estimate_doubly_robust(log),
    )
