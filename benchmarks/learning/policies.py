"""Bandit policies behind one interface: mossy through its SDK, and the baselines."""

import random
from typing import Any, NamedTuple, Protocol

import numpy as np

import mossy

ActionVectors = dict[str, np.ndarray]


class Example(NamedTuple):
    percepts: dict[str, Any]
    label: str
    vector: np.ndarray | None = None


class Policy(Protocol):
    def sample_action(self, example: Example) -> tuple[str, Any]:
        """Return an action for `example`, and a handle with which `learn` joins the reward."""

    def learn(self, handle: Any, reward: float) -> None: ...

    def get_greedy_action(self, example: Example, allowed: list[str] | None = None) -> str: ...


class MossyPolicy:
    def __init__(self, actions: list[str], seed: int, vectors: ActionVectors | None = None, **settings: Any) -> None:
        specs = [{"id": action, "vector": vectors[action].tolist()} if vectors else action for action in actions]
        self.agent = mossy.local().agent("a", specs, seed=seed, **settings)

    def sample_action(self, example: Example) -> tuple[str, Any]:
        decision = self.agent.decide(example.percepts, vector=_convert_to_list(example.vector))
        return decision.action, decision.id

    def learn(self, handle: Any, reward: float) -> None:
        self.agent.reward(handle, reward)

    def get_greedy_action(self, example: Example, allowed: list[str] | None = None) -> str:
        return self.agent.values(example.percepts, vector=_convert_to_list(example.vector), allowed=allowed).action


class VowpalWabbitSampler:
    """Samples from and trains `--cb_explore_adf -q sa` with `options`."""

    def __init__(self, options: str, seed: int) -> None:
        import vowpalwabbit

        self._vw = vowpalwabbit.Workspace(f"--cb_explore_adf -q sa --quiet -b 20 {options}")
        self._rng = random.Random(seed)

    def sample_index(self, lines: list[str]) -> tuple[int, Any]:
        """Return an action's index and a handle for `learn`. `lines` are the shared line, then one per action."""
        probabilities = self._vw.predict(lines)
        [index] = self._rng.choices(range(len(probabilities)), probabilities)
        return index, (lines, index + 1, probabilities[index])

    def learn(self, handle: Any, reward: float) -> None:
        lines, index, propensity = handle
        self._vw.learn([*lines[:index], f"0:{-reward}:{propensity} {lines[index]}", *lines[index + 1 :]])


class VowpalWabbitPolicy(VowpalWabbitSampler):
    DEFAULT_OPTIONS, TUNED_OPTIONS = "--epsilon 0.05", "--squarecb --gamma_scale 100 --cubic ssa"

    def __init__(
        self, actions: list[str], seed: int, vectors: ActionVectors | None = None, options: str = DEFAULT_OPTIONS
    ) -> None:
        super().__init__(options, seed)
        self._actions, self._vectors = actions, vectors

    def sample_action(self, example: Example) -> tuple[str, Any]:
        index, handle = self.sample_index(self._format_example(example, self._actions))
        return self._actions[index], handle

    def get_greedy_action(self, example: Example, allowed: list[str] | None = None) -> str:
        actions = allowed or self._actions
        return actions[np.argmax(self._vw.predict(self._format_example(example, actions)))]

    def _format_example(self, example: Example, actions: list[str]) -> list[str]:
        features = [f"{name}{'=' if isinstance(v, str) else ':'}{v}" for name, v in example.percepts.items()]
        features += [f"v{index}:{value:.4f}" for index, value in enumerate(_convert_to_list(example.vector) or ())]
        lines = ["shared |s " + " ".join(features)]
        for action in actions:
            similarity = f" |n like:{self._vectors[action] @ example.vector:.4f}" if self._vectors else ""
            lines.append(f"|a {action}{similarity}")
        return lines


class OneHotLinUCB:
    """LinUCB with one ridge regression per action, on one-hot percepts. It shares no code with mossy's `linucb`."""

    DIMENSION, ALPHA = 128, 0.5

    def __init__(self, actions: list[str], seed: int) -> None:
        self._actions, self._feature_indices = actions, {}
        self._a_inverse = np.tile(np.eye(self.DIMENSION), (len(actions), 1, 1))
        self._b = np.zeros((len(actions), self.DIMENSION))

    def sample_action(self, example: Example, alpha: float = ALPHA) -> tuple[str, Any]:
        active = [
            self._feature_indices.setdefault(pair, len(self._feature_indices)) for pair in example.percepts.items()
        ]
        gains = self._a_inverse[:, active].sum(axis=1)
        index = np.argmax((gains * self._b).sum(axis=1) + alpha * np.sqrt(gains[:, active].sum(axis=1)))
        return self._actions[index], (index, active)

    def learn(self, handle: Any, reward: float) -> None:
        index, active = handle
        gain = self._a_inverse[index, active].sum(axis=0)
        self._a_inverse[index] -= np.outer(gain, gain) / (1 + gain[active].sum())
        self._b[index, active] += reward

    def get_greedy_action(self, example: Example, allowed: list[str] | None = None) -> str:
        return self.sample_action(example, alpha=0)[0]


def _convert_to_list(vector: np.ndarray | None) -> list[float] | None:
    return None if vector is None else vector.tolist()
