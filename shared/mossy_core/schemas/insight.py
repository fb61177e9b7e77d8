"""Responses of an agent's read-only queries, and of off-policy evaluation."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from mossy_core.schemas.agents import State
from mossy_core.schemas.base import RequestModel, ResponseModel
from mossy_core.tokens import Percept

EventKind = Literal["decision", "reward", "default_reward", "experience", "never_activated"]


class Support(ResponseModel):
    value: float
    cells: list[int] = Field(description="Those that hold the value. The dense learner has none.")
    experience: int | None = Field(
        description="About how many updates on this action, in states like this, it has had."
    )


class Influence(ResponseModel):
    name: str
    value: Percept
    effects: dict[str, float] = Field(description="Each action's value, less its value without this percept.")


class Explanation(ResponseModel):
    action: str
    actions: dict[str, Support]
    percepts: list[Influence] = Field(description="Those that moved the best action's value most come first.")


class Page(RequestModel):
    offset: int = Field(0, ge=0, le=2**53)
    limit: int = Field(100, ge=1, le=10_000)


class Cell(ResponseModel):
    cell: int
    writes: int
    value: float


class Span(ResponseModel):
    experiences: int = Field(description="The count at the end of the span.")
    mean_reward: float


class MemoryView(ResponseModel):
    cells: int
    cells_used: int
    occupancy: float
    write_quantiles: list[float] = Field(description="Over the used cells: 0%, 10% ... 100%.")
    value_quantiles: list[float]
    busiest_cells: list[Cell] = Field(description="One page.")
    percept_names: int
    percepts: dict[str, int] = Field(description="One page: how many states had each, commonest first.")
    rewards: list[Span]


class EventQuery(RequestModel):
    after: int | None = Field(None, ge=0, le=2**53, description="An event's number. Without it, the latest.")
    limit: int = Field(100, ge=1, le=10_000)


class PendingReward(ResponseModel):
    """The state of a decision that still accepts rewards."""

    is_mature: bool = Field(description="Nearly all rewards arrive before a decision is this old.")
    is_active: bool = Field(description="False for a deferred decision that has not been activated.")
    partial_total: float | None = Field(description="Of its rewards so far, if it has any.")


class Event(ResponseModel):
    number: int
    at: datetime
    kind: EventKind
    id: str | None
    state: State
    action: str
    probability: float | None = Field(description="The propensity with which `action` was sampled.")
    abstained: bool = False
    reward: float | None
    correct_action: str | None = None
    next: State | None
    pending: PendingReward | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Of a pending decision, if the page has an `imputed_reward`.",
    )


class EventPage(ResponseModel):
    events: list[Event]
    dropped: int = Field(description="How many of the oldest events are no longer kept.")
    latest: int = Field(description="The number of the newest event.")
    imputed_reward: float | None = Field(None, description="What an export gives a mature decision with no reward.")


class Estimate(ResponseModel):
    """A mean reward, with its 95% interval."""

    mean: float
    low: float
    high: float


class Evaluation(ResponseModel):
    learner: str
    events: int
    effective_events: float = Field(description="How many of the learner's own decisions the log is worth.")
    logged: Estimate
    inverse_propensity: Estimate
    doubly_robust: Estimate
