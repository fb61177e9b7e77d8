"""The default learner on short streams. `benchmarks/learning` has the full-size tasks."""

import math
import pickle
import random
from functools import partial
from itertools import product

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mossy
from benchmarks.learning import control, episodes, streams
from benchmarks.learning.ablations import ABLATIONS
from benchmarks.learning.policies import Example, MossyPolicy
from mossy_core.arrays import hash_arrays
from mossy_core.stores.snapshot import deserialize_snapshot, serialize_snapshot
from mossy_stm.agents.agent import AgentSnapshot
from mossy_stm.learners import Action, ActionSet, Context, Interaction, Observation, create_learner
from mossy_stm.learners.acquisition import mixture
from mossy_stm.learners.features.quantiles import add_knot, compute_quantile
from mossy_stm.learners.models import exemplars, hashed_linear

floats = st.floats(allow_nan=False, allow_infinity=False)


def generate_examples(count):
    return streams.generate_xor_examples(count, seed=0)


def create_action_set(ids, questions=()):
    actions = (*map(Action, ids), *(Action(question, is_question=True) for question in questions))
    return ActionSet(actions, has_questions=bool(questions))


def measure_final_accuracy(examples, reward=streams.compute_binary_reward, delay=0):
    return np.mean(streams.run_stream(MossyPolicy(streams.list_labels(examples), 0), examples, reward, delay)[-200:])


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (-1, 0), (1, 5), (0, 1e9), (1e-9, 2e-9)])
def test_binary_rewards_may_be_any_two_values(low, high):
    def compute_reward(example, action):
        return high if action == example.label else low

    assert measure_final_accuracy(generate_examples(1_000), compute_reward) > 0.95


@pytest.mark.parametrize(
    "noise", [partial(streams.create_flipped_reward, 0.1), partial(streams.create_gaussian_reward, 0.5)]
)
def test_noisy_and_late_rewards(noise):
    assert measure_final_accuracy(generate_examples(2_500), noise(0), delay=100) > 0.9


def test_numbers_of_any_scale():
    assert measure_final_accuracy(streams.generate_numeric_examples(0)[:2_000]) > 0.85


@pytest.mark.parametrize("action_rewards", [(0.2, 0.5, 0.8), (-1, 0, 1), (1, 2, 3), (-30, -20, -10), (0, 0, 5)])
def test_it_explores_past_a_good_reward_to_find_the_best(local, action_rewards):
    for seed in range(6):
        agent = local.agent(f"a{seed}", ["0", "1", "2"], seed=seed)
        for _ in range(300):
            decision = agent.decide()
            agent.reward(decision.id, action_rewards[int(decision.action)])
        assert agent.values().action == "2"


def test_it_recovers_from_an_outlier_reward():
    steps = iter(range(10_000))
    accuracy = measure_final_accuracy(
        generate_examples(1_200), lambda example, action: -1e6 if next(steps) == 200 else action == example.label
    )
    assert accuracy > 0.95


def test_a_new_action_is_tried_although_an_old_one_is_always_correct(local):
    agent = local.agent("a", ["1", "0"])
    for step in range(600):
        if step == 300:
            local.agent("a", ["2"])
        decision = agent.decide()
        agent.reward(decision.id, int(decision.action))
    assert agent.values().action == "2"


@pytest.mark.parametrize("corrected", [False, True])
def test_a_new_action_that_is_wrong_is_soon_abandoned(local, corrected):
    agent, mistakes = local.agent("a", list("0123456789")), []
    for step in range(3_000):
        if step == 1_500:
            local.agent("a", list("xyz"))
        decision = agent.decide({"digit": (label := str(step * 7 % 10))})
        agent.reward(decision.id, decision.action == label, correct_action=label if corrected else None)
        mistakes.append(decision.action != label)
    assert sum(mistakes[-700:]) < 3


def test_a_pickled_learner_shares_no_memory_with_the_original():
    learner, context = create_learner("default", 0, 0.9), Context(Observation({"p": "u"}), create_action_set("xy"))
    learner.learn([Interaction(context, 0, 1.0)])
    before, copy = hash_arrays(learner.get_state()), pickle.loads(pickle.dumps(learner))
    copy.learn([Interaction(context, 0, 0.0)])
    assert hash_arrays(learner.get_state()) == before
    learner.learn([Interaction(context, 0, 0.0)])
    assert hash_arrays(copy.get_state()) == hash_arrays(learner.get_state())


