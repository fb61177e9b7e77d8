"""An agent's storage format: its config, its decisions and interactions, and its journal events.

Each struct is stored as an array, so a new field goes last and has a default. An event starts with its tag.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from mossy_core.schemas.agents import MissingRewards, RewardMerge
from mossy_core.tokens import Percept
from mossy_stm.learners.protocol import Action, Observation

ActionSetKey = bytes | tuple[Action, ...]
"""A compact action set: uint16 indices into `Config.actions`, or the actions that a request offered."""


class Record(Struct, array_like=True, gc=False):
    pass


class ActionConfig(Record):
    action: Action
    description: str | None = None
    is_retired: bool = False
    is_embedded: bool = False  # `action.vector` is the embedding of `description`


class Config(Record):
    learner: str
    seed: int
    discount: Annotated[float, Meta(ge=0, lt=1)]
    actions: list[ActionConfig]  # append-only, so that stored indices stay valid
    reward_window_s: float
    default_reward: float | None
    reward_merge: RewardMerge
    min_probability: float
    apprentice: bool
    learner_config: dict[str, Any] = {}
    missing_rewards: MissingRewards = "auto"
    min_confidence: float = 0.0
    fallback_action: str | None = None
    reward_range: tuple[float, float] | None = None


class VectorSpec(Record):
    """The dimension and the embedding model of an agent's vectors. Each is None until a vector sets it."""

    size: int | None = None
    model: str | None = None


class ContextRecord(Record):
    observation: Observation
    action_set_key: ActionSetKey


class InteractionRecord(Record):
    """A context, the action taken in it, and the feedback. The journal and the event log both store it."""

    id: str | None
    context: ContextRecord
    action_index: int | None  # into the context's action set; None for a fallback action that is not in it
    propensity: float | None
    reward: float | None = None  # None only in the event log's entries that are not learned
    next_context: ContextRecord | None = None
    correct_action: str | None = None
    asked_questions: tuple[str, ...] = ()  # of an encounter, in order
    fallback_action: str | None = None  # the action taken, if the decision abstained


class DecisionRecord(Record):
    """A decision and the state of its reward join, stored until its id expires."""

    sequence: int  # how many decisions preceded it
    fingerprint: int  # of the request; 0 if that had no id
    expires_at: float  # the end of its reward window
    action_set_key: ActionSetKey
    action_index: int | None  # None for a fallback action that is not in the action set
    propensity: float
    values: bytes  # float64, one per action
    observation: Observation | None  # None once the join is finalized
    sums_rewards: bool
    is_active: bool  # False while a deferred decision awaits activation
    probabilities: list[float] | None  # one per action, if the request was `ranked`
    is_expired: bool = False
    has_final_reward: bool = False
    reward_fingerprints: dict[str, int] = {}  # by reward id
    total_reward: float = 0.0
    next_context: ContextRecord | None = None
    correct_action: str | None = None
    trace: dict[str, Percept] | None = None  # an encounter's answers, by question
    confidence: float | None = None
    is_explored: bool = False
    fallback_action: str | None = None  # the action taken, if the decision abstained


class RewardRecord(Record):
    decision_id: str
    reward_id: str  # empty unless the decision sums rewards
    fingerprint: int
    reward: float
    next_context: ContextRecord | None
    is_final: bool
    correct_action: str | None = None


class Event(Struct, array_like=True, gc=False):
    at: float  # Unix time


class Configured(Event, tag="Configured"):
    config: Config
    vector_spec: VectorSpec


class Decided(Event, tag="Decided"):
    decisions: dict[str, DecisionRecord]  # by id
    vector_spec: VectorSpec


class Rewarded(Event, tag="Rewarded"):
    rewards: list[RewardRecord]
    minibatch_size: int
    vector_spec: VectorSpec


class Experienced(Event, tag="Experienced"):
    interactions: list[InteractionRecord]
    fingerprints: dict[str, int]  # by experience id
    minibatch_size: int
    vector_spec: VectorSpec


class Activated(Event, tag="Activated"):
    decision_id: str


class TimePassed(Event, tag="TimePassed"):
    """Closes the reward windows that ended by `at`: the first `limit` of them, or all if that is None."""

    limit: int | None = None


AgentEvent = Configured | Decided | Rewarded | Experienced | Activated | TimePassed
