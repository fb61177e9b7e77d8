"""`benchmarks/rewards` at a small size."""

import numpy as np
import pytest

from benchmarks.learning.banking import Banking
from benchmarks.learning.policies import Example
from benchmarks.rewards import comparison, generators
from benchmarks.rewards.__main__ import main
from benchmarks.rewards.policies import LinUcbPolicy
from benchmarks.rewards.task import Task, measure_regret


@pytest.fixture
def data_directory(public_data, monkeypatch):
    """Random vectors replace Banking77's embeddings, which take minutes to compute."""
    vectors = np.random.default_rng(0).normal(size=(50, 8))
    examples = [Example({}, str(vector.argmax()), vector) for vector in vectors]
    monkeypatch.setattr(generators, "read_banking", lambda path: Banking(examples, [], {}))
    return public_data("tables").parent


def test_every_task_runs_and_a_rerun_measures_only_mossy(data_directory, tmp_path, capsys, monkeypatch):
    arguments = ["--data", str(data_directory), "--cache", str(tmp_path), "--seeds", "1", "--scale", "0.01"]
    main(arguments)
    expected = capsys.readouterr().out
    assert all(f"| {name} | " in expected for name in [*generators.TASKS, "Geometric mean"])
    assert "Worst task" in expected and "nan" not in expected

    monkeypatch.setattr(comparison, "PEERS", {peer: dict.fromkeys(each) for peer, each in comparison.PEERS.items()})
    main(arguments)
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("name", generators.TASKS)
def test_rewards_are_unbiased_samples_of_the_expected_rewards(data_directory, name):
    task = generators.generate_task(name, data_directory, seed=0, scale=0.3)
    errors = (task.rewards - task.expected_rewards).ravel()
    assert abs(errors.mean()) <= 4 * errors.std() / np.sqrt(errors.size)
    assert task.digest != generators.generate_task(name, data_directory, seed=1, scale=0.3).digest


class AlternatingPolicy:
    def __init__(self):
        self.learned_rounds = []

    def select_action(self, round_index):
        return round_index % 2, None

    def learn(self, handle, round_index, action_index):
        self.learned_rounds.append(round_index)


def test_zeros_arrive_in_batches_and_a_uniform_policy_has_a_regret_of_one():
    rewards, policy = np.tile([0.0, 1.0], (8, 1)), AlternatingPolicy()
    assert measure_regret(Task([{}] * 8, rewards, rewards, zero_interval=4), policy) == 1
    assert policy.learned_rounds == [1, 3, 0, 2, 5, 7, 4, 6]


def test_linucb_learns_a_linear_rule_and_follows_a_change_only_with_a_half_life():
    numbers = np.random.default_rng(0).normal(size=3_000)
    rewards = np.outer(numbers, [1, -1])
    rewards[1_500:] *= -1
    task = Task([{"number": number} for number in numbers], rewards, rewards)
    stationary, forgetting = (measure_regret(task, LinUcbPolicy(task, 0, 0.5, 1, each)) for each in (None, 100))
    assert forgetting < 0.3 < stationary
