"""The kernel learner by itself: its heads, its eviction, and its recovery from unusual feedback."""

import math
import random

import numpy as np
import pytest

from benchmarks.learning.confidence import compute_calibration_error
from mossy_core.arrays import hash_arrays
from mossy_stm.learners import Action, ActionSet, Context, Interaction, Observation
from mossy_stm.learners.default.config import DefaultConfig
from mossy_stm.learners.default.kernel_learner import KernelLearner
from mossy_stm.learners.features import dimensions
from mossy_stm.learners.models import action_table, exemplars, sparse_gp

ACTIONS = ActionSet(tuple(map(Action, "abcd")))


def create_kernel_learner(**options):
    return KernelLearner(0, 0.9, DefaultConfig(**options))


def select_head(learner):
    return "classification" if learner.can_classify else "kernel_regression"


def learn_steps(learner, steps):
    for step in steps:
        learner.learn_interaction(step, select_head(learner) == "classification")


def predict_contexts(learner, contexts):
    return [learner.predict_with_head(context, select_head(learner)) for context in contexts]


def create_context(percepts, action_set=ACTIONS):
    return Context(Observation(percepts), action_set)


def draw_segment(rng, step):
    segment = rng.randrange(8)
    return {"segment": str(segment)}, segment % 4


def create_parity_task(prefix):
    """The linear model cannot learn this task, so it shows whether the Gaussian processes have capacity."""

    def draw_example(rng, step):
        bits = [rng.randrange(2) for _ in range(3)]
        return {f"p{index}": f"{prefix}{bit}" for index, bit in enumerate(bits)}, 2 * (bits[0] ^ bits[1]) + bits[2]

    return draw_example


def run_bandit(learner, draw_example, step_count, compute_reward=lambda step, is_correct: float(is_correct)):
    """Return whether each sampled action was correct."""
    rng, outcomes = random.Random(0), []
    for step in range(step_count):
        percepts, label = draw_example(rng, step)
        context = create_context(percepts)
        [index] = rng.choices(range(4), predict_contexts(learner, [context])[0].probabilities)
        outcomes.append(index == label)
        learn_steps(learner, [Interaction(context, index, compute_reward(step, index == label))])
    return outcomes


def assert_copy_continues_identically(learner, draw_example):
    copy = KernelLearner(0, 0.9, learner._config)
    copy.load_state(learner.get_state())
    assert run_bandit(copy, draw_example, 300) == run_bandit(learner, draw_example, 300)
    assert hash_arrays(copy.get_state()) == hash_arrays(learner.get_state())


def test_learning_returns_the_predictions_from_before_the_update():
    learner, context = create_kernel_learner(), create_context({"segment": "1"})
    run_bandit(learner, draw_segment, 60)
    step = Interaction(context, 1, 0.0)
    expected = [learner.predict_with_head(context, head).values[1] for head in ("classification", "kernel_regression")]
    assert learner.predict_taken_rewards(step) == pytest.approx(expected)
    assert learner.learn_interaction(step, is_classifying=True) == pytest.approx(expected)
    assert math.isnan(learner.predict_taken_rewards(Interaction(context, 1, 0.0, next_context=context))[0])


def test_confidence_matches_the_rate_of_correct_actions():
    def draw_noisy_label(rng, step):
        percepts, label = draw_segment(rng, step)
        return percepts | {"n": rng.random()}, label if rng.random() < 0.7 else rng.randrange(4)

    learner, rng = create_kernel_learner(head="classification"), random.Random(1)
    run_bandit(learner, draw_noisy_label, 1_500)
    percepts, labels = zip(*(draw_noisy_label(rng, step) for step in range(1_500)), strict=True)
    predictions = predict_contexts(learner, [create_context(each) for each in percepts])
    confidences = np.array([each.confidences[each.greedy_index] for each in predictions])
    is_correct = np.array([each.greedy_index for each in predictions]) == labels
    assert compute_calibration_error(confidences, is_correct) < 0.08


@pytest.mark.parametrize("head", ["classification", "regression"])
def test_confidence_is_low_in_an_unknown_context(head):
    learner = create_kernel_learner(head=head)
    run_bandit(learner, draw_segment, 600)
    known, unknown = predict_contexts(learner, [create_context({"segment": "2"}), create_context({"other": "x"})])
    assert known.confidences[2] > 0.9 and max(unknown.confidences) < 0.7


