"""An agent's `reward_range`, on every route that takes a reward."""

import json

import pytest
from websockets.sync.client import connect

import mossy

MESSAGE = "reward: 5 is outside the agent's `reward_range`, [-1, 1]."
EXPERIENCES = [{"action": "x", "reward": reward} for reward in (1, 5)]
LINES = "".join(json.dumps(experience) + "\n" for experience in EXPERIENCES)


def create_agent(client, **settings):
    return client.agent("a", ["x", "y"], **{"learner": "paper", "reward_range": (-1, 1)} | settings)


def test_a_reward_outside_the_range_changes_nothing(client):
    agent = create_agent(client)
    first, second = agent.decide_many([{}, {}])
    expected = agent.info()
    for send_reward in (
        lambda: agent.reward(first.id, 5),
        lambda: agent.reward_many([(first.id, 1), (second.id, 5)]),
        lambda: agent.learn_many(EXPERIENCES),
    ):
        with pytest.raises(mossy.InvalidInput) as raised:
            send_reward()
        assert MESSAGE in str(raised.value)
    assert agent.info() == expected
    agent.reward_many([(first.id, -1), (second.id, 1)])


def test_the_range_is_mutable_and_a_retry_ignores_it(local):
    agent = create_agent(local)
    assert local.agent("a", reward_range=None).info().reward_range is None
    agent.reward(id := agent.decide().id, 5)
    agent.learn({}, "x", 5, id="e")
    assert local.agent("a", reward_range=[0, 1]).fork("copy").info().reward_range == (0, 1)
    assert agent.reward(id, 5).duplicate and agent.learn({}, "x", 5, id="e").duplicate


def test_partial_batches_streams_and_personalizer_reject_it(server, remote, http):
    agent, path = create_agent(remote), "/v1/agents/a"
    accepted, rejected = http.post(f"{path}/experiences?partial=true", json=EXPERIENCES).json()
    assert (accepted["duplicate"], rejected["status"], rejected["detail"]) == (False, 422, MESSAGE)
    problem = http.post(f"{path}/experiences", content=LINES, headers={"Content-Type": "application/x-ndjson"}).json()
    assert (problem["status"], problem["line"], problem["committed"]) == (422, 2, 1)
    agent.decide(id="d")
    with connect(f"{server.url.replace('http', 'ws')}{path}/stream") as socket:
        socket.send(json.dumps({"type": "reward", "id": "d", "reward": 5}))
        assert json.loads(socket.recv())["detail"] == MESSAGE
    response = http.post(f"{path}/personalizer/v1.0/events/d/reward", json={"value": 5})
    assert (response.status_code, response.json()["error"]["message"]) == (400, MESSAGE)
    assert (agent.info().experiences, agent.info().pending) == (2, 1)


def test_an_import_is_validated_before_the_first_update(local, tmp_path):
    agent = create_agent(local)
    (path := tmp_path / "log.csv").write_text("action,reward\n" + "x,1\n" * 1_500 + "x,5\n")
    with pytest.raises(mossy.InvalidInput, match="line 1502: reward: 5 is outside"):
        local.import_log("a", path)
    assert agent.info().experiences == 0


def test_the_range_bounds_the_running_total_of_summed_rewards(local):
    agent = create_agent(local, reward_merge="sum", reward_range=(0, 0.3))
    id = agent.decide().id
    agent.reward_many([(id, 0.1), (id, 0.2)])  # in floating point, their sum exceeds 0.3
    with pytest.raises(mossy.InvalidInput, match=r"With 0\.1, the decision's total of 0\.4 is outside"):
        agent.reward(id, 0.1)
    agent.reward(id, -0.2, final=True)
    assert agent.events().events[-1].reward == pytest.approx(0.1)


def test_a_question_may_always_have_a_reward_of_zero(local, tmp_path):
    agent = create_agent(local, questions=["q"], reward_range=(1, 5))
    agent.reward(agent.decide(allowed=["q"]).id, 0, next={"q": "yes"})
    agent.export_log(path := tmp_path / "log.jsonl")
    assert local.import_log("a", path).accepted == 1
    with pytest.raises(mossy.InvalidInput, match="reward_range"):
        agent.learn({}, "q", 6)


@pytest.mark.parametrize("reward_range", [(1, 1), (2, 1), (0,), (0, 1, 2), (0, float("inf"))])
def test_an_invalid_range_is_rejected(local, reward_range):
    with pytest.raises(mossy.InvalidInput, match="reward_range"):
        create_agent(local, reward_range=reward_range)


def test_the_default_reward_must_be_in_the_range(local):
    create_agent(local, default_reward=0)
    for update in {"default_reward": 2}, {"reward_range": (1, 5)}:
        with pytest.raises(mossy.InvalidInput, match=r"default_reward: \d is outside"):
            local.agent("a", **update)
