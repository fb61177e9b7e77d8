"""Converts the sample and the fit to and from named arrays. Loading checks the indices, which compiled code trusts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mossy_core import limits
from mossy_core.arrays import Arrays
from mossy_stm.learners.glm.basis import FEATURE, KNOT_COUNT, MAX_NUMBER_FEATURES, Basis
from mossy_stm.learners.glm.encoding import MAX_EMBEDDING_SIZE, NUMBER_FLAG
from mossy_stm.learners.glm.likelihoods import IDENTITY, LOG
from mossy_stm.learners.glm.outcomes import Outcomes
from mossy_stm.learners.glm.posterior import FIRST_ACTION_BLOCK, TERM, Posterior
from mossy_stm.learners.glm.priors import GROUP_COUNT
from mossy_stm.learners.glm.refit import AMOUNT, FREE_KEY, GATE, Fit
from mossy_stm.learners.glm.sample import ROW, Sample

_PREFIX = "glm."
_PART_NAMES = {GATE: "gate", AMOUNT: "amount"}


def serialize_model(sample: Sample, fit: Fit | None) -> Arrays:
    """Return the arrays of `sample` and `fit`. A structured array becomes one array for each field."""
    named: dict[str, NDArray[Any]] = {"rows": sample.rows, "entries": sample.entries, "embeddings": sample.embeddings}
    if fit:
        named |= fit.basis._asdict() | {"features": fit.features, "action_keys": fit.action_keys}
        named |= {"outcomes": np.array(fit.outcomes), "fitted_block_count": np.array([fit.fitted_block_count])}
        for part, posterior in fit.posteriors.items():
            named |= {f"{_PART_NAMES[part]}.{name}": array for name, array in posterior._asdict().items()}
    arrays: dict[str, NDArray[Any]] = {}
    for name, array in named.items():
        fields = {f"{name}.{field}": array[field] for field in array.dtype.names or ()}
        arrays |= {_PREFIX + key: value for key, value in (fields or {name: array}).items()}
    return arrays


def deserialize_model(arrays: Arrays) -> tuple[Sample, Fit | None]:
    """Return the sample and the fit in `arrays`. Invalid ones raise KeyError or ValueError."""
    rows = _read_array(arrays, "rows", ROW, None)
    _check_range("rows.entry_count", rows["entry_count"], 0, 2**16)
    _check_range("rows.reward", rows["reward"], -limits.MAGNITUDE, limits.MAGNITUDE)
    _check_range("rows.weight", rows["weight"], 1, np.inf)
    _check_range("rows.action_key", rows["action_key"], 0, np.inf)
    entries = _read_array(arrays, "entries", np.uint64, int(rows["entry_count"].sum()))
    _check_range("entries", entries, 0, 2**63 - 1)
    _check_range("entries", entries.view(np.float32)[::2][entries >> 32 & NUMBER_FLAG > 0], -3e38, 3e38)
    embeddings = _read_array(arrays, "embeddings", np.float16, len(rows), None)
    _check_range("embeddings", np.array(embeddings.shape[1]), 0, MAX_EMBEDDING_SIZE)
    return Sample(rows, entries, embeddings), _read_fit(arrays) if len(rows) else None


def _read_fit(arrays: Arrays) -> Fit:
    features = _read_array(arrays, "features", FEATURE, None)
    has_gate, has_amount, link, *numbers = _read_array(arrays, "outcomes", np.float64, len(Outcomes._fields)).tolist()
    outcomes = Outcomes(bool(has_gate), bool(has_amount), int(link), *numbers)
    action_keys = _read_array(arrays, "action_keys", np.int64, None)
    used_keys = action_keys[FIRST_ACTION_BLOCK:][: np.count_nonzero(action_keys != FREE_KEY)]
    are_keys_valid = len(used_keys) and len(set(used_keys.tolist()) - {FREE_KEY}) == (action_keys != FREE_KEY).sum()
    if not (are_keys_valid and (has_gate or has_amount) and link in (IDENTITY, LOG) and outcomes.scale):
        raise ValueError("its GLM has invalid outcomes or action keys")
    [fitted_block_count] = _read_array(arrays, "fitted_block_count", np.int64, 1).tolist()
    posteriors = {
        part: _read_posterior(arrays, _PART_NAMES[part], len(action_keys), len(features))
        for part, is_present in ((GATE, has_gate), (AMOUNT, has_amount))
        if is_present
    }
    return Fit(_read_basis(arrays, len(features)), features, outcomes, action_keys, fitted_block_count, posteriors)


def _read_basis(arrays: Arrays, feature_count: int) -> Basis:
    keys, knots = (
        _read_array(arrays, "keys", np.int64, None),
        _read_array(arrays, "knots", np.float32, None, KNOT_COUNT),
    )
    embedding_mean = _read_array(arrays, "embedding_mean", np.float32, None)
    basis = Basis(
        keys,
        _read_array(arrays, "locations", np.int64, len(keys), 3),
        knots,
        _read_array(arrays, "knot_features", np.float32, len(knots), KNOT_COUNT, MAX_NUMBER_FEATURES),
        _read_array(arrays, "defaults", np.float32, feature_count),
        _read_array(arrays, "components", np.float32, None, len(embedding_mean)),
        embedding_mean,
    )
    first, count, number = basis.locations.T
    _check_range("locations", count, 0, MAX_NUMBER_FEATURES)
    _check_range("locations", first, 0, feature_count - count)
    _check_range("locations", number[keys >> 32 & NUMBER_FLAG > 0], 0, len(knots) - 1)
    _check_range("components", np.array(len(basis.components)), 0, feature_count - 1)
    return basis


def _read_posterior(arrays: Arrays, name: str, block_count: int, feature_count: int) -> Posterior:
    terms = _read_array(arrays, f"{name}.terms", TERM, None)
    for field, stop in (
        ("block", block_count),
        ("first", feature_count),
        ("second", feature_count),
        ("group", GROUP_COUNT),
    ):
        _check_range(f"{name}.terms.{field}", terms[field], 0, stop - 1)
    _check_range(f"{name}.terms.prior_variance", terms["prior_variance"], 1e-11, 1e3)
    _check_range(f"{name}.terms.curvature", terms["curvature"], 0, np.inf)
    sizes = np.bincount(terms["block"], minlength=block_count)
    offsets = _read_array(arrays, f"{name}.offsets", np.int64, block_count + 1, 2)
    expected_offsets = np.cumulative_sum(np.column_stack([sizes, sizes**2]), axis=0, include_initial=True)
    if not sizes.all() or (offsets != expected_offsets).any():
        raise ValueError(f"its array {_PREFIX + name + '.offsets'!r} does not match the terms")
    posterior = Posterior(
        terms,
        offsets,
        _read_array(arrays, f"{name}.means", np.float64, len(terms)),
        _read_array(arrays, f"{name}.covariances", np.float64, offsets[-1, 1]),
        _read_array(arrays, f"{name}.couplings", np.float64, len(terms), sizes[0]),
        _read_array(arrays, f"{name}.dispersions", np.float64, block_count),
    )
    _check_range(f"{name}.dispersions", posterior.dispersions, 1e-20, np.inf)
    return posterior


def _read_array(arrays: Arrays, name: str, dtype: Any, *shape: int | None) -> NDArray[Any]:
    """Return a copy of the array `name`, which must have `dtype` and `shape`. None stands for any length."""
    if fields := np.dtype(dtype).fields:
        records = np.zeros(len(np.atleast_1d(arrays[f"{_PREFIX}{name}.{next(iter(fields))}"])), dtype)
        for field in fields:
            records[field] = _read_array(arrays, f"{name}.{field}", records[field].dtype, *records[field].shape)
        return records
    array = arrays[_PREFIX + name]
    has_shape = array.ndim == len(shape) and all(
        size in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    )
    if not (has_shape and array.dtype == dtype and np.isfinite(array).all()):
        raise ValueError(f"its array {_PREFIX + name!r} does not fit")
    return array.copy()


def _check_range(name: str, values: NDArray[Any], low: Any, high: Any) -> None:
    if not ((low <= values) & (values <= high)).all():
        raise ValueError(f"its array {_PREFIX + name!r} has a value out of range")
