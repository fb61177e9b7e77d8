"""The default learner on the rewards that real systems send, through the SDK. `benchmarks/rewards` measures regret."""

import random
from collections import deque

import numpy as np
import pytest

SEGMENTS = ["north", "south", "east"]


def run_segments(agent, round_count, report, rng, batch_size=10):
    """Decide for random segments, and send the rewards that `report(segment, decision)` lists. Return the accuracy."""
    is_best = []
    for _ in range(round_count // batch_size):
        segments = rng.choices(SEGMENTS, k=batch_size)
        pairs = list(zip(segments, agent.decide_many([{"segment": segment} for segment in segments]), strict=True))
        if rewards := [reward for segment, decision in pairs for reward in report(segment, decision)]:
            agent.reward_many(rewards)
        is_best += [decision.action == segment for segment, decision in pairs]
    return np.mean(is_best[-round_count // 4 :])


def draw_click(rng, segment, decision):
    return float(rng.random() < (0.2 if decision.action == segment else 0.07))


def test_a_caller_who_reports_only_clicks_gets_click_rates(local):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    accuracy = run_segments(agent, 4_000, lambda s, d: [(d.id, 1)] if draw_click(rng, s, d) else [], rng)
    assert accuracy > 0.9 and agent.info().active_model == "glm"
    assert agent.values({"segment": "east"}).values["east"] == pytest.approx(0.2, abs=0.04)


def test_zeros_that_arrive_long_after_the_clicks_do_no_harm(local):
    agent, rng, late = local.agent("a", SEGMENTS), random.Random(0), deque()

    def report(segment, decision):
        is_click = draw_click(rng, segment, decision)
        late.append([] if is_click else [(decision.id, 0)])
        return [(decision.id, 1)] * int(is_click) + (late.popleft() if len(late) > 1_500 else [])

    assert run_segments(agent, 4_000, report, rng) > 0.9
    assert agent.values({"segment": "east"}).values["east"] == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("low", [0, -1])
def test_thumbs_on_a_few_decisions_are_not_diluted_by_the_rest(local, low):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    accuracy = run_segments(
        agent, 3_000, lambda s, d: [(d.id, 1 if d.action == s else low)] * (rng.random() < 0.05), rng
    )
    assert accuracy > 0.97 and agent.values({"segment": "east"}).values["east"] > 0.9


def test_the_highest_mean_revenue_wins_over_the_highest_conversion_rate(local):
    agent, rng = local.agent("a", ["cheap", "premium"]), random.Random(0)
    offers = {"cheap": (0.3, 10), "premium": (0.1, 80)}
    for _ in range(400):
        decisions = agent.decide_many([{}] * 10)
        draws = [(each.id, *offers[each.action]) for each in decisions]
        agent.reward_many([(id, (rng.random() < rate) * rng.expovariate(1 / mean)) for id, rate, mean in draws])
    assert agent.values().action == "premium" and agent.values().values["premium"] == pytest.approx(8, rel=0.25)


def test_a_rare_large_reward_counts_in_full(local):
    agent, rng = local.agent("a", ["steady", "jackpot"]), random.Random(0)
    rewards = {"steady": lambda n: rng.gauss(2, 0.5), "jackpot": lambda n: 500 if n % 100 == 50 else rng.gauss(1, 0.5)}
    agent.learn_many({"action": action, "reward": draw(n)} for n in range(1_500) for action, draw in rewards.items())
    assert agent.values().values == pytest.approx({"steady": 2, "jackpot": 6}, rel=0.25)


@pytest.mark.parametrize(("position", "outlier"), [(0, 1e9), (40, -1e7), (700, 1e12)])
def test_one_outlier_among_ratings_does_not_set_a_value(local, position, outlier):
    agent, rng, steps = local.agent("a", SEGMENTS), random.Random(0), iter(range(10_000))

    def report(segment, decision):
        return [(decision.id, outlier if next(steps) == position else rng.gauss(3 + (decision.action == segment), 1))]

    assert run_segments(agent, 1_600, report, rng) > 0.9
    assert agent.values({"segment": "east"}).values["east"] == pytest.approx(4, abs=0.4)


@pytest.mark.parametrize("seed", range(3))
def test_an_action_that_improves_while_another_leads_is_found(local, seed):
    agent, rng, means = local.agent("a", list("abcd"), seed=seed), random.Random(seed), {"a": 4, "b": 2, "c": 2, "d": 3}
    for batch in range(300):
        means["b"] = 2 if batch < 50 else 5
        decisions = agent.decide_many([{}] * 20)
        agent.reward_many([(each.id, rng.gauss(means[each.action], 1)) for each in decisions])
    assert agent.values().action == "b"


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("is_binary", [True, False])
def test_a_log_sorted_by_reward_gives_the_values_of_a_shuffled_one(local, direction, is_binary):
    rng, rows = random.Random(0), []
    for segment, action in ((rng.choice(SEGMENTS), rng.choice(SEGMENTS)) for _ in range(2_000)):
        score = rng.gauss(action == segment, 1)
        rows.append(
            {"percepts": {"segment": segment}, "action": action, "reward": int(score > 1) if is_binary else score}
        )
    shuffled, ordered = local.agent("shuffled", SEGMENTS), local.agent("sorted", SEGMENTS)
    shuffled.learn_many(rows)
    ordered.learn_many(sorted(rows, key=lambda row: direction * row["reward"]))
    for percepts in ({"segment": segment} for segment in SEGMENTS):
        assert ordered.values(percepts).values == pytest.approx(shuffled.values(percepts).values, abs=0.1)


def test_two_valued_rewards_that_are_not_labels_get_their_true_rates(local):
    agent, rng = local.agent("a", ["old", "new"]), random.Random(0)
    rates = {("phone", "old"): 0.2, ("phone", "new"): 0.35, ("desk", "old"): 0.7, ("desk", "new"): 0.85}
    pairs = rng.choices(list(rates), [1, 4, 4, 1], k=3_000)  # overall, "old" has the higher mean reward
    agent.learn_many(
        {"percepts": {"device": d}, "action": a, "reward": int(rng.random() < rates[d, a])} for d, a in pairs
    )
    for (device, action), rate in rates.items():
        assert agent.values({"device": device}).values[action] == pytest.approx(rate, abs=0.06)


@pytest.mark.parametrize("rewards", [(1, 2, 3), (-5, 0, 5), (0.001, 0.003, 0.002), (100, 0, 7)])
def test_one_example_of_each_action_in_each_context_gives_their_order(local, rewards):
    agent, orders = local.agent("a", SEGMENTS), {"u": rewards, "v": rewards[::-1]}
    for context, ordered in orders.items():
        for action, reward in zip(SEGMENTS, ordered, strict=True):
            agent.learn({"context": context}, action, reward)
    for context, ordered in orders.items():
        assert (
            np.argsort(list(agent.values({"context": context}).values.values())).tolist()
            == np.argsort(ordered).tolist()
        )


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_sure_agent_gives_every_action_a_probability_and_explores_in_under_one_percent(local, noise):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    run_segments(agent, 2_000, lambda s, d: [(d.id, (d.action == s) + noise * rng.gauss(0, 1))], rng)
    for segment in SEGMENTS:
        decision = agent.decide({"segment": segment}, ranked=True)
        assert min(decision.probabilities.values()) >= 0.0005 and decision.probabilities[segment] > 0.99
        assert agent.values({"segment": segment}).confidence > 0.95


@pytest.mark.parametrize("anomaly", [{"reward": 5}, {"reward": 1, "next": {"segment": "east"}}], ids=["5", "next"])
def test_one_anomaly_does_not_change_the_active_model_for_long(local, anomaly):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    run_segments(agent, 500, lambda s, d: [(d.id, d.action == s)], rng)
    assert agent.info().active_model == "classification"
    agent.reward(agent.decide({"segment": "east"}).id, **anomaly)
    assert run_segments(agent, 100, lambda s, d: [(d.id, d.action == s)], rng) > 0.95
    assert agent.info().active_model == "classification"


def test_confidence_is_the_chance_of_being_correct_when_irrelevant_percepts_make_the_glm_decide(local):
    agent, rng, outcomes = local.agent("a", ["low", "high"]), random.Random(0), []
    for _ in range(1_200):
        percepts = {f"p{index}": rng.gauss(0, 1) for index in range(30)}
        decision = agent.decide(percepts)
        is_correct = (decision.action == "high") == (percepts["p0"] + rng.gauss(0, 0.6) > 0)
        agent.reward(decision.id, is_correct)
        outcomes.append((decision.confidence, is_correct))
    confidence, accuracy = np.mean(outcomes[-600:], axis=0)
    assert agent.info().active_model == "glm" and accuracy > 0.77 and confidence == pytest.approx(accuracy, abs=0.04)


def test_graded_rewards_on_embeddings(local):
    rng, agent, regrets = np.random.default_rng(0), local.agent("a", ["small", "large"]), []
    topics, qualities = rng.normal(size=(10, 96)), np.column_stack([np.linspace(0.2, 0.9, 10), np.full(10, 0.55)])
    for topic in rng.integers(10, size=1_000):
        decision = agent.decide(vector=(topics[topic] + rng.normal(size=96)).tolist())
        quality = qualities[topic, int(decision.action == "large")]
        agent.reward(decision.id, quality + rng.normal(0, 0.2))
        regrets.append(qualities[topic].max() - quality)
    assert np.mean(regrets[-300:]) < 0.02  # a uniform policy has 0.097


def test_a_caller_who_starts_to_report_misses_keeps_the_earlier_ones(local):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    run_segments(agent, 3_000, lambda s, d: [(d.id, 1)] if draw_click(rng, s, d) else [], rng)
    run_segments(agent, 60, lambda s, d: [(d.id, draw_click(rng, s, d))], rng, batch_size=1)
    assert agent.info().imputed_reward is None
    assert agent.values({"segment": "east"}).values["east"] == pytest.approx(0.2, abs=0.05)


def test_labels_beside_graded_rewards_keep_the_scale_of_the_rewards(local):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    for step, segment in enumerate(rng.choices(SEGMENTS, k=600)):
        action = rng.choice(SEGMENTS)
        reward = rng.gauss(4 if action == segment else 2, 0.5)
        agent.learn({"segment": segment}, action, reward, correct_action=segment if step >= 300 else None)
    assert agent.values({"segment": "east"}).values == pytest.approx({"north": 2, "south": 2, "east": 4}, abs=0.4)


def test_a_small_sorted_log_does_not_displace_a_trained_model(local):
    agent, rng = local.agent("a", SEGMENTS), random.Random(0)
    run_segments(agent, 500, lambda s, d: [(d.id, d.action == s)], rng)
    pairs = [("east", "east")] * 200 + [("east", "north")] * 200
    agent.learn_many({"percepts": {"segment": s}, "action": a, "reward": int(a == s)} for s, a in pairs)
    assert agent.info().active_model == "classification"
