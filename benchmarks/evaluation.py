"""The coverage and width of the 95% intervals of `mossy evaluate`, by reward type and logging policy.

python -m benchmarks.evaluation [--learner NAME] [--runs N] [--events N] [--pretrained] [--reward-type NAME]
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mossy
from mossy.cli.output import print_table

SEGMENT_COUNT, BATCH_SIZE = 3, 10
LOGGING_POLICIES = ("uniform", "skewed", "adaptive")

type Row = dict[str, Any]


class RewardType(NamedTuple):
    action_count: int
    mean_range: tuple[float, float]
    draw_reward: Callable[[np.random.Generator, float], float]  # from its mean


def draw_click(rng: np.random.Generator, mean: float) -> float:
    return float(rng.random() < mean)


def draw_rating(rng: np.random.Generator, mean: float) -> float:
    return 1.0 + rng.binomial(4, (mean - 1) / 4)


def draw_revenue(rng: np.random.Generator, mean: float) -> float:
    """A purchase has a log-normal amount with a mean of 50."""
    return draw_click(rng, mean / 50) * 50 * rng.lognormal(-(1.5**2) / 2, 1.5)


REWARD_TYPES = {
    "clicks": RewardType(5, (0.03, 0.3), draw_click),
    "rare-clicks": RewardType(20, (0.002, 0.01), draw_click),
    "ratings": RewardType(5, (2, 4.5), draw_rating),
    "revenue": RewardType(5, (1, 6), draw_revenue),
}


class Environment:
    """A mean reward for each segment and action, drawn from `seed`."""

    def __init__(self, reward_type: RewardType, seed: int) -> None:
        self.rng, self.draw_reward = np.random.default_rng(seed), reward_type.draw_reward
        self.actions = [f"action-{index}" for index in range(reward_type.action_count)]
        self.means = self.rng.uniform(*reward_type.mean_range, (SEGMENT_COUNT, len(self.actions)))

    def build_row(self, segment: int, action_index: int, propensity: float) -> Row:
        return {
            "percepts": {"segment": str(segment)},
            "allowed": self.actions,
            "action": self.actions[action_index],
            "probability": propensity,
            "reward": self.draw_reward(self.rng, self.means[segment, action_index]),
        }

    def log_fixed_policy(self, is_skewed: bool, event_count: int) -> list[Row]:
        propensities = np.full(self.means.shape, 1 / len(self.actions))
        if is_skewed:
            propensities = 0.02 * propensities + 0.98 * self.rng.dirichlet([0.5] * len(self.actions), SEGMENT_COUNT)
        segments = self.rng.integers(SEGMENT_COUNT, size=event_count)
        indices = [self.rng.choice(len(self.actions), p=propensities[segment]) for segment in segments]
        return [self.build_row(*pair, propensities[pair]) for pair in zip(segments, indices, strict=True)]

    def log_agent(self, agent: mossy.Agent, event_count: int) -> list[Row]:
        rows: list[Row] = []
        for segments in self.rng.integers(SEGMENT_COUNT, size=(event_count // BATCH_SIZE, BATCH_SIZE)):
            decisions = agent.decide_many([{"segment": str(segment)} for segment in segments])
            for segment, decision in zip(segments, decisions, strict=True):
                rows.append(self.build_row(segment, self.actions.index(decision.action), decision.probability))
            agent.reward_many((each.id, row["reward"]) for each, row in zip(decisions, rows[-BATCH_SIZE:], strict=True))
        return rows

    def compute_true_value(self, agent: mossy.Agent, rows: list[Row]) -> float:
        """Return the expected reward of `agent`, averaged over `rows`, each of which it then learns."""
        total = 0.0
        for row in rows:
            policy = agent.decide(row["percepts"], ranked=True, deferred=True).probabilities
            total += self.means[int(row["percepts"]["segment"])] @ [policy[action] for action in self.actions]
            agent.learn_many([row])
        return total / len(rows)


def simulate_run(environment: Environment, logging_policy: str, options: argparse.Namespace) -> NDArray[np.float64]:
    """Return whether the IPS and DR intervals cover the true value, and their widths over it. NaN if rejected."""
    with mossy.local() as client, tempfile.TemporaryDirectory() as directory:
        if logging_policy == "adaptive":
            logger = client.agent("logger", environment.actions, seed=int(environment.rng.integers(2**31)))
            rows = environment.log_agent(logger, options.events)
        else:
            rows = environment.log_fixed_policy(logging_policy == "skewed", options.events)
        (path := Path(directory) / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        agent = client.agent("evaluated", environment.actions, learner=options.learner)
        if options.pretrained:
            agent.learn_many(environment.log_fixed_policy(False, options.events))
        try:
            evaluation = client.evaluate(path, agent=agent.name)
        except mossy.InvalidInput:
            return np.full(4, np.nan)
        true_value = environment.compute_true_value(agent, rows)
    estimates = evaluation.inverse_propensity, evaluation.doubly_robust
    is_covered = [each.low <= true_value <= each.high for each in estimates]
    return np.array([*is_covered, *((each.high - each.low) / true_value for each in estimates)])


def summarize_runs(runs: list[NDArray[np.float64]]) -> list[str]:
    results = np.array([run for run in runs if not np.isnan(run[0])])
    if not len(results):
        return [str(len(runs)), *"----"]
    coverages, widths = results[:, :2].mean(axis=0), np.median(results[:, 2:], axis=0)
    return [str(len(runs) - len(results)), *map("{:.0%}".format, coverages), *map("{:.2f}".format, widths)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learner", default="default", help="the learner to evaluate; adaptive logs use `default`")
    parser.add_argument("--runs", type=int, default=25, help="per reward type and logging policy")
    parser.add_argument("--events", type=int, default=1_000, help="per log")
    parser.add_argument("--pretrained", action="store_true", help="train the learner on another log first")
    parser.add_argument("--reward-type", action="append", choices=REWARD_TYPES, help="repeatable; by default, all")
    options, table, all_runs = parser.parse_args(), [], []
    for name in options.reward_type or REWARD_TYPES:
        for logging_policy in LOGGING_POLICIES:
            environments = (Environment(REWARD_TYPES[name], seed) for seed in range(options.runs))
            runs = [simulate_run(environment, logging_policy, options) for environment in environments]
            table.append([name, logging_policy, *summarize_runs(runs)])
            all_runs += runs
    print_table(
        f"{options.runs} logs of {options.events:,} events per row. A width is a median, relative to the true value.",
        ["Rewards", "Logging", "Rejected", "IPS coverage", "DR coverage", "IPS width", "DR width"],
        [*table, ["all", "all", *summarize_runs(all_runs)]],
    )


if __name__ == "__main__":
    main()