def test_only_an_action_that_is_no_longer_correct_gets_a_low_prior():
    learner, action_set = create_kernel_learner(), ActionSet(tuple(Action(str(index)) for index in range(10)))

    def learn_labels(labels):
        contexts = (create_context({"segment": str(label)}, action_set) for label in labels)
        steps = [Interaction(context, label, 1.0) for context, label in zip(contexts, labels, strict=True)]
        learn_steps(learner, steps)

    def get_log_priors(learner):
        model = learner._components.model
        return model.compute_log_priors(action_set)[model.get_arrays(action_set)[2]]

    learn_labels([*range(10)] * 20)
    assert get_log_priors(learner).min() > -0.1
    learn_labels([*range(1, 10)] * 20)
    assert get_log_priors(learner)[0] == -3 and get_log_priors(learner)[1:].min() > -0.1
    (copy := create_kernel_learner()).load_state(learner.get_state())
    assert get_log_priors(copy).tolist() == get_log_priors(learner).tolist()
    assert predict_contexts(learner, [create_context({"segment": "0"}, action_set)])[0].greedy_index == 0
    learn_labels([0])
    assert get_log_priors(learner)[0] > -0.1


def test_the_exemplar_memory_is_bounded_and_keeps_rare_classes(monkeypatch):
    monkeypatch.setattr(exemplars, "MAX_EXEMPLAR_BYTES", 1_500)

    def draw_example(rng, step):
        if step < 60:
            return {"kind": "early", "n": rng.random()}, 0
        return {"kind": "late", "n": (number := rng.random())}, 1 + int(30 * number) % 3

    run_bandit(learner := create_kernel_learner(), draw_example, 600)
    kinds = [observation.percepts["kind"] for observation in learner._components.state.exemplars.observations]
    assert 25 < len(kinds) < 40 and "early" in kinds
    assert_copy_continues_identically(learner, draw_example)


@pytest.mark.parametrize(("max_count", "max_bytes"), [(20, 2**27), (2_048, 20_000)])
def test_expired_actions_free_their_gaussian_processes(monkeypatch, max_count, max_bytes):
    monkeypatch.setattr(action_table, "MAX_GP_COUNT", max_count)
    learner = create_kernel_learner(max_gp_bytes=max_bytes, head="classification")
    for item in range(400):
        action_set = ActionSet((Action(f"old{item}"), Action(f"other{item}")))
        learn_steps(learner, [Interaction(create_context({"page": "home"}, action_set), 0, item % 2)])
    assert np.mean(run_bandit(learner, create_parity_task(""), 900)[-200:]) > 0.95
    assert len(learner._components.model.get_shapes().gp_shapes) <= max_count
    assert_copy_continues_identically(learner, draw_segment)


@pytest.mark.parametrize("limit", ["_MAX_DIMENSIONS_PER_NAME", "MAX_DIMENSIONS"])
def test_expired_categories_free_their_dimensions(monkeypatch, limit):
    monkeypatch.setattr(dimensions, limit, 6)
    learner = create_kernel_learner(head="classification")
    run_bandit(learner, lambda rng, step: create_parity_task(step // 20)(rng, step), 100)
    assert np.mean(run_bandit(learner, create_parity_task("new"), 600)[-200:]) > 0.95
    assert_copy_continues_identically(learner, create_parity_task("newer"))


def test_unique_ids_evict_no_dimension():
    learner = create_kernel_learner()
    learn_steps(learner, [Interaction(create_context({"id": str(step)}), 0, 1.0) for step in range(1_500)])
    assert learner._components.state.vocabulary.dimension_keys == [("id", str(step)) for step in range(64)]


def test_a_full_gaussian_process_learns_a_new_region(monkeypatch):
    monkeypatch.setattr(sparse_gp, "BASE_POINT_LIMIT", 16)
    learner = create_kernel_learner(head="classification")
    run_bandit(learner, lambda rng, step: ({f"n{index}": rng.random() for index in range(3)}, rng.randrange(4)), 300)
    assert {count for count, _ in learner._components.model.get_shapes().gp_shapes.values()} <= {14, 15, 16}
    assert np.mean(run_bandit(learner, create_parity_task(""), 1_200)[-200:]) > 0.95
    assert_copy_continues_identically(learner, create_parity_task("new"))


@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0.5, 1e-4), (-500, 1e3)])
def test_quantiles_follow_a_number_that_moves(offset, scale):
    def draw_example(rng, step):
        position = rng.random()
        return {"n": position if step < 400 else offset + scale * position}, int(4 * position)

    assert np.mean(run_bandit(create_kernel_learner(), draw_example, 2_000)[-300:]) > 0.85


def test_knots_change_only_for_a_column_that_moves():
    learner, rng, history = create_kernel_learner(max_gp_bytes=0), random.Random(0), []
    for step in range(12_000):
        percepts = {"normal": rng.gauss(0, 1), "count": int(rng.paretovariate(0.4)), "time": step}
        percepts |= {"sparse": rng.random() * (rng.random() < 0.2), "cycle": (step + rng.random()) % 900}
        learn_steps(learner, [Interaction(create_context(percepts), 0, 1.0)])
        if step in (999, 7_999, 11_999):
            history.append(
                {name: knots.copy() for name, knots in learner._components.state.vocabulary.percept_knots.items()}
            )
    early, middle, late = history
    assert all(early[name] == late[name] for name in ("normal", "count", "sparse"))
    assert middle["cycle"] == late["cycle"] and late["time"][-1] > 6_000


