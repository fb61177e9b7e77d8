"""Generates each task from a data directory, a round count and a random generator.

The tables supply the contexts. Only the label tasks use a table's own labels; all other rewards are simulated.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.special import expit, logit

from benchmarks.learning.banking import read_banking
from benchmarks.rewards.effects import Effects, draw_dense, draw_rules, draw_smooth, draw_sparse
from benchmarks.rewards.features import Percepts, encode_one_hot, sample_indices, sample_table
from benchmarks.rewards.task import Catalogue, Task


def generate_labels(
    path: Path, round_count: int, rng: Generator, bin_edges: tuple[int, ...] = (), irrelevant_count: int = 0
) -> Task:
    """The reward is 1 for the row's label, or for its bin among `bin_edges`. `irrelevant_count` features are added."""
    contexts, labels = sample_table(path, round_count, rng)
    for index in range(irrelevant_count):
        is_categorical = index % 3 == 0
        column = rng.choice(list("uvwxyz"), round_count) if is_categorical else rng.gamma(2, 10, round_count)
        for context, value in zip(contexts, column.tolist(), strict=True):
            context[f"irrelevant{index}"] = value
    rewards = encode_one_hot(np.digitize(labels.astype(float), bin_edges) if bin_edges else labels)
    return Task(contexts, rewards, rewards)


def generate_clicks(
    path: Path, round_count: int, rng: Generator, effects: Effects, base_rate: float, zero_interval: int = 1
) -> Task:
    """`effects` shift the log-odds of a click from those of `base_rate`."""
    contexts, _ = sample_table(path, round_count, rng)
    rates = expit(logit(base_rate) + effects.draw(contexts, rng))
    return Task(contexts, rates, _draw_bernoulli(rates, rng), zero_interval=zero_interval)


def generate_ratings(path: Path, round_count: int, rng: Generator, effects: Effects) -> Task:
    """A rating is 1 plus a binomial of four trials, skewed towards 5."""
    contexts, _ = sample_table(path, round_count, rng)
    rates = expit(0.8 + effects.draw(contexts, rng))
    return Task(contexts, 1 + 4 * rates, 1.0 + rng.binomial(4, rates))


def generate_drift(path: Path, round_count: int, rng: Generator, effects: Effects) -> Task:
    """Gaussian rewards. Two actions swap their effects at 35% of the rounds, and all get new ones from 60% to 80%."""
    contexts, _ = sample_table(path, round_count, rng)
    initial, final = effects.draw(contexts, rng), effects.draw(contexts, rng)
    worst, *_, best = initial.mean(axis=0).argsort()
    swap_index = int(0.35 * round_count)
    initial[swap_index:, [worst, best]] = initial[swap_index:, [best, worst]]
    progress = np.interp(np.linspace(0, 1, round_count), [0.6, 0.8], [0, 1])[:, None]
    means = 10 + initial + progress * (final - initial)
    return Task(contexts, means, rng.normal(means))


def generate_revenue(path: Path, round_count: int, rng: Generator, effects: Effects) -> Task:
    """About 7% of the rounds convert. An order's amount is Pareto, with a mean that depends on context and action."""
    contexts, _ = sample_table(path, round_count, rng)
    rates = expit(logit(0.07) + effects.draw(contexts, rng))
    mean_amounts, tail_index = 65 * np.exp(0.4 * effects.draw(contexts, rng)), 2.5
    amounts = mean_amounts * (1 + rng.pareto(tail_index, rates.shape)) * (tail_index - 1) / tail_index
    return Task(contexts, rates * mean_amounts, amounts * _draw_bernoulli(rates, rng))


def generate_prices(path: Path, round_count: int, rng: Generator, price_count: int) -> Task:
    """An action is a price, earned if the customer buys. The willingness to pay is log-logistic, given the context."""
    contexts, _ = sample_table(path, round_count, rng)
    log_medians = np.log(30) + Effects(draw_smooth, 1, 0.5, 0.1).draw(contexts, rng)
    prices = np.geomspace(9, 90, price_count).round()
    rates = expit(5 * (log_medians - np.log(prices)))
    return Task(contexts, prices * rates, prices * _draw_bernoulli(rates, rng))


