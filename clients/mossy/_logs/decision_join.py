"""Joins the decisions in an agent's event log with their rewards, for an export that imputes the missing ones."""

from collections.abc import Iterable
from typing import NamedTuple

from mossy_core.schemas.insight import Event


class JoinedLog(NamedTuple):
    events: list[Event]  # each has a reward, which is imputed if its kind is "decision"
    latest: int  # the event number from which the next export resumes
    postponed_count: int = 0  # of decisions after `latest`


def join_decisions(events: Iterable[Event], latest: int, imputed_reward: float) -> JoinedLog:
    """Return the experiences and decisions among `events`, up to the number `latest`, in the order that they were made.

    A decision with no reward gets `imputed_reward`. The result ends before the first pending decision that is not
    mature, because the rewarded ones after it are a biased sample. So is a reward whose decision is not among
    `events`, and it is skipped: that decision was evicted, or belongs to an earlier export.
    """
    rows: dict[int, Event] = {}  # by the number of the decision or experience
    open_numbers: dict[str | None, int] = {}  # of decisions with no outcome yet, by id
    previous_number = None
    for event in events:
        if previous_number not in (None, event.number - 1):  # evicted during the export, with some rewards
            rows, open_numbers = {number: row for number, row in rows.items() if row.kind == "experience"}, {}
        previous_number = event.number
        if event.kind != "experience" and (number := open_numbers.pop(event.id, None)):
            if event.kind == "never_activated":
                del rows[number]
            elif event.kind == "decision":  # the id expired and was reused, so `pending` describes the later decision
                rows[number].pending = None
            else:
                rows[number] = event
        if event.kind in ("decision", "experience") and event.number <= latest:
            rows[event.number] = event
            if event.kind == "decision":
                open_numbers[event.id] = event.number

    latest = next((number - 1 for number, row in rows.items() if row.pending and not row.pending.is_mature), latest)
    postponed_count = sum(number > latest and row.kind != "experience" for number, row in rows.items())
    joined = [row for number, row in rows.items() if number <= latest and (not row.pending or row.pending.is_active)]
    for row in (row for row in joined if row.reward is None):
        partial_total = row.pending.partial_total if row.pending else None
        row.reward = imputed_reward if partial_total is None else partial_total
    return JoinedLog(joined, latest, postponed_count)
