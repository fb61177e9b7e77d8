"""The calibration of the default learner's confidence on Banking77, and its confidence on unknown intents."""

import random
from typing import Any

import numpy as np

from benchmarks.learning.banking import Banking
from benchmarks.learning.policies import Example
from benchmarks.learning.streams import shuffle_examples
from mossy_stm.learners import Action, ActionSet, Context, Interaction, Observation, create_learner

BIN_COUNT = 15
THRESHOLDS = (0.5, 0.8)
EARLY_ROW_COUNT = 1_000


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error of `confidences`, over `BIN_COUNT` bins of equal width."""
    bins = np.minimum(confidences * BIN_COUNT, BIN_COUNT - 1).astype(int)
    return np.abs(np.bincount(bins, weights=confidences - is_correct)).sum() / len(confidences)


def measure_confidence(
    banking: Banking, seed: int, has_labels: bool, unknown_count: int = 10, learner_config: dict[str, Any] | None = None
) -> list[float]:
    """Train on all but `unknown_count` intents, from binary rewards or, if `has_labels`, from labeled rows.

    Return the calibration error on the known intents' test rows before training, after `EARLY_ROW_COUNT` rows and
    after all. Then, for each of `THRESHOLDS`: the share of unknown rows below it, the share of known rows below it,
    and the accuracy on the other known rows.
    """
    rng, learner = random.Random(seed), create_learner("default", seed, 0.9, learner_config)
    intents = sorted(rng.sample(sorted(banking.action_vectors), len(banking.action_vectors) - unknown_count))
    action_set = ActionSet(tuple(Action(id, vector=_pack_vector(banking.action_vectors[id])) for id in intents))

    def build_context(example: Example) -> Context:
        return Context(Observation({}, vector=_pack_vector(example.vector)), action_set)

    def predict_greedy(examples: list[Example]) -> tuple[np.ndarray, np.ndarray]:
        predictions = learner.predict([build_context(example) for example in examples])
        actions = np.array([intents[each.greedy_index] for each in predictions])
        confidences = np.array([each.confidences[each.greedy_index] for each in predictions])
        return confidences, actions == [example.label for example in examples]

    known = [example for example in banking.test if example.label in intents]
    metrics = [compute_calibration_error(*predict_greedy(known))]
    train = shuffle_examples([example for example in banking.train if example.label in intents], seed)
    for sequence, example in enumerate(train):
        context, label = build_context(example), intents.index(example.label)
        if has_labels:
            learner.learn([Interaction(context, label, 1.0, correct_index=label)])
        else:
            [index] = rng.choices(range(len(intents)), learner.predict([context])[0].probabilities)
            learner.learn([Interaction(context, index, float(index == label), sequence=sequence)])
        if sequence + 1 == EARLY_ROW_COUNT:
            metrics.append(compute_calibration_error(*predict_greedy(known)))
    confidences, is_correct = predict_greedy(known)
    unknown_confidences, _ = predict_greedy([example for example in banking.test if example.label not in intents])
    metrics.append(compute_calibration_error(confidences, is_correct))
    for threshold in THRESHOLDS:
        is_below = confidences < threshold
        metrics += [np.mean(unknown_confidences < threshold), is_below.mean(), is_correct[~is_below].mean()]
    return metrics


def _pack_vector(vector: np.ndarray) -> bytes:
    return vector.astype("<f4").tobytes()
