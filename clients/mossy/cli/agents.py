"""`mossy agent` and `mossy encounter`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from mossy.cli.options import (
    NEGATIVE_NUMBERS,
    After,
    Data,
    Id,
    Json,
    Limit,
    Replace,
    Url,
    drop_unset,
    parse_json_argument,
)
from mossy.cli.output import print_json, print_resources
from mossy.cli.target import open_client
from mossy_core.private_files import write_private_file

app = typer.Typer(name="agent", help="Create, query and train agents (contextual bandits).")

Percepts = Annotated[str, typer.Argument(help='The features, as a JSON object such as \'{"channel": "email"}\'.')]
Allowed = Annotated[list[str] | None, typer.Option(help="Restrict the choice to this action. Repeatable.")]
Next = Annotated[str | None, typer.Option(help="The next state's percepts as JSON. Omit at a terminal step.")]
CorrectAction = Annotated[str | None, typer.Option(help="The label: the one correct action, if known.")]
Explore = Annotated[bool, typer.Option(help="Sample from the exploration policy, or take the greedy action.")]


class NullableSetting(StrEnum):
    DEFAULT_REWARD = "default-reward"
    FALLBACK_ACTION = "fallback-action"
    REWARD_RANGE = "reward-range"


@app.command("create")
def create_agent(
    name: str,
    actions: Annotated[list[str] | None, typer.Argument(help="The ids of the actions to add.")] = None,
    question: Annotated[list[str] | None, typer.Option(help="A feature-acquisition action. Repeatable.")] = None,
    describe: Annotated[list[str] | None, typer.Option(help="An action as ID=DESCRIPTION. Repeatable.")] = None,
    retire: Annotated[
        list[str] | None, typer.Option(help="Remove this action from the action set. Repeatable.")
    ] = None,
    learner: str | None = None,
    learner_config: Annotated[str | None, typer.Option(help="The learner's options, as a JSON object.")] = None,
    seed: int | None = None,
    discount: Annotated[float | None, typer.Option(help="The discount factor of the next state's value.")] = None,
    reward_window_s: Annotated[float | None, typer.Option(help="Seconds for which a decision accepts rewards.")] = None,
    default_reward: Annotated[float | None, typer.Option(help="The reward if none arrives in the window.")] = None,
    missing_rewards: Annotated[str | None, typer.Option(help="Impute missing rewards: auto or ignore.")] = None,
    reward_merge: Annotated[str | None, typer.Option(help="How to combine a decision's rewards: first or sum.")] = None,
    min_probability: Annotated[float | None, typer.Option(help="The exploration floor of each action.")] = None,
    apprentice: Annotated[bool | None, typer.Option(help="Always choose the first allowed action.")] = None,
    per_call_actions: Annotated[bool | None, typer.Option(help="Each request supplies its own actions.")] = None,
    min_confidence: Annotated[float | None, typer.Option(help="Abstain below this confidence, from 0 to 1.")] = None,
    fallback_action: Annotated[str | None, typer.Option(help="The action of an abstained decision.")] = None,
    reward_range: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Reject a reward outside this range.")
    ] = None,
    unset: Annotated[list[NullableSetting] | None, typer.Option(help="Set this setting to null. Repeatable.")] = None,
    url: Url = None,
    data: Data = None,
) -> None:
    """Create or update an agent."""
    spec = drop_unset(
        questions=question,
        learner=learner,
        learner_config=None if learner_config is None else parse_json_argument(learner_config, "--learner-config"),
        seed=seed,
        discount=discount,
        reward_window_s=reward_window_s,
        default_reward=default_reward,
        missing_rewards=missing_rewards,
        reward_merge=reward_merge,
        min_probability=min_probability,
        apprentice=apprentice,
        per_call_actions=per_call_actions,
        min_confidence=min_confidence,
        fallback_action=fallback_action,
        reward_range=reward_range,
    )
    spec |= {setting.name.lower(): None for setting in unset or ()}
    actions_by_id: dict[str, dict[str, Any]] = {id: {"id": id} for id in actions or ()}
    for id, _, description in (entry.partition("=") for entry in describe or ()):
        actions_by_id[id] = {"id": id, "description": description}
    retired = [{"id": id, "retired": True} for id in retire or ()]
    with open_client(url, data) as client:
        print_json(client.agent(name, [*actions_by_id.values(), *retired], **spec).info())


@app.command("list")
def list_agents(
    after: After = None, limit: Limit = None, url: Url = None, data: Data = None, json: Json = False
) -> None:
    """List the agents."""
    with open_client(url, data) as client:
        agents = client.agents(after=after, limit=limit)
    if json:
        print_json(agents)
    else:
        print_resources(
            agents,
            ["Agent", "Learner", "Actions", "Experiences", "Pending"],
            lambda info: (info.name, info.learner, len(info.actions), info.experiences, info.pending),
        )


@app.command("learners")
def list_learners(url: Url = None, data: Data = None) -> None:
    """Print each learner's name, description and config schema."""
    with open_client(url, data) as client:
        print_json(client.learners())


@app.command("show")
def show_agent(name: str, url: Url = None, data: Data = None) -> None:
    """Print an agent's settings, active model, counts and digest."""
    with open_client(url, data) as client:
        print_json(client.agent(name).info())


