"""A snapshot from any version of the default learner loads in every later one, and continues to learn.

`formats/default-N` was written by version N of the learner, by `python -m tests.stm.test_stored_learners`. Never
regenerate one: add a directory for the next version.
"""

import gzip
import json
from itertools import product
from pathlib import Path

import pytest

import mossy
from mossy_core import limits
from mossy_core.schemas.agents import AgentSpec
from mossy_stm.agents.service import AgentService
from mossy_stm.learners.default.learner import DefaultLearner
from tests.support.handles import get_agent_handle

FORMATS = Path(__file__).parent / "formats"
ACTIONS = [{"id": "x", "vector": [1, 0]}, {"id": "y", "vector": [0.8, 0.6]}]
STATES = [
    {"percepts": {"side": side, "size": size}, "vector": vector}
    for side in "xy"
    for size, vector in [(1, [0, 1]), (30.5, [0.6, 0.8]), (-2, None)]
]
TASKS = ("choices", "amounts", "episodes", "questions")


def create_agent_with_frozen_clock():
    service = AgentService(None, lambda: 0.0)
    return service, get_agent_handle(service, "a")


def compute_reward(task, state, action):
    return (action == state["percepts"]["side"]) * (state["percepts"]["size"] + 5 if task == "amounts" else 1)


def train_agent(agent, task):
    for state in STATES * 12:
        side = state["percepts"]["side"]
        if task == "questions":
            agent.learn({}, "side", 0, next={"side": side})
        decision = agent.decide(mossy.State(**state))
        reward = compute_reward(task, state, decision.action)
        agent.reward(decision.id, reward, next={"side": "end"} if task == "episodes" else None)


def list_values(agent):
    states = [mossy.State(**state) for state in [*STATES, {}]]
    return [value for each in agent.values_many(states) for value in each.values.values()]


@pytest.mark.parametrize("version", range(1, DefaultLearner.version + 1))
@pytest.mark.parametrize("task", TASKS)
def test_a_stored_snapshot_loads_and_learns(version, task):
    directory = FORMATS / f"default-{version}"
    service, agent = create_agent_with_frozen_clock()
    service.restore("a", gzip.decompress((directory / f"{task}.safetensors.gz").read_bytes()))
    assert list_values(agent) == pytest.approx(json.loads((directory / "expected.json").read_text())[task], abs=1e-3)
    log = agent.events(after=0, limit=1_000)
    assert [event.number for event in log.events] == list(range(1, log.latest + 1)) and log.latest > 144
    agent.reward("pending", 0, correct_action="y")
    for state, action in product(STATES * 30, "xy"):
        agent.learn(mossy.State(**state), action, compute_reward(task, state, action))
    assert [agent.values(mossy.State(**state)).action for state in STATES] == list("xxxyyy")


def report_clicks(agent, round_count):
    """Reward "x" in one decision of two and "y" never, and report no misses."""
    for step in range(round_count):
        if (decision := agent.decide({"size": step % 7})).action == "x" and step % 2:
            agent.reward(decision.id, 1)


@pytest.mark.parametrize("version", range(3, DefaultLearner.version + 1))
def test_a_stored_agent_keeps_its_imputed_rewards_and_abstained_decisions(version):
    directory = FORMATS / f"default-{version}"
    service, agent = create_agent_with_frozen_clock()
    service.restore("a", gzip.decompress((directory / "clicks.safetensors.gz").read_bytes()))
    assert list_values(agent) == pytest.approx(
        json.loads((directory / "expected.json").read_text())["clicks"], abs=1e-3
    )
    info = agent.info()
    assert (info.imputed_reward, info.reward_range, info.fallback_action) == (0, (0, 1), "human")
    assert agent.decide({"size": 1}, id="abstained").abstained
    agent.reward("abstained", 0)
    report_clicks(agent, 200)
    assert agent.values({"size": 1}).values == pytest.approx({"x": 0.5, "y": 0}, abs=0.15)


def test_a_trained_agent_of_version_2_is_not_displaced_by_its_untrained_glm():
    service, agent = create_agent_with_frozen_clock()
    service.restore("a", gzip.decompress((FORMATS / "default-2" / "choices.safetensors.gz").read_bytes()))
    for state in STATES[:3] * 50:  # only one side
        decision = agent.decide(mossy.State(**state))
        agent.reward(decision.id, compute_reward("choices", state, decision.action))
    assert [agent.values(mossy.State(**state)).action for state in STATES] == list("xxxyyy")


if __name__ == "__main__":
    (target := FORMATS / f"default-{DefaultLearner.version}").mkdir()
    expected, limits.LOG_BYTES = {}, 500_000  # so that even these few events fill some blocks of the log
    for task in TASKS:
        (service, agent), asked = create_agent_with_frozen_clock(), ["side"] * (task == "questions")
        service.put("a", AgentSpec(actions=ACTIONS, questions=asked))
        train_agent(agent, task)
        agent.decide({"side": "y"}, id="pending", perceived={"digest": "d", "asked": asked})
        (target / f"{task}.safetensors.gz").write_bytes(gzip.compress(agent.export()))
        expected[task] = list_values(agent)
    service, agent = create_agent_with_frozen_clock()
    service.put("a", AgentSpec(actions=ACTIONS, reward_range=[0, 1], min_probability=0.2))
    report_clicks(agent, 200)
    service.put("a", AgentSpec(min_confidence=1, fallback_action="human"))
    agent.decide({"size": 1}, id="abstained")
    service.put("a", AgentSpec(min_confidence=0))
    (target / "clicks.safetensors.gz").write_bytes(gzip.compress(agent.export()))
    expected["clicks"] = list_values(agent)
    (target / "expected.json").write_text(json.dumps(expected) + "\n")
