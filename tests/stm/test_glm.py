"""The default learner's generalized linear model, by itself."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mossy_core.arrays import hash_arrays
from mossy_core.errors import InvalidInput
from mossy_stm.learners import Action, ActionSet, Context, Interaction, Observation, create_learner
from mossy_stm.learners.glm import sample
from mossy_stm.learners.glm.likelihoods import IDENTITY, LOG
from mossy_stm.learners.glm.model import GlmModel
from mossy_stm.learners.glm.outcomes import fit_outcomes
from mossy_stm.learners.glm.posterior import TERM, compute_inputs, update_posterior
from mossy_stm.learners.glm.problem import Problem
from mossy_stm.learners.glm.solver import Design

ACTIONS = ActionSet(tuple(map(Action, "ab")))


def create_context(percepts, action_set=ACTIONS, vector=None):
    return Context(Observation(percepts, vector=vector), action_set)


def train_model(rows, model=None, is_logged=False):
    """Each of `rows` is its percepts, an action's index and a reward."""
    model = model or GlmModel(0)
    for percepts, index, reward in rows:
        sequence = None if is_logged else model.state.time
        model.learn(Interaction(create_context(percepts), index, float(reward), sequence=sequence), {}, False)
    return model


def get_values(model, percepts):
    return model.predict(create_context(percepts)).values


def generate_clicks(rng, count, rates_by_segment):
    for _ in range(count):
        segment, index = rng.choice(list(rates_by_segment)), rng.randrange(2)
        yield {"segment": segment}, index, rng.random() < rates_by_segment[segment][index]


@given(st.integers(0, 1_000), st.integers(2, 30))
def test_batch_and_online_posteriors_equal_dense_ridge_regression(seed, batch_count):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(40), rng.normal(size=(40, 2))]).astype(np.float32)
    blocks, targets = (
        np.append(np.sort(rng.integers(2, 5, batch_count)), rng.integers(2, 5, 40 - batch_count)),
        rng.normal(size=40),
    )
    terms = np.zeros(9, TERM)
    terms["block"], terms["first"] = [0, 0, 1, 2, 2, 2, 3, 3, 4], [0, 1, 0, 0, 1, 2, 0, 2, 0]
    terms["prior_variance"] = rng.uniform(0.1, 2, 9)
    dense = design[:, terms["first"]] * ((terms["block"] == 0) | (terms["block"] == blocks[:, None])).astype(float)
    weights = np.linalg.solve(dense.T @ dense + np.diag(1 / terms["prior_variance"]), dense.T @ targets)

    batch, bounds = slice(batch_count), np.searchsorted(blocks[:batch_count], np.arange(6))
    zeros, ones = np.zeros(batch_count), np.ones(batch_count)
    solver = Design(
        Problem(IDENTITY, None, design[batch], targets[batch], zeros, ones, blocks[batch], bounds, [2, 3]), terms
    )
    posterior = solver.solve(solver.build_equations(targets[batch], ones), terms, np.ones(5))
    posterior = posterior._replace(terms=terms.view(np.recarray))  # uncompiled, its fields are not attributes
    for row in range(batch_count, 40):
        update_posterior(posterior, blocks[row], design[row], 1, IDENTITY, targets[row], False)

    assert posterior.compute_weights() == pytest.approx(weights, abs=1e-5)
    assert compute_inputs(posterior, blocks[0], design[0], 1)[2] == pytest.approx(dense[0] @ weights, abs=1e-5)


