"""A decision's `confidence`, `explored` and `abstained`, and the settings `min_confidence` and `fallback_action`."""

import asyncio
import random
from math import exp

import pytest

import mossy
from mossy_core.schemas.agents import AgentSpec
from mossy_core.schemas.language import Embedding
from mossy_ltm.service import LanguageService
from mossy_stm.agents.service import AgentService
from tests.support.cli import Cli
from tests.support.handles import create_cache, get_agent_handle
from tests.support.processes import Mossy
from tests.support.softmax_learner import SoftmaxLearner, install_softmax_learner

ACTIONS = ["x", "y", "z"]
SETTINGS = {"learner": "softmax", "min_confidence": 0.4, "fallback_action": "human"}
CONFIDENT = {"y": 3}
Y_CONFIDENCE = exp(3) / (exp(3) + 2)


@pytest.fixture(scope="module", autouse=True)
def plugin(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_softmax_learner(tmp_path_factory.mktemp("site"), monkeypatch)
        yield


@pytest.fixture(scope="module")
def server(plugin, tmp_path_factory):
    with Mossy(tmp_path_factory.mktemp("server")) as process:
        yield process


@pytest.fixture
def local():
    with mossy.local() as client:
        yield client


def get_totals(agent):
    return agent.values(offered=[{"id": id} for id in [*ACTIONS, "human"]]).values


def test_a_decision_has_its_own_confidence_and_says_whether_it_explored(client):
    agent = client.agent("a", ACTIONS, learner="softmax")
    decisions = [agent.decide(CONFIDENT, id=str(index)) for index in range(20)]
    assert {(each.action, each.explored) for each in decisions} == {("x", True), ("y", False), ("z", True)}
    for decision in decisions:
        assert decision.confidence == pytest.approx((1 - Y_CONFIDENCE) / 2 if decision.explored else Y_CONFIDENCE)
        assert decision.probability == pytest.approx(1 / 3) and not decision.abstained
    agent.reward("0", 5)
    assert [agent.decide(CONFIDENT, id=str(index)) for index in range(20)] == decisions
    assert agent.info().active_model == "totals"


def test_a_learner_without_confidence_reports_null(local):
    agent = local.agent("a", ACTIONS, learner="paper")
    assert agent.decide().confidence is agent.values().confidence is agent.info().active_model is None


@pytest.mark.parametrize("explore", [True, False])
@pytest.mark.parametrize(
    ("fallback", "fields"),
    [("z", {}), ("human", {}), ("z", {"allowed": ["x", "y"]}), ("z", {"offered": [{"id": "p"}, {"id": "q"}]})],
)
def test_an_unsure_agent_abstains(client, fallback, fields, explore):
    agent = client.agent("a", ACTIONS, learner="softmax", min_confidence=0.6, fallback_action=fallback)
    decision = agent.decide(id="d", ranked=True, explore=explore, **fields)
    assert (decision.action, decision.probability, decision.abstained, decision.explored) == (fallback, 1, True, False)
    assert decision.probabilities == dict.fromkeys(decision.values, 0) | {fallback: 1}
    values = agent.values(**fields)
    assert values.action != fallback
    assert decision.confidence == values.confidence == pytest.approx(1 / len(decision.values))
    agent.reward("d", 1)
    assert get_totals(agent)[fallback] == agent.info().experiences == (fallback in decision.values)
    assert [(event.action, event.abstained) for event in agent.events().events] == [(fallback, True)] * 2

    client.agent("a", min_confidence=0, fallback_action=None)
    assert agent.fork("copy").decide(id="d", ranked=True, explore=explore, **fields) == decision


def test_exploration_is_restricted_unless_there_is_a_floor(local):
    agent, percepts = local.agent("a", ACTIONS, **SETTINGS), {"x": 3, "y": 3}
    assert agent.decide(percepts, ranked=True).probabilities == {"x": 0.5, "y": 0.5, "z": 0}
    local.agent("a", min_probability=0.1)
    assert agent.decide(percepts, ranked=True).probabilities == pytest.approx({"x": 0.45, "y": 0.45, "z": 0.1})
    assert agent.decide().probability == 1


def test_an_apprentice_neither_abstains_nor_explores(local):
    agent = local.agent("a", ACTIONS, apprentice=True, **SETTINGS)
    for decision in agent.decide_many([{}, CONFIDENT]):
        assert (decision.action, decision.abstained, decision.explored) == ("x", False, False)


def test_a_question_needs_no_confidence(local):
    agent = local.agent("a", ACTIONS, questions=["q"], **SETTINGS)
    assert agent.decide({"q": 0.1}, ranked=True).probabilities == {"x": 0, "y": 0, "z": 0, "q": 1}
    assert agent.decide(CONFIDENT, ranked=True).probabilities == {"x": 0, "y": 0.5, "z": 0, "q": 0.5}
    decision = agent.decide({"q": 1}, perceived={"digest": "d", "asked": ["q"]})
    assert decision.abstained and [step.question for step in decision.trace] == ["q"]
    agent.reward(decision.id, 0, correct_action="y")
    assert agent.info().experiences == 2


@pytest.mark.parametrize(("reward_range", "label_reward"), [(None, 1), ((-1, 5), 5)])
def test_only_the_label_of_an_external_fallback_is_learned(local, reward_range, label_reward):
    agent = local.agent("a", ACTIONS, reward_range=reward_range, **SETTINGS)
    unlabelled, self_labelled, labelled = agent.decide_many([{}] * 3)
    agent.reward(unlabelled.id, 1, next={})
    agent.reward(self_labelled.id, 1, correct_action="human")
    with pytest.raises(mossy.InvalidInput, match="nobody"):
        agent.reward(labelled.id, -1, correct_action="nobody")
    agent.reward(labelled.id, -1, correct_action="y")
    assert get_totals(agent) == {"x": 0, "y": label_reward, "z": 0, "human": 0}
    assert (agent.info().actions, agent.info().pending) == (ACTIONS, 0)
    assert [span.mean_reward for span in agent.memory().rewards] == [-1]


def test_an_external_fallback_gets_no_imputed_reward(local, monkeypatch):
    monkeypatch.setattr(SoftmaxLearner, "accepts_imputed_rewards", True)
    agent = local.agent("a", ACTIONS, default_reward=-0.001, **SETTINGS)
    for index in range(200):
        decision = agent.decide({} if index % 2 else CONFIDENT)
        if index % 5 == 0:
            agent.reward(decision.id, 0.004)
    assert agent.info().imputed_reward is not None
    assert {id for id, total in get_totals(agent).items() if total} <= {"y"}
    assert agent.fork("copy").info().digest == agent.info().digest


def test_an_abstained_decision_expires_and_survives_a_restart(connect_store):
    clock = [0.0]
    service = AgentService(create_cache(connect_store()), lambda: clock[0])
    service.put("a", AgentSpec(actions=ACTIONS, reward_window_s=10, default_reward=1, **SETTINGS))
    decision = get_agent_handle(service, "a").decide(id="expired")
    clock[0] = 11
    get_agent_handle(service, "a").decide(id="pending")

    agent = get_agent_handle(AgentService(create_cache(connect_store()), lambda: clock[0]), "a")
    assert agent.decide(id="expired") == decision
    assert (agent.info().experiences, agent.info().pending) == (0, 1)
    agent.reward("pending", 0, correct_action="z")
    assert agent.values().action == "z"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"min_confidence": 0.5}, "requires a `fallback_action`"),
        ({"min_confidence": 1.5, "fallback_action": "x"}, "min_confidence"),
        ({"min_confidence": 0.5, "fallback_action": "x", "learner": "paper"}, "'paper' learner has no confidence"),
        ({"fallback_action": "q", "questions": ["q"]}, "'q' is a question"),
    ],
)
def test_invalid_settings_change_nothing(client, settings, cause):
    settings = {"learner": "softmax"} | settings
    with pytest.raises(mossy.InvalidInput, match=cause):
        client.agent("a", ACTIONS, **settings)
    assert client.agents() == []
    expected = client.agent("a", ACTIONS, learner=settings["learner"]).info()
    with pytest.raises(mossy.InvalidInput, match=cause):
        client.agent("a", ["new"], **settings)
    assert client.agent("a").info() == expected


