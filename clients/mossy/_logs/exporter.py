"""Exports the experiences in an agent's event log to a file."""

from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from mossy._logs import vw_log
from mossy._logs.decision_join import JoinedLog, join_decisions
from mossy._logs.formats import get_format
from mossy._logs.progress import Progress
from mossy_core.operations import Agents
from mossy_core.private_files import write_private_file
from mossy_core.schemas.agents import Experience
from mossy_core.schemas.insight import Event, EventQuery

_PAGE_SIZE = 2_000
_FEEDBACK_FIELDS = ("action", "reward", "probability", "next", "correct_action", "abstained")


class ExportResult(NamedTuple):
    experiences: int
    latest: int
    """The event number to pass as `after`, to resume the export."""
    missed: int
    """Events since `after` that were already evicted from the agent's event log."""
    imputed: int
    """Of `experiences`, the decisions that were written with an imputed reward."""
    postponed: int
    """Recent decisions that are left for the next export, because their rewards may still be in transit."""


def export_log(
    agents: Agents, name: str, path: Path, format: str | None, after: int, progress: Progress
) -> ExportResult:
    """Write the experiences of the agent `name` in `agents`, past the event number `after`, to `path`.

    `format` defaults to that of the file's extension, and `progress` receives the events read and their total.
    """
    write, agent = get_format(path, format).write, agents.get(name)
    last_page = agents.list_events(name, EventQuery(limit=1))
    reader = _EventReader(agents, name, after, last_page.latest, progress)
    if last_page.imputed_reward is None:
        log = JoinedLog([event for event in reader if event.reward is not None], reader.after)
    else:
        log = join_decisions(reader, max(after, last_page.latest), last_page.imputed_reward)
    # The VW format cannot mark a fallback action.
    events = [event for event in log.events if not (event.abstained and write is vw_log.write_experiences)]
    default_actions, seen_ids, experiences = [*agent.actions, *agent.questions], set[str | None](), []
    for event in events:
        # A decision and an experience may share an id, but two experiences may not.
        experiences.append(_build_experience(event, None if event.id in seen_ids else event.id, default_actions))
        seen_ids.add(event.id)
    write(text := StringIO(), experiences)
    write_private_file(path, text.getvalue().encode())
    imputed_count = sum(event.kind == "decision" for event in events)
    return ExportResult(len(experiences), log.latest, reader.missed_count, imputed_count, log.postponed_count)


class _EventReader:
    """Iterates over the events past the number `after`, up to `latest` and the rewards of the decisions among them."""

    def __init__(self, agents: Agents, name: str, after: int, latest: int, progress: Progress) -> None:
        self._agents, self._name, self._latest, self._progress = agents, name, latest, progress
        self.after, self.missed_count = after, 0

    def __iter__(self) -> Iterator[Event]:
        end = self._latest
        while self.after < end:
            page = self._agents.list_events(self._name, EventQuery(after=self.after, limit=_PAGE_SIZE))
            if not page.events:
                return
            if self.after < self._latest and page.imputed_reward is not None:
                end = page.latest  # a decision that is not pending on this page has its outcome by then
            self.missed_count += page.events[0].number - self.after - 1
            yield from page.events
            self.after = page.events[-1].number
            self._progress(self.after, end)


def _build_experience(event: Event, id: str | None, default_actions: list[str]) -> Experience:
    # The agent's actions can change, so each exported state lists its action set.
    for state in filter(None, [event.state, event.next]):
        if not state.offered:
            state.allowed = state.allowed or default_actions
    return Experience(**vars(event.state), **{field: getattr(event, field) for field in _FEEDBACK_FIELDS}, id=id)