@pytest.mark.parametrize(
    ("draw_reward", "has_gate", "has_amount", "link"),
    [
        (lambda rng: rng.random() < 0.02, True, False, IDENTITY),
        (lambda rng: rng.choice([-1, 1]), True, False, IDENTITY),
        (lambda rng: rng.randint(1, 5), False, True, IDENTITY),
        (lambda rng: rng.gauss(-100, 3), False, True, IDENTITY),
        (lambda rng: rng.lognormvariate(0, 1), False, True, LOG),
        (lambda rng: (rng.random() < 0.05) * rng.lognormvariate(3, 1), True, True, LOG),
        (lambda rng: (rng.random() < 0.05) * -rng.lognormvariate(3, 1), True, True, LOG),
        (lambda rng: (rng.random() < 0.8) * rng.choice([8, 9, 10]), True, True, IDENTITY),
        (lambda rng: (rng.random() < 0.1) * rng.gauss(20, 30), True, True, IDENTITY),
    ],
    ids=["clicks", "thumbs", "stars", "costs", "dwell time", "revenue", "losses", "prices", "refunds"],
)
def test_the_hurdle_model_suits_the_rewards(draw_reward, has_gate, has_amount, link):
    rng = random.Random(0)
    rewards = np.array([draw_reward(rng) for _ in range(3_000)], float)
    assert fit_outcomes(rewards, np.ones(3_000))[:3] == (has_gate, has_amount, link)


def test_a_product_of_two_percepts_is_found_among_irrelevant_ones():
    rng = random.Random(0)
    contexts = [{name: rng.gauss(0, 1) for name in "pqrstuvw"} for _ in range(1_500)]
    model = train_model((x, index % 2, rng.gauss(index % 2 * x["p"] * x["q"], 1)) for index, x in enumerate(contexts))
    probe = dict.fromkeys("rstuvw", 1.0)
    assert get_values(model, probe | {"p": 1.0, "q": 1.0}) == pytest.approx([0, 1], abs=0.25)
    assert get_values(model, probe | {"p": 1.0, "q": -1.0}) == pytest.approx([0, -1], abs=0.25)


def test_a_changed_effect_is_relearned_and_the_others_stay():
    rng, before = random.Random(0), {"x": (0.7, 0.3), "y": (0.2, 0.6)}
    model = train_model(generate_clicks(rng, 4_000, before))
    train_model(generate_clicks(rng, 1_200, before | {"x": (0.1, 0.3)}), model)
    assert get_values(model, {"segment": "x"}) == pytest.approx([0.1, 0.3], abs=0.08)
    assert get_values(model, {"segment": "y"}) == pytest.approx([0.2, 0.6], abs=0.1)


@pytest.mark.parametrize("order", [None, 1, -1], ids=["live", "zeros first", "clicks first"])
def test_thinning_bounds_the_sample_and_keeps_click_rates_unbiased(monkeypatch, order):
    monkeypatch.setattr(sample, "MAX_ROWS", 3_000)
    rows = list(generate_clicks(random.Random(0), 20_000, {"x": (0.02, 0.06), "y": (0.08, 0.03)}))
    model = train_model(sorted(rows, key=lambda row: (order or 0) * row[2]), is_logged=bool(order))
    assert len(model.get_state()["glm.rows.reward"]) < 3_000
    assert get_values(model, {"segment": "x"}) == pytest.approx([0.02, 0.06], rel=0.35)
    assert get_values(model, {"segment": "y"}) == pytest.approx([0.08, 0.03], rel=0.35)


def test_thinning_keeps_a_segment_that_no_longer_occurs(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 1_500)
    rng = random.Random(0)
    model = train_model(generate_clicks(rng, 400, {"winter": (0.8, 0.2)}))
    train_model(generate_clicks(rng, 15_000, {"summer": (0.3, 0.6)}), model)
    assert get_values(model, {"segment": "winter"}) == pytest.approx([0.8, 0.2], abs=0.2)


def test_discarding_imputed_rewards_restores_the_values():
    learner, context = create_learner("default", 0, 0.9), create_context({})
    learner.learn([Interaction(context, step % 2, 2.0 + step % 2 + step % 3, sequence=step) for step in range(120)])
    expected = learner.predict([context])[0].values
    learner.learn([Interaction(context, step % 2, 0.0, sequence=step, is_imputed=True) for step in range(120, 900)])
    assert max(learner.predict([context])[0].values) < 1
    learner.discard_imputed_rewards()
    assert learner.predict([context])[0].values == pytest.approx(expected, abs=0.3)


