"""The registry, the conformance checks, and plugins through agents, a server and an experiment."""

import asyncio
import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest
from msgspec.structs import replace

import mossy
from mossy_stm.learners import Learner, LearnerConfig, Prediction, checks, create_learner, describe_learners
from mossy_stm.learners.builtin import BUILTIN_LEARNERS
from mossy_stm.learners.registry import list_learner_names, validate_config
from tests.support.cli import Cli
from tests.support.processes import Mossy

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "squarecb_plugin"
PLUGIN_SOURCE = """
from mossy_stm.learners import LearnerSpec
SPEC = LearnerSpec("A plugin.", "mossy_stm.learners.sdm_q.learner:SdmQLearner")
"""
PROPENSITY_PLUGIN_SOURCE = """
import numpy as np
from mossy_stm.learners import Learner, LearnerSpec, Prediction

class LastPropensity(Learner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.propensity = np.zeros(1)

    def predict(self, contexts):
        if any("fail" in context.observation.percepts for context in contexts):
            raise KeyError("fail")
        return [Prediction([float(self.propensity[0])] * 2, [0.25, 0.75], 0) for _ in contexts]

    def learn(self, interactions):
        for interaction in interactions:
            self.propensity[0] = interaction.propensity or -1
            if interaction.reward < 0:
                raise ValueError("negative reward")

    def get_state(self):
        return {"propensity": self.propensity}

SPEC = LearnerSpec("Values each action at the last propensity.", LastPropensity)
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Returns a function that writes a module and its distribution's metadata to a directory on `sys.path`."""
    modules = []

    def install(name, source):
        modules.append(module := f"plugin_{len(modules)}")
        (metadata := tmp_path / module / f"{module}-1.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[mossy.learners]\n{name} = {module}:SPEC\n")
        (tmp_path / module / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def get_descriptions():
    return {description.name: description for description in describe_learners()}


@pytest.mark.parametrize("check", checks.CHECKS)
@pytest.mark.parametrize("name", BUILTIN_LEARNERS)
def test_a_builtin_learner_passes(name, check):
    check(partial(create_learner, name))


@pytest.fixture(scope="module")
def example_site_directory(tmp_path_factory):
    """A directory in which the example plugin is installed."""
    uv, directory = Path(sys.executable).with_name("uv"), tmp_path_factory.mktemp("site")
    options = ["--python", sys.executable, "--no-deps", "--target", directory]
    subprocess.run([uv, "pip", "install", *options, EXAMPLE_DIRECTORY], check=True)
    return directory


def test_the_example_plugin_passes_the_checks(example_site_directory, monkeypatch):
    monkeypatch.syspath_prepend(example_site_directory)
    assert get_descriptions()["squarecb"].config_schema["properties"]["bits"]["default"] == 16
    assert len(create_learner("squarecb", 0, 0.9, {"bits": 10}).get_state()["weights"]) == 1_024
    checks.check_learner("squarecb")


def test_the_example_plugin_runs_in_a_server_and_an_experiment(example_site_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(example_site_directory), prepend=os.pathsep)
    with Mossy(tmp_path) as server, mossy.connect(server.url) as client:
        learners = {learner["name"]: learner for learner in httpx.get(f"{server.url}/v1/learners").json()}
        assert learners["squarecb"]["description"] and "bits" in learners["squarecb"]["config_schema"]["properties"]

        agent = client.agent("a", ["x", "y"], learner="squarecb", learner_config={"bits": 10})
        for action in ["x", "y"] * 100:
            decision = agent.decide({"correct": action})
            agent.reward(decision.id, float(decision.action == action))
        assert [agent.values({"correct": action}).action for action in "xy"] == ["x", "y"]
        assert agent.fork("copy").info().digest == agent.info().digest

        run = client.experiment("garden-few-shot", learners=["squarecb"], seeds=1, transitions=192).wait()
        assert {curve.learner for curve in run.report.curves} == {"squarecb"}


def test_each_client_lists_the_learners(local, remote, server, tmp_path):
    async def list_learners():
        async with mossy.connect_async(server.url) as client:
            return await client.learners()

    expected = local.learners()
    assert [learner.name for learner in expected] == list_learner_names()
    assert remote.learners() == asyncio.run(list_learners()) == expected
    assert Cli(tmp_path).json("agent", "learners") == [learner.model_dump() for learner in expected]


def test_a_config_reaches_the_learner_and_survives_a_restart(tmp_path):
    options = ["--learner", "linucb", "--learner-config", '{"epsilon": 1}']
    assert Cli(tmp_path).json("agent", "create", "a", "x", "y", *options)["learner_config"] == {"epsilon": 1}
    with mossy.local(tmp_path / "data") as client:
        client.agent("a").learn_many([{"action": "x", "reward": 9}] * 20)
        assert client.agent("a").fork("copy").decide(ranked=True).probabilities == {"x": 0.5, "y": 0.5}


def test_a_config_is_fixed_once_set(client):
    info = client.agent("a", ["x"], learner="linucb", learner_config={"alpha": 0.3}).info()
    for spec in ({"learner": "linucb"}, {"learner_config": {"alpha": 0.3}}):
        assert client.agent("a", **spec).info() == info
    for config in ({"alpha": 0.4}, {}):
        with pytest.raises(mossy.Conflict, match=r"`learner_config` is {'alpha': 0\.3}"):
            client.agent("a", learner_config=config)
    for spec, name in [({"learner_config": {"alpah": 1}}, "alpah"), ({"learner": "linucbb"}, "linucbb")]:
        with pytest.raises(mossy.InvalidInput, match=name):
            client.agent("a", **spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"learner": "linucbb"}, "no learner 'linucbb'"),
        ({"learner": "linucb", "learner_config": {"alpah": 1}}, "alpah"),
        ({"learner": "linucb", "learner_config": {"alpha": 10**30}}, "64 bits"),
        ({"learner_config": {"head": "x" * 20_000}}, "the limit is 16,384"),
        ({"learner_config": {"head": [0] * 500_000}}, "learner_config"),
    ],
)
def test_an_invalid_learner_or_config_creates_no_agent(client, spec, message):
    with pytest.raises(mossy.InvalidInput, match=message):
        client.agent("a", ["x"], **spec)
    assert client.agents() == []


