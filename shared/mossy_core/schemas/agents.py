"""Agents: their settings, decisions, rewards and experiences."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    JsonValue,
    StrictBool,
    StrictStr,
    WithJsonSchema,
    model_validator,
)

from mossy_core import limits
from mossy_core.schemas.base import Id, Number, RequestModel, ResponseModel, Seed, Text, Vector, with_example
from mossy_core.schemas.resources import Digest, ResourceInfo

LearnerName = Annotated[Id, Field(description="A name that `GET /v1/learners` lists.")]
RewardMerge = Literal["first", "sum"]
MissingRewards = Literal["auto", "ignore"]

# One error message, instead of one from each member of the union.
_PERCEPT_ERROR = {
    "custom_error_type": "percept",
    "custom_error_message": "A percept is a finite number, true, false, null "
    f"or text of up to {limits.PERCEPT_CHARS} characters",
}
PerceptValue = Annotated[
    Annotated[StrictStr, Field(max_length=limits.PERCEPT_CHARS)] | StrictBool | Annotated[float, Field(strict=True)],
    GetPydanticSchema(lambda source, handler: {**handler(source), **_PERCEPT_ERROR}),
]
Percepts = Annotated[dict[Id, PerceptValue | None], Field(max_length=limits.PERCEPTS_PER_STATE)]
Token = Annotated[str, Field(max_length=limits.PERCEPT_CHARS)]
ActionIds = Annotated[list[Id], Field(min_length=1, max_length=limits.ACTIONS)]


class ActionSpec(RequestModel):
    id: Id
    description: Text | None = None
    vector: Vector | None = None
    vector_model: Id | None = Field(None, description="The model that made `vector` from the description.")
    retired: bool | None = Field(None, description="True stops offering the action; false brings it back.")


def _expand_action_id(action: Any) -> Any:
    return {"id": action} if isinstance(action, str) else action


Actions = Annotated[
    list[Annotated[ActionSpec, BeforeValidator(_expand_action_id, json_schema_input_type=Id | ActionSpec)]],
    Field(max_length=limits.ACTIONS),
]


def _check_bounds_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"Expected [low, high] with low < high, got {list(bounds)}")
    return bounds


# A tuple's own schema has `prefixItems`, which some OpenAPI tools reject.
_PAIR_SCHEMA = WithJsonSchema({"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2})
RewardRange = Annotated[tuple[Number, Number], AfterValidator(_check_bounds_order), _PAIR_SCHEMA]


class AgentSpec(RequestModel):
    """On an agent that exists, a field left out keeps its value."""

    model_config = with_example(actions=["billing", "fraud", "other"])

    actions: Actions = []
    questions: Actions = Field([], description="Actions that only look; each answer is a percept of that name.")
    learner: LearnerName = "default"
    learner_config: dict[str, JsonValue] = Field({}, description="The learner's options. They cannot change later.")
    discount: float = Field(0.9, ge=0, lt=1)
    seed: Seed = 0
    reward_window_s: float = Field(7 * 86_400, gt=0, le=366 * 86_400)
    default_reward: Number | None = Field(None, description="The reward that is learned if none arrives.")
    missing_rewards: MissingRewards = Field("auto", description="`ignore` never imputes a reward that is missing.")
    reward_merge: RewardMerge = Field("first", description="`sum` adds rewards up until the window closes.")
    min_probability: float = Field(0, ge=0, le=0.5, description="Of each allowed action, when exploring.")
    apprentice: bool = Field(False, description="Always choose the first allowed action, and learn from it.")
    per_call_actions: bool = Field(False, description="Actions are `offered` by each call; none is needed here.")
    min_confidence: float = Field(0, ge=0, le=1, description="Abstain if the greedy action's confidence is below this.")
    fallback_action: Id | None = Field(
        None, description="The action of an abstained decision: one of the agent's, or any other id."
    )
    reward_range: RewardRange | None = Field(None, description="`[low, high]`. A reward outside it is rejected.")


class LearnerInfo(ResponseModel):
    name: str
    description: str
    config_schema: dict[str, Any] = Field(description="The JSON Schema of its `learner_config`.")
    error: str | None = Field(None, exclude_if=lambda error: error is None, description="Why it failed to load.")


class ActionInfo(ResponseModel):
    id: str
    is_question: bool
    description: str | None
    has_vector: bool
    retired: bool


class AgentInfo(ResourceInfo):
    actions: list[str]
    questions: list[str]
    retired: list[str]
    descriptions: dict[str, str]
    learner: str
    learner_config: dict[str, Any] = {}
    discount: float
    seed: int
    reward_window_s: float
    default_reward: float | None
    missing_rewards: MissingRewards = "auto"
    imputed_reward: float | None = Field(None, description="What a missing reward is taken for. Null: it is ignored.")
    reward_merge: RewardMerge
    min_probability: float
    apprentice: bool
    min_confidence: float = 0
    fallback_action: str | None = None
    reward_range: Annotated[tuple[float, float], _PAIR_SCHEMA] | None = None
    active_model: str | None = Field(None, description="The model that selects actions, if the learner has several.")
    vector_size: int | None
    vector_model: str | None
    decisions: int
    pending: int = Field(description="Decisions that still wait for a reward.")
    experiences: int = Field(description="How many it has learned from.")
    digest: Digest = ""


class Offer(RequestModel):
    """An action that comes with one call. What is learned about its features carries over to other actions."""

    id: Id
    features: Percepts = Field(default_factory=dict)


def _check_unique_ids(offers: list[Offer]) -> list[Offer]:
    if len({offer.id for offer in offers}) < len(offers):
        raise ValueError("Two actions have one id")
    return offers


Offers = Annotated[list[Offer], Field(min_length=1, max_length=limits.ACTIONS), AfterValidator(_check_unique_ids)]


class State(RequestModel):
    """What is observed at one moment."""

    model_config = with_example(percepts={"channel": "email", "amount": 120.5})

    percepts: Percepts = Field(default_factory=dict, description="In the order seen; null is not observed.")
    history: Annotated[list[Token], Field(max_length=limits.PERCEPTS_PER_STATE)] | None = Field(
        None, description="The exact sequence of `name=value` tokens, where repeats matter."
    )
    vector: Vector | None = None
    vector_model: Id | None = Field(None, description="The model that made `vector`.")
    allowed: ActionIds | None = Field(None, description="The only actions to consider here.")
    offered: Offers | None = Field(None, description="Actions to consider here in place of the agent's own.")


class Perceived(RequestModel):
    """Says that a state is what the LTM made of a stimulus. Encounters and imports of labelled texts set it."""

    digest: Id = Field(description="Tells a retry, since a model may not perceive the same thing twice alike.")
    asked: Annotated[list[Id], Field(max_length=limits.PERCEPTS_PER_STATE)] = Field(
        [], description="The questions that led here, in order. They are learned with the reward."
    )


class Looking(Perceived):
    """A decision to ask a question is answered with no `trace`, and is not kept."""

    rehearsal: bool = Field(False, description="Keep no decision to act either.")


class DecisionRequest(State):
    model_config = with_example(id="ticket-1", percepts={"channel": "email", "amount": 120.5})

    id: Id | None = None
    explore: bool = True
    deferred: bool = Field(False, description="Learn nothing from this decision unless it is activated.")
    ranked: bool = Field(False, description="Also return every action's propensity, in `probabilities`.")
    perceived: Looking | None = None


class Values(ResponseModel):
    action: str = Field(description="The greedy action, even if a decision would abstain.")
    confidence: float | None = Field(
        None, description="The probability that `action` is the best. Null if the learner does not estimate it."
    )
    values: dict[str, float]


class Look(ResponseModel):
    question: str
    answer: PerceptValue


class Decision(ResponseModel):
    id: str
    action: str
    confidence: float | None = Field(
        None,
        description="The probability that `action` is the best; if `abstained`, that the greedy action is. "
        "Null if the learner does not estimate it.",
    )
    explored: bool = Field(False, description="Exploration sampled an action other than the greedy one.")
    abstained: bool = Field(False, description="`action` is the fallback, as `confidence` is below `min_confidence`.")
    probability: float = Field(
        description="The propensity with which `action` was sampled, for off-policy evaluation. "
        "For how likely it is to be right, use `confidence`."
    )
    values: dict[str, float]
    expires_at: datetime
    probabilities: dict[str, float] | None = Field(None, exclude_if=lambda value: value is None)
    trace: list[Look] | None = Field(
        None, exclude_if=lambda value: value is None, description="Of an encounter: what was asked before acting."
    )


class Outcome(RequestModel):
    """What came of an action."""

    reward: Number
    next: State | None = Field(None, description="Leave it out when the episode has ended.")
    correct_action: Id | None = Field(None, description="The one action that was right, if it is known.")

    @model_validator(mode="after")
    def _check_correction_is_terminal(self) -> Self:
        if self.correct_action and self.next:
            raise ValueError("`correct_action` is for a decision that ends its episode. Leave out it or `next`")
        return self


class Reward(Outcome):
    model_config = with_example(id="ticket-1", reward=1.0)

    id: Id = Field(description="The decision's id.")
    reward_id: Id | None = Field(None, description="Tells rewards apart, for an agent that sums them.")
    final: bool = Field(False, description="For an agent that sums: no more will come, so learn now.")


class Experience(Outcome, State):
    """A decision made elsewhere, with its reward."""

    model_config = with_example(percepts={"channel": "chat"}, action="billing", reward=1.0)

    id: Id | None = None
    action: Id
    probability: float | None = Field(None, gt=0, le=1, description="The propensity with which it was sampled.")
    perceived: Perceived | None = None
    abstained: bool = Field(
        False,
        exclude_if=lambda abstained: not abstained,
        description="`action` was a fallback, which need not be an available action.",
    )


class StreamReceipt(ResponseModel):
    accepted: int
    duplicates: int
