"""Samples actions. A decision is computed and then journalled, so that replay never samples again."""

from array import array
from bisect import bisect
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from mossy_core.errors import check_each
from mossy_core.hash_random import hash_to_uniform
from mossy_core.ids import generate_id
from mossy_core.schemas.agents import Decision, DecisionRequest, Look
from mossy_core.schemas.base import parse
from mossy_stm.agents.agent import Agent
from mossy_stm.agents.policy import compute_probabilities, get_confidence, should_abstain
from mossy_stm.agents.records import ContextRecord, Decided, DecisionRecord
from mossy_stm.agents.validation import BatchValidator
from mossy_stm.agents.work_limits import check_call_crosses
from mossy_stm.persistence.idempotency import compute_fingerprint, dump_without_defaults, is_retry


def handle_decisions(
    agent: Agent, now: float, requests: Sequence[DecisionRequest]
) -> tuple[Decided | None, list[Decision]]:
    """Choose an action of `agent` for each of `requests` at `now`. A retry gets its stored decision."""
    validator, config, joiner = BatchValidator(agent), agent.config, agent.joiner
    new_requests: dict[str, tuple[int, DecisionRequest, ContextRecord]] = {}  # by id, with fingerprint and context

    def validate_request(request: DecisionRequest) -> str:
        id, fingerprint = request.id or generate_id(), 0
        if request.id:
            # The request is hashed as sent, so that it is still a retry after the agent's actions have changed.
            body = request.perceived.digest if request.perceived else dump_without_defaults(request)
            fingerprint = compute_fingerprint(body)
            stored = joiner.decisions.get(id)
            known_fingerprint = stored.fingerprint if stored else new_requests[id][0] if id in new_requests else None
            if is_retry(id, fingerprint, known_fingerprint):
                return id
        joiner.check_capacity(len(new_requests) + 1)
        new_requests[id] = fingerprint, request, validator.encode_state(request, perceived=request.perceived)
        return id

    ids = check_each(requests, validate_request)
    check_call_crosses(validator.cross_count)
    predictions = agent.predict([context for _, _, context in new_requests.values()])
    journalled: dict[str, DecisionRecord] = {}
    transient: dict[str, DecisionRecord] = {}  # an encounter's questions, and dry runs
    for (id, (fingerprint, request, context)), prediction in zip(new_requests.items(), predictions):
        sequence, encounter = agent.decision_count + len(journalled), request.perceived
        resolved = agent.action_sets.resolve_key(context.action_set_key)
        action_set, greedy_index = resolved.action_set, prediction.greedy_index
        probabilities = compute_probabilities(config, prediction, action_set, request.explore)
        is_abstained, sampled_index = should_abstain(config, prediction, action_set), greedy_index
        if not is_abstained and probabilities[greedy_index] != 1:
            rng_key: tuple[str | int, ...] = (sequence,)
            if encounter and (encounter.asked or action_set.has_questions):
                # A transient step consumes no sequence number, and a dry run must be reproducible.
                rng_key = (id, len(encounter.asked))
            sampled_index = _sample_index(probabilities, hash_to_uniform(config.seed, "decision", *rng_key))
        record = DecisionRecord(
            sequence=sequence,
            fingerprint=fingerprint,
            expires_at=now + config.reward_window_s,
            action_set_key=context.action_set_key,
            action_index=resolved.find_index(config.fallback_action) if is_abstained else sampled_index,
            propensity=1.0 if is_abstained else min(probabilities[sampled_index], 1.0),
            values=array("d", prediction.values).tobytes(),
            observation=context.observation,
            sums_rewards=config.reward_merge == "sum",
            is_active=not request.deferred,
            probabilities=probabilities if request.ranked else None,
            confidence=get_confidence(prediction, sampled_index),
            is_explored=sampled_index != greedy_index and not config.apprentice,
            fallback_action=config.fallback_action if is_abstained else None,
        )
        if encounter and not resolved.is_question(record.action_index):
            record.trace = {question: context.observation.percepts[question] for question in encounter.asked}
        is_transient = encounter and (encounter.rehearsal or record.trace is None)
        (transient if is_transient else journalled)[id] = record
    decisions = [
        build_decision(agent, id, journalled.get(id) or transient.get(id) or joiner.decisions[id]) for id in ids
    ]
    return (Decided(now, journalled, validator.vector_spec) if journalled else None), decisions


def _sample_index(probabilities: list[float], uniform_sample: float) -> int:
    """Sample by inverting the cumulative distribution."""
    cumulative = list(accumulate(probabilities))
    return bisect(cumulative, uniform_sample * cumulative[-1], hi=len(cumulative) - 1)


def build_decision(agent: Agent, id: str, record: DecisionRecord) -> Decision:
    """Return the response for the decision `id` of `agent`, from its `record`."""
    resolved = agent.action_sets.resolve_key(record.action_set_key)
    action_ids, action = resolved.ids, resolved.get_action_id(record)
    fields: dict[str, Any] = {
        "id": id,
        "action": action,
        "confidence": record.confidence,
        "explored": record.is_explored,
        "abstained": record.fallback_action is not None,
        "probability": record.propensity,
        "values": dict(zip(action_ids, array("d", record.values))),
        "expires_at": datetime.fromtimestamp(record.expires_at, UTC),
    }
    if record.probabilities:
        fields["probabilities"] = dict(zip(action_ids, record.probabilities)) | {action: record.propensity}
    if record.trace is not None:
        fields["trace"] = [Look(question=question, answer=answer) for question, answer in record.trace.items()]
    return parse(Decision, fields)
