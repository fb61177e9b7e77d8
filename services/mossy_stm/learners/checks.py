"""The conformance checks that every learner must pass, for use in a plugin's own tests.

    @pytest.mark.parametrize("check", CHECKS)
    def test_conformance(check):
        check(partial(create_learner, "my-learner"))

Each check takes a `factory` that returns a new learner from a seed and a discount, and raises `CheckFailed`.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy
from msgspec.structs import replace

from mossy_core import limits
from mossy_core.arrays import Arrays, hash_arrays
from mossy_core.errors import InvalidInput
from mossy_core.tokens import Percept
from mossy_stm.learners.protocol import Action, ActionSet, Context, Interaction, Learner, Observation, Prediction
from mossy_stm.learners.registry import create_learner

type LearnerFactory = Callable[[int, float], Learner[Any]]

_SEED, _DISCOUNT = 7, 0.9
_ACTIONS = ActionSet((Action("left"), Action("right"), Action("wait")))
_ACTIONS_WITH_QUESTION = ActionSet((*_ACTIONS.actions, Action("side", is_question=True)), has_questions=True)


class CheckFailed(AssertionError):
    """A learner violates the contract of `Learner`."""


def check_learner(name: str, config: Mapping[str, Any] | None = None) -> None:
    """Run every check on the learner registered as `name`, with the options `config`."""
    for check in CHECKS:
        try:
            check(partial(create_learner, name, config=config))
        except Exception as error:
            error.add_note(f"The learner {name!r} failed {check.__name__}.")
            raise


def check_predictions_are_valid(factory: LearnerFactory) -> None:
    """Before and after training, a learner from `factory` returns finite values and a probability distribution.

    With `reports_confidence`, it also returns a confidence from 0 to 1 for each action.
    """
    learner, contexts = factory(_SEED, _DISCOUNT), _generate_contexts(20, seed=1)
    _validate_predictions(learner, contexts)
    learner.learn(_generate_interactions(30))
    _validate_predictions(learner, contexts)


def check_empty_batches(factory: LearnerFactory) -> None:
    """A learner from `factory` accepts empty batches."""
    learner = factory(_SEED, _DISCOUNT)
    learner.learn([])
    _require(learner.predict([]) == [], "predict([]) must return an empty list.")


def check_determinism(factory: LearnerFactory) -> None:
    """Two learners from `factory` with the same seed and interactions have the same state and predictions."""
    _require_equal(_train(factory), _train(factory), "between two runs with the same seed and interactions")


def check_batching_invariance(factory: LearnerFactory) -> None:
    """The state of a learner from `factory` does not depend on how interactions are split into calls."""
    learner = factory(_SEED, _DISCOUNT)
    for interaction in _generate_interactions(30):
        learner.learn([interaction])
    _require_equal(learner, _train(factory), "between one call of learn() and one call per interaction")


def check_predict_is_pure(factory: LearnerFactory) -> None:
    """Predicting and inspecting change neither the state of a learner from `factory` nor what it learns later."""
    learner = factory(_SEED, _DISCOUNT)
    for interaction, context in zip(_generate_interactions(30), _generate_contexts(30, seed=2), strict=True):
        learner.predict([context, Context(Observation({"unseen": "value"}), _ACTIONS)])
        learner.get_support(context)
        learner.learn([interaction])
    _require_equal(learner, _train(factory), "after calls of predict() and get_support()")


def check_inputs_are_not_modified(factory: LearnerFactory) -> None:
    """A learner from `factory` leaves its arguments unchanged, because the agent's history shares them."""
    learner, interactions = factory(_SEED, _DISCOUNT), _generate_interactions(10)
    expected = deepcopy(interactions)
    learner.predict([interaction.context for interaction in interactions])
    learner.learn(interactions)
    _require(interactions == expected, "predict() or learn() modified its arguments.")


def check_state_round_trip(factory: LearnerFactory) -> None:
    """A learner from `factory` that loads a snapshot continues exactly like the original, trained or not."""
    for original in factory(_SEED, _DISCOUNT), _train(factory):
        restored = _restore_copy(factory, original)
        _require_equal(restored, original, "after get_state() and load_state()")
        for learner in original, restored:
            learner.learn(_generate_interactions(10, seed=3))
        _require_equal(restored, original, "when learning continues after load_state()")


def check_imputed_rewards(factory: LearnerFactory) -> None:
    """A learner from `factory` with `accepts_imputed_rewards` imputes, replaces and discards, also after a snapshot."""
    original = _train(factory)
    if not original.accepts_imputed_rewards:
        return
    imputed = [
        Interaction(context, 0, 0.0, propensity=0.5, sequence=sequence, is_imputed=True)
        for sequence, context in enumerate(_generate_contexts(30, seed=4))
    ]
    replacements = [
        replace(interaction, reward=float(index % 3 == 0), is_imputed=False, replaced_reward=interaction.reward)
        for index, interaction in enumerate(imputed[:10][::-1])
    ]
    steps: dict[str, Callable[[Learner[Any]], None]] = {
        "imputing rewards": lambda learner: learner.learn(imputed),
        "replacing imputed rewards": lambda learner: learner.learn(replacements),
        "discarding imputed rewards": lambda learner: learner.discard_imputed_rewards(),
        "learning with the imputed rewards discarded": lambda learner: learner.learn(
            _generate_interactions(10, seed=3)
        ),
    }
    for description, run_step in steps.items():
        restored = _restore_copy(factory, original)
        for learner in original, restored:
            try:
                run_step(learner)
            except Exception as error:
                raise CheckFailed(f"The learner raised {error!r} while {description}.") from error
        _require_equal(restored, original, f"after load_state() and {description}")
        _validate_predictions(original, _generate_contexts(5, seed=1))


