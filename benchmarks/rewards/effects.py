"""Random functions of the context, from which the tasks compute each action's expected reward."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.rewards.features import Percepts, compute_z_scores, standardize_percepts

Shape = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Draws a function of a matrix of z-scores, and returns its value for each row."""

_MIN_FEATURE_STD = 0.3  # excludes categories in under 10% of the rows, or in over 90%
_MAX_Z_SCORE = 3


def draw_sparse(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Linear in two features."""
    return rng.choice(features, 2, replace=False, axis=1) @ rng.normal(size=2)


def draw_dense(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Linear in every feature."""
    return features @ rng.normal(size=features.shape[1])


def draw_rules(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sum of four rules, each a conjunction of conditions on two features."""
    conditions = rng.choice(features, 8, replace=False, axis=1) * rng.choice([-1, 1], 8) > 0
    return (conditions[:, :4] & conditions[:, 4:]) @ rng.normal(size=4)


def draw_smooth(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A network with one hidden layer of three tanh units, on every feature."""
    hidden = compute_z_scores(features @ rng.normal(size=(features.shape[1], 3)))
    return np.tanh(1.5 * hidden + rng.normal(size=3)) @ rng.normal(size=3)


class Effects(NamedTuple):
    """An action's effect is an intercept, its own function of the context, and one function that all actions share."""

    shape: Shape
    action_count: int
    context_std: float
    intercept_std: float
    shared_std: float = 0.0

    def draw(self, contexts: list[Percepts], rng: np.random.Generator) -> np.ndarray:
        """Return the effects in each of `contexts`, as [round, action]."""
        features = standardize_percepts(contexts)
        features = compute_z_scores(features[:, features.std(axis=0) >= _MIN_FEATURE_STD])
        features = features.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        own = compute_z_scores(np.column_stack([self.shape(features, rng) for _ in range(self.action_count)]))
        shared = compute_z_scores(draw_smooth(features, rng))[:, None]
        return rng.normal(0, self.intercept_std, self.action_count) + self.context_std * own + self.shared_std * shared
