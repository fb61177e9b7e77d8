"""Imputation of missing rewards: when it applies, and what the learner receives."""

import msgspec
import pytest

import mossy
from mossy_stm.agents.agent import Agent
from tests.support.cli import Cli
from tests.support.counting_learner import NOT_IMPUTED, register_counting_learner
from tests.support.feedback import Simulation, report_clicks, report_late_value, report_sparsely


@pytest.fixture(autouse=True)
def counting_learner(monkeypatch):
    register_counting_learner(monkeypatch)


def draw_amount(rng):
    return round(rng.lognormvariate(3, 1), 2)


def draw_exponential_delay(rng):
    return int(rng.expovariate(1 / 20))


INFORMATIVE_CALLERS = {
    "clicks": (report_clicks, 0),
    "rare clicks": (report_sparsely(lambda rng: 1, 0.005), 0),
    "frequent clicks": (report_sparsely(lambda rng: 1, 0.7), 0),
    "clicks with a fixed delay": (report_sparsely(lambda rng: 1, 0.1, lambda rng: 30), 0),
    "clicks with a random delay": (report_sparsely(lambda rng: 1, 0.1, draw_exponential_delay), 0),
    "clicks and purchases": (report_sparsely(lambda rng: rng.choice([1, 1, 1, 5])), 0),
    "amounts": (report_sparsely(draw_amount), 0),
    "prices": (report_sparsely(lambda rng: rng.choice([0.99, 2.99, 4.99])), 0),
    "complaints": (report_sparsely(lambda rng: -1), 0),
    "late zeros": (report_late_value(0), 0),
    "amounts and late zeros": (report_late_value(0, draw_amount), 0),
    "late negatives": (report_late_value(-1), -1),
}
UNINFORMATIVE_CALLERS = {
    "thumbs": report_sparsely(lambda rng: float(rng.random() < 0.7)),
    "signed thumbs": report_sparsely(lambda rng: 1 if rng.random() < 0.95 else -1),
    "rare thumbs down": report_sparsely(lambda rng: float(rng.random() < 0.99), 0.3),
    "late thumbs down": lambda rng, action: rng.choices([None, (1, 0), (0, 20)], [16, 3, 1])[0],
    "labels": report_sparsely(lambda rng: {"reward": 1, "correct_action": "a"}),
    "stars": report_sparsely(lambda rng: rng.randint(1, 5)),
    "high stars": report_sparsely(lambda rng: rng.choice([4, 5, 5, 5])),
    "scores": report_sparsely(lambda rng: rng.uniform(0.2, 1)),
    "scores up to 5": report_sparsely(lambda rng: rng.uniform(1, 5)),
    "episodes": report_sparsely(lambda rng: {"reward": 1, "next": {}}),
    "prompt": report_sparsely(lambda rng: 1, 1),
    "all late": report_sparsely(lambda rng: float(rng.random() < 0.1), 1, lambda rng: 50),
    "all late amounts": report_sparsely(draw_amount, 1, lambda rng: 50),
    "amounts with a random delay": report_sparsely(draw_amount, 1, draw_exponential_delay),
}


@pytest.mark.parametrize("caller", INFORMATIVE_CALLERS)
def test_informative_silence_is_imputed(caller):
    get_feedback, expected_reward = INFORMATIVE_CALLERS[caller]
    simulation = Simulation().run(3_000, get_feedback, 10)
    assert simulation.imputed_reward == expected_reward
    assert simulation.discard_count <= (caller == "late negatives")
    assert simulation.state.learner.counts.sum() > 2_600


@pytest.mark.parametrize("caller", UNINFORMATIVE_CALLERS)
def test_uninformative_silence_is_ignored(caller):
    simulation = Simulation().run(3_000, UNINFORMATIVE_CALLERS[caller], 10)
    assert (simulation.imputed_reward, simulation.imputed_count) == (None, 0)
    assert simulation.discard_count <= 2


