"""Creates an agent from a spec, or merges a spec into an existing agent's config."""

from collections import Counter
from copy import deepcopy

import msgspec
from msgspec.structs import replace

from mossy_core import limits
from mossy_core.errors import Conflict, Full, InvalidInput, format_names
from mossy_core.reward_range import check_reward_range
from mossy_core.schemas.agents import ActionSpec, AgentSpec
from mossy_stm.agents.agent import Agent
from mossy_stm.agents.records import ActionConfig, Config, Configured, VectorSpec
from mossy_stm.agents.validation import encode_vector
from mossy_stm.learners.protocol import Action
from mossy_stm.learners.registry import validate_config

_MAX_LEARNER_CONFIG_BYTES = 16_384
_IMMUTABLE_FIELDS = ("learner", "learner_config", "seed", "discount")
_MUTABLE_FIELDS = (
    "reward_window_s",
    "default_reward",
    "reward_merge",
    "min_probability",
    "apprentice",
    "missing_rewards",
    "min_confidence",
    "fallback_action",
    "reward_range",
)


def create_agent(spec: AgentSpec) -> Agent:
    """Return an untrained agent with `spec`. Creating its learner validates `learner` and `learner_config`."""
    if not spec.actions and not spec.per_call_actions:
        raise InvalidInput("actions: A new agent needs at least one action, or `per_call_actions`.")
    _check_learner_config_size(spec)
    actions, vector_spec = _merge_actions([], VectorSpec(), spec)
    settings = {field: deepcopy(getattr(spec, field)) for field in (*_IMMUTABLE_FIELDS, *_MUTABLE_FIELDS)}
    agent = Agent(Config(actions=actions, **settings), vector_spec)
    _check_settings(agent.config, agent.learner.reports_confidence)
    return agent


def handle_update(agent: Agent, now: float, spec: AgentSpec) -> tuple[Configured | None, None]:
    """Return the event that merges the fields set in `spec` into `agent` at `now`, or None if nothing changes."""
    _check_immutable_fields(agent, spec)
    actions, vector_spec = _merge_actions(agent.config.actions, agent.vector_spec, spec)
    updates = {field: getattr(spec, field) for field in _MUTABLE_FIELDS if field in spec.model_fields_set}
    config = replace(agent.config, actions=actions, **updates)
    _check_settings(config, agent.learner.reports_confidence)
    return (Configured(now, config, vector_spec) if config != agent.config else None), None


def _check_settings(config: Config, reports_confidence: bool) -> None:
    """Check the settings that depend on each other, once the spec is merged into `config`."""
    if config.min_confidence and not reports_confidence:
        raise InvalidInput(f"min_confidence: It must be 0, because the {config.learner!r} learner has no confidence.")
    if config.min_confidence and not config.fallback_action:
        raise InvalidInput(f"min_confidence: {config.min_confidence:g} is above 0, so it requires a `fallback_action`.")
    if any(entry.action.is_question and entry.action.id == config.fallback_action for entry in config.actions):
        raise InvalidInput(f"fallback_action: {config.fallback_action!r} is a question. It must be an action.")
    if config.default_reward is not None:
        check_reward_range(config.default_reward, config.reward_range, "default_reward:")


def _check_learner_config_size(spec: AgentSpec) -> None:
    try:
        size_bytes = len(msgspec.msgpack.encode(spec.learner_config))
    except OverflowError, UnicodeError:
        raise InvalidInput("learner_config: Integers must fit in 64 bits, and strings must be valid Unicode.") from None
    if size_bytes > _MAX_LEARNER_CONFIG_BYTES:
        raise InvalidInput(f"learner_config: It has {size_bytes:,} bytes; the limit is {_MAX_LEARNER_CONFIG_BYTES:,}.")


def _check_immutable_fields(agent: Agent, spec: AgentSpec) -> None:
    config, fields_set = agent.config, spec.model_fields_set
    if spec.learner not in ("default", config.learner):  # for an existing agent, "default" means its own learner
        validate_config(spec.learner, spec.learner_config)  # an unknown name is invalid input, not a conflict
        raise _create_conflict(f"`learner` is {config.learner!r}")
    # Parsed configs are compared, so that stating an option's default is no change.
    if "learner_config" in fields_set and validate_config(config.learner, spec.learner_config) != agent.learner.config:
        raise _create_conflict(f"`learner_config` is {config.learner_config!r}")
    for field in ("seed", "discount"):
        if field in fields_set and getattr(spec, field) != (stored_value := getattr(config, field)):
            raise _create_conflict(f"`{field}` is {stored_value!r}")


def _merge_actions(
    existing: list[ActionConfig], vector_spec: VectorSpec, spec: AgentSpec
) -> tuple[list[ActionConfig], VectorSpec]:
    id_counts = Counter(action_spec.id for action_spec in (*spec.actions, *spec.questions))
    if duplicate_ids := [id for id, count in id_counts.items() if count > 1]:
        raise InvalidInput(f"Action and question ids must be unique, and these repeat: {format_names(duplicate_ids)}.")
    configs = {config.action.id: config for config in existing}
    for action_specs, is_question in ((spec.actions, False), (spec.questions, True)):
        for action_spec in action_specs:
            id, vector = action_spec.id, None
            if action_spec.vector:
                vector_spec, vector = encode_vector(vector_spec, action_spec.vector, action_spec.vector_model)
            config = configs.get(id) or ActionConfig(Action(id, is_question))
            configs[id] = _update_action(config, Action(id, is_question, vector), action_spec)
    if len(configs) > limits.ACTIONS:
        raise Full(f"An agent may have {limits.ACTIONS:,} actions. Send short-lived actions per request, in `offered`.")
    return list(configs.values()), vector_spec


def _update_action(config: ActionConfig, action: Action, spec: ActionSpec) -> ActionConfig:
    if config.action.is_question != action.is_question:
        raise _create_conflict(f"{action.id!r} is {'a question' if config.action.is_question else 'an action'}")
    description = spec.description or config.description
    is_retired = config.is_retired if spec.retired is None else spec.retired
    if config.is_embedded and description != config.description:  # the embedding is stale
        config = ActionConfig(replace(config.action, vector=None))
    if action.vector and not config.action.vector:
        return ActionConfig(action, description, is_retired, is_embedded=spec.vector_model is not None)
    # Two embeddings of one description can differ slightly. The stored one is kept.
    if action.vector not in (None, config.action.vector) and not (config.is_embedded and spec.vector_model):
        raise _create_conflict(f"{action.id!r} was declared with another vector")
    return replace(config, description=description, is_retired=is_retired)


def _create_conflict(current_state: str) -> Conflict:
    return Conflict(f"In this agent {current_state}. A change would invalidate what it learned: create a new agent.")
