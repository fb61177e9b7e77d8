"""`mossy import`, `mossy export` and `mossy evaluate`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from mossy.cli.options import Data, Json, Url
from mossy.cli.output import create_progress_bar, print_json, print_note, print_table, print_text
from mossy.cli.target import open_client, open_stateless_client
from mossy_core.errors import InvalidInput
from mossy_core.private_files import find_descriptor

Format = Annotated[Literal["csv", "jsonl", "vw"] | None, typer.Option(show_default="the file's extension")]


def import_log(
    agent: str,
    file: Path,
    format: Format = None,
    add_actions: Annotated[bool, typer.Option(help="Add the file's unknown actions to the agent.")] = False,
    url: Url = None,
    data: Data = None,
) -> None:
    """Train an agent on a log, or on a file of text,label rows. The agent is created if it does not exist."""
    with open_client(url, data) as client, _show_progress("Importing") as progress:
        receipt = client.import_log(agent, file, format=format, add_actions=add_actions, progress=progress)
    print_text(f"Learned {receipt.accepted:,} experiences, and skipped {receipt.duplicates:,} duplicates.")


def export_log(
    agent: str,
    file: Path,
    format: Format = None,
    after: Annotated[int, typer.Option(min=0, help="Export only events after this event number.")] = 0,
    url: Url = None,
    data: Data = None,
) -> None:
    """Write the experiences in an agent's event log to a file."""
    with open_client(url, data) as client, _show_progress("Exporting") as progress:
        result = client.agent(agent).export_log(file, format=format, after=after, progress=progress)
    report = print_note if find_descriptor(file) == 1 else print_text  # standard output then holds only the log
    imputed = f", {result.imputed:,} of them with an imputed reward" if result.imputed else ""
    report(f"Wrote {result.experiences:,} experiences to {file}{imputed}. To resume, pass --after {result.latest}.")
    if result.postponed:
        print_note(f"{result.postponed:,} recent decisions are left for the next export, as rewards may still arrive.")
    if result.missed:
        print_note(
            f"{result.missed:,} older events were evicted from the agent's log. Export more often to avoid gaps."
        )


def evaluate_log(
    file: Path,
    learner: Annotated[
        str | None, typer.Option(help="The learner to evaluate, untrained.", show_default="default")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Evaluate a copy of this agent instead.")] = None,
    format: Format = None,
    url: Url = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Estimate a learner's mean reward from a log (off-policy evaluation)."""
    if agent and learner:
        raise InvalidInput(f"--learner {learner} and --agent {agent} are mutually exclusive.")
    with (
        open_client(url, data) if agent else open_stateless_client(None) as client,
        _show_progress("Replaying") as progress,
    ):
        evaluation = client.evaluate(file, learner=learner or "default", agent=agent, format=format, progress=progress)
    if json:
        print_json(evaluation)
        return
    estimates = {
        "Logging policy": evaluation.logged,
        f"{evaluation.learner}, by inverse propensity": evaluation.inverse_propensity,
        f"{evaluation.learner}, doubly robust": evaluation.doubly_robust,
    }
    print_table(
        f"Mean reward over {evaluation.events:,} events. Effective sample size: {evaluation.effective_events:,.0f}.",
        ["", "Estimate", "95% CI low", "95% CI high"],
        [
            (label, *(f"{number:.4g}" for number in (estimate.mean, estimate.low, estimate.high)))
            for label, estimate in estimates.items()
        ],
    )


@contextmanager
def _show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    with create_progress_bar() as bar:
        task = bar.add_task(label, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)
