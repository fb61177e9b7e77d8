"""Azure Personalizer's Rank, Reward and Activate. Its clients take an agent's URL as their endpoint."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import ConfigDict, Field, PlainValidator
from pydantic.alias_generators import to_camel

from mossy_core import limits
from mossy_core.errors import Conflict, Expired, InvalidInput
from mossy_core.ids import generate_id
from mossy_core.operations import Agents
from mossy_core.schemas.agents import AgentSpec, DecisionRequest, Reward
from mossy_core.schemas.base import Id, Name, Number, RequestModel, parse, with_example
from mossy_core.web.json_decoding import LazyArray, LazyObject
from mossy_core.web.paths import format_text_parameter
from mossy_stm.persistence.repository import ResourceNotFound

_DEFAULT_SPEC = AgentSpec(per_call_actions=True, reward_window_s=600, default_reward=0)  # Personalizer's defaults
_MAX_DEPTH = 16


def _flatten_features(features: Any) -> dict[str, Any]:
    """Runs as the validator, so that a large value is rejected at its first excess leaf and never fully decoded."""
    if not isinstance(features, (list, LazyArray)):
        raise ValueError("Input should be a valid list")
    percepts: dict[str, Any] = {}
    for index, feature in enumerate(features):
        if not isinstance(feature, Mapping):
            raise ValueError(f"Element {index} should be a valid dictionary")
        for name, value in _iterate_leaves("", feature, 0):
            name = f"{index}.{name}" if name in percepts else name
            if len(name) > limits.ID_CHARS:  # such as a URL among tags
                name = f"{name[:200]}~{sha256(name.encode(errors='replace')).hexdigest()[:16]}"
            percepts[name] = value
            if len(percepts) > limits.PERCEPTS_PER_STATE:
                raise ValueError(f"Features may have at most {limits.PERCEPTS_PER_STATE} values")
    return percepts


def _iterate_leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Nested names are joined with dots. A list of strings is a set of tags; any other list is keyed by index."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"Features may be nested {_MAX_DEPTH} deep")
    children: Iterable[tuple[Any, Any]]
    if isinstance(value, (list, LazyArray)):
        is_tags = all(isinstance(element, str) for element in value)
        children = dict.fromkeys(value, True).items() if is_tags else enumerate(value)
    elif isinstance(value, (dict, LazyObject)):  # Personalizer ignores keys that start with an underscore
        children = ((key, value[key]) for key in value if not key.startswith("_"))
    else:
        yield path, value
        return
    for key, child in children:
        yield from _iterate_leaves(f"{path}.{key}" if path else str(key), child, depth + 1)


Features = Annotated[Any, PlainValidator(_flatten_features, json_schema_input_type=list[dict[str, Any]])]


class _Body(RequestModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class RankableAction(_Body):
    id: Id
    features: Features = []


class RankRequest(_Body):
    model_config = with_example(
        contextFeatures=[{"user": {"device": "mobile"}}],
        actions=[{"id": "pasta", "features": [{"cuisine": "italian"}]}, {"id": "salad", "features": []}],
    )

    context_features: Features | None = None
    actions: Annotated[list[RankableAction], Field(min_length=1, max_length=limits.ACTIONS)]
    excluded_actions: list[Id] | None = None
    event_id: Annotated[str, Field(max_length=limits.ID_CHARS)] | None = None
    defer_activation: bool | None = None


class RankedAction(_Body):
    id: str
    probability: float


class RankResponse(_Body):
    ranking: list[RankedAction]
    event_id: str
    reward_action_id: str


class RewardRequest(_Body):
    model_config = with_example(value=1.0)

    value: Number


def add_personalizer_routes(router: APIRouter, agents: Agents) -> None:
    """Add the routes to the agents' `router`, served by `agents`."""

    def rank(name: Name, body: RankRequest) -> RankResponse:
        """Makes the agent if it does not exist."""
        request = _build_decision_request(body)
        try:
            [decision] = agents.decide(name, [request])
        except ResourceNotFound:
            agents.put(name, _DEFAULT_SPEC)
            [decision] = agents.decide(name, [request])
        probabilities, values = decision.probabilities or {}, decision.values
        order = sorted(probabilities, key=lambda id: (id != decision.action, -probabilities[id], -values.get(id, 0)))
        order += [action.id for action in body.actions if action.id not in probabilities]
        ranking = [RankedAction(id=id, probability=probabilities.get(id, 0)) for id in order]
        return RankResponse(ranking=ranking, event_id=decision.id, reward_action_id=decision.action)

    def reward(name: Name, id: str, body: RewardRequest) -> None:
        """As in Personalizer, a reward that is late, or second where the first counts, is dropped."""
        with suppress(Expired, Conflict):
            agents.reward(name, [parse(Reward, {"id": id, "reward": body.value, "reward_id": generate_id()})])

    def activate(name: Name, id: str) -> None:
        with suppress(Expired):
            agents.activate(name, id)

    # Microsoft's later clients make the same calls under a preview's name; Python's has the version in the query.
    for version in ("/v1.0", "/v1.1-preview.1", "/v1.1-preview.3", ""):
        prefix = f"/{{name}}/personalizer{version}"
        post = partial(router.post, tags=["personalizer"], include_in_schema=version == "/v1.0")
        post(f"{prefix}/rank", status_code=201)(rank)
        post(f"{prefix}/events/{format_text_parameter('id')}/reward", status_code=204)(reward)
        post(f"{prefix}/events/{format_text_parameter('id')}/activate", status_code=204)(activate)


def _build_decision_request(body: RankRequest) -> DecisionRequest:
    excluded = set(body.excluded_actions or ())
    offered = [
        {"id": action.id, "features": action.features or {}} for action in body.actions if action.id not in excluded
    ]
    if not offered:
        raise InvalidInput("excludedActions: Every action is excluded. Leave one to choose.")
    fields = {"percepts": body.context_features or {}, "offered": offered, "id": body.event_id or None}
    return parse(DecisionRequest, fields | {"deferred": bool(body.defer_activation), "ranked": True})
