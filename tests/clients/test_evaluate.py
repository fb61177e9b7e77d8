"""Off-policy evaluation, on environments whose expected rewards are known."""

import json
import random

import pytest

import mossy
from tests.support.cli import Cli

ACTIONS = ["a", "b", "c"]
REWARD_PROBABILITIES = {"young": {"a": 0.8, "b": 0.3, "c": 0.1}, "old": {"a": 0.2, "b": 0.3, "c": 0.7}}


@pytest.fixture
def write_log(tmp_path):
    def write(policy, count=1_500, seed=0, **fields):
        rng, rows = random.Random(seed), []
        for _ in range(count):
            probabilities = policy(age := rng.choice(list(REWARD_PROBABILITIES)))
            [action] = rng.choices(list(probabilities), list(probabilities.values()))
            row = {"percepts": {"age": age}, "allowed": ACTIONS, "action": action, "probability": probabilities[action]}
            rows.append(row | {"reward": float(rng.random() < REWARD_PROBABILITIES[age][action])} | fields)
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return path

    return write


def get_skewed_policy(age):
    return {"a": 0.2, "b": 0.6, "c": 0.2}


def compute_true_value(client, path):
    """Return the expected reward of the learner's policy, averaged over the log's events."""
    agent, expected_rewards = client.agent("truth", ACTIONS), []
    for row in map(json.loads, path.read_text().splitlines()):
        probabilities = agent.decide(row["percepts"], ranked=True).probabilities
        expected_rewards.append(
            sum(
                probability * REWARD_PROBABILITIES[row["percepts"]["age"]][action]
                for action, probability in probabilities.items()
            )
        )
        agent.learn_many([row])
    agent.delete()
    return sum(expected_rewards) / len(expected_rewards)


def test_confidence_intervals_have_about_their_nominal_coverage(local, write_log):
    covered = []
    for seed in range(20):
        evaluation, true_value = (
            local.evaluate(path := write_log(get_skewed_policy, 600, seed)),
            compute_true_value(local, path),
        )
        covered += [
            estimate.low < true_value < estimate.high
            for estimate in (evaluation.inverse_propensity, evaluation.doubly_robust)
        ]
        assert evaluation.doubly_robust.mean > evaluation.logged.high
    assert sum(covered) >= 35


def test_an_agent_is_evaluated_on_a_copy(client, write_log):
    client.import_log("live", write_log(get_skewed_policy, seed=1))
    before = client.agent("live").info()
    assert client.evaluate(write_log(get_skewed_policy), agent="live").doubly_robust.mean == pytest.approx(
        0.72, abs=0.08
    )
    assert client.agent("live").info() == before


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lambda age: {"b": 1.0}, {}, "never tried anything else"),
        (lambda age: {"a": 1.0} if age == "old" else get_skewed_policy(age), {}, "never tried anything else"),
        (lambda age: {"a": 0.5, "b": 0.5}, {}, "never tried 'c'"),
        (get_skewed_policy, {"count": 20}, "too rarely tried"),
        (get_skewed_policy, {"probability": None}, "line 1: It has no `probability`"),
        (get_skewed_policy, {"next": {}}, "line 1: .* not episodes"),
    ],
)
def test_a_log_that_cannot_support_an_estimate_is_rejected(local, write_log, policy, options, message):
    with pytest.raises(mossy.InvalidInput, match=message):
        local.evaluate(write_log(policy, **options))


def test_missing_support_in_only_some_states_is_detected(local, write_log):
    local.import_log("live", write_log(get_skewed_policy))
    unsupported_log = write_log(lambda age: {"a": 0.5, "b": 0.5} if age == "old" else get_skewed_policy(age), 400)
    with pytest.raises(mossy.InvalidInput, match="In some states this log never tried"):
        local.evaluate(unsupported_log, agent="live")


def test_the_command_prints_both_estimates(tmp_path, write_log):
    output = Cli(tmp_path)("evaluate", write_log(get_skewed_policy), "--learner", "paper")
    assert "paper, by inverse propensity" in output and "paper, doubly robust" in output


@pytest.mark.parametrize("floor", [0.001, 1e-12])
def test_a_log_with_tiny_propensities_gets_a_wide_interval(local, write_log, floor):
    path = write_log(lambda age: {"a": floor, "b": 1 - 2 * floor, "c": floor}, 600)
    evaluation, true_value = local.evaluate(path), compute_true_value(local, path)
    for estimate in (evaluation.inverse_propensity, evaluation.doubly_robust):
        assert 0 <= estimate.low < true_value < estimate.high <= 1


def test_a_huge_importance_weight_does_not_overflow(local, write_log):
    estimate = local.evaluate(write_log(get_skewed_policy, 100, probability=1e-300)).doubly_robust
    assert 0 <= estimate.low < estimate.mean < estimate.high <= 1
