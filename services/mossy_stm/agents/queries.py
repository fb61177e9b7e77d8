"""Read-only queries on an agent."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from datetime import UTC, datetime
from itertools import islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mossy_core.errors import check_each
from mossy_core.schemas.agents import ActionInfo, AgentInfo, Offer, State, Values
from mossy_core.schemas.base import parse_each
from mossy_core.schemas.insight import (
    Cell,
    Event,
    EventPage,
    EventQuery,
    Explanation,
    Influence,
    MemoryView,
    Page,
    PendingReward,
    Span,
    Support,
)
from mossy_core.tokens import format_token
from mossy_stm.agents.agent import Agent
from mossy_stm.agents.policy import get_confidence
from mossy_stm.agents.records import ContextRecord
from mossy_stm.agents.reward_imputer import ExportRule
from mossy_stm.agents.validation import BatchValidator
from mossy_stm.agents.work_limits import check_call_crosses
from mossy_stm.learners.protocol import Observation


def describe_agent(name: str, agent: Agent) -> AgentInfo:
    """Return the settings and counts of `agent`, which is stored as `name`, without its digest."""
    config = agent.config
    unretired_actions = [entry.action for entry in config.actions if not entry.is_retired]
    return AgentInfo(
        name=name,
        actions=[action.id for action in unretired_actions if not action.is_question],
        questions=[action.id for action in unretired_actions if action.is_question],
        retired=[entry.action.id for entry in config.actions if entry.is_retired],
        descriptions={entry.action.id: entry.description for entry in config.actions if entry.description},
        learner=config.learner,
        learner_config=deepcopy(config.learner_config),
        discount=config.discount,
        seed=config.seed,
        reward_window_s=config.reward_window_s,
        default_reward=config.default_reward,
        missing_rewards=config.missing_rewards,
        imputed_reward=agent.imputer.state.missing_reward,
        reward_merge=config.reward_merge,
        min_probability=config.min_probability,
        apprentice=config.apprentice,
        min_confidence=config.min_confidence,
        fallback_action=config.fallback_action,
        reward_range=config.reward_range,
        active_model=agent.learner.get_active_model(),
        vector_size=agent.vector_spec.size,
        vector_model=agent.vector_spec.model,
        decisions=agent.decision_count,
        pending=agent.joiner.pending_count,
        experiences=agent.history.interaction_count,
    )


def list_actions(agent: Agent) -> list[ActionInfo]:
    """Return the actions and questions of `agent`, retired ones included."""
    return [
        ActionInfo(
            id=entry.action.id,
            is_question=entry.action.is_question,
            description=entry.description,
            has_vector=entry.action.vector is not None,
            retired=entry.is_retired,
        )
        for entry in agent.config.actions
    ]


def compute_values(agent: Agent, states: Sequence[State]) -> list[Values]:
    """Return the greedy action, its confidence and the action values of `agent` in each of `states`."""
    validator = BatchValidator(agent)
    contexts = check_each(states, validator.encode_state)
    check_call_crosses(validator.cross_count)
    responses = []
    for context, prediction in zip(contexts, agent.predict(contexts), strict=True):
        ids = agent.action_sets.resolve_key(context.action_set_key).ids
        index, values = prediction.greedy_index, dict(zip(ids, prediction.values))
        responses.append({"action": ids[index], "confidence": get_confidence(prediction, index), "values": values})
    return parse_each(Values, responses)


def explain_values(agent: Agent, state: State) -> Explanation:
    """Return the support of each action value of `agent` in `state`, and each percept's leave-one-out effect on it."""
    validator = BatchValidator(agent)
    context = validator.encode_state(state)
    observation, key = context.observation, context.action_set_key
    check_call_crosses(validator.cross_count * (1 + len(observation.percepts)))
    ids = agent.action_sets.resolve_key(key).ids
    ablated_contexts = [ContextRecord(_remove_percept(observation, name), key) for name in observation.percepts]
    prediction, *ablated_predictions = agent.predict([context, *ablated_contexts])
    supports = agent.learner.get_support(agent.resolve_context(context))
    actions = {
        id: Support(value=value, cells=support.weight_indices, experience=support.sample_count)
        for id, value, support in zip(ids, prediction.values, supports, strict=True)
    }
    influences = []
    for (name, value), ablated in zip(observation.percepts.items(), ablated_predictions, strict=True):
        effects = dict(zip(ids, np.subtract(prediction.values, ablated.values), strict=True))
        influences.append(Influence(name=name, value=value, effects=effects))
    greedy_action = ids[prediction.greedy_index]
    influences.sort(key=lambda influence: -abs(influence.effects[greedy_action]))
    return Explanation(action=greedy_action, actions=actions, percepts=influences)