def test_an_update_is_checked_against_the_stored_settings(local):
    local.agent("a", ACTIONS, **SETTINGS)
    for update in {"fallback_action": None}, {"questions": ["human"]}:
        with pytest.raises(mossy.InvalidInput, match="fallback_action"):
            local.agent("a", **update)


@pytest.mark.parametrize("format", ["jsonl", "csv", "vw"])
@pytest.mark.parametrize("fallback", ["human", "z"])
def test_an_export_imports_without_the_external_fallback(local, tmp_path, format, fallback):
    agent = local.agent("a", ACTIONS, **SETTINGS | {"fallback_action": fallback})
    unlabelled, labelled, confident = agent.decide_many([{}, {}, CONFIDENT])
    agent.reward_many([(unlabelled.id, 0.5), (confident.id, 0.25)])
    agent.reward(labelled.id, 0, correct_action="x")
    path = tmp_path / f"log.{format}"
    assert agent.export_log(path).experiences == (1 if format == "vw" else 3)
    local.import_log("new", path)
    assert local.agent("new").info().actions == ACTIONS
    copy = local.agent("copy", ACTIONS, learner="softmax")
    local.import_log("copy", path)
    assert format == "vw" or copy.info().digest == agent.info().digest


def test_evaluation_scores_only_events_in_which_neither_policy_abstains(local, tmp_path):
    agent = local.agent("a", ACTIONS, min_probability=0.3, **SETTINGS)
    decisions = agent.decide_many([{}, CONFIDENT, {"y": 1}] * 200)
    agent.reward_many([(decision.id, 0) for decision in decisions])
    agent.export_log(path := tmp_path / "log.jsonl")
    assert local.evaluate(path, learner="softmax").events == 400
    local.agent("a", min_confidence=0.8)
    assert local.evaluate(path, agent="a").events == 200
    local.agent("a", min_confidence=1)
    with pytest.raises(mossy.InvalidInput, match="abstained"):
        local.evaluate(path, agent="a")


