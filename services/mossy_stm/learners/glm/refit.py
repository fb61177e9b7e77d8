"""Refits the whole model on its sample: the basis, the hurdle model, the actions' blocks and both regressions."""

from typing import NamedTuple

import numpy as np

from mossy_stm.array_types import Float64Array, Int64Array, RecordArray
from mossy_stm.learners.glm.basis import Basis, fit_basis
from mossy_stm.learners.glm.encoding import ACTION_FLAG
from mossy_stm.learners.glm.likelihoods import IDENTITY, LOGIT
from mossy_stm.learners.glm.outcomes import Outcomes, compute_target, fit_outcomes
from mossy_stm.learners.glm.posterior import FIRST_ACTION_BLOCK, NO_BLOCK, TERM, Posterior
from mossy_stm.learners.glm.problem import Problem
from mossy_stm.learners.glm.regression import Start, fit_regression
from mossy_stm.learners.glm.sample import Sample
from mossy_stm.learners.glm.thinning import compute_offsets

GATE, AMOUNT = range(2)
FREE_KEY = -1
MAX_ACTIONS, MAX_SLOPE_BLOCKS = 2_048, 128  # the latest actions get a block, and the most frequent get slopes
_MAX_FREE_BLOCKS = 512  # for the actions that appear before the next refit
# Among more actions than the first of these, one needs rows to get slopes, and more if its features already give some.
_ALWAYS_SLOPES_COUNT, _MIN_SLOPE_ROWS, _MIN_SLOPE_SHARE, _MIN_SLOPE_SHARE_WITH_FEATURES = 32, 16, 0.002, 0.03


class Fit(NamedTuple):
    """Online updates modify `action_keys` and `posteriors` in place."""

    basis: Basis
    features: RecordArray
    outcomes: Outcomes
    action_keys: Int64Array  # by block
    fitted_block_count: int  # the later blocks were free
    posteriors: dict[int, Posterior]  # of the GATE, the AMOUNT or both


def refit_model(sample: Sample, previous: Fit | None) -> Fit:
    """Return the fit to `sample`, starting from the `previous` one. It updates the scores in `sample`."""
    rows, is_sorted = sample.rows, sample.find_sorted_rows()
    basis, features, design = fit_basis(sample)
    outcomes = fit_outcomes(rows["reward"], rows["weight"])
    if previous and (previous.outcomes.has_gate, previous.outcomes.base) != (outcomes.has_gate, outcomes.base):
        previous, rows["offset"] = None, 0
    action_keys, blocks, slope_blocks = _assign_blocks(rows["action_key"], bool((features["name"] & ACTION_FLAG).any()))
    fit = Fit(basis, features, outcomes, action_keys, int(blocks.max()) + 1, {})
    is_open, times = outcomes.find_open_gates(rows["reward"]), np.where(is_sorted, 0, rows["time"])
    order = np.lexsort((times, blocks))
    regressions = {}
    if outcomes.has_gate:
        regressions[GATE] = order, LOGIT, 1.0 * is_open, compute_offsets(rows, is_open, is_sorted)
    if outcomes.has_amount:
        targets = compute_target(outcomes, rows["reward"])
        regressions[AMOUNT] = order[is_open[order]], outcomes.link, targets, np.zeros(len(rows))
    for part, (indices, link, targets, offsets) in regressions.items():
        bounds = np.searchsorted(blocks[indices], np.arange(len(action_keys) + 1))
        by_row = design[indices], targets[indices].astype(float), offsets[indices], times[indices], blocks[indices]
        start = _convert_start(previous, fit, part, rows["scores"][indices, part].astype(float))
        fit.posteriors[part], rows["scores"][indices, part] = fit_regression(
            Problem(link, features, *by_row, bounds, slope_blocks), start
        )
    return fit


def _assign_blocks(row_keys: Int64Array, has_action_features: bool) -> tuple[Int64Array, Int64Array, list[int]]:
    """Return the action key of each block, the block of each row, and the blocks that get slopes."""
    keys, ages, inverse, counts = np.unique(row_keys[::-1], return_index=True, return_inverse=True, return_counts=True)
    chosen = np.sort(np.argsort(ages)[:MAX_ACTIONS])
    key_blocks = np.full(len(keys), NO_BLOCK)
    key_blocks[chosen] = FIRST_ACTION_BLOCK + np.arange(len(chosen))
    frequent = chosen[np.argsort(-counts[chosen], kind="stable")[:MAX_SLOPE_BLOCKS]]
    if len(keys) > _ALWAYS_SLOPES_COUNT:
        min_share = _MIN_SLOPE_SHARE_WITH_FEATURES if has_action_features else _MIN_SLOPE_SHARE
        frequent = frequent[counts[frequent] >= _MIN_SLOPE_ROWS + min_share * len(row_keys)]
    free_count = min(4 + len(chosen) // 3, _MAX_FREE_BLOCKS)
    action_keys = np.pad(keys[chosen], (FIRST_ACTION_BLOCK, free_count), constant_values=FREE_KEY)
    return action_keys, key_blocks[inverse][::-1], sorted(key_blocks[frequent].tolist())


def _convert_start(previous: Fit | None, fit: Fit, part: int, scores: Float64Array) -> Start:
    """Return the `previous` regression `part` and its `scores`, in the features, blocks and units of `fit`."""
    dispersions = np.ones(len(fit.action_keys))
    if (
        not previous
        or part not in previous.posteriors
        or (part == AMOUNT and previous.outcomes.link != fit.outcomes.link)
    ):
        return Start(np.zeros(0, TERM), np.zeros(len(scores)), dispersions)
    old, new, posterior = previous.outcomes, fit.outcomes, previous.posteriors[part]
    if part == AMOUNT:
        # The same fit in very different units, as after an outlier, is a worse start than none.
        if not 0.1 < (ratio := old.scale / new.scale) < 10:
            return _convert_start(None, fit, part, scores)
        scores = (
            (old.center - new.center) / new.scale + ratio * scores if new.link == IDENTITY else scores + np.log(ratio)
        )
    blocks, features = (
        _match_ids(previous.action_keys, fit.action_keys),
        _match_ids(previous.features["id"], fit.features["id"]),
    )
    blocks[previous.action_keys == FREE_KEY] = -1
    blocks[:FIRST_ACTION_BLOCK] = np.arange(FIRST_ACTION_BLOCK)
    terms = posterior.terms.copy()
    terms["block"], terms["first"], terms["second"] = (
        blocks[terms["block"]],
        features[terms["first"]],
        features[terms["second"]],
    )
    dispersions[:] = posterior.dispersions[NO_BLOCK]
    dispersions[blocks[blocks >= 0]] = posterior.dispersions[blocks >= 0]
    return Start(terms[(terms["block"] >= 0) & (terms["first"] >= 0) & (terms["second"] >= 0)], scores, dispersions)


def _match_ids(old_ids: Int64Array, new_ids: Int64Array) -> Int64Array:
    """Return the index in `new_ids` of each of `old_ids`, or -1."""
    indices = {id: index for index, id in enumerate(new_ids.tolist())}
    return np.array([indices.get(id, -1) for id in old_ids.tolist()])
