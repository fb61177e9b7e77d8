"""The plugin interface: the `Learner` base class, and the types of its inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct
from pydantic import BaseModel, ConfigDict

from mossy_core.arrays import Arrays, copy_arrays
from mossy_core.tokens import Percept
from mossy_stm.array_types import FloatArray, Int64Array


class Observation(Struct, array_like=True, gc=False):
    """The features of a context. Journals store its fields by position, so a new field goes last."""

    percepts: dict[str, Percept]
    history: list[str] | None = None  # tokens, oldest first
    vector: bytes | None = None  # little-endian float32


class Action(Struct, array_like=True, frozen=True, gc=False):
    """An action and its features. Journals store its fields by position, so a new field goes last."""

    id: str
    is_question: bool = False  # a feature-acquisition action
    vector: bytes | None = None  # little-endian float32
    features: tuple[tuple[str, Percept], ...] = ()


class ActionSet(Struct, frozen=True, cache_hash=True, gc=False):
    """The actions available in a context. An action's index varies between sets, so identify it by its fields."""

    actions: tuple[Action, ...]
    nbytes: int = 0  # approximate size, for caches that use this set as a key
    has_questions: bool = False


class Context(Struct, gc=False):
    """The input of one decision."""

    observation: Observation
    action_set: ActionSet


class Interaction(Struct, gc=False):
    """One decision and its feedback. Both indices refer to `context.action_set.actions`."""

    context: Context
    action_index: int
    reward: float
    next_context: Context | None = None  # None at a terminal step, which includes every bandit round
    correct_index: int | None = None  # the label: the one correct action, if the caller knows it
    propensity: float | None = None  # the probability with which the action was chosen, if it was logged
    sequence: int | None = None  # how many of the agent's decisions preceded this one; None for a logged interaction
    # Only a learner with `accepts_imputed_rewards` gets an interaction with either of these set.
    is_imputed: bool = False  # no reward has arrived yet, and `reward` is what that silence probably means
    replaced_reward: float | None = None  # the imputed reward of the same `sequence`, which this one replaces


class Prediction(Struct, gc=False):
    """A learner's output for one context. The lists are in the order of its action set."""

    values: list[float]  # estimated returns, in the units of the rewards
    probabilities: list[float]  # of the exploration policy; the agent samples from them and logs the propensity
    greedy_index: int  # the action to take without exploration
    confidences: list[float] | None = None  # the calibrated probability that each action is the best


class ActionSupport(NamedTuple):
    """The evidence behind one action's value."""

    weight_indices: list[int]  # into the learner's `WeightSummary`
    sample_count: int | None  # of similar interactions, or None if the learner does not count them


class WeightSummary(NamedTuple):
    """A learner's weights and how often each was updated, as two flat arrays of equal length."""

    weights: FloatArray
    update_counts: Int64Array


class LearnerConfig(BaseModel):
    """A learner with no options. A subclass declares each option as a field with a default and a description."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Learner[Config: LearnerConfig](ABC):
    """An online learner. A subclass implements `predict`, `learn` and `get_state`.

    Its state must be a pure function of `seed`, `discount`, `config` and the sequence of interactions, because
    recovery and replicas rebuild it by replaying them. `discount` weighs the value of a `next_context`.
    """

    version: ClassVar[int] = 1
    """Increase it when the same interactions would give a different state. `load_state` must read earlier ones."""

    masks_answered_questions: ClassVar[bool] = False
    """Whether the agent removes a question from the action set when the observation already has its answer."""

    reports_confidence: ClassVar[bool] = False
    """Whether every prediction has `confidences`. An agent's `min_confidence` requires it."""

    accepts_imputed_rewards: ClassVar[bool] = False
    """Whether it can learn an imputed reward, and later replace or discard it."""

    min_crosses_per_action: ClassVar[int] = 16
    """The least that one action or action feature counts towards the work limits. A cross stands for about 0.3 µs."""

    def __init__(self, seed: int, discount: float, config: Config) -> None:
        self.seed, self.discount, self.config = seed, discount, config

    @abstractmethod
    def predict(self, contexts: Sequence[Context]) -> list[Prediction]:
        """Return one prediction for each of `contexts`, without changing the state."""

    @abstractmethod
    def learn(self, interactions: Sequence[Interaction]) -> None:
        """Update the state from `interactions`, in order. It must not raise: they are already in the journal."""

    @abstractmethod
    def get_state(self) -> Arrays:
        """Return everything that was learned, as named numeric arrays of bounded size."""

    def load_state(self, arrays: Arrays) -> None:
        """Restore a new learner from the `arrays` of `get_state`, or raise `InvalidInput` if they are invalid.

        The default copies into the arrays that `get_state` returns. Override it if those are copies or change shape.
        """
        copy_arrays(self.get_state(), arrays)

    def learn_in_minibatches(self, interactions: Sequence[Interaction], minibatch_size: int) -> None:
        """Learn `interactions` with one update per `minibatch_size` of them. The default ignores the size."""
        self.learn(interactions)

    def discard_imputed_rewards(self) -> None:  # noqa: B027
        """Unlearn every imputed reward that has not been replaced. The default has none."""

    def get_active_model(self) -> str | None:
        """Return the name of the model that selects actions now, if the learner has several."""
        return None

    def summarize_weights(self) -> WeightSummary:
        """Return the weights that the agent's memory view shows. The default has none."""
        return WeightSummary(np.zeros(0), np.zeros(0, np.int64))

    def get_support(self, context: Context) -> list[ActionSupport]:
        """Return the evidence behind each action's value in `context`, for explanations. The default has none."""
        return [ActionSupport([], None) for _ in context.action_set.actions]


class LearnerSpec(NamedTuple):
    """The object that an entry point in the group `mossy.learners` refers to."""

    description: str
    learner_class: type[Learner[Any]] | str  # or its "module:name", imported only when a learner is created
    config_class: type[LearnerConfig] = LearnerConfig


def drop_missing(percepts: dict[str, Percept | None]) -> dict[str, Percept]:
    """Return a copy of `percepts` without the None values, which mean "not observed"."""
    if None in percepts.values():
        return {name: value for name, value in percepts.items() if value is not None}
    return percepts.copy()  # type: ignore[return-value]


def expand_labels(interactions: Iterable[Interaction]) -> Iterator[Interaction]:
    """Yield `interactions` for a learner that uses only rewards.

    A label that differs from the taken action adds a terminal interaction, with reward `max(reward + 1, 1)`.
    """
    for interaction in interactions:
        yield interaction
        if interaction.correct_index is not None and interaction.correct_index != interaction.action_index:
            yield Interaction(interaction.context, interaction.correct_index, max(interaction.reward + 1, 1))
