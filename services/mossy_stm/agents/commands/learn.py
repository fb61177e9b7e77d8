"""Handles feedback: rewards for the agent's own decisions, activations, and logged interactions (experiences)."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from mossy_core import limits
from mossy_core.errors import Conflict, Expired, Full, InvalidInput
from mossy_core.reward_range import check_reward_range
from mossy_core.schemas.agents import Experience, Reward
from mossy_core.schemas.base import Receipt, parse_each
from mossy_stm.agents.agent import Agent
from mossy_stm.agents.records import Activated, DecisionRecord, Experienced, InteractionRecord, Rewarded, RewardRecord
from mossy_stm.agents.validation import BatchValidator
from mossy_stm.persistence.idempotency import RetryFilter, compute_fingerprint, dump_without_defaults, is_retry

_compute_cached_fingerprint = lru_cache(compute_fingerprint)  # most rewards are one of a few numbers


def handle_rewards(
    agent: Agent, now: float, rewards: Sequence[Reward], minibatch_size: int
) -> tuple[Rewarded | None, list[Receipt]]:
    """Validate `rewards` for decisions of `agent` at `now`, to be learned `minibatch_size` at a time."""
    validator, config, action_sets = BatchValidator(agent), agent.config, agent.action_sets
    records: list[RewardRecord] = []
    records_by_decision: dict[str, list[RewardRecord]] = {}

    def validate_reward(reward: Reward) -> dict[str, Any]:
        id, correct_action = reward.id, reward.correct_action
        decision = agent.joiner.get_decision(id)
        if decision.sums_rewards and not reward.reward_id:
            raise InvalidInput(
                "reward_id: This agent sums rewards, so each needs an id to distinguish it from a retry."
            )
        reward_id = reward.reward_id if decision.sums_rewards and reward.reward_id else ""
        known_fingerprints = decision.reward_fingerprints
        if earlier := records_by_decision.setdefault(id, []):
            known_fingerprints = known_fingerprints | {record.reward_id: record.fingerprint for record in earlier}

        value, ends_sum = reward.reward + 0.0, decision.sums_rewards and reward.final  # adding 0.0 normalizes -0.0
        if reward.next and (next_fields := dump_without_defaults(reward.next)):
            fingerprint = compute_fingerprint(value, next_fields, ends_sum)
        else:
            fingerprint = _compute_cached_fingerprint(value, correct_action, ends_sum)
        known_fingerprint = known_fingerprints.get(reward_id)
        if known_fingerprint == fingerprint or (reward_id and is_retry(reward_id, fingerprint, known_fingerprint)):
            return {"id": id, "duplicate": True}

        if decision.has_final_reward or (earlier and earlier[-1].is_final):
            raise Conflict(
                f"The decision {id!r} has its reward already. To sum several rewards, set the agent's "
                '`reward_merge` to "sum" and mark only the last one `final`.'
            )
        _check_window_is_open(id, decision, now)
        key, total = decision.action_set_key, reward.reward
        if known_fingerprints:
            total = decision.total_reward + sum(record.reward for record in earlier) + reward.reward
            _check_reward_sum(len(known_fingerprints) + 1, total)
        if config.reward_range:
            subject = f"reward: With {value:.15g}, the decision's total of" if known_fingerprints else "reward:"
            is_question = action_sets.resolve_key(key).is_question(decision.action_index)
            check_reward_range(total, config.reward_range, subject, is_question)
        next_context = validator.encode_state(reward.next) if reward.next else None
        if correct_action:
            fallback_actions = decision.fallback_action, config.fallback_action
            correct_action = action_sets.validate_label(key, correct_action, *fallback_actions)
        if len(rewards) > 1:  # a single decision was within the limit when it was made
            validator.cross_count += agent.count_decision_crosses(decision)

        is_final = reward.final or not decision.sums_rewards
        record = RewardRecord(id, reward_id, fingerprint, reward.reward, next_context, is_final, correct_action)
        records.append(record)
        earlier.append(record)
        return {"id": id}

    receipts = parse_each(Receipt, validator.validate_each(rewards, validate_reward))
    if not records:
        return None, receipts
    _check_minibatch_size(minibatch_size)
    return Rewarded(now, records, minibatch_size, validator.vector_spec), receipts


def handle_activation(agent: Agent, now: float, id: str) -> tuple[Activated | None, Receipt]:
    """Validate the activation of the deferred decision `id` of `agent` at `now`."""
    decision = agent.joiner.get_decision(id)
    if decision.is_active:
        return None, Receipt(id=id, duplicate=True)
    _check_window_is_open(id, decision, now)
    return Activated(now, id), Receipt(id=id)


def handle_experiences(
    agent: Agent, now: float, experiences: Sequence[Experience], minibatch_size: int
) -> tuple[Experienced | None, list[Receipt]]:
    """Validate `experiences` for `agent` at `now`, to be learned `minibatch_size` at a time."""
    validator, retries = BatchValidator(agent), RetryFilter(agent.experience_fingerprints)
    config, action_sets, records = agent.config, agent.action_sets, []

    def validate_experience(experience: Experience) -> dict[str, Any]:
        id, action, perceived = experience.id, experience.action, experience.perceived
        if id and retries.is_retry(id, perceived.digest if perceived else dump_without_defaults(experience)):
            return {"id": id, "duplicate": True}
        fallback_action = action if experience.abstained else None
        # A fallback action does not extend the default action set, and need not be an action of the agent.
        taken_action = None if fallback_action and not experience.allowed else action
        context = validator.encode_state(experience, taken_action, perceived)
        next_context = validator.encode_state(experience.next) if experience.next else None
        resolved = action_sets.resolve_key(key := context.action_set_key)
        if (action_index := resolved.find_index(action)) is None and not fallback_action:
            raise InvalidInput(f"action: {action!r} is not among this experience's allowed or offered actions.")
        if config.reward_range:
            check_reward_range(experience.reward, config.reward_range, is_question=resolved.is_question(action_index))
        if correct_action := experience.correct_action:
            correct_action = action_sets.validate_label(key, correct_action, fallback_action, config.fallback_action)
        record = InteractionRecord(
            id,
            context,
            action_index,
            experience.probability,
            experience.reward,
            next_context,
            correct_action,
            tuple(perceived.asked) if perceived else (),
            fallback_action,
        )
        records.append(record)
        return {"id": id}

    receipts = parse_each(Receipt, validator.validate_each(experiences, validate_experience))
    if not records:
        return None, receipts
    _check_minibatch_size(minibatch_size)
    return Experienced(now, records, retries.new_fingerprints, minibatch_size, validator.vector_spec), receipts


def _check_window_is_open(id: str, decision: DecisionRecord, now: float) -> None:
    if decision.is_expired or decision.expires_at <= now:
        closed_at = datetime.fromtimestamp(decision.expires_at, UTC).isoformat(timespec="seconds")
        raise Expired(
            f"The reward window of decision {id!r} closed at {closed_at}. Send this as an experience instead, "
            "or increase the agent's `reward_window_s`."
        )


def _check_reward_sum(reward_count: int, total: float) -> None:
    if reward_count > limits.REWARDS_PER_DECISION:
        raise Full(f"A decision may have {limits.REWARDS_PER_DECISION:,} rewards. Sum them before sending.")
    if abs(total) > limits.MAGNITUDE:
        raise InvalidInput(f"reward: A decision's rewards may add up to at most {limits.MAGNITUDE:g} in magnitude.")


def _check_minibatch_size(minibatch_size: int) -> None:
    if not 1 <= minibatch_size <= limits.MINIBATCH:
        raise InvalidInput(f"minibatch: It must be from 1 to {limits.MINIBATCH}.")