def record_predictions(config, questions):
    """Returns the predictions on a stream with categories, a number, vectors, drift, and finally graded rewards."""
    rng, learner, predictions = random.Random(0), create_learner("default", 0, 0.9, config), []
    vectors = dict(zip("abc", map(bytes, np.eye(3, dtype="<f4")), strict=True))
    actions = [Action(id, vector=vector) for id, vector in vectors.items()]
    action_set = ActionSet((*actions, *create_action_set("", questions).actions), has_questions=bool(questions))
    for step in range(600):
        label, percepts = rng.choice("abc"), {"n": rng.random(), "noise": rng.choice("uv")}
        context = Context(Observation(percepts | {"p": label}, vector=vectors[label]), action_set)
        predictions += learner.predict([context])
        index = rng.randrange(3) if questions else predictions[-1].greedy_index
        correct_index = ("abc".index(label) + (step >= 400)) % 3
        reward = float(index == correct_index) if step < 550 else rng.random()
        learner.learn([Interaction(context, index, reward)])
    return predictions


@pytest.mark.parametrize("ablation", [name for name in ABLATIONS if name != "splitting"])
def test_each_ablation_changes_the_policy(ablation):
    questions = ["q"] if ablation in ("kinds", "curiosity") else []
    base = {"glm": ablation == "glm"}  # otherwise it may decide where the ablated component would matter
    assert record_predictions(base | ABLATIONS[ablation], questions) != record_predictions(base, questions)