def check_corrupt_state_is_rejected(factory: LearnerFactory) -> None:
    """A learner from `factory` raises `InvalidInput` for a missing or truncated array. Users can upload snapshots."""
    arrays = dict(_train(factory).get_state())
    for name in [name for name, array in arrays.items() if array.size]:
        others = {other: array for other, array in arrays.items() if other != name}
        for problem, corrupt in ("missing", others), ("truncated", others | {name: arrays[name].ravel()[1:]}):
            try:
                factory(_SEED, _DISCOUNT).load_state(corrupt)
            except InvalidInput:
                continue
            raise CheckFailed(f"load_state() must raise InvalidInput when the array {name!r} is {problem}.")


def check_extreme_inputs(factory: LearnerFactory) -> None:
    """A learner from `factory` stays finite on the most extreme input that the service accepts."""
    learner, magnitude = factory(_SEED, _DISCOUNT), limits.MAGNITUDE
    cases: list[dict[str, Percept]] = [{}, {"size": -1e308}, {"size": 1e308}, {"size": 5e-324}, {"note": "é" * 4_000}]
    for percepts in cases:
        vectors = None, _pack_vector([magnitude, -magnitude, 0, 1e-30]), _pack_vector([0, 0, 0, 0])
        contexts = [Context(Observation(percepts, vector=vector), _ACTIONS) for vector in vectors]
        contexts.append(Context(Observation(percepts), ActionSet((Action("only", features=tuple(percepts.items())),))))
        learner.learn(
            [
                Interaction(contexts[0], 0, magnitude, next_context=contexts[0], propensity=1e-300),
                Interaction(contexts[1], 1, -magnitude, propensity=1.0),
                Interaction(contexts[2], 2, 0.0, correct_index=0),
                Interaction(contexts[3], 0, 1.0),
            ]
        )
        _validate_predictions(learner, contexts)
    for name, array in learner.get_state().items():
        _require(bool(np.isfinite(array).all()), f"The state array {name!r} contains NaN or infinity.")


def check_action_order_invariance(factory: LearnerFactory) -> None:
    """A learner from `factory` identifies an action by its fields, not by its index in the action set."""
    learner, observation = _train(factory), Observation({"side": "left"})
    reversed_actions = ActionSet(_ACTIONS.actions[::-1])
    forward, backward = learner.predict([Context(observation, _ACTIONS), Context(observation, reversed_actions)])
    is_invariant = np.allclose(forward.values, backward.values[::-1], atol=1e-5)
    _require(is_invariant, f"Reversing the actions changed their values: {forward.values}, {backward.values[::-1]}.")


def check_inspection(factory: LearnerFactory) -> None:
    """The `get_support` of a learner from `factory` has one entry per action, and indexes `summarize_weights`."""
    learner = _train(factory)
    weights, update_counts = learner.summarize_weights()
    _require(weights.shape == update_counts.shape == (weights.size,), "summarize_weights() has mismatched shapes.")
    for context in _generate_contexts(5, seed=1):
        supports = learner.get_support(context)
        _require(len(supports) == len(context.action_set.actions), "get_support() must return one entry per action.")
        is_in_range = all(0 <= index < weights.size for support in supports for index in support.weight_indices)
        _require(is_in_range, "get_support() returned an index outside summarize_weights().")


def check_learns_from_rewards(factory: LearnerFactory) -> None:
    """A learner from `factory` learns an action that depends on one percept, from 2,400 uniformly logged rounds."""
    learner = factory(_SEED, _DISCOUNT)
    contexts = [Context(Observation({"side": side}), _ACTIONS) for side in ("left", "right")]
    interactions = [
        Interaction(context, index, 1.0 if index == correct_index else -1.0, propensity=1 / 3)
        for correct_index, context in enumerate(contexts)
        for index in range(3)
    ]
    learner.learn_in_minibatches(interactions * 400, limits.MINIBATCH)
    greedy_indices = [prediction.greedy_index for prediction in learner.predict(contexts)]
    _require(greedy_indices == [0, 1], f"The greedy indices are {greedy_indices}, but the rewards favor [0, 1].")


def check_learns_from_labels(factory: LearnerFactory) -> None:
    """A learner from `factory` learns a `correct_index` that was never the taken action, as by `expand_labels`."""
    learner, context = factory(_SEED, _DISCOUNT), Context(Observation({"side": "left"}), _ACTIONS)
    learner.learn([Interaction(context, 0, 0.0, correct_index=2, propensity=1.0)] * 60)
    greedy_index = learner.predict([context])[0].greedy_index
    _require(greedy_index == 2, f"The greedy index is {greedy_index} after 60 interactions with correct_index=2.")


