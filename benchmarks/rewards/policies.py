"""mossy and its peers. mossy gets a task's raw contexts and rewards, and the peers get standardized ones."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg.blas import dger

import mossy
from benchmarks.learning.policies import VowpalWabbitSampler
from benchmarks.rewards.features import standardize_percepts
from benchmarks.rewards.task import Task


class MossyPolicy:
    """An agent with the default settings, through the SDK."""

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._action_ids = task, [f"action{index}" for index in range(task.rewards.shape[1])]
        spec = {"per_call_actions": True} if task.catalogue else {"actions": self._action_ids}
        self._agent = mossy.local().agent("a", seed=seed, **spec)

    def select_action(self, round_index: int) -> tuple[int, Any]:
        task, action_ids, fields = self._task, self._action_ids, {}
        if task.vectors is not None:
            fields["vector"] = task.vectors[round_index].tolist()
        if task.catalogue:
            items = {
                f"item{index}": task.catalogue.items[index] for index in task.catalogue.offered_indices[round_index]
            }
            action_ids, fields["offered"] = list(items), [{"id": id, "features": items[id]} for id in items]
        decision = self._agent.decide(task.contexts[round_index], **fields)
        return action_ids.index(decision.action), decision.id

    def learn(self, handle: Any, round_index: int, action_index: int) -> None:
        self._agent.reward(handle, float(self._task.rewards[round_index, action_index]))


class VowpalWabbitPolicy:
    """`--cb_explore_adf -q sa` with `options`. An item's id is not crossed with the context, but its features are."""

    def __init__(self, task: Task, seed: int, options: str) -> None:
        self._task, self._sampler = task, VowpalWabbitSampler(options, seed)
        self._action_lines = [f"|a action{index}" for index in range(task.rewards.shape[1])]
        if task.catalogue:
            items = enumerate(standardize_percepts(task.catalogue.items))
            self._action_lines = [f"|a {_format_features(features)} |i item{index}" for index, features in items]

    def select_action(self, round_index: int) -> tuple[int, Any]:
        task, lines = self._task, self._action_lines
        if task.catalogue:
            lines = [lines[index] for index in task.catalogue.offered_indices[round_index]]
        shared_line = f"shared |s {_format_features(task.standardized_contexts[round_index])}"
        return self._sampler.sample_index([shared_line, *lines])

    def learn(self, handle: Any, round_index: int, action_index: int) -> None:
        self._sampler.learn(handle, self._task.standardized_rewards[round_index, action_index])


class LinUcbPolicy:
    """LinUCB (Li et al., 2010, arXiv:1003.0146), with the exploration coefficient `alpha` and the penalty `ridge`.

    It has one ridge regression per action. For a catalogue it has a single one, on the item's id and the outer product
    of context and item features. With `half_life`, an update's weight halves in that many later updates.
    """

    DECAY_INTERVAL = 250  # updates; a decay inverts each matrix twice

    def __init__(self, task: Task, seed: int, alpha: float, ridge: float, half_life: int | None = None) -> None:
        self._task, self._alpha, self._ridge, self._half_life = task, alpha, ridge, half_life
        self._rng, self._update_count = np.random.default_rng(seed), 0
        self._contexts = _add_intercept(task.standardized_contexts)
        if task.catalogue:
            self._items = _add_intercept(standardize_percepts(task.catalogue.items))
            self._item_ids = np.eye(len(self._items))
        model_count, _, dimension = self._build_features(0).shape
        self._a_inverse = np.tile(np.eye(dimension) / ridge, (model_count, 1, 1))
        self._b = np.zeros((model_count, dimension))

    def select_action(self, round_index: int) -> tuple[int, Any]:
        features = self._build_features(round_index)
        gains = features @ self._a_inverse
        bounds = np.vecdot(gains, self._b[:, None]) + self._alpha * np.sqrt(np.vecdot(gains, features))
        index = int(np.argmax(bounds.ravel() + 1e-9 * self._rng.random(bounds.size)))  # breaks ties at random
        model, row = divmod(index, features.shape[1])
        return index, (model, features[model, row])

    def learn(self, handle: Any, round_index: int, action_index: int) -> None:
        model, features = handle
        gain = self._a_inverse[model] @ features
        # Sherman-Morrison. BLAS updates in place only in Fortran order, which the symmetric matrix's transpose has.
        dger(-1 / (1 + gain @ features), gain, gain, a=self._a_inverse[model].T, overwrite_a=True)
        self._b[model] += self._task.standardized_rewards[round_index, action_index] * features
        self._update_count += 1
        if self._half_life and self._update_count % self.DECAY_INTERVAL == 0:
            decay, prior = 0.5 ** (self.DECAY_INTERVAL / self._half_life), self._ridge * np.eye(len(features))
            self._a_inverse[:] = np.linalg.inv(decay * np.linalg.inv(self._a_inverse) + (1 - decay) * prior)
            self._b *= decay

    def _build_features(self, round_index: int) -> np.ndarray:
        """Return [model, action of that model, feature]."""
        context, catalogue = self._contexts[round_index], self._task.catalogue
        if not catalogue:
            return context[None, None].repeat(self._task.rewards.shape[1], axis=0)
        indices = catalogue.offered_indices[round_index]
        crosses = (self._items[indices, :, None] * context).reshape(len(indices), -1)
        return np.hstack([crosses, self._item_ids[indices]])[None]


def _format_features(features: np.ndarray) -> str:
    return " ".join(f"x{index}:{value:.3f}" for index, value in enumerate(features.tolist()) if value)


def _add_intercept(features: np.ndarray) -> np.ndarray:
    return np.column_stack([features, np.ones(len(features))])


_VW_OPTIONS = (
    "--epsilon 0.02",
    "--epsilon 0.1 -l 0.03",
    "--squarecb --gamma_scale 0.5 -l 0.03",
    "--squarecb --gamma_scale 3 -l 0.1",
    "--squarecb --gamma_scale 20 -l 0.03",
    "--squarecb --gamma_scale 20",
)
_LINUCB_OPTIONS = [{"alpha": alpha, "ridge": ridge} for alpha, ridge in product((0.25, 0.75, 2), (2, 20, 200))]
_LINUCB_OPTIONS.append({"alpha": 0.75, "ridge": 20, "half_life": 1_000})

# By peer and setting, a function of a task and a seed that returns the policy.
PEERS = {
    "vw": {options: partial(VowpalWabbitPolicy, options=options) for options in _VW_OPTIONS},
    "linucb": {
        " ".join(f"{name}={value}" for name, value in options.items()): partial(LinUcbPolicy, **options)
        for options in _LINUCB_OPTIONS
    },
}
