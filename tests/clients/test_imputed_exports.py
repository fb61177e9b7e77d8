"""Exports of an agent whose unrewarded decisions are outcomes too."""

import json

import pytest

from mossy._logs import exporter
from mossy_core import limits
from tests.support.cli import Cli
from tests.support.counting_learner import register_counting_learner
from tests.support.feedback import Simulation, report_clicks, report_late_value, report_sparsely


@pytest.fixture(autouse=True)
def counting_learner(monkeypatch):
    register_counting_learner(monkeypatch)


@pytest.fixture
def export(tmp_path):
    def export_rows(agent, **options):
        result = agent.export_log(path := tmp_path / "log.jsonl", **options)
        return result, [json.loads(line) for line in path.read_text().splitlines()]

    return export_rows


def list_outcomes(agent):
    """Return each retained decision's id and its reward, or 0 if it has none."""
    events = agent.events(limit=10_000).events
    rewards = {event.id: event.reward for event in events if event.reward is not None}
    return [(event.id, rewards.get(event.id, 0)) for event in events if event.kind == "decision"]


def get_outcomes(rows):
    return [(row["id"], row["reward"]) for row in rows]


@pytest.mark.parametrize("learner", ["counting", "linucb"])
@pytest.mark.parametrize("get_feedback", [report_clicks, report_late_value(0)])
@pytest.mark.parametrize("batch_size", [10, 1_000])
def test_unrewarded_decisions_are_exported_in_decision_order(export, learner, get_feedback, batch_size):
    agent = Simulation(learner=learner).run(1_000, get_feedback, batch_size).agent
    result, rows = export(agent)
    assert get_outcomes(rows) == list_outcomes(agent)[: 1_000 - result.postponed]
    assert result.postponed <= 10 and result.imputed == agent.info().pending - result.postponed


def test_an_export_of_sparse_thumbs_has_only_rewarded_decisions(export):
    agent = Simulation().run(1_000, report_sparsely(lambda rng: float(rng.random() < 0.8)), 10).agent
    result, rows = export(agent)
    assert (len(rows), result.imputed, result.latest) == (agent.info().experiences, 0, agent.events().latest)


@pytest.mark.parametrize("default_reward", [None, 0])
def test_incremental_exports_have_each_decision_once(export, local, tmp_path, default_reward):
    simulation, after, archive = Simulation(reward_window_s=100, default_reward=default_reward), 0, []
    for _ in range(5):
        simulation.run(300, report_sparsely(lambda rng: 1, 0.2, lambda rng: rng.randrange(5)), 10).now += 60
        result, rows = export(simulation.agent, after=after)
        assert 0 < result.postponed < 100
        after, archive = result.latest, archive + rows
        assert local.import_log("copy", tmp_path / "log.jsonl").accepted == len(rows)
    assert local.import_log("copy", tmp_path / "log.jsonl").duplicates == len(rows)
    simulation.now += 1_000
    assert get_outcomes(archive + export(simulation.agent, after=after)[1]) == list_outcomes(simulation.agent)


def test_a_reward_whose_decision_was_evicted_is_not_exported(export, monkeypatch):
    monkeypatch.setattr(limits, "LOG_BYTES", 60_000)
    agent = Simulation().run(3_000, report_sparsely(lambda rng: 1, 0.2, lambda rng: 20), 10).agent
    result, rows = export(agent)
    assert result.missed and len(rows) > 300 and get_outcomes(rows) == list_outcomes(agent)[: len(rows)]


def test_a_reward_that_arrives_during_the_export_is_joined(export, monkeypatch):
    monkeypatch.setattr(exporter, "_PAGE_SIZE", 50)
    agent = Simulation().run(300, report_clicks, 10).agent
    id = next(id for id, reward in reversed(list_outcomes(agent)[:200]) if not reward)

    def send_reward(number, latest):
        agent.decide_many([{}] * 60)
        agent.reward(id, 1)

    assert (id, 1) in get_outcomes(export(agent, progress=send_reward)[1])


@pytest.mark.parametrize("elapsed_s", [0, 10_000])
def test_inactive_decisions_are_omitted_and_partial_totals_are_exported(export, elapsed_s):
    simulation = Simulation(reward_window_s=60, reward_merge="sum")
    agent = simulation.agent
    agent.decide_many([{}] * 3)
    for id in ("inactive", "activated", "summed"):
        agent.decide(id=id, deferred=id != "summed")
    agent.activate("activated")
    agent.reward("summed", 1), agent.reward("summed", 1)
    simulation.run(200, report_sparsely(lambda rng: {"reward": 1, "reward_id": "click"}), 10).now += elapsed_s
    outcomes = dict(get_outcomes(export(agent)[1]))
    assert [outcomes.get(id) for id in ("inactive", "activated", "summed")] == [None, 0, 2]


def test_a_click_only_agent_is_evaluated_on_its_click_rate(tmp_path, server, remote):
    agent, cli = remote.agent("a", ["x", "y"], learner="linucb", min_probability=0.5), Cli(tmp_path, url=server.url)
    agent.reward_many((decision.id, 1) for decision in agent.decide_many([{}] * 400)[::4])
    assert "400 experiences to log.csv, 300 of them with an imputed reward" in cli("export", "a", "log.csv")
    evaluation = remote.evaluate(tmp_path / "log.csv", agent="a")
    assert evaluation.logged.mean == evaluation.inverse_propensity.mean == 0.25
