"""Joins each decision with its delayed rewards, as in the Decision Service (Agarwal et al., 2016, arXiv:1606.03966).

A join is finalized when an active decision has its final reward, or when its reward window closes.
"""

import heapq
from collections.abc import Iterable, Iterator

from mossy_core import limits
from mossy_core.errors import Full, NotFound
from mossy_stm.agents.records import ContextRecord, DecisionRecord, InteractionRecord, RewardRecord
from mossy_stm.learners.protocol import Action
from mossy_stm.persistence.idempotency import TtlMap

_MIN_GRACE_S, _MAX_GRACE_S = 600, 86_400


def compute_id_ttl(reward_window_s: float) -> float:
    """Return the seconds for which an id is stored: past `reward_window_s`, so that a late reward gets 410, not 404."""
    return reward_window_s + min(max(reward_window_s, _MIN_GRACE_S), _MAX_GRACE_S)


class RewardJoiner:
    """An agent's decisions by id. `batches` are those of a snapshot, each with its eviction time."""

    def __init__(self, batches: Iterable[tuple[float, dict[str, DecisionRecord]]] = ()) -> None:
        self.decisions = TtlMap(batches)
        # Deletion is lazy: a finalized decision stays in the heap until it reaches the top.
        self._expiry_heap = sorted(
            (decision.expires_at, decision.sequence, id, decision)
            for id, decision in self.decisions.items()
            if decision.observation
        )
        self.pending_count = len(self._expiry_heap)

    def get_decision(self, id: str) -> DecisionRecord:
        """Return the decision `id`, pending or finalized, or raise `NotFound`."""
        if not (decision := self.decisions.get(id)):
            raise NotFound(
                f"This agent has no decision {id!r:.300}. Use the `id` of a decision's response; "
                "ids expire some time after the reward window."
            )
        return decision

    def get_next_expired(self, now: float) -> DecisionRecord | None:
        """Return the pending decision whose window ends first, if it has ended by `now`."""
        return self._expiry_heap[0][3] if self._expiry_heap and self._expiry_heap[0][0] <= now else None

    def iterate_expired(self, now: float) -> Iterator[DecisionRecord]:
        """Yield the pending decisions whose windows ended by `now`, oldest first, without changing the heap."""
        heap = self._expiry_heap
        frontier = [(heap[0], 0)] if heap else []
        while frontier and frontier[0][0][0] <= now:
            (*_, decision), index = heapq.heappop(frontier)
            if decision.observation:
                yield decision
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heapq.heappush(frontier, (heap[child], child))

    def check_capacity(self, new_count: int) -> None:
        """Raise `Full` unless `new_count` more decisions are within the limits."""
        if self.pending_count + new_count > limits.PENDING_DECISIONS:
            raise Full(
                f"{limits.PENDING_DECISIONS:,} decisions wait for a reward. Reward them or reduce "
                "`reward_window_s`; to predict without learning, use `values`."
            )
        if len(self.decisions) + new_count > limits.REMEMBERED_DECISIONS:
            raise Full(f"An agent may store {limits.REMEMBERED_DECISIONS:,} decisions. Reduce `reward_window_s`.")

    def evict_expired(self, now: float) -> None:
        """Evict the ids whose TTL has passed by `now`, except those that a backlog of ended windows still needs."""
        self.decisions.evict_expired(min(now, self._expiry_heap[0][0]) if self._expiry_heap else now)

    def add_decisions(self, decisions: dict[str, DecisionRecord], evict_at: float) -> None:
        """Start a join for each of `decisions`, and store their ids until `evict_at`."""
        self.decisions.add_batch(decisions, evict_at)
        self.pending_count += len(decisions)
        for id, decision in decisions.items():
            heapq.heappush(self._expiry_heap, (decision.expires_at, decision.sequence, id, decision))

    def add_reward(self, record: RewardRecord) -> InteractionRecord | None:
        """Add the reward `record` to its decision. Return the interaction if that finalizes the join."""
        decision = self.decisions[record.decision_id]
        decision.reward_fingerprints[record.reward_id] = record.fingerprint
        decision.total_reward += record.reward
        decision.next_context = record.next_context or decision.next_context
        decision.correct_action = record.correct_action or decision.correct_action
        decision.has_final_reward = record.is_final
        return self._finalize_join(record.decision_id, decision) if record.is_final and decision.is_active else None

    def activate_decision(self, id: str) -> InteractionRecord | None:
        """Activate the deferred decision `id`. Return the interaction if that finalizes the join."""
        decision = self.decisions[id]
        decision.is_active = True
        return self._finalize_join(id, decision) if decision.has_final_reward else None

    def close_next_window(self) -> InteractionRecord:
        """Finalize the join whose window ends first. Return its interaction, with the total of its rewards."""
        *_, id, decision = self._expiry_heap[0]
        decision.is_expired = True
        return self._finalize_join(id, decision)

    def _finalize_join(self, id: str, decision: DecisionRecord) -> InteractionRecord:
        assert decision.observation
        interaction = InteractionRecord(
            id,
            ContextRecord(decision.observation, decision.action_set_key),
            decision.action_index,
            decision.propensity,
            decision.total_reward,
            decision.next_context,
            decision.correct_action,
            tuple(decision.trace or ()),
            decision.fallback_action,
        )
        decision.observation = decision.next_context = None
        if isinstance(decision.action_set_key, tuple):  # the response to a retry needs only the offered ids
            decision.action_set_key = tuple(Action(action.id) for action in decision.action_set_key)
        self.pending_count -= 1
        while self._expiry_heap and not self._expiry_heap[0][3].observation:
            heapq.heappop(self._expiry_heap)
        return interaction
