"""Owns the additive model's arrays: a Gaussian process per action id, and one hash table. It grows and evicts them."""

from itertools import accumulate
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mossy_core import limits
from mossy_core.arrays import Arrays, copy_arrays
from mossy_stm.array_types import Float64Array, Int64Array, RecordArray
from mossy_stm.blas import limit_blas_threads
from mossy_stm.learners.features.layout import count_keyed_features, unpack_features
from mossy_stm.learners.features.vocabulary import MAX_DIMENSIONS
from mossy_stm.learners.models import additive, hashed_linear, sparse_gp
from mossy_stm.learners.models.action_history import ActionHistory
from mossy_stm.learners.models.additive import ALL_ACTIONS, PackedInput, PosteriorUpdate
from mossy_stm.learners.models.gp_buffers import BufferTable
from mossy_stm.learners.models.hashed_linear import HashedLinearModel
from mossy_stm.learners.models.sparse_gp import SparseGP
from mossy_stm.learners.protocol import ActionSet, ActionSupport, WeightSummary
from mossy_stm.learners.running_stats import Count, get_quasirandom
from mossy_stm.sdm.cache import BoundedCache

MAX_GP_COUNT = 2_048
_MIN_IDLE_STEPS = 256  # an action that was offered more recently keeps its Gaussian process
_PRUNING_RATE = 0.125  # the probability of pruning a full process, per unit of variance that it cannot represent
_MIN_SUPPORT_KERNEL = 0.7  # an inducing point with a larger kernel value counts as evidence in an explanation
_MAX_INFLATION = 8  # the factor by which one drift alarm can raise a variance
_MAX_SMALL_SET_SIZE = 8
_NO_LOG_PRIORS = np.zeros(0)

PointCount = Annotated[int, Meta(ge=1, le=sparse_gp.MAX_POINT_LIMIT)]
DimensionCount = Annotated[int, Meta(ge=0, le=MAX_DIMENSIONS + limits.VECTOR_SIZE + 1)]


class ModelShapes(Struct, array_like=True):
    """The shapes of the stored arrays. Snapshots store its fields by position."""

    hash_doubling_count: Annotated[int, Meta(ge=0, le=hashed_linear.MAX_DOUBLINGS)] = 0
    gp_shapes: dict[str, tuple[PointCount, DimensionCount]] = {}  # by action id
    step_count: Count = 0
    # These are in the order of `gp_shapes`.
    last_offered_steps: list[Count] = []
    correct_counts: list[Count] = []
    offer_counts: list[Count] = []
    last_correct_offers: list[Count] = []


