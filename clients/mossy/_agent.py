"""The handle on an agent: a contextual bandit, or a Q-learner if its rewards have a next state."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from mossy._async import AsyncHandle, make_async, make_threaded, run_in_task
from mossy._logs.exporter import ExportResult, export_log
from mossy._logs.progress import Progress, ignore_progress
from mossy._resource import ResourceHandle
from mossy._write_ids import generate_reward_id
from mossy_core.errors import InvalidInput, check_each
from mossy_core.operations import Services
from mossy_core.schemas.agents import AgentInfo, Decision, DecisionRequest, Experience, Reward, State, Values
from mossy_core.schemas.base import Receipt, parse, parse_each
from mossy_core.schemas.encounters import EncounterRequest
from mossy_core.schemas.insight import EventPage, EventQuery, Explanation, MemoryView, Page
from mossy_server.datasets.image_files import ImageLike, read_image_fields

FilePath = str | PathLike[str]
Stimulus = str | bytes | PathLike[str] | Mapping[str, Any]
StateLike = Mapping[str, Any] | State | None
"""A context: its features (percepts) by name, or a `State`."""


class Agent(ResourceHandle[AgentInfo]):
    """A handle on one agent, as returned by `Client.agent`.

    A context is given as `percepts`, a mapping of feature names to strings, numbers or booleans, with these optional
    state fields as keywords. A `State` holds them all.

    * `vector`, `vector_model`: a dense feature vector, and the name of the model that produced it.
    * `history`: a sequence of `name=value` tokens, oldest first.
    * `allowed`: an action mask, as a list of action ids.
    * `offered`: per-request actions with their own features, which replace the agent's actions.
    """

    def __init__(self, services: Services, name: str) -> None:
        super().__init__(services.agents, name)
        self._services, self._agents = services, services.agents

    def decide(self, /, percepts: StateLike = None, **fields: Any) -> Decision:
        """Choose an action, and record the decision so that it can be rewarded.

        Args:
            percepts: The context's features, or a `State`.
            **fields: The state fields (see `Agent`); `id`, the decision's id and idempotency key; `explore`, False for
                the greedy action; `deferred`, True to learn from the decision only after `activate`; `ranked`, True to
                return every action's propensity.

        Returns:
            The decision. Its `confidence` is the probability that its action is the best. Its `probability` is only the
            propensity with which that action was sampled.
        """
        return self._agents.decide(self.name, [parse(DecisionRequest, _get_state_fields(percepts) | fields)])[0]

    def decide_many(self, /, states: Iterable[StateLike], **fields: Any) -> list[Decision]:
        """Choose an action for each of `states` in one request. The `fields` of `decide` apply to all of them."""
        return self._agents.decide(
            self.name, parse_each(DecisionRequest, [_get_state_fields(state) | fields for state in states])
        )

    def encounter(self, /, text: str | None = None, *, image: ImageLike | None = None, **fields: Any) -> Decision:
        """Choose an action for a raw text or image, whose features the LTM computes.

        Args:
            text: The text, if there is no `image`.
            image: The image, if there is no `text`.
            **fields: `id`, `explore` and `allowed`, as in `decide`; `percepts`, additional features.
        """
        return self.encounter_many([{"text": text, "image": image}], **fields)[0]

    def encounter_many(self, /, texts: Iterable[Stimulus], **fields: Any) -> list[Decision]:
        """Choose an action for each of several texts or images in one request.

        Args:
            texts: Each is a text, an image as bytes or a `Path`, or a mapping with `text` or `image` and its own
                fields.
            **fields: Defaults for every item. See `encounter`.
        """
        if isinstance(texts, str | bytes | PathLike):
            raise InvalidInput(
                f"`texts` must be a list of texts or images, not {type(texts).__name__}. Use `encounter` for one item."
            )
        bodies = check_each(list(texts), lambda stimulus: fields | _build_stimulus_fields(stimulus))
        return self._services.encounters.decide(
            parse_each(EncounterRequest, [body | {"agent": self.name} for body in bodies])
        )

    def decision(self, id: str) -> Decision:
        """Return the recorded decision `id`."""
        return self._agents.get_decision(self.name, id)

    def activate(self, id: str) -> Receipt:
        """Confirm that the action of the `deferred` decision `id` was applied, so that the agent learns from it."""
        return self._agents.activate(self.name, id)

    def reward(self, /, id: str, reward: float, next: StateLike = None, **fields: Any) -> Receipt:
        """Report the reward of a decision.

        Args:
            id: The decision's id.
            reward: The reward. Higher is better.
            next: The next state, or None at a terminal step, which includes every bandit round.
            **fields: `correct_action`, the label if it is known. With `reward_merge="sum"`: `reward_id`, this reward's
                idempotency key, and `final`, True to close the reward window now.
        """
        return self._agents.reward(self.name, [parse(Reward, _build_reward_fields(id, reward, next) | fields)])[0]

    def reward_many(self, rewards: Iterable[tuple[Any, ...] | Reward], *, minibatch: int = 1) -> list[Receipt]:
        """Report several rewards in one request.

        Args:
            rewards: Each is `(id, reward)`, `(id, reward, next)` or a `Reward`.
            minibatch: The number of rewards per update, for learners that support minibatches.
        """
        bodies = [
            _build_reward_fields(*item) if isinstance(item, (tuple, list)) and 2 <= len(item) <= 3 else item
            for item in rewards
        ]
        return self._agents.reward(self.name, parse_each(Reward, bodies), minibatch)

    def learn(
        self, /, percepts: StateLike, action: str, reward: float, next: StateLike = None, **fields: Any
    ) -> Receipt:
        """Learn from one logged interaction, whose action another policy chose.

        Args:
            percepts: The context's features, or a `State`.
            action: The id of the action that was taken.
            reward: Its reward.
            next: The next state, or None at a terminal step.
            **fields: The state fields (see `Agent`); `id`, the idempotency key; `probability`, the action's propensity;
                `correct_action`, the label if it is known.
        """
        feedback = {"action": action, "reward": reward, "next": None if next is None else _get_state_fields(next)}
        return self.learn_many([_get_state_fields(percepts) | fields | feedback])[0]

    def learn_many(self, experiences: Iterable[Mapping[str, Any] | Experience], *, minibatch: int = 1) -> list[Receipt]:
        """Learn from several logged interactions in one request.

        Args:
            experiences: Each is an `Experience`, or a mapping of its fields. See `learn`.
            minibatch: The number of experiences per update, for learners that support minibatches.
        """
        return self._agents.learn(self.name, parse_each(Experience, list(experiences)), minibatch)

    def values(self, /, percepts: StateLike = None, **fields: Any) -> Values:
        """Return the greedy action, its confidence and each action's estimated value, without recording a decision.

        Args:
            percepts: The context's features, or a `State`.
            **fields: The state fields (see `Agent`).
        """
        return self.values_many([percepts], **fields)[0]

    def values_many(self, /, states: Iterable[StateLike], **fields: Any) -> list[Values]:
        """Return `values` for each of `states` in one request. The state `fields` apply to all of them."""
        return self._agents.compute_values(
            self.name, parse_each(State, [_get_state_fields(state) | fields for state in states])
        )

    def explain(self, /, percepts: StateLike = None, **fields: Any) -> Explanation:
        """Return the weights and sample count behind each action's value, and each feature's contribution to it.

        Args:
            percepts: The context's features, or a `State`.
            **fields: The state fields (see `Agent`).
        """
        return self._agents.explain(self.name, parse(State, _get_state_fields(percepts) | fields))

    def memory(self, *, offset: int = 0, limit: int = 100) -> MemoryView:
        """Return weight usage, reward history, and up to `limit` of the observed percepts from index `offset`."""
        return self._agents.view_memory(self.name, parse(Page, {"offset": offset, "limit": limit}))

    def events(self, *, after: int | None = None, limit: int = 100) -> EventPage:
        """Return up to `limit` decisions and updates: those after event number `after`, or by default the latest."""
        return self._agents.list_events(self.name, parse(EventQuery, {"after": after, "limit": limit}))

    def export_log(
        self, path: FilePath, *, format: str | None = None, after: int = 0, progress: Progress = ignore_progress
    ) -> ExportResult:
        """Write the experiences in the agent's event log to a file, with imputed rewards where they apply.

        Args:
            path: The output file.
            format: "csv", "jsonl" or "vw". By default, the extension of `path`.
            after: Export only events whose number is greater than this.
            progress: Called with the last event number read and the latest event number.
        """
        return export_log(self._agents, self.name, Path(path), format, after, progress)

    def fork(self, name: str) -> Agent:
        """Copy this agent to a new, independent agent called `name`, and return the copy."""
        self._agents.restore(name, self.export(), False)
        return Agent(self._services, name)


class AsyncAgent(AsyncHandle[Agent]):
    """`Agent` with awaitable methods."""

    name = property(lambda self: self._handle.name)
    decide = make_async(Agent.decide)
    decide_many = make_async(Agent.decide_many)
    encounter = make_async(Agent.encounter)
    encounter_many = make_async(Agent.encounter_many)
    decision = make_async(Agent.decision)
    activate = make_async(Agent.activate)
    reward = make_async(Agent.reward)
    reward_many = make_async(Agent.reward_many)
    learn = make_async(Agent.learn)
    learn_many = make_async(Agent.learn_many)
    values = make_async(Agent.values)
    values_many = make_async(Agent.values_many)
    explain = make_async(Agent.explain)
    memory = make_async(Agent.memory)
    events = make_async(Agent.events)
    export_log = make_threaded(Agent.export_log)
    info = make_async(Agent.info)
    export = make_async(Agent.export)
    recover = make_async(Agent.recover)
    delete = make_async(Agent.delete)

    async def fork(self, name: str) -> AsyncAgent:
        return AsyncAgent(await run_in_task(self._handle.fork, name))


def _get_state_fields(state: StateLike) -> dict[str, Any]:
    if type(state) is not dict and isinstance(state, State):  # pydantic makes `isinstance` slow
        return state.model_dump(exclude_unset=True)
    return {} if state is None else {"percepts": state}


def _build_stimulus_fields(stimulus: Stimulus) -> dict[str, Any]:
    if not isinstance(stimulus, Mapping):
        stimulus = {"image" if isinstance(stimulus, bytes | PathLike) else "text": stimulus}
    return {**stimulus, **({} if stimulus.get("image") is None else read_image_fields(stimulus["image"]))}


def _build_reward_fields(id: str, reward: float, next: StateLike = None) -> dict[str, Any]:
    next_state = None if next is None else _get_state_fields(next)
    return {"id": id, "reward": reward, "next": next_state, "reward_id": generate_reward_id()}
