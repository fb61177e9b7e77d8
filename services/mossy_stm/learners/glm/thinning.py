"""Shrinks a full sample by local case-control sampling (Fithian and Hastie, 2014).

A row is kept with a probability that rises with its gate's prediction error, so clicks outlast zeros, and with the
rarity of its action and categories, so a segment that no longer occurs is not forgotten. Adding
log(P(kept | open gate) / P(kept | closed gate)) to its logit keeps the fit consistent.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from mossy_stm.array_types import BoolArray, Float64Array, Int64Array, RecordArray
from mossy_stm.learners.glm.encoding import get_keys
from mossy_stm.learners.glm.outcomes import Outcomes
from mossy_stm.learners.glm.sample import Sample

KEPT_SHARE = 0.75
_RAREST_SHARE = 1 / 256  # of the rows; a rarer category, such as a user id, counts as this rare
_MIN_ERROR = 0.01


def thin_sample(sample: Sample, outcomes: Outcomes, rng: np.random.Generator) -> Sample:
    """Return about `KEPT_SHARE` of `sample`, whose scores were fitted under `outcomes`, drawn with `rng`."""
    rows, is_sorted = sample.rows, sample.find_sorted_rows()
    is_open = outcomes.find_open_gates(rows["reward"])
    # Sorted rows share one offset, so nothing but their gate may decide which are kept.
    priorities = np.tile(np.where(is_sorted, 1, _compute_rarities(sample)), (2, 1))
    if outcomes.has_gate:
        probabilities = expit(rows["scores"][:, 0].astype(float) + rows["offset"])
        probabilities[is_sorted] = is_open[is_sorted].sum() / (is_sorted.sum() or 1)
        priorities *= np.sqrt(np.maximum([probabilities, 1 - probabilities], _MIN_ERROR))
    own_priorities = np.where(is_open, priorities[1], priorities[0])
    scale = brentq(lambda x: np.minimum(x * own_priorities, 1).mean() - KEPT_SHARE, 0, 1 / own_priorities.min())
    if_closed, if_open = np.minimum(scale * priorities, 1)
    inclusions = np.where(is_open, if_open, if_closed)
    rows["weight"] = np.minimum(rows["weight"] / inclusions, 1e12)
    rows["offset"] += np.log(if_open / if_closed)
    return sample.select_rows(rng.random(len(rows)) < inclusions)


def compute_offsets(rows: RecordArray, is_open: BoolArray, is_sorted: BoolArray) -> Float64Array:
    """Return the logit offsets of `rows`. Those that are `is_sorted` have one, since their order is not random."""
    offsets = rows["offset"].astype(float)
    closed_weights, open_weights = rows["weight"][is_sorted & ~is_open], rows["weight"][is_sorted & is_open]
    if len(closed_weights) and len(open_weights):
        offsets[is_sorted] = np.log(closed_weights.mean() / open_weights.mean())
    return offsets


def _compute_rarities(sample: Sample) -> Float64Array:
    """Return the square root of each row's approximate leverage, relative to the mean."""

    def invert_counts(keys: Int64Array) -> Float64Array:
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return 1 / np.maximum(counts, _RAREST_SHARE * sample.row_count)[inverse]

    row_indices = np.repeat(np.arange(sample.row_count), sample.rows["entry_count"])
    leverages = np.bincount(row_indices, invert_counts(get_keys(sample.entries)), sample.row_count)
    rarities: Float64Array = np.sqrt(leverages + invert_counts(sample.rows["action_key"]))
    return rarities / rarities.mean()
