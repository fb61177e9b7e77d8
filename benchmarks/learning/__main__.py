"""Compares the default learner with its baselines: `python -m benchmarks.learning --data DIRECTORY [TASK]...`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.learning import control, episodes, streams
from benchmarks.learning.ablations import ABLATIONS
from benchmarks.learning.banking import compare_feedback_types, read_banking
from benchmarks.learning.confidence import measure_confidence
from benchmarks.learning.policies import Example, MossyPolicy, OneHotLinUCB, VowpalWabbitPolicy
from benchmarks.learning.streams import PolicyFactory, count_mistakes

BASELINES = {
    "vw": VowpalWabbitPolicy,
    "vw-tuned": partial(VowpalWabbitPolicy, options=VowpalWabbitPolicy.TUNED_OPTIONS),
    "linucb": OneHotLinUCB,
}
# This LinUCB supports only categories, and a vector has too many cubic terms for the tuned VW.
UNSUPPORTED_TASKS = {"linucb": ("scales", "ids", "banking", "groups"), "vw-tuned": ("banking", "groups")}


def build_bandit_tasks(data_directory: Path) -> dict[str, Callable[[PolicyFactory, int], Any]]:
    """Return the tasks that any policy can run, as functions of its factory and a seed."""

    def load_table(name: str) -> list[Example]:
        return streams.read_table(data_directory / "tables" / f"{name}.csv")

    def build_table_task(
        name: str, create_reward: Callable = lambda seed: streams.compute_binary_reward, delay: int = 0
    ) -> Callable:
        return lambda factory, seed: count_mistakes(factory, seed, load_table(name), create_reward(seed), delay)

    banking = data_directory / "banking77"
    return {
        **{name: build_table_task(name) for name in ("mushroom", "car", "nursery")},
        "scales": lambda factory, seed: count_mistakes(factory, seed, streams.generate_numeric_examples(seed)),
        "interactions": lambda factory, seed: count_mistakes(
            factory, seed, streams.generate_xor_examples(streams.ROUND_COUNT, seed)
        ),
        "flipped": build_table_task("nursery", partial(streams.create_flipped_reward, 0.1)),
        "blurred": build_table_task("nursery", partial(streams.create_gaussian_reward, 0.5)),
        "late": build_table_task("nursery", delay=100),
        "ids": streams.count_mistakes_on_ids,
        "clicks": lambda factory, seed: streams.measure_click_regret(factory, seed, 0.05),
        "changed": lambda factory, seed: streams.measure_drift_recovery(factory, seed, load_table("nursery")),
        "banking": lambda factory, seed: streams.measure_shuffled_stream(factory, seed, *read_banking(banking)),
        "groups": lambda factory, seed: streams.measure_class_incremental(factory, seed, *read_banking(banking)),
    }


def build_mossy_tasks(data_directory: Path, settings: dict[str, Any]) -> dict[str, Callable[[int], Any]]:
    """Return the tasks that only mossy can run, as functions of a seed. Its agents get `settings`."""
    garden = data_directory / "garden" / "scenarios.csv"
    load_banking = partial(read_banking, data_directory / "banking77")
    styles = ("rules", "arbitrary", "parity")
    return {
        "garden": partial(episodes.measure_few_shot, garden, **settings),
        "birds": partial(episodes.measure_zero_shot, garden, **settings),
        **{style: partial(episodes.measure_normalized_return, style=style, **settings) for style in styles},
        **{name: partial(control.measure_mean_return, name, **settings) for name in control.EPISODE_COUNTS},
        "taught": lambda seed: compare_feedback_types(load_banking(), seed, **settings),
        "confidence": lambda seed: measure_confidence(load_banking(), seed, has_labels=False, **settings),
        "confidence-labels": lambda seed: measure_confidence(load_banking(), seed, has_labels=True, **settings),
    }


def report_task(label: str, task: Callable[[int], Any], seeds: range) -> None:
    start = time.perf_counter()
    metrics = np.array([np.atleast_1d(task(seed)) for seed in seeds])
    summary = "   ".join(f"{column.mean():.4g} ± {column.std():.2g}" for column in metrics.T)
    print(f"{label:24}{summary}   ({len(seeds)} seeds, {time.perf_counter() - start:.0f} s)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="by default, all")
    parser.add_argument("--data", type=Path, required=True, help="the directory with garden/, tables/ and banking77/")
    parser.add_argument("--policies", "--players", type=lambda names: names.split(","), default=["mossy", *BASELINES])
    parser.add_argument("--seeds", type=int, help="by default, 3 for bandit tasks and 8 for the rest")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--without", choices=ABLATIONS, help="a component of the default learner to disable")
    options = parser.parse_args()

    def get_seeds(default_count: int) -> range:
        return range(options.first_seed, options.first_seed + (options.seeds or default_count))

    settings = {"learner_config": ABLATIONS[options.without]} if options.without else {}
    factories = {"mossy": partial(MossyPolicy, **settings), **BASELINES}
    bandit_tasks, mossy_tasks = build_bandit_tasks(options.data), build_mossy_tasks(options.data, settings)
    for name in options.tasks or [*bandit_tasks, *mossy_tasks]:
        if name in mossy_tasks:
            report_task(name, mossy_tasks[name], get_seeds(8))
            continue
        for policy in options.policies:
            if name not in UNSUPPORTED_TASKS.get(policy, ()):
                report_task(f"{name}, {policy}", partial(bandit_tasks[name], factories[policy]), get_seeds(3))


if __name__ == "__main__":
    main()
