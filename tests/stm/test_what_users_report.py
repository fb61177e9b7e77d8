"""Regression tests for defects that users reported in similar tools. Each docstring cites the reports."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy

import mossy
from mossy_core import limits
from mossy_stm.learners.glm import sample
from mossy_stm.learners.models import hashed_linear
from tests.support.handles import get_agent_handle
from tests.support.processes import Mossy, find_free_port

ACTIONS = ["x", "y", "z"]


def test_expiry_is_stated_and_a_retry_is_not_a_second_reward(http):
    """microsoft/mwt-ds 90; MicrosoftDocs/azure-docs 80380."""
    http.put("/v1/agents/a", json={"actions": ACTIONS, "reward_window_s": 1, "default_reward": 0})
    rewarded, unrewarded = http.post("/v1/agents/a/decisions", json=[{}, {}]).json()

    def post_reward(decision, value):
        return http.post("/v1/agents/a/rewards", json={"id": decision["id"], "reward": value}).status_code

    assert [
        post_reward(rewarded, 1),
        post_reward(rewarded, 1),
        post_reward(rewarded, 2),
        post_reward({"id": "unknown"}, 1),
    ] == [200, 200, 409, 404]
    time.sleep(1.1)
    assert unrewarded["expires_at"].endswith("Z") and post_reward(unrewarded, 1) == 410
    assert http.get("/v1/agents/a").json()["experiences"] == 2


def test_concurrent_retries_of_one_write_are_applied_once(remote):
    """mem0ai/mem0 6515; VowpalWabbit 1209."""
    agent = remote.agent("a", ACTIONS)

    def send_writes(_):
        decision = agent.decide({"n": 1}, id="d")
        return decision, agent.reward("d", 1).duplicate, agent.learn({"n": 1}, "x", 1, id="e").duplicate

    with ThreadPoolExecutor(16) as pool:
        decisions, rewards, experiences = zip(*pool.map(send_writes, range(32)), strict=True)
    assert all(decision == decisions[0] for decision in decisions)
    assert (rewards.count(False), experiences.count(False), agent.info().experiences) == (1, 1, 2)


def test_a_resumed_agent_equals_one_that_never_stopped_exploration_included(tmp_path, local):
    """VowpalWabbit 2943, 262."""

    def run_rounds(client):
        agent, actions = client.agent("a", ACTIONS), []
        for number in range(40):
            actions.append((decision := agent.decide({"n": number % 4})).action)
            agent.reward(decision.id, float(decision.action == ACTIONS[number % 2]))
        return actions, agent.info().digest

    with Mossy(tmp_path, "stm") as server:
        for restart in (server.kill, server.stop, server.kill):
            assert run_rounds(mossy.connect(server.url)) == run_rounds(local)
            restart()
            server.start()


def test_actions_work_from_the_first_call_and_can_be_added_and_limited(client):
    """VowpalWabbit 3363; fidelity/mabwiser 74, 64."""
    assert client.agent("a", ["x"]).decide().probability == 1
    decisions = client.agent("a", ["y", "z"]).decide_many([{}] * 100, allowed=["z", "y"])
    assert {decision.action for decision in decisions} == set(decisions[0].values) == {"y", "z"}


def test_nan_unseen_and_huge_values_cannot_corrupt_state(client):
    """online-ml/river 1552, 2001, 669."""
    agent = client.agent("a", ACTIONS)
    for invalid_fields in ({"percepts": {"n": math.nan}, "reward": 1}, {"percepts": {}, "reward": math.inf}):
        with pytest.raises(mossy.InvalidInput):
            agent.learn(action="x", **invalid_fields)
    for second in range(30):
        agent.learn({"time": 1.8e12 + second, f"new {second}": "unseen", "kind": "k"}, "y", 1)
    values = agent.values({"time": 1.9e12, "kind": "k"})
    assert values.action == "y" and all(abs(value) < 2 for value in values.values.values())


def test_a_query_changes_nothing(client):
    """online-ml/river 499."""
    agent = client.agent("a", ACTIONS)
    agent.learn({"n": 1}, "x", 1)
    before = agent.export()
    agent.values({"unseen": 1}, vector=[1, 2]), agent.explain({"other": "x"}), agent.memory(), agent.events()
    assert agent.export() == before


def test_state_is_bounded_and_a_snapshot_is_arrays(local, monkeypatch):
    """VowpalWabbit 2150; online-ml/river 1512."""
    monkeypatch.setattr(limits, "LOG_BYTES", 10_000)
    monkeypatch.setattr(hashed_linear, "MAX_DOUBLINGS", 4)
    monkeypatch.setattr(sample, "MAX_ROWS", 100)
    agent, sizes = local.agent("a", ACTIONS), []
    for thousand in range(4):
        agent.learn_many({"percepts": {"user": f"{thousand}/{n}"}, "action": "x", "reward": 1} for n in range(1_000))
        sizes.append(len(agent.export()))
    assert max(sizes) < 1.01 * sizes[1]
    assert all(array.dtype.kind in "fiu" for array in safetensors.numpy.load(agent.export()).values())


def test_a_value_with_spaces_stays_one_value(local, tmp_path):
    """VowpalWabbit 3736."""
    agent = local.agent("a", ["ship to"])
    agent.learn({"home town": "New York | NY: US"}, "ship to", 1)
    agent.export_log(tmp_path / "log.vw")
    local.import_log("b", tmp_path / "log.vw")
    assert local.agent("b").events().events[0].state.percepts == {"home town": "New York | NY: US"}


def test_vectors_of_another_model_are_rejected_by_name(client):
    """mem0ai/mem0 3385."""
    agent = client.agent("a", ACTIONS)
    agent.learn(None, "x", 1, vector=[1, 0], vector_model="all-minilm")
    with pytest.raises(mossy.InvalidInput, match=r"'all-minilm'.* 'nomic-embed-text'"):
        agent.fork("b").decide(vector=[1, 0], vector_model="nomic-embed-text")
    with pytest.raises(mossy.InvalidInput, match="2 numbers"):
        agent.decide(vector=[1, 0, 0])


def test_an_outage_is_an_error_and_never_a_zero_value(tmp_path):
    """kedacore/keda 1850."""
    with Mossy(tmp_path, "stm", redis=f"redis://127.0.0.1:{find_free_port()}") as server:
        client = mossy.connect(server.url, retry_s=0)
        for call in (client.agents, lambda: get_agent_handle(client._services.agents, "a").values({})):
            with pytest.raises(mossy.Unavailable, match="Redis"):
                call()