def test_batched_rewards_are_never_imputed():
    simulation = Simulation()
    simulation.run(4_000, lambda rng, action: (draw_amount(rng), 49 - simulation.step % 50), 10)
    assert (simulation.imputed_reward, simulation.discard_count) == (None, 0)


@pytest.mark.parametrize("report_miss", [None, (0, 100)])
def test_the_best_action_wins_on_clicks(report_miss):
    rates = {"a": 0.05, "b": 0.15, "c": 0.05}
    simulation = Simulation().run(
        3_000, lambda rng, action: (1, 0) if rng.random() < rates[action] else report_miss, 10
    )
    assert simulation.agent.values({}).values["b"] == pytest.approx(0.15, abs=0.02)
    assert simulation.state.learner.counts[:, 1].sum() > 2_400


def test_imputation_starts_after_three_clicks_and_is_not_counted_as_experience():
    simulation = Simulation()
    simulation.agent.learn_many([{"action": "a", "reward": 0}] * 50)
    simulation.run(31, lambda rng, action: (1, 0) if simulation.step % 10 == 9 else None)
    assert (simulation.imputed_reward, simulation.imputed_count) == (0, 27)
    assert simulation.agent.info().experiences == 53
    assert sum(event.reward is not None for event in simulation.agent.events(limit=1_000).events) == 53


def test_prompt_clicks_leave_no_batch_unlearned():
    assert Simulation().run(3_000, report_clicks, 1_000).state.learner.counts.sum() == 3_000


@pytest.mark.parametrize("fields", [{"reward": 0}, {"reward": 5}, {"reward": 1, "next": {}}])
def test_one_outlier_among_clicks_changes_nothing(fields):
    simulation = Simulation().run(600, report_clicks, 10).run(1, lambda rng, action: (fields, 0))
    assert (simulation.run(200, report_clicks).imputed_reward, simulation.discard_count) == (0, 0)


def test_misses_are_kept_when_nearly_every_decision_is_clicked():
    simulation = Simulation().run(300, report_clicks, 10).run(5_000, report_sparsely(lambda rng: 1, 0.995), 10)
    assert (simulation.imputed_reward, simulation.discard_count) == (0, 0)


def test_a_caller_that_stops_sending_zeros_is_detected():
    simulation = Simulation().run(2_000, report_sparsely(lambda rng: float(rng.random() < 0.1), 1), 10)
    assert simulation.run(1_500, report_clicks, 10).imputed_reward == 0


def test_imported_labels_and_questions_prevent_imputation():
    simulation = Simulation()
    simulation.agent.learn_many([{"action": "a", "reward": 1, "correct_action": "a"}] * 20)
    assert simulation.run(1_000, report_clicks, 10).imputed_reward is None
    assert Simulation(questions=["q"], default_reward=0).run(500, report_clicks, 10).imputed_reward is None


def test_a_value_outside_the_reward_range_is_not_imputed():
    assert Simulation(reward_range=(1, 5)).run(500, report_sparsely(lambda rng: 5), 10).imputed_reward is None


def test_the_default_reward_is_imputed_and_then_replaced():
    simulation = Simulation(default_reward=-1, reward_window_s=60).run(500, UNINFORMATIVE_CALLERS["thumbs"], 10)
    assert simulation.imputed_reward == -1 and simulation.imputed_count > 400
    simulation.now += 61
    assert (simulation.imputed_count, simulation.agent.info().experiences) == (0, 500)


def test_the_default_reward_is_not_imputed_if_every_decision_is_rewarded():
    simulation = Simulation(default_reward=0).run(2_000, UNINFORMATIVE_CALLERS["all late"], 10)
    assert (simulation.imputed_reward, simulation.imputed_count) == (None, 0)


def test_an_imputed_reward_outlasts_the_window():
    simulation = Simulation(reward_window_s=60).run(500, report_clicks, 10)
    simulation.agent.decide_many([{}] * 10)
    simulation.now += 61
    assert simulation.state.learner.counts.sum() == 510
    assert not simulation.state.imputer.state.imputed_rewards