def test_an_unknown_learner_starts_no_run(client):
    with pytest.raises(mossy.InvalidInput, match="no learner 'linucbb'"):
        client.experiment("garden-few-shot", learners=["paper", "linucbb"])
    with pytest.raises(mossy.InvalidInput, match="no learner 'linucbb'"):
        client.train("a", learner="linucbb")
    assert client.runs() == []


def test_the_logged_propensity_reaches_the_learner(install_plugin, local):
    install_plugin("last", PROPENSITY_PLUGIN_SOURCE)
    agent = local.agent("a", ["x", "y"], learner="last")
    decision = agent.decide()
    agent.reward(decision.id, 1)
    assert agent.values().values["x"] == decision.probability in (0.25, 0.75)
    agent.learn({}, "x", 1, probability=0.125)
    assert agent.values().values["x"] == 0.125
    agent.learn({}, "x", 1)
    assert agent.values().values["x"] == -1


def test_a_failure_in_learn_damages_only_its_agent_until_it_is_recovered(install_plugin, tmp_path):
    install_plugin("last", PROPENSITY_PLUGIN_SOURCE)
    with mossy.local(tmp_path / "data") as client:
        failing, other = (client.agent(name, ["x", "y"], learner="last") for name in ("failing", "other"))
        failing.learn({}, "x", 1, probability=0.5)
        last_good_info = failing.info()
        for call in (lambda: failing.learn({}, "x", -1), failing.decide):
            with pytest.raises(mossy.Damaged, match=r"'last' learner raised ValueError.*negative reward"):
                call()
        other.learn({}, "x", 1)
        assert [info.damaged for info in client.agents()] == [True, False]
        assert failing.recover().dropped_entries == 1
        assert failing.info() == last_good_info


def test_a_failure_in_predict_names_the_learner_and_changes_nothing(install_plugin, local):
    install_plugin("last", PROPENSITY_PLUGIN_SOURCE)
    agent = local.agent("a", ["x", "y"], learner="last")
    with pytest.raises(mossy.MossyError, match="'last' learner raised KeyError"):
        agent.decide({"fail": True})
    assert agent.decide() and agent.info().decisions == 1