def generate_catalogue(
    path: Path, round_count: int, rng: Generator, effects: Effects, offer_count: int, live_count: int, interval: int
) -> Task:
    """Clicks on `offer_count` of the `live_count` newest items. One item is published every `interval` rounds.

    `effects` are those of the items' topics. Clicks also peak at a length of 6 minutes, and depend on a hidden quality.
    """
    contexts, _ = sample_table(path, round_count, rng)
    item_count = live_count + round_count // interval
    topics, minutes = rng.integers(effects.action_count, size=item_count), rng.integers(1, 21, item_count)
    items: list[Percepts] = [
        {"topic": f"topic{topic}", "minutes": float(length)} for topic, length in zip(topics, minutes, strict=True)
    ]
    item_effects = rng.normal(0, 0.4, item_count) - 0.08 * np.abs(minutes - 6)
    offered = np.array([index // interval + rng.permutation(live_count)[:offer_count] for index in range(round_count)])
    topic_effects = np.take_along_axis(effects.draw(contexts, rng), topics[offered], axis=1)
    rates = expit(logit(0.15) + topic_effects + item_effects[offered])
    return Task(contexts, rates, _draw_bernoulli(rates, rng), catalogue=Catalogue(items, offered))


def generate_llm_routing(path: Path, round_count: int, rng: Generator) -> Task:
    """An action is one of five simulated LLMs, and the reward is its answer's quality from 0 to 1, minus its cost.

    The mean quality depends on the LLM's skill, the difficulty of the text's intent, and a term for that pair.
    """
    train = read_banking(path).train
    examples = [train[index] for index in sample_indices(len(train), round_count, rng)]
    intents = encode_one_hot(np.array([example.label for example in examples]))
    skills, costs = np.array([-0.4, 0.2, 0.7, 1.3, 2.0]), np.array([0.005, 0.03, 0.09, 0.18, 0.3])
    difficulties = rng.normal(0, 1.2, (intents.shape[1], 1))
    qualities = intents @ expit(skills - difficulties + rng.normal(0, 0.6, (intents.shape[1], len(skills))))
    rewards = rng.beta(4 * qualities, 4 * (1 - qualities)) - costs
    vectors = np.array([example.vector for example in examples])
    return Task([example.percepts for example in examples], qualities - costs, rewards, vectors)


def _draw_bernoulli(rates: np.ndarray, rng: Generator) -> np.ndarray:
    return rng.binomial(1, rates).astype(float)


# Each task's path in the data directory, its round count and its generator.
TASKS: dict[str, tuple[str, int, Callable[[Path, int, Generator], Task]]] = {
    "labels-categorical": ("tables/car.csv", 3_000, generate_labels),
    "labels-numeric": ("tables/abalone.csv", 4_000, partial(generate_labels, bin_edges=(7, 9, 11, 14))),
    "irrelevant-features": ("tables/pendigits.csv", 3_000, partial(generate_labels, irrelevant_count=24)),
    "clicks": (
        "tables/nursery.csv",
        12_000,
        partial(generate_clicks, effects=Effects(draw_dense, 7, 0.5, 0.25, shared_std=0.6), base_rate=0.08),
    ),
    "rare-clicks": (
        "tables/abalone.csv",
        25_000,
        partial(generate_clicks, effects=Effects(draw_sparse, 3, 0.6, 0.4), base_rate=0.01),
    ),
    "late-zeros": (
        "tables/car.csv",
        10_000,
        partial(generate_clicks, effects=Effects(draw_sparse, 5, 0.5, 0.4), base_rate=0.12, zero_interval=400),
    ),
    "ratings": (
        "tables/pendigits.csv",
        6_000,
        partial(generate_ratings, effects=Effects(draw_rules, 6, 0.45, 0.2, shared_std=0.7)),
    ),
    "drift": ("tables/nursery.csv", 9_000, partial(generate_drift, effects=Effects(draw_sparse, 4, 0.4, 0.4))),
    "revenue": (
        "tables/mushroom.csv",
        10_000,
        partial(generate_revenue, effects=Effects(draw_dense, 5, 0.5, 0.3, shared_std=0.5)),
    ),
    "prices": ("tables/pendigits.csv", 4_000, partial(generate_prices, price_count=12)),
    "catalogue": (
        "tables/abalone.csv",
        6_000,
        partial(
            generate_catalogue,
            effects=Effects(draw_smooth, 4, 0.6, 0.2, shared_std=0.3),
            offer_count=8,
            live_count=30,
            interval=60,
        ),
    ),
    "llm-routing": ("banking77", 3_000, generate_llm_routing),
}


def generate_task(name: str, data_directory: Path, seed: int, scale: float = 1) -> Task:
    """Return the task `name` for `seed`, with `scale` times its round count."""
    path, round_count, generate = TASKS[name]
    return generate(data_directory / path, round(scale * round_count), np.random.default_rng([seed, *name.encode()]))
