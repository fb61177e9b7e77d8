"""Checks that each acknowledged write is applied exactly once, with SIGKILL at random times and writers that retry.

python -m benchmarks.crashes --kills 200 --faults 50
"""

import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from threading import Event
from typing import NamedTuple

import typer

import mossy
from benchmarks.failovers import Result, run_faults
from mossy.cli.output import print_table
from mossy_core.schemas.base import Receipt
from tests.support.processes import Mossy, Redis

ACTIONS = ["x", "y", "z"]
WRITER_COUNT = 4


class CrashResult(NamedTuple):
    acknowledged: int
    retried: int
    """Writes that had been committed when their response was lost."""
    lost: int
    doubled: int
    same_digest: bool


def write_until(agent: mossy.Agent, writer_index: int, stop: Event) -> list[Receipt]:
    rng, receipts = random.Random(writer_index), []
    for number in count():
        if stop.is_set():
            return receipts
        percepts, reward = {"writer": writer_index, "n": rng.randrange(20)}, rng.random()
        if writer_index % 2:
            receipts.append(agent.reward(agent.decide(percepts, id=f"{writer_index}-{number}").id, reward))
        else:
            batch = [{"percepts": percepts, "action": action, "reward": reward} for action in ACTIONS]
            receipts += agent.learn_many(batch)
    raise AssertionError


def run_crashes(store: str, kill_count: int, directory: Path) -> CrashResult:
    rng, stop, all_events, last_event_number = random.Random(0), Event(), [], 0
    with ExitStack() as stack:
        processes = [stack.enter_context(Redis(directory))] if store == "redis" else []
        server = stack.enter_context(Mossy(directory, "stm", redis=processes[0].url if processes else ""))
        processes.append(server)
        agent = mossy.connect(server.url, retry_s=120).agent("a", ACTIONS)

        def read_new_events() -> None:
            nonlocal last_event_number
            while events := agent.events(after=last_event_number, limit=10_000).events:
                assert events[0].number == last_event_number + 1
                all_events.extend(events)
                last_event_number = events[-1].number
                if len(events) < 10_000:
                    break

        with ThreadPoolExecutor(WRITER_COUNT) as pool:
            writers = [pool.submit(write_until, agent, writer, stop) for writer in range(WRITER_COUNT)]
            try:
                for _ in range(kill_count):
                    read_new_events()
                    while agent.events(limit=1).latest == last_event_number:  # kill only while writes are in progress
                        assert not any(writer.done() for writer in writers), [writer.exception(0) for writer in writers]
                    time.sleep(rng.uniform(0, 0.4))
                    (process := rng.choice(processes)).kill()
                    process.start()
            finally:
                stop.set()
        receipts = [receipt for writer in writers for receipt in writer.result()]
        read_new_events()
        digest = agent.info().digest

    replayed = mossy.local().agent("a", ACTIONS)
    for event in all_events:  # the learner's state depends on the order of decisions, so they are replayed too
        if event.kind == "decision":
            replayed.decide(event.state.percepts, id=event.id)
        elif event.kind == "reward":
            replayed.reward(event.id, event.reward)
        else:
            replayed.learn(event.state.percepts, event.action, event.reward)
    learned = [event for event in all_events if event.reward is not None]
    acknowledged, applied = Counter(receipt.id for receipt in receipts), Counter(event.id for event in learned)
    return CrashResult(
        acknowledged=len(receipts),
        retried=sum(receipt.duplicate for receipt in receipts),
        lost=(acknowledged - applied).total(),
        doubled=(applied - acknowledged).total(),
        same_digest=replayed.info().digest == digest,
    )


def main(kills: int = 200, faults: int = 50) -> None:
    for store in ("sqlite", "redis"):
        with tempfile.TemporaryDirectory() as directory:
            print_table(f"{kills} kills on {store}", CrashResult._fields, [run_crashes(store, kills, Path(directory))])
    for fault in ("failover", "tail loss"):
        with tempfile.TemporaryDirectory() as directory:
            print_table(f"{fault}, {faults} times", Result._fields, [run_faults(fault, faults, Path(directory))])


if __name__ == "__main__":
    typer.run(main)