def test_an_agent_whose_plugin_is_not_installed_is_not_damaged(install_plugin, tmp_path, monkeypatch):
    original_path = sys.path.copy()
    install_plugin("last", PROPENSITY_PLUGIN_SOURCE)
    with mossy.local(tmp_path / "data") as client:
        (agent := client.agent("a", ["x", "y"], learner="last")).learn({}, "x", 1)
        expected = agent.info()
    with monkeypatch.context() as patch, mossy.local(tmp_path / "data") as client:
        patch.setattr(sys, "path", original_path)
        for call in (lambda: client.agent("a").decide(), lambda: client.agent("a").recover()):
            with pytest.raises(mossy.InvalidInput, match=r"no learner 'last'.*install the plugin"):
                call()
        assert not client.agents()[0].damaged
    with mossy.local(tmp_path / "data") as client:
        assert client.agent("a").info() == expected


def test_describing_learners_imports_neither_numba_nor_torch():
    program = (
        "import sys; from mossy_stm.learners import describe_learners; "
        "print([each.name for each in describe_learners()][:4], sorted({'numba', 'torch'} & sys.modules.keys()))"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "['default', 'linucb', 'paper', 'dense'] []"


@pytest.mark.parametrize("name", BUILTIN_LEARNERS)
def test_every_option_has_a_default_and_is_documented(name):
    description = get_descriptions()[name]
    manual = (EXAMPLE_DIRECTORY.parents[1] / "docs" / "learner.md").read_text()
    assert description.description and description.config_schema["additionalProperties"] is False
    for option, schema in description.config_schema["properties"].items():
        assert schema["description"] and "default" in schema and f"`{option}`" in manual


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("linucbb", None, "no learner 'linucbb'.*'linucb'"),
        ("linucb", {"alpah": 1}, "'linucb' learner: alpah"),
        ("linucb", {"alpha": -1}, "alpha"),
        ("linucb", {"alpha": float("nan")}, "alpha"),
        ("linucb", {"dimension": 2_048}, "max_action_models"),
        ("default", {"head": "both"}, "head"),
        ("paper", {"alpha": 1}, "alpha"),
    ],
)
def test_an_unknown_name_or_invalid_option_is_named(name, config, message):
    with pytest.raises(mossy.InvalidInput, match=message):
        create_learner(name, 0, 0.9, config)
    with pytest.raises(mossy.InvalidInput, match=message):
        validate_config(name, config)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_installed_anywhere", "not_installed_anywhere"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("SPEC = 5", "must be a LearnerSpec"),
    ],
)
def test_a_broken_plugin_does_not_affect_the_others(install_plugin, source, message):
    install_plugin("broken", source)
    install_plugin("working", PLUGIN_SOURCE)
    descriptions = get_descriptions()
    assert [name for name, description in descriptions.items() if description.error] == ["broken"]
    assert message in descriptions["broken"].error
    assert create_learner("working", 0, 0.9).version == 1
    with pytest.raises(mossy.Unavailable, match=message):
        create_learner("broken", 0, 0.9)


def test_a_plugins_class_is_imported_only_to_create_a_learner(install_plugin):
    install_plugin("lazy", PLUGIN_SOURCE.replace("mossy_stm.learners.sdm_q.learner", "not_installed_anywhere"))
    assert get_descriptions()["lazy"].error is None
    with pytest.raises(mossy.Unavailable, match="not_installed_anywhere"):
        create_learner("lazy", 0, 0.9)


def test_a_plugin_replaces_neither_a_builtin_learner_nor_another_plugin(install_plugin):
    for name in ("linucb", "duplicate", "duplicate"):
        install_plugin(name, PLUGIN_SOURCE)
    assert list_learner_names().count("linucb") == 1
    assert type(create_learner("linucb", 0, 0.9)).__name__ == "LinUCBLearner"
    with pytest.raises(mossy.Unavailable, match="Several plugins"):
        create_learner("duplicate", 0, 0.9)