CHECKS: tuple[Callable[[LearnerFactory], None], ...] = (
    check_predictions_are_valid,
    check_empty_batches,
    check_determinism,
    check_batching_invariance,
    check_predict_is_pure,
    check_inputs_are_not_modified,
    check_state_round_trip,
    check_imputed_rewards,
    check_corrupt_state_is_rejected,
    check_extreme_inputs,
    check_action_order_invariance,
    check_inspection,
    check_learns_from_rewards,
    check_learns_from_labels,
)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise CheckFailed(message)


def _to_contiguous(arrays: Arrays) -> dict[str, Any]:
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}


def _restore_copy(factory: LearnerFactory, original: Learner[Any]) -> Learner[Any]:
    restored = factory(_SEED, _DISCOUNT)
    restored.load_state(safetensors.numpy.load(safetensors.numpy.save(_to_contiguous(original.get_state()))))
    return restored


def _require_equal(actual: Learner[Any], expected: Learner[Any], situation: str) -> None:
    _require(hash_arrays(actual.get_state()) == hash_arrays(expected.get_state()), f"The state differs {situation}.")
    contexts = _generate_contexts(10, seed=1)
    _require(actual.predict(contexts) == expected.predict(contexts), f"The predictions differ {situation}.")


def _validate_predictions(learner: Learner[Any], contexts: Sequence[Context]) -> None:
    predictions = learner.predict(contexts)
    _require(len(predictions) == len(contexts), "predict() must return one prediction per context.")
    for context, prediction in zip(contexts, predictions, strict=True):
        _require(isinstance(prediction, Prediction), f"predict() returned {prediction!r}, not a Prediction.")
        values, probabilities, greedy_index = prediction.values, prediction.probabilities, prediction.greedy_index
        action_count = len(context.action_set.actions)
        confidences = prediction.confidences
        _require(bool(confidences) or not learner.reports_confidence, "reports_confidence requires `confidences`.")
        for numbers in values, probabilities, confidences or probabilities:
            # The journal's encoder supports neither NumPy's arrays nor its scalars.
            is_plain = type(numbers) is list and all(type(number) in (float, int) for number in numbers)
            _require(is_plain and len(numbers) == action_count, f"Expected a list of {action_count} floats: {numbers}.")
        _require(all(map(math.isfinite, values)), f"The values must be finite: {values}.")
        is_distribution = min(probabilities) >= 0 and math.isclose(sum(probabilities), 1, abs_tol=1e-6)
        _require(is_distribution, f"The probabilities must be non-negative and sum to 1: {probabilities}.")
        is_in_range = all(0 <= confidence <= 1 for confidence in confidences or ())
        _require(is_in_range, f"The confidences must be from 0 to 1: {confidences}.")
        is_index = type(greedy_index) is int and 0 <= greedy_index < action_count
        _require(is_index, f"greedy_index must be an int below {action_count}: {greedy_index!r}.")


def _train(factory: LearnerFactory) -> Learner[Any]:
    learner = factory(_SEED, _DISCOUNT)
    learner.learn(_generate_interactions(30))
    return learner


def _pack_vector(elements: list[float]) -> bytes:
    return np.array(elements, "<f4").tobytes()


def _generate_contexts(count: int, seed: int) -> list[Context]:
    """Return contexts with every type of percept, and with declared actions, questions and offered actions."""
    rng, contexts = random.Random(seed), []
    for _ in range(count):
        percepts: dict[str, Percept] = {"size": rng.lognormvariate(0, 3), "is_new": rng.random() < 0.5}
        percepts["side"] = rng.choice(["left", "right"])
        vector = _pack_vector([rng.gauss(0, 1) for _ in range(4)]) if rng.random() < 0.3 else None
        offered = tuple(
            Action(f"item {item}", features=(("color", rng.choice(["red", "blue"])), ("price", 1.5 * item)))
            for item in rng.sample(range(20), rng.randint(1, 4))
        )
        action_set = rng.choice([_ACTIONS, _ACTIONS, _ACTIONS_WITH_QUESTION, ActionSet(offered)])
        contexts.append(Context(Observation(percepts, vector=vector), action_set))
    return contexts


def _generate_interactions(count: int, seed: int = 0) -> list[Interaction]:
    """Return interactions with and without a next context, a label and a propensity."""
    rng, contexts, interactions = random.Random(f"interactions {seed}"), _generate_contexts(count + 1, seed), []
    for index, context in enumerate(contexts[:-1]):
        action_count = len(context.action_set.actions)
        next_context = contexts[index + 1] if rng.random() < 0.3 else None
        correct_index = 0 if next_context is None and rng.random() < 0.2 else None
        propensity = 1 / action_count if rng.random() < 0.7 else None
        action_index, reward = rng.randrange(action_count), rng.choice([-1.0, 0.0, 1.0])
        interactions.append(Interaction(context, action_index, reward, next_context, correct_index, propensity))
    return interactions