@app.command("decide")
def choose_action(
    name: str,
    percepts: Percepts,
    allowed: Allowed = None,
    explore: Explore = True,
    id: Id = None,
    url: Url = None,
    data: Data = None,
) -> None:
    """Choose an action for a context, and record the decision.

    `confidence` is the probability that the action is the best. `probability` is its sampling propensity.
    """
    with open_client(url, data) as client:
        print_json(
            client.agent(name).decide(_parse_percepts(percepts), **drop_unset(allowed=allowed, explore=explore, id=id))
        )


def run_encounter(
    name: str,
    text: Annotated[str | None, typer.Argument(help="The text, or - for standard input.")] = None,
    image: Annotated[Path | None, typer.Option(help="An image file, instead of a text.")] = None,
    percepts: Annotated[str | None, typer.Option(help="Additional features, as a JSON object.")] = None,
    allowed: Allowed = None,
    explore: Explore = True,
    id: Id = None,
    url: Url = None,
    data: Data = None,
) -> None:
    """Choose an agent's action for a raw text or image.

    `confidence` is the probability that the action is the best. `probability` is its sampling propensity.
    """
    fields = drop_unset(percepts=_parse_percepts(percepts), allowed=allowed, explore=explore, id=id)
    with open_client(url, data) as client:
        print_json(client.agent(name).encounter(sys.stdin.read() if text == "-" else text, image=image, **fields))


@app.command("reward", context_settings=NEGATIVE_NUMBERS)
def report_reward(
    name: str,
    id: str,
    reward: float,
    next: Next = None,
    correct_action: CorrectAction = None,
    reward_id: Annotated[str | None, typer.Option(help="The idempotency key, for an agent that sums rewards.")] = None,
    url: Url = None,
    data: Data = None,
) -> None:
    """Report a decision's reward."""
    with open_client(url, data) as client:
        fields = drop_unset(correct_action=correct_action, reward_id=reward_id)
        print_json(client.agent(name).reward(id, reward, _parse_percepts(next), **fields))


@app.command("learn", context_settings=NEGATIVE_NUMBERS)
def learn_experience(
    name: str,
    percepts: Percepts,
    action: str,
    reward: float,
    next: Next = None,
    correct_action: CorrectAction = None,
    id: Id = None,
    url: Url = None,
    data: Data = None,
) -> None:
    """Learn from one logged interaction, whose action another policy chose."""
    with open_client(url, data) as client:
        fields = drop_unset(id=id, correct_action=correct_action)
        print_json(client.agent(name).learn(_parse_percepts(percepts), action, reward, _parse_percepts(next), **fields))


@app.command("values")
def show_values(name: str, percepts: Percepts, allowed: Allowed = None, url: Url = None, data: Data = None) -> None:
    """Print the greedy action, its confidence and each action's value, without recording a decision."""
    with open_client(url, data) as client:
        print_json(client.agent(name).values(_parse_percepts(percepts), **drop_unset(allowed=allowed)))


@app.command("explain")
def explain_values(name: str, percepts: Percepts, url: Url = None, data: Data = None) -> None:
    """Print the weights and samples behind each value, and each percept's contribution."""
    with open_client(url, data) as client:
        print_json(client.agent(name).explain(_parse_percepts(percepts)))


@app.command("memory")
def show_memory(name: str, offset: int = 0, limit: int = 20, url: Url = None, data: Data = None) -> None:
    """Print weight usage, observed percepts and reward history."""
    with open_client(url, data) as client:
        print_json(client.agent(name).memory(offset=offset, limit=limit))


@app.command("events")
def list_events(name: str, after: int | None = None, limit: int = 20, url: Url = None, data: Data = None) -> None:
    """Print the latest decisions and updates."""
    with open_client(url, data) as client:
        print_json(client.agent(name).events(after=after, limit=limit))


@app.command("save")
def save_agent(name: str, file: Path, url: Url = None, data: Data = None) -> None:
    """Write an agent's snapshot to a file."""
    with open_client(url, data) as client:
        write_private_file(file, client.agent(name).export())


@app.command("load")
def load_agent(name: str, file: Path, replace: Replace = False, url: Url = None, data: Data = None) -> None:
    """Restore an agent from a snapshot file."""
    with open_client(url, data) as client:
        print_json(client.restore_agent(name, file.read_bytes(), replace=replace).info())


@app.command("fork")
def fork_agent(name: str, copy: str, url: Url = None, data: Data = None) -> None:
    """Copy an agent under a new name."""
    with open_client(url, data) as client:
        print_json(client.agent(name).fork(copy).info())


@app.command("recover")
def recover_agent(name: str, url: Url = None, data: Data = None) -> None:
    """Roll a corrupt agent back to its last valid state."""
    with open_client(url, data) as client:
        print_json(client.agent(name).recover())


@app.command("delete")
def delete_agent(name: str, url: Url = None, data: Data = None) -> None:
    """Delete an agent and its learned state."""
    with open_client(url, data) as client:
        client.agent(name).delete()


def _parse_percepts(percepts: str | None) -> Any:
    return None if percepts is None else parse_json_argument(percepts, "percepts")