def test_personalizer_ranks_the_fallback_first(remote, http):
    remote.agent("a", per_call_actions=True, **SETTINGS)
    body = {"actions": [{"id": id} for id in ACTIONS], "eventId": "e"}
    response = http.post("/v1/agents/a/personalizer/v1.0/rank", json=body).json()
    assert response["rewardActionId"] == "human"
    assert response["ranking"] == [{"id": id, "probability": id == "human"} for id in ["human", *ACTIONS]]
    assert http.post("/v1/agents/a/personalizer/v1.0/events/e/reward", json={"value": 1}).status_code == 204


def test_an_encounter_abstains(local, monkeypatch):
    embedding = Embedding(model="m", vector=[1], pieces=1)
    monkeypatch.setattr(LanguageService, "embed", lambda self, passages: [embedding] * len(passages))
    agent = local.agent("a", ACTIONS, **SETTINGS)
    decision = agent.encounter("Hello", id="e")
    assert (decision.action, decision.abstained, decision.trace) == ("human", True, [])
    assert agent.encounter("Hello", id="e") == decision
    assert agent.encounter("Hello", percepts=CONFIDENT).confidence == pytest.approx(Y_CONFIDENCE)


def test_the_async_client_abstains(server, remote):
    async def request_decision():
        async with mossy.connect_async(server.url) as client:
            return await (await client.agent("a", ACTIONS, **SETTINGS)).decide()

    assert asyncio.run(request_decision()).abstained


def test_the_command_line_sets_and_unsets_the_settings(server, remote, tmp_path):
    cli = Cli(tmp_path, url=server.url)
    options = ["--min-confidence", 0.4, "--fallback-action", "human", "--reward-range", -1, 1]
    info = cli.json("agent", "create", "a", *ACTIONS, "--learner", "softmax", *options)
    assert (info["reward_range"], info["active_model"]) == ([-1, 1], "totals")
    decision = cli.json("agent", "decide", "a", "{}")
    assert (decision["action"], decision["abstained"], decision["explored"]) == ("human", True, False)
    info = cli.json("agent", "create", "a", "--unset", "reward-range")
    assert (info["min_confidence"], info["fallback_action"], info["reward_range"]) == (0.4, "human", None)


@pytest.mark.parametrize("seed", range(40))
def test_the_policys_invariants_hold(local, seed):
    rng = random.Random(seed)
    actions = list("abcdefg"[: rng.randint(1, 7)])
    min_confidence, min_probability = rng.choice([0, 0.1, 0.3, 0.6, 1]), rng.choice([0, 0, 0.02, 0.5])
    settings = {"min_confidence": min_confidence, "min_probability": min_probability, "apprentice": rng.random() < 0.1}
    fallback = rng.choice(["a", "human"])
    agent = local.agent("a", actions, learner="softmax", seed=seed, fallback_action=fallback, **settings)
    for _ in range(30):
        percepts, explore = {id: rng.gauss(0, 1.5) for id in actions}, rng.random() < 0.8
        allowed = rng.sample(actions, rng.randint(1, len(actions)))
        greedy = agent.values(percepts, allowed=allowed)
        decision = agent.decide(percepts, allowed=allowed, explore=explore, ranked=True)
        assert sum(decision.probabilities.values()) == pytest.approx(1)
        assert 0 < decision.probability == decision.probabilities[decision.action] <= 1
        if settings["apprentice"]:
            assert (decision.action, decision.abstained, decision.explored) == (allowed[0], False, False)
            continue
        assert decision.abstained == (greedy.confidence < min_confidence)
        assert decision.explored == (not decision.abstained and decision.action != greedy.action)
        if decision.abstained:
            assert (decision.action, decision.probability, decision.confidence) == (fallback, 1, greedy.confidence)
        elif min_probability and explore:
            assert min(decision.probabilities.values()) >= min(min_probability, 1 / len(allowed)) - 1e-12
        else:
            assert decision.confidence >= min_confidence