def test_a_partial_total_is_imputed_and_updated():
    simulation = Simulation(reward_merge="sum", reward_window_s=60)
    simulation.run(200, report_sparsely(lambda rng: {"reward": 1, "reward_id": "click"}), 10)
    simulation.agent.decide(id="d")
    for total in (1, 2):
        simulation.agent.reward("d", 1)
        assert simulation.state.learner.imputed_rewards[200] == total
    simulation.agent.reward("d", 0, final=True)
    assert (simulation.state.learner.counts[0].sum(), simulation.state.learner.sums[0].sum()) == (1, 2)


def test_a_deferred_decision_is_imputed_only_after_activation():
    simulation = Simulation()
    simulation.agent.decide(id="d", deferred=True)
    assert simulation.run(200, report_clicks).state.learner.imputed_rewards[0] == NOT_IMPUTED
    simulation.agent.activate("d")
    assert simulation.state.learner.imputed_rewards[0] == 0


def test_the_setting_discards_imputations_and_the_backlog_is_imputed_in_bounded_steps():
    simulation = Simulation().run(200, report_clicks)
    simulation.configure(missing_rewards="ignore")
    assert (simulation.run(1_000, report_clicks).imputed_reward, simulation.imputed_count) == (None, 0)
    simulation.configure(missing_rewards="auto")
    learner = simulation.run(30, report_clicks).state.learner
    assert learner.counts.sum() >= 1_229 and learner.max_call_size[0] <= 66


def test_the_setting_is_available_in_the_sdk_and_the_command(local, tmp_path):
    assert local.agent("a", ["x"], missing_rewards="ignore").info().missing_rewards == "ignore"
    assert '"ignore"' in Cli(tmp_path)("agent", "create", "a", "x", "--missing-rewards", "ignore")
    with pytest.raises(mossy.InvalidInput, match="missing_rewards"):
        local.agent("a", missing_rewards="zero")


@pytest.mark.parametrize("seed", range(3))
def test_a_snapshot_and_replay_equal_the_undisturbed_agent(seed, monkeypatch):
    simulation, entries, snapshots = Simulation(seed, reward_window_s=100), [], {}
    rng, agent, original = simulation.rng, simulation.agent, simulation.state
    apply_event = original.apply

    def record_event(event):
        if rng.random() < 0.01:
            snapshots[len(entries)] = original.dump()
        entries.append(msgspec.msgpack.encode(event))
        apply_event(event)

    monkeypatch.setattr(original, "apply", record_event)
    ids = ["unknown"]
    for step in range(600):
        if step % 100 == 0:
            rewards = rng.choice([[1], [1], [1, 0], [12.5, 30]])
            simulation.configure(default_reward=rng.choice([None, None, -1]), reward_merge=rng.choice(["first", "sum"]))
        simulation.now += rng.expovariate(1)
        ids += [each.id for each in agent.decide_many([{}] * rng.randint(1, 5))]
        ids.append(agent.decide(deferred=True).id)
        try:
            agent.activate(rng.choice(ids[-50:]))
            agent.reward(rng.choice(ids[-30:]), rng.choice(rewards), final=rng.random() < 0.3)
        except mossy.Conflict, mossy.NotFound:
            continue
    assert len(snapshots) > 3 and original.learner.max_call_size[0]
    for start, snapshot in snapshots.items():
        restored = Agent.load(snapshot)
        assert restored.is_consistent()
        for entry in entries[start:]:
            restored.apply(msgspec.msgpack.decode(entry, type=Agent.event_type))
        assert restored.compute_digest() == original.compute_digest()
        assert restored.imputer.state == original.imputer.state


def test_a_snapshot_without_imputer_state_is_inferred_from_its_decisions():
    agent = Simulation(learner="linucb").run(500, report_clicks, 10).state
    agent.imputer.state = None
    restored = Agent.load(agent.dump())
    assert restored.is_consistent()
    assert restored.imputer.get_export_rule(restored.config, has_questions=False) == (0, 500)