class ActionTable:
    """An empty model. Its Gaussian processes are limited to `max_gp_bytes`.

    At that limit or at `MAX_GP_COUNT`, the process of an action that is no longer offered is evicted. A process that
    cannot grow replaces inducing points, at a rate proportional to how poorly they represent the new contexts.
    """

    def __init__(self, max_gp_bytes: int) -> None:
        self._max_gp_bytes, self._gp_bytes = max_gp_bytes, 0
        self._linear = HashedLinearModel()
        self._gps = BufferTable[SparseGP]()
        self._gp_rows: dict[str, int] = {}  # by action id
        self._step_count, self._last_offered_steps = 0, np.zeros(1, np.int64)  # by row
        self.history = ActionHistory()
        self._row_cache: BoundedCache[ActionSet, Int64Array] = BoundedCache(1)

    def get_arrays(self, action_set: ActionSet) -> tuple[RecordArray, RecordArray, Int64Array]:
        """Return the first three elements of a `PackedInput` for `action_set`."""
        if (rows := self._row_cache.get(action_set)) is None:
            rows = np.array([self._gp_rows.get(action.id, 0) for action in action_set.actions])
            self._row_cache.put(action_set, rows, rows.nbytes + action_set.nbytes)
        return self._linear.table, self._gps.descriptors, rows

    def count_offer(self, packed: PackedInput) -> None:
        """Record one training step, at which the actions in `packed` were offered."""
        self._step_count += 1
        self._last_offered_steps[packed[2]] = self._step_count
        self.history.offer_counts[packed[2]] += 1

    def count_correct(self, action_id: str) -> None:
        """Record that `action_id` was the correct action, if it has a Gaussian process."""
        if row := self._gp_rows.get(action_id):
            self.history.count_correct(row)

    def compute_log_priors(self, action_set: ActionSet) -> Float64Array:
        """Return the log priors of `history` by row, or an empty array if `action_set` is small.

        The array is valid until the model next grows. Small sets skip the cost of computing it.
        """
        is_small = len(action_set.actions) <= _MAX_SMALL_SET_SIZE
        return _NO_LOG_PRIORS if is_small else self.history.compute_log_priors()

    def release_dimension(self, dimension: int) -> None:
        """Detach every inducing point from the input `dimension`, which now encodes something else."""
        for gp in self._gps.owners.values():
            gp.release_dimension(dimension)

    def reset_head(self, head: int) -> None:
        """Return every weight of `head` to the prior."""
        self._linear.reset_head(head)
        for gp in self._gps.owners.values():
            gp.reset_head(head)

    def apply_updates(self, packed: PackedInput, action_set: ActionSet, updates: list[PosteriorUpdate]) -> PackedInput:
        """Apply `updates` for `action_set` at `packed`. Return a new input, because growth invalidates `packed`."""
        _, _, _, features, actions, action_features, similarities = packed
        encoded, feature_count = (features, actions, action_features, similarities), count_keyed_features(features)
        for action in sorted({update.action for update in updates if update.adds_inducing_point}):
            self._add_inducing_point(action_set.actions[action].id, features)
        update_posterior = additive.select_variant(additive.update_posterior, packed)
        for action, head, mean_step, variance_step, _ in updates:
            start, stop, _ = actions.item(action)
            self._linear.reserve_slots(feature_count * (stop - start))
            packed = self.get_arrays(action_set) + encoded
            self._linear.used_count += update_posterior(packed, action, head, mean_step, variance_step)
        return packed

    def inflate_covariance(self, packed: PackedInput, action_set: ActionSet, targets: dict[int, float]) -> None:
        """Raise the variances of `action_set` toward `targets`, by head, only near the context in `packed`."""
        inputs, updates = additive.unpack_input(packed), []
        scores = additive.select_variant(additive.compute_scores, packed)(inputs, ALL_ACTIONS)
        for action in np.flatnonzero(inputs.gp_rows).tolist():
            for head, target in targets.items():
                if (variance := additive.compute_variance(inputs, scores, action, head)) < target:
                    variance_step = (variance - min(target, _MAX_INFLATION * variance)) / variance**2
                    updates.append(PosteriorUpdate(action, head, 0.0, variance_step, False))
        self.apply_updates(packed, action_set, updates)

    def get_support(self, packed: PackedInput, first_index: int) -> list[ActionSupport]:
        """Return each action's support at `packed`, numbered from `first_index` as in `summarize_weights`."""
        capacities = (len(gp.update_counts) for gp in self._gps.owners.values())
        offsets = [0, *accumulate(capacities, initial=first_index + len(self._linear.table))]  # by row
        inputs, supports = additive.unpack_input(packed), []
        for action, row in enumerate(inputs.gp_rows.tolist()):
            kernel = sparse_gp.compute_kernel(inputs.gps[row], inputs.features)
            points = np.flatnonzero(kernel > _MIN_SUPPORT_KERNEL)
            slots = self._linear.find_active_slots(inputs.features, additive.get_action_features(inputs, action))
            indices = [first_index + slot for slot in slots] + (offsets[row] + points).tolist()
            supports.append(
                ActionSupport(indices, int(self._gps.owners[row].update_counts[points].sum()) if row else 0)
            )
        return supports

    def summarize_weights(self, head: int) -> list[WeightSummary]:
        """Return the weights for `head` of the linear model, and then of each Gaussian process."""
        models: list[HashedLinearModel | SparseGP] = [self._linear, *self._gps.owners.values()]
        return [WeightSummary(model.weights[head], model.update_counts) for model in models]

    def get_shapes(self) -> ModelShapes:
        """Return what `load_state` needs to allocate the arrays."""
        shapes = [(gp.point_count, gp.dimension_count) for gp in self._gps.owners.values()]
        gp_shapes, steps = dict(zip(self._gp_rows, shapes, strict=True)), self._last_offered_steps[1:].tolist()
        history = self.history
        counts = history.correct_counts, history.offer_counts, history.last_correct_offers
        return ModelShapes(
            self._linear.doubling_count, gp_shapes, self._step_count, steps, *(each[1:].tolist() for each in counts)
        )

    def get_state(self) -> Arrays:
        """Return all arrays, under their stored names."""
        arrays = dict(self._linear.get_state())
        for index, gp in enumerate(self._gps.owners.values()):
            arrays |= gp.get_state(_format_stored_prefix(index))
        return arrays

    def load_state(self, shapes: ModelShapes, arrays: Arrays) -> None:
        """Fill this empty model from `arrays`, which must match `shapes`."""
        self._linear = HashedLinearModel(shapes.hash_doubling_count)
        self._linear.load_state(arrays)
        for index, (action_id, shape) in enumerate(shapes.gp_shapes.items()):
            gp = SparseGP(*shape)
            copy_arrays(gp.get_state(_format_stored_prefix(index)), arrays)
            self._register_gp(action_id, gp)
        self._step_count = shapes.step_count
        self._last_offered_steps[1:] = shapes.last_offered_steps or 0
        self.history.offer_counts[1:] = shapes.offer_counts or 0
        self.history.last_correct_offers[1:] = shapes.last_correct_offers or 0
        # A snapshot that predates the counts has the numbers of samples, which are close for a trained agent.
        self.history.correct_counts[1:] = shapes.correct_counts or [
            max(int(gp.update_counts.sum()), 0) for gp in self._gps.owners.values()
        ]

    def _add_inducing_point(self, action_id: str, packed_features: bytes) -> None:
        while self._is_full(action_id) and self._evict_idle_gp():
            pass
        row, is_full = self._gp_rows.get(action_id), self._is_full(action_id)
        if is_full and not row:
            return
        row = row or self._register_gp(action_id, SparseGP())
        gp, features = self._gps.owners[row], unpack_features(packed_features)
        # The second half of the budget is reserved for actions that are still below the base limit.
        is_first_half = self._gp_bytes < self._max_gp_bytes // 2
        capacity = len(gp.update_counts)
        limit = sparse_gp.compute_point_limit(features) if is_first_half else sparse_gp.BASE_POINT_LIMIT
        if is_full and features["dimension"].max(initial=-1) >= gp.dimension_count:
            return
        if gp.point_count >= (capacity if is_full else max(limit, capacity)):
            residual_variance = sparse_gp.compute_residual_variance(self._gps.descriptors[row], features)
            if get_quasirandom(self._step_count) >= _PRUNING_RATE * residual_variance:
                return
            with limit_blas_threads():
                gp.prune_points()
            self._gps.replace(row, gp)
            if gp.point_count == capacity:
                return
        grown = gp.add_inducing_point(self._gps.descriptors[row], features)
        self._gps.replace(row, grown)
        if grown is not gp:
            self._gp_bytes += grown.nbytes - gp.nbytes

    def _is_full(self, action_id: str) -> bool:
        is_at_max_count = len(self._gp_rows) >= MAX_GP_COUNT and action_id not in self._gp_rows
        return is_at_max_count or self._gp_bytes >= self._max_gp_bytes

    def _evict_idle_gp(self) -> bool:
        """Evict the process with the most idle steps per inducing point. Return False if none is idle."""
        idle_steps = self._step_count - self._last_offered_steps[1:]
        if idle_steps.max(initial=0) < _MIN_IDLE_STEPS:
            return False
        point_counts = np.maximum(self._gps.descriptors["point_count"][1:], 1)
        row, ids = 1 + int((idle_steps * (idle_steps >= _MIN_IDLE_STEPS) / point_counts).argmax()), [*self._gp_rows]
        self._gp_bytes -= self._gps.owners[row].nbytes
        self._gps.remove(row)
        ids[row - 1], self._last_offered_steps[row] = ids[-1], self._last_offered_steps[-1]
        self._gp_rows = dict(zip(ids, range(1, len(ids)), strict=False))
        self._last_offered_steps = self._last_offered_steps[:-1]
        self.history.remove_row(row)
        self._row_cache.clear()
        return True

    def _register_gp(self, action_id: str, gp: SparseGP) -> int:
        self._row_cache.clear()
        row = self._gp_rows[action_id] = self._gps.append(gp)
        self._last_offered_steps = np.append(self._last_offered_steps, self._step_count)
        self.history.append_row(self._step_count)  # earlier offers are unknown, and too many only lowers a penalty
        self._gp_bytes += gp.nbytes
        return row


def _format_stored_prefix(gp_index: int) -> str:
    return f"places.{gp_index}."