def _remove_percept(observation: Observation, removed_name: str) -> Observation:
    percepts = {name: value for name, value in observation.percepts.items() if name != removed_name}
    prefix = format_token(removed_name, "")
    history = observation.history and [token for token in observation.history if not token.startswith(prefix)]
    return Observation(percepts, history, observation.vector)


def summarize_memory(agent: Agent, page: Page) -> MemoryView:
    """Return the weight statistics and reward curve of `agent`, with one `page` of its weights and percept counts."""
    summary, history = agent.learner.summarize_weights(), agent.history
    page_slice = slice(page.offset, page.offset + page.limit)
    used_indices = np.flatnonzero(summary.update_counts)
    update_counts, weights = summary.update_counts[used_indices], summary.weights[used_indices]
    bin_edges = [*range(0, history.interaction_count, history.bin_width), history.interaction_count]
    return MemoryView(
        cells=len(summary.update_counts),
        cells_used=len(used_indices),
        occupancy=len(used_indices) / max(len(summary.update_counts), 1),
        write_quantiles=_compute_deciles(update_counts),
        value_quantiles=_compute_deciles(weights),
        busiest_cells=[
            Cell(cell=used_indices[index], writes=update_counts[index], value=weights[index])
            for index in np.argsort(-update_counts, kind="stable")[page_slice]
        ],
        percept_names=len(history.percept_names),
        percepts=dict(Counter(history.get_percept_counts()).most_common()[page_slice]),
        rewards=[
            Span(experiences=end, mean_reward=total / (end - start))
            for total, (start, end) in zip(history.reward_sums, pairwise(bin_edges), strict=True)
        ],
    )


def _compute_deciles(values: NDArray[Any]) -> list[float]:
    return np.quantile(values, np.linspace(0, 1, 11)).tolist() if len(values) else []


def list_events(agent: Agent, query: EventQuery) -> EventPage:
    """Return the page of the event log of `agent` that `query` selects."""
    log = agent.history.event_log
    after = len(log) - query.limit if query.after is None else query.after
    rule = agent.imputer.get_export_rule(agent.config, agent.action_sets.has_questions)
    events = [
        Event(
            number=number,
            at=datetime.fromtimestamp(at, UTC),
            kind=kind,
            id=record.id,
            state=_decode_state(agent, record.context),
            action=agent.action_sets.resolve_key(record.context.action_set_key).get_action_id(record),
            probability=record.propensity,
            abstained=record.fallback_action is not None,
            reward=record.reward,
            correct_action=record.correct_action,
            next=_decode_state(agent, record.next_context) if record.next_context else None,
            pending=_describe_pending(agent, record.id, rule) if rule and record.id and kind == "decision" else None,
        )
        for number, at, kind, record in islice(log.read_entries(after), query.limit)
    ]
    imputed_reward = rule.missing_reward if rule else None
    return EventPage(events=events, dropped=log.dropped_count, latest=len(log), imputed_reward=imputed_reward)


def _describe_pending(agent: Agent, id: str, rule: ExportRule) -> PendingReward | None:
    if not (decision := agent.joiner.decisions.get(id)) or not decision.observation:
        return None
    return PendingReward(
        is_mature=decision.sequence < rule.mature_end,
        is_active=decision.is_active,
        partial_total=decision.total_reward if decision.reward_fingerprints else None,
    )


def _decode_state(agent: Agent, context: ContextRecord) -> State:
    """Return the state that encodes to `context` under the agent's current actions."""
    observation, key = context.observation, context.action_set_key
    allowed = offered = None
    if isinstance(key, tuple):
        offered = [Offer(id=action.id, features=dict(action.features)) for action in key]
    elif key != agent.action_sets.default_key:
        allowed = list(agent.action_sets.resolve_key(key).ids)
    return State(
        percepts=dict(observation.percepts),
        history=observation.history,
        vector=np.frombuffer(observation.vector, "<f4").tolist() if observation.vector else None,
        vector_model=agent.vector_spec.model if observation.vector else None,
        allowed=allowed,
        offered=offered,
    )