def test_a_component_splits_on_a_variable_with_two_frequent_values():
    def count_components(config):
        learner, action_set = create_learner("default", 0, 0.9, config), create_action_set("a", ["q"])
        for step in range(400):
            # The many shared percepts make one component explain both values of the last.
            percepts = {f"p{index}": str(step % 4) for index in range(12)} | {"last": str(step // 4 % 2)}
            learner.learn([Interaction(Context(Observation(percepts), action_set), 0, 1.0)])
        return len(learner.get_state()["kinds.claimed"])

    assert count_components({}) > count_components(ABLATIONS["splitting"])


def test_adding_a_first_question_keeps_the_learned_policy(local):
    accuracies = []
    for seed in range(5):  # the regression head takes over, and its accuracy varies with what the agent explored
        policy = MossyPolicy(list("abc"), seed)
        streams.run_stream(policy, generate_examples(800))
        local.restore_agent(f"a{seed}", policy.agent.export())
        policy.agent = local.agent(f"a{seed}", questions=["q"])
        policy.agent.learn({}, "q", 0, next={"q": "yes"})
        accuracies.append(streams.measure_accuracy(policy, generate_examples(200)))
    assert np.mean(accuracies) > 0.85


def measure_accuracy_with_questions(agent, episode_count, compute_reward, max_steps):
    """The first of four questions determines the correct action. At `max_steps`, the caller ends the episode."""
    rng, successes = random.Random(0), []
    for episode in range(episode_count):
        answers, observed = {question: rng.choice("yn") for question in "abcd"}, {}
        while (decision := agent.decide(observed)).action in answers and len(observed) + 1 < max_steps:
            agent.reward(decision.id, 0, next=(observed := observed | {decision.action: answers[decision.action]}))
        reward = 0 if decision.action in answers else compute_reward(episode, decision.action == answers["a"])
        agent.reward(decision.id, reward)
        successes.append(reward == 1)
    return np.mean(successes[-200:])


@pytest.mark.parametrize(
    ("compute_reward", "max_steps"),
    [
        (lambda episode, is_correct: is_correct, 3),
        (lambda episode, is_correct: -1e6 if episode == 100 else is_correct, 9),
        (lambda episode, is_correct: is_correct == (episode < 500), 9),
    ],
    ids=["a tight limit", "an outlier reward", "a changed rule"],
)
def test_it_finds_the_informative_question(local, compute_reward, max_steps):
    agent = local.agent("a", ["y", "n"], questions=list("dcba"))
    assert measure_accuracy_with_questions(agent, 1_300, compute_reward, max_steps) > 0.88


def test_a_vector_of_measurements_may_have_any_offset_and_scale():
    measurements = np.random.default_rng(0).normal(size=(1_000, 4))
    examples = [Example({}, str(each[0] > 0), each * [1e-2, 1, 1e3, 1] + 100) for each in measurements]
    assert measure_final_accuracy(examples) > 0.9


def test_anisotropic_embeddings_are_classified_as_accurately():
    rng = np.random.default_rng(0)
    topics, labels = rng.normal(size=(12, 100)), rng.integers(12, size=600)
    noise, name_noise = rng.normal(size=(600, 100)), rng.normal(size=(12, 100))

    def measure_online_accuracy(offset):
        def embed_with_offset(vector):
            return np.append(vector / np.linalg.norm(vector), offset) / math.hypot(1, offset)

        action_vectors = {
            str(label): embed_with_offset(topic + 2 * name_noise[label]) for label, topic in enumerate(topics)
        }
        examples = [
            Example({}, str(label), embed_with_offset(topics[label] + 2 * n))
            for label, n in zip(labels, noise, strict=True)
        ]
        return np.mean(streams.run_stream(MossyPolicy(sorted(action_vectors), 0, action_vectors), examples))

    assert measure_online_accuracy(offset=1.8) > measure_online_accuracy(offset=0) - 0.08 > 0.6


def test_topics_that_came_first_are_not_forgotten():
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(20, 100)) + 0.6 * rng.normal(size=100)

    def generate_split(count):
        return [Example({}, str(n), topics[n] + rng.normal(size=100)) for n in range(20) for _ in range(count)]

    action_vectors = {str(n): topic + 2 * rng.normal(size=100) for n, topic in enumerate(topics)}
    within_group, among_all, final = streams.measure_class_incremental(
        MossyPolicy, 0, generate_split(40), generate_split(10), action_vectors
    )
    assert within_group > -0.02 and among_all > -0.05 and final > 0.9


def test_it_relearns_drifted_contexts_and_retains_the_rest():
    _, changed, rest = streams.measure_drift_recovery(MossyPolicy, 0, generate_examples(8_000))
    assert changed > 0.97 and rest > -0.02


def test_ids_beyond_the_gp_dimensions_are_learned_by_the_linear_model(local):
    agent, labels = local.agent("a", list("abc")), {f"u{user}": "abc"[user % 7 % 3] for user in range(600)}
    experiences = [{"percepts": {"user": user}, "action": label, "reward": 1} for user, label in labels.items()]
    agent.learn_many(each | {"correct_action": each["action"]} for each in experiences * 3)
    best = agent.values_many({"user": user} for user in labels)
    assert np.mean([each.action == label for each, label in zip(best, labels.values(), strict=True)]) > 0.9


def test_flags_that_are_left_out_when_false():
    flags = np.random.default_rng(0).integers(2, size=(800, 4))
    examples = [Example({f"f{n}": True for n in range(4) if each[n]}, str(each[0] == each[1])) for each in flags]
    assert measure_final_accuracy(examples) > 0.95


def test_a_vector_and_percepts_count_together():
    rng = np.random.default_rng(0)
    pairs = zip(rng.choice(["x", "y"], 1_000).tolist(), rng.normal(size=(1_000, 3)), strict=True)
    assert measure_final_accuracy([Example({"p": p}, str((p == "x") == (v[0] > 0)), v) for p, v in pairs]) > 0.88


def test_an_agent_with_an_uninformative_question_still_learns_from_its_vectors(local):
    agent, rng = local.agent("a", ["up", "down"], questions=["idle"]), np.random.default_rng(0)
    for vector in rng.normal(size=(1_200, 3)).tolist():
        decision = agent.decide(vector=vector)
        if decision.action == "idle":
            agent.reward(decision.id, 0, next=mossy.State(percepts={"idle": "no"}, vector=vector))
            decision = agent.decide({"idle": "no"}, vector=vector)
        agent.reward(decision.id, (decision.action == "up") == (vector[0] > 0))
    assert [agent.values(vector=[side, 0.3, -0.2]).action for side in (1, -1)] == ["up", "down"]


def test_it_solves_cliff_walking():
    assert control.measure_mean_return("CliffWalking-v1", 0) > -40


def test_it_learns_new_foods_in_the_garden_and_keeps_the_old(paper_table):
    old, new, retained = episodes.measure_few_shot(paper_table, seed=0)
    assert old > 0.565 and new > 0.43 and retained > 0.97


def test_it_learns_which_questions_predict_hidden_attributes():
    assert episodes.measure_normalized_return(0, "rules") > 0.9


def test_an_answered_question_is_not_asked_again(local):
    agent = local.agent("a", ["x"], questions=["q", "r"])
    assert list(agent.values({"q": "yes", "r": None}).values) == ["x", "r"]


@pytest.mark.parametrize("questions", [[], ["q"]])
def test_its_state_stops_growing(monkeypatch, questions):
    monkeypatch.setattr(hashed_linear, "MAX_DOUBLINGS", 3)
    monkeypatch.setattr(exemplars, "MAX_EXEMPLAR_BYTES", 3_000)
    monkeypatch.setattr(mixture, "MAX_COMPONENTS", 8)
    learner, action_set = (
        create_learner("default", 0, 0.9, {"max_gp_bytes": 50_000, "glm": False}),  # `test_glm.py` bounds its sample
        create_action_set("abc", questions),
    )
    rng, sizes = random.Random(0), []
    for _ in range(2):
        for step in range(1_500):
            context = Context(Observation({"id": str(rng.random()), "n": rng.random()}), action_set)
            learner.learn([Interaction(context, step % 3, float(rng.randrange(2)))])
        sizes.append(sum(array.nbytes for array in learner.get_state().values()))
    assert sizes[1] < sizes[0] + 1_000  # a knot tracker's sample varies by up to 570 bytes


@given(st.lists(floats, max_size=80), floats, floats)
def test_the_quantile_transform_is_monotonic_and_bounded(samples, first, second):
    knots_by_name = {"x": []}
    for number in samples:
        add_knot(knots_by_name, "x", number)
    low, high = (compute_quantile(knots_by_name["x"], number) for number in sorted([first, second]))
    assert -20 < low <= high + 1e-9 < 20


percepts = st.dictionaries(st.sampled_from(["p", "q", "x"]), st.one_of(floats, st.booleans(), st.sampled_from("uv")))
rewards = st.one_of(st.sampled_from([0, 1]), st.floats(-1e12, 1e12))
vectors = st.none() | st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=2)