numbers = st.floats(allow_nan=False, allow_infinity=False)
percepts = st.dictionaries(st.sampled_from("pqr"), numbers | st.booleans() | st.sampled_from("uvw"))
rewards = st.sampled_from([0.0, 1.0, 5e-324, 1e12, -1e12]) | st.floats(-1e12, 1e12) | st.floats(0, 10)
embeddings = st.none() | st.integers(0, 3).map(lambda index: (index * np.eye(600, dtype="<f4")[index]).tobytes())


@settings(max_examples=40)
@given(st.lists(st.tuples(percepts, percepts, embeddings, st.integers(0, 5), rewards, st.integers(1, 9)), max_size=20))
def test_any_stream_gives_finite_predictions_and_a_restored_copy_stays_identical(stream):
    learners = [create_learner("default", 0, 0.9)]
    for step, (observed, features, vector, item, reward, repeat_count) in enumerate(stream):
        if step == len(stream) // 2:
            learners.append(create_learner("default", 0, 0.9))
            learners[1].load_state(learners[0].get_state())
        context = create_context(
            observed, ActionSet((Action(str(item), features=tuple(features.items())), Action("a"))), vector
        )
        for learner in learners:
            learner.learn([Interaction(context, (step + index) % 2, reward) for index in range(repeat_count)])
            [prediction] = learner.predict([context])
            assert all(map(math.isfinite, prediction.values)) and sum(prediction.probabilities) == pytest.approx(1)
            assert all(0 <= confidence <= 1 for confidence in prediction.confidences)
    assert len({hash_arrays(learner.get_state()) for learner in learners}) == 1
    create_learner("default", 0, 0.9).load_state(learners[0].get_state())


@pytest.mark.parametrize(
    "name", ["locations", "action_keys", "rows.entry_count", "gate.offsets", "gate.terms.first", "amount.terms.block"]
)
@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_snapshot_with_an_index_out_of_range_is_rejected(name, value):
    learner, rng = create_learner("default", 0, 0.9), random.Random(0)
    learner.learn(
        [Interaction(create_context({"n": rng.random()}), n % 2, n % 3 % 2 * rng.random()) for n in range(60)]
    )
    arrays = dict(learner.get_state())
    arrays[f"glm.{name}"] = np.full_like(arrays[f"glm.{name}"], value)
    with pytest.raises(InvalidInput, match="not a whole mossy snapshot"):
        create_learner("default", 0, 0.9).load_state(arrays)


def test_when_the_best_action_fails_in_one_segment_the_others_are_tried_there():
    rng, model, outcomes = random.Random(0), GlmModel(0), []
    for step in range(2_500):
        context = create_context({"segment": (segment := rng.choice("xyz"))})
        index = rng.choices((0, 1), model.predict(context).probabilities if step else None)[0]
        outcomes.append(index == ((segment == "y") != (segment == "x" and step >= 2_000)))
        model.learn(Interaction(context, index, float(outcomes[-1]), sequence=step), {}, False)
    assert all(outcomes[1_800:2_000]) and np.mean(outcomes[-200:]) > 0.98


def test_a_reward_may_replace_an_imputed_one_that_the_model_never_got():
    model = GlmModel(0)
    model.learn(Interaction(create_context({}), 0, 2.0, sequence=5, replaced_reward=0.0), {}, False)
    assert model.get_state()["glm.rows.reward"].tolist() == [2]


def test_an_inherited_head_still_decides_after_imputed_rewards_are_discarded():
    old, learner = create_learner("default", 0, 0.9, {"glm": False}), create_learner("default", 0, 0.9)
    rng, context = random.Random(0), create_context({})
    old.learn([Interaction(context, step % 2, rng.gauss(step % 2, 0.3)) for step in range(300)])
    kernel_state = {
        name: array for name, array in old.get_state().items() if not name.startswith(("glm.", "selection"))
    }
    learner.load_state(kernel_state)
    learner.learn([Interaction(context, 1, 0.0, sequence=0, is_imputed=True)])
    learner.discard_imputed_rewards()
    learner.learn([Interaction(context, 0, 0.4, sequence=1)])
    assert learner.predict([context])[0].values == pytest.approx([0, 1], abs=0.2)
