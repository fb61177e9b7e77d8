"""Coverage and width of the off-policy intervals, for fixed policies."""

import numpy as np
import pytest

from mossy_stm.agents.off_policy_estimators import WeightedLog, estimate_by_inverse_propensity, estimate_doubly_robust

QUALITIES, POLICY = np.array([0.9, 0.7, 0.4, 0.2]), np.array([0.6, 0.2, 0.1, 0.1])
LOGGING_POLICIES = {"uniform": [0.25] * 4, "skewed": [0.03, 0.07, 0.3, 0.6], "floor": [0.997, 0.001, 0.001, 0.001]}
REWARD_TYPES = {  # the mean of each action, and a sampler
    "clicks": (0.2 * QUALITIES, lambda rng, means: rng.binomial(1, means)),
    "rare clicks": (0.005 * QUALITIES, lambda rng, means: rng.binomial(1, means)),
    "labels": (np.array([0.99, 0.01, 0.01, 0.01]), lambda rng, means: rng.binomial(1, means)),
    "ratings": (1 + 4 * QUALITIES, lambda rng, means: 1 + rng.binomial(4, (means - 1) / 4)),
    "revenue": (QUALITIES, lambda rng, means: rng.binomial(1, means / 10) * 10 * rng.lognormal(-1.125, 1.5, 2_000)),
}


def simulate_log(seed, reward_type, logging_policy="uniform", value_noise=0.0):
    rng, (means, draw_rewards) = np.random.default_rng(seed), REWARD_TYPES[reward_type]
    actions = rng.choice(4, 2_000, p=(propensities := LOGGING_POLICIES[logging_policy]))
    values = means + value_noise * rng.normal(size=(2_000, 4))
    rewards = draw_rewards(rng, means[actions]).astype(float)
    return WeightedLog(rewards, (POLICY / propensities)[actions], values[np.arange(2_000), actions], values @ POLICY)


def estimate_both(log):
    return estimate_by_inverse_propensity(log.rewards, log.weights), estimate_doubly_robust(log)


def get_width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("logging_policy", LOGGING_POLICIES)
@pytest.mark.parametrize("reward_type", REWARD_TYPES)
def test_intervals_cover_the_true_value(reward_type, logging_policy):
    true_value, covered = REWARD_TYPES[reward_type][0] @ POLICY, []
    for seed in range(150):
        estimates = estimate_both(log := simulate_log(seed, reward_type, logging_policy))
        covered.append([each.low <= true_value <= each.high for each in estimates])
        assert all(log.rewards.min() <= each.low <= each.mean <= each.high for each in estimates)
    assert np.mean(covered, axis=0).min() >= 0.9


def test_an_interval_of_many_clicks_is_as_narrow_as_the_normal_one():
    log = simulate_log(0, "clicks")
    normal_width = 2 * 1.96 * np.std(log.weights * log.rewards) / np.sqrt(2_000)
    assert get_width(estimate_both(log)[0]) == pytest.approx(normal_width, rel=0.15)


def test_accurate_values_narrow_the_interval_and_useless_ones_do_not_widen_it():
    ips, doubly_robust = estimate_both(simulate_log(0, "labels"))
    assert get_width(doubly_robust) < 0.6 * get_width(ips)
    for seed in range(20):
        ips, doubly_robust = estimate_both(simulate_log(seed, "rare clicks", value_noise=1))
        assert doubly_robust.mean >= 0 and get_width(doubly_robust) < 1.2 * get_width(ips)


@pytest.mark.parametrize(("reward", "min_reward", "max_reward"), [(0, 0, 1), (1, 0, 1), (-2, -2, 0)])
def test_equal_rewards_have_an_interval(reward, min_reward, max_reward):
    rewards = np.full(100, float(reward))
    for estimate in estimate_both(WeightedLog(rewards, np.ones(100), rewards, rewards)):
        assert min_reward <= estimate.low <= estimate.mean == reward <= estimate.high <= max_reward
        assert 0.02 < get_width(estimate) < 0.1