@pytest.mark.parametrize(("questions", "episodic"), [*product([[], ["q"]], [False, True])])
@given(st.lists(st.tuples(percepts, vectors, rewards, st.none() | percepts, st.booleans()), max_size=25))
def test_any_stream_gives_valid_predictions_and_a_fork_stays_identical(questions, episodic, stream):
    agents = [mossy.local().agent("a", ["x", {"id": "y", "vector": [1, 0]}], questions=questions)]
    for step, (observed, vector, reward, next_percepts, corrected) in enumerate(stream):
        if step == len(stream) // 2:
            agents.append(agents[0].fork("copy"))
        for agent in agents:
            decision = agent.decide(observed, vector=vector, ranked=True)
            assert sum(decision.probabilities.values()) == pytest.approx(1)
            assert min(decision.probabilities.values()) >= 0 and all(map(math.isfinite, decision.values.values()))
            if episodic and next_percepts is not None:
                agent.reward(
                    decision.id,
                    reward,
                    observed | next_percepts | {decision.action: "u"} if corrected else next_percepts,
                )
            else:
                agent.reward(decision.id, reward, correct_action="y" if corrected else None)
    assert len({agent.fork(f"{agent.name}-last").info().digest for agent in agents}) == 1
    assert agents[0].explain({"p": 1}).action and agents[0].memory().cells


def test_an_inconsistent_snapshot_is_rejected(local):
    agent = local.agent("a", ["x", "y"], questions=["q"])
    agent.learn({"p": 1}, "q", 0, next={"p": 1, "q": "yes"}, vector=[1, 2])
    agent.learn({"p": 2}, "x", 1)
    header, arrays = deserialize_snapshot(agent.export(), "agent", AgentSnapshot)

    def edit_state(change):
        change(state := msgspec.msgpack.decode(arrays["mind"].tobytes()))
        return {"mind": np.frombuffer(msgspec.msgpack.encode(state), np.uint8)}

    for corruption in [
        *({name: array.ravel()[1:]} for name, array in arrays.items() if array.size),
        {"kinds.counts": -1 - arrays["kinds.counts"]},
        edit_state(lambda state: state[1].__setitem__(4, -5)),
        edit_state(lambda state: state[2].__setitem__(0, 40)),
        edit_state(lambda state: state[3][1][0][2].append(99)),
    ]:
        with pytest.raises(mossy.InvalidInput, match="not a whole mossy snapshot"):
            local.restore_agent("b", serialize_snapshot("agent", header, arrays | corruption))
