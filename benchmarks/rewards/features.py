"""Samples contexts from a table, and encodes them as a matrix."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.learning.streams import read_table

Percepts = dict[str, Any]


def sample_indices(row_count: int, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` shuffled indices below `row_count`. None repeats until all have been used."""
    epoch_count = -(-sample_count // row_count)
    return np.concatenate([rng.permutation(row_count) for _ in range(epoch_count)])[:sample_count]


def sample_table(path: Path, sample_count: int, rng: np.random.Generator) -> tuple[list[Percepts], np.ndarray]:
    """Return `sample_count` rows of the table at `path`, with numeric columns as floats, and their labels."""
    examples = read_table(path)
    columns = {name: _parse_column([example.percepts[name] for example in examples]) for name in examples[0].percepts}
    indices = sample_indices(len(examples), sample_count, rng)
    contexts = [{name: column[index] for name, column in columns.items()} for index in indices]
    return contexts, np.array([examples[index].label for index in indices])


def standardize_percepts(rows: list[Percepts]) -> np.ndarray:
    """Return a matrix of `rows`, with strings one-hot encoded and numbers as z-scores."""
    blocks = []
    for name in rows[0]:
        column = np.array([row[name] for row in rows])
        blocks.append(encode_one_hot(column) if isinstance(rows[0][name], str) else compute_z_scores(column))
    return np.column_stack(blocks)


def encode_one_hot(values: np.ndarray) -> np.ndarray:
    levels, indices = np.unique(values, return_inverse=True)
    return np.eye(len(levels))[indices]


def compute_z_scores(values: np.ndarray) -> np.ndarray:
    """Standardize each column of `values`. A constant column becomes 0."""
    std = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(std > 0, std, 1)


def _parse_column(texts: list[str]) -> list[Any]:
    try:
        return list(map(float, texts))
    except ValueError:
        return texts
