"""A bandit task whose rewards are all drawn in advance, and the loop that runs a policy on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.rewards.features import Percepts, standardize_percepts
from mossy_core.arrays import hash_arrays

_EMBEDDING_VARIANCE = 16  # summed over dimensions; about that of a table's row, so that one grid of ridges suits both


class Catalogue(NamedTuple):
    """The actions of a task that offers different items in each round."""

    items: list[Percepts]
    offered_indices: np.ndarray  # [round, action], into `items`


@dataclass
class Task:
    contexts: list[Percepts]
    expected_rewards: np.ndarray  # [round, action]
    rewards: np.ndarray  # [round, action]; a policy observes only that of its action
    vectors: np.ndarray | None = None  # [round, dimension]
    catalogue: Catalogue | None = None
    zero_interval: int = 1  # rewards of 0 are reported together, once in this many rounds; the others at once

    @cached_property
    def standardized_contexts(self) -> np.ndarray:
        if self.vectors is None:
            return standardize_percepts(self.contexts)
        centered = self.vectors - self.vectors.mean(axis=0, dtype=float)
        return centered * np.sqrt(_EMBEDDING_VARIANCE / centered.var(axis=0).sum())

    @cached_property
    def standardized_rewards(self) -> np.ndarray:
        return (self.rewards - self.rewards.mean()) / (self.rewards.std() or 1)

    @cached_property
    def digest(self) -> str:
        """A hash of everything that determines a peer's regret."""
        arrays = [self.standardized_contexts, self.expected_rewards, self.rewards, np.array([self.zero_interval])]
        if self.catalogue:
            arrays += [standardize_percepts(self.catalogue.items), self.catalogue.offered_indices]
        return hash_arrays({str(index): np.ascontiguousarray(array) for index, array in enumerate(arrays)})


class Policy(Protocol):
    """A policy that was created for one task."""

    def select_action(self, round_index: int) -> tuple[int, Any]:
        """Return an action's index, and a handle with which `learn` joins the reward."""

    def learn(self, handle: Any, round_index: int, action_index: int) -> None:
        """Learn the reward that the action earned in that round."""


def measure_regret(task: Task, policy: Policy) -> float:
    """Return the expected regret of `policy` on `task` over that of a uniform policy: 0 is optimal, and 1 is random."""
    earned, pending_zeros = 0.0, []
    for round_index, rewards in enumerate(task.rewards):
        action_index, handle = policy.select_action(round_index)
        earned += task.expected_rewards[round_index, action_index]
        if rewards[action_index]:
            policy.learn(handle, round_index, action_index)
        else:
            pending_zeros.append((handle, round_index, action_index))
        if (round_index + 1) % task.zero_interval == 0:
            for arguments in pending_zeros:
                policy.learn(*arguments)
            pending_zeros.clear()
    optimal = task.expected_rewards.max(axis=1).sum()
    return float((optimal - earned) / (optimal - task.expected_rewards.mean(axis=1).sum()))