def test_labeled_rows_leave_no_search_for_a_higher_reward():
    learner, contexts = create_kernel_learner(), [create_context({"segment": str(index)}) for index in range(4)]
    learn_steps(
        learner, [Interaction(context, index, 1.0, correct_index=index) for index, context in enumerate(contexts)] * 50
    )
    assert all(each.probabilities[index] > 0.999 for index, each in enumerate(predict_contexts(learner, contexts)))


@pytest.mark.parametrize("outlier", [1e9, -1e9])
@pytest.mark.parametrize("outlier_step", [0, 29, 200])
def test_one_outlier_sets_no_scale(outlier, outlier_step):
    learner, rng = create_kernel_learner(), random.Random(0)
    outcomes = run_bandit(
        learner,
        draw_segment,
        800,
        lambda step, is_correct: outlier if step == outlier_step else rng.gauss(is_correct, 0.2),
    )
    assert np.mean(outcomes[-200:]) > 0.85
    assert predict_contexts(learner, [create_context({"segment": "0"})])[0].values[0] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("constant", [0.0, 1.0])
def test_an_outlier_among_equal_rewards_sets_no_scale(constant):
    learner, context = create_kernel_learner(head="regression"), create_context({})
    learn_steps(learner, [Interaction(context, 0, reward) for reward in [constant] * 50 + [1e9] + [0.0, 1.0] * 100])
    assert predict_contexts(learner, [context])[0].values[0] == pytest.approx(0.5, abs=0.2)


def test_a_large_reward_that_recurs_is_learned_in_full():
    learner, context = create_kernel_learner(), create_context({})
    rewards = [1_000.0 if step % 40 == 1 else step % 3 / 2 for step in range(4_000)]
    learn_steps(learner, [Interaction(context, 0, reward) for reward in rewards])
    assert predict_contexts(learner, [context])[0].values[0] == pytest.approx(np.mean(rewards), rel=0.15)


@pytest.mark.parametrize("stray_step", [3, 300])
@pytest.mark.parametrize("is_transition", [False, True])
def test_one_stray_interaction_suspends_classification_briefly(stray_step, is_transition):
    learner, context = create_kernel_learner(), create_context({"segment": "0"})
    run_bandit(learner, draw_segment, stray_step)
    learn_steps(learner, [Interaction(context, 0, 1.0, context) if is_transition else Interaction(context, 0, 5.0)])
    run_bandit(learner, draw_segment, 25)
    assert learner.can_classify and not learner.is_sequential()
    vocabulary = learner._components.state.vocabulary
    assert vocabulary.category_scale == vocabulary.shared_category_scale


@pytest.mark.parametrize("lengths", [[500], [2], [2, 1, 1, 1, 1, 1, 1, 1]])
def test_an_agent_with_episodes_stays_episodic(lengths):
    learner, context = create_kernel_learner(), create_context({})
    for length in lengths * 5:
        for remaining in reversed(range(length)):
            learn_steps(learner, [Interaction(context, 0, 1.0, context if remaining else None)])
            assert learner.is_sequential()


def count_drift_alarms(monkeypatch, rewards_and_sequences):
    learner, context, alarms = create_kernel_learner(), create_context({}), []
    monkeypatch.setattr(learner, "_adapt_to_drift", alarms.append)
    learn_steps(
        learner, [Interaction(context, 0, reward, sequence=sequence) for reward, sequence in rewards_and_sequences]
    )
    return len(alarms)


@pytest.mark.parametrize("order", ["late zeros", "batched zeros", "descending log", "ascending log"])
def test_the_order_of_rewards_raises_no_drift_alarm(monkeypatch, order):
    rng = random.Random(0)
    rewards = [(float(rng.random() < 0.2), sequence) for sequence in range(3_000)]
    if order == "late zeros":
        rewards.sort(key=lambda pair: pair[1] + 500 * (1 - pair[0]))
    elif order == "batched zeros":
        rewards.sort(key=lambda pair: (pair[1] // 500, -pair[0]))
    else:
        rewards = [(reward, None) for reward, _ in sorted(rewards, reverse=order == "descending log")] + rewards[:500]
    assert count_drift_alarms(monkeypatch, rewards) < 5


@pytest.mark.parametrize("stride", [None, 1, 20])
def test_a_fall_in_rewards_raises_a_drift_alarm(monkeypatch, stride):
    rng = random.Random(0)
    rewards = [(float(rng.random() < (0.9 if step < 500 else 0.5)), stride and stride * step) for step in range(600)]
    assert count_drift_alarms(monkeypatch, rewards) > 10