class RewardSum(Learner):
    """A valid learner that ignores contexts and actions. Each subclass adds one defect."""

    def __init__(self, seed, discount):
        super().__init__(seed, discount, LearnerConfig())
        self.total = np.zeros(1)

    def predict(self, contexts):
        counts = [len(context.action_set.actions) for context in contexts]
        return [Prediction([float(self.total[0])] * count, [1 / count] * count, 0) for count in counts]

    def learn(self, interactions):
        for interaction in interactions:
            self.total += interaction.reward

    def get_state(self):
        return {"total": self.total}


class Unnormalized(RewardSum):
    def predict(self, contexts):
        return [Prediction(each.values, [0.9] * len(each.values), 0) for each in super().predict(contexts)]


class Unseeded(RewardSum):
    def learn(self, interactions):
        self.total += random.random()


class CountsCalls(RewardSum):
    def learn(self, interactions):
        self.total += 1


class CountsPredictions(RewardSum):
    def predict(self, contexts):
        self.total += 1
        return super().predict(contexts)


class ClearsPercepts(RewardSum):
    def learn(self, interactions):
        interactions[0].context.observation.percepts.clear()


class IgnoresSnapshots(RewardSum):
    def load_state(self, arrays):
        self.total += 0.5


class Overflows(RewardSum):
    def learn(self, interactions):
        self.total += sum(step.reward / (step.propensity or 1) for step in interactions)


class ValuesIndices(RewardSum):
    def predict(self, contexts):
        return [Prediction(list(range(len(each.values))), each.probabilities, 0) for each in super().predict(contexts)]


class OmitsSupport(RewardSum):
    def get_support(self, context):
        return []


class OmitsConfidences(RewardSum):
    reports_confidence = True


class ReportsPercentages(RewardSum):
    reports_confidence = True

    def predict(self, contexts):
        return [replace(each, confidences=[50.0] * len(each.values)) for each in super().predict(contexts)]


class ReportsOneConfidence(ReportsPercentages):
    def predict(self, contexts):
        return [replace(each, confidences=[0.5]) for each in super().predict(contexts)]


class ImputesRewards(RewardSum):
    accepts_imputed_rewards = True


class ForgetsImputedRewards(ImputesRewards):
    """Its count of imputed rewards is not in `get_state`."""

    imputed_count = 0

    def learn(self, interactions):
        self.imputed_count += sum(interaction.is_imputed for interaction in interactions)

    def discard_imputed_rewards(self):
        self.total -= self.imputed_count


class FailsToDiscard(ImputesRewards):
    def discard_imputed_rewards(self):
        raise NotImplementedError


def test_a_learner_that_imputes_rewards_passes_that_check():
    checks.check_imputed_rewards(ImputesRewards)


@pytest.mark.parametrize(
    ("check", "defective_class"),
    [
        (checks.check_predictions_are_valid, Unnormalized),
        (checks.check_predictions_are_valid, OmitsConfidences),
        (checks.check_predictions_are_valid, ReportsPercentages),
        (checks.check_predictions_are_valid, ReportsOneConfidence),
        (checks.check_imputed_rewards, ForgetsImputedRewards),
        (checks.check_imputed_rewards, FailsToDiscard),
        (checks.check_determinism, Unseeded),
        (checks.check_batching_invariance, CountsCalls),
        (checks.check_predict_is_pure, CountsPredictions),
        (checks.check_inputs_are_not_modified, ClearsPercepts),
        (checks.check_state_round_trip, IgnoresSnapshots),
        (checks.check_corrupt_state_is_rejected, IgnoresSnapshots),
        (checks.check_extreme_inputs, Overflows),
        (checks.check_action_order_invariance, ValuesIndices),
        (checks.check_inspection, OmitsSupport),
    ],
)
def test_a_check_detects_its_defect(check, defective_class):
    check(RewardSum)
    with pytest.raises(checks.CheckFailed):
        check(defective_class)


@pytest.mark.parametrize("check", [checks.check_learns_from_rewards, checks.check_learns_from_labels])
def test_a_learner_that_ignores_actions_fails_the_learning_checks(check):
    with pytest.raises(checks.CheckFailed, match="greedy ind"):
        check(RewardSum)
