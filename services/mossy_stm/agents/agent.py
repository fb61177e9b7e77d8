"""An agent's state, the transition that each journal event causes, and its snapshot."""

from bisect import bisect
from collections.abc import Callable, Iterable
from itertools import accumulate, islice
from typing import Any, ClassVar, Self

from msgspec import Raw
from msgspec.structs import replace

from mossy_core.arrays import hash_arrays
from mossy_core.errors import Damaged, MossyError
from mossy_core.limits import check_response_size
from mossy_core.schemas.insight import EventKind
from mossy_core.stores.snapshot import check_version, deserialize_snapshot, serialize_snapshot
from mossy_stm.agents.action_sets import ActionSets
from mossy_stm.agents.history import History, HistorySnapshot
from mossy_stm.agents.question_trace import expand_questions
from mossy_stm.agents.records import (
    Activated,
    AgentEvent,
    Config,
    Configured,
    ContextRecord,
    Decided,
    DecisionRecord,
    Experienced,
    InteractionRecord,
    Record,
    Rewarded,
    RewardRecord,
    TimePassed,
    VectorSpec,
)
from mossy_stm.agents.reward_imputer import Imputation, ImputerState, RewardImputer, rebuild_imputer_state
from mossy_stm.agents.reward_joiner import RewardJoiner, compute_id_ttl
from mossy_stm.agents.work_limits import count_decision_crosses
from mossy_stm.learners import Context, Interaction, Prediction, create_learner
from mossy_stm.persistence.idempotency import TtlMap, decode_batches

_BYTES_PER_DECISION = 600
# Limits on one `TimePassed` event, so that a backlog after downtime never holds the agent's lock for long.
_MAX_EXPIRED_DECISIONS, _MAX_EXPIRED_CROSSES = 64, 1_000_000


class AgentSnapshot(Record):
    """Everything in a snapshot except the learner's arrays."""

    learner_version: int
    config: Config
    vector_spec: VectorSpec
    decision_count: int
    decision_batches: list[Raw]  # from `TtlMap.encode_batches`
    fingerprint_batches: list[Raw]  # likewise
    history: HistorySnapshot
    imputer_state: ImputerState | None = None


class Agent:
    """An untrained agent with `config` and `vector_spec`. It implements `persistence.repository.Resource`."""

    kind: ClassVar[str] = "agent"
    event_type: ClassVar[Any] = AgentEvent

    def __init__(self, config: Config, vector_spec: VectorSpec) -> None:
        self.learner = create_learner(config.learner, config.seed, config.discount, config.learner_config)
        self._set_config(config, vector_spec)
        self.decision_count = 0
        self.joiner = RewardJoiner()
        self.imputer = RewardImputer(ImputerState(0, 0), (), self.learner)
        self.experience_fingerprints = TtlMap[int]()
        self.history = History(HistorySnapshot())

    @property
    def version(self) -> int:
        return self.learner.version

    def compute_digest(self) -> str:
        return hash_arrays(self.learner.get_state())

    def estimate_bytes(self) -> int:
        learner_bytes = sum(array.nbytes for array in self.learner.get_state().values())
        decision_bytes = _BYTES_PER_DECISION * len(self.joiner.decisions) + self.imputer.estimate_bytes()
        return learner_bytes + decision_bytes + self.experience_fingerprints.estimate_bytes()

    def resolve_context(self, record: ContextRecord) -> Context:
        """Return the learner's form of the stored context `record`."""
        return Context(record.observation, self.action_sets.resolve_key(record.action_set_key).action_set)

    def predict(self, records: Iterable[ContextRecord]) -> list[Prediction]:
        """Return the learner's prediction for each of the contexts `records`, within the limit on response size."""
        contexts, value_count = [], 0
        for record in records:
            contexts.append(context := self.resolve_context(record))
            check_response_size(value_count := value_count + len(context.action_set.actions))
        try:
            return self.learner.predict(contexts)
        except MossyError, MemoryError:
            raise
        except Exception as error:
            raise MossyError(f"The {self.config.learner!r} learner raised {error!r:.300} in `predict`") from error

    def get_due_event(self, now: float) -> TimePassed | None:
        """Return the event that closes the oldest reward windows that ended by `now`, if any did."""
        if not self.joiner.get_next_expired(now):
            return None
        decisions = islice(self.joiner.iterate_expired(now), _MAX_EXPIRED_DECISIONS)
        total_crosses = list(accumulate(map(self.count_decision_crosses, decisions)))
        return TimePassed(now, max(bisect(total_crosses, _MAX_EXPIRED_CROSSES), 1))

    def count_decision_crosses(self, decision: DecisionRecord) -> int:
        """Return the work of learning from `decision`, or 0 if it is finalized."""
        return count_decision_crosses(self.learner, decision)

    def apply(self, event: AgentEvent) -> None:
        """Update the state with the validated `event`. It raises `Damaged` if the learner raises."""
        at = event.at
        match event:
            case Decided():
                self.vector_spec = event.vector_spec
                self._add_decisions(at, event.decisions)
            case Rewarded():
                self.vector_spec = event.vector_spec
                self._add_rewards(at, event.rewards, event.minibatch_size)
            case Experienced():
                self.vector_spec = event.vector_spec
                self.experience_fingerprints.add_batch(event.fingerprints, at + self._id_ttl_s)
                self._learn_interactions(at, "experience", event.interactions, event.minibatch_size)
            case Activated():
                self.imputer.observe_activation(decision := self.joiner.decisions[event.decision_id])
                self._learn_interactions(at, "reward", [self.joiner.activate_decision(event.decision_id)])
                self._learn_imputations(self.imputer.impute_updated_decisions([decision]))
            case TimePassed():
                self._close_windows(at, event.limit or self.joiner.pending_count)
            case Configured():
                self._set_config(event.config, event.vector_spec)
                self._update_missing_reward()
        self.joiner.evict_expired(at)
        self.experience_fingerprints.evict_expired(at)

    def _set_config(self, config: Config, vector_spec: VectorSpec) -> None:
        self.config, self.vector_spec = config, vector_spec
        self.action_sets = ActionSets(config.actions, self.learner.masks_answered_questions)
        self._id_ttl_s = compute_id_ttl(config.reward_window_s)

    def _add_decisions(self, at: float, decisions: dict[str, DecisionRecord]) -> None:
        history = self.history
        self.decision_count += len(decisions)
        self.joiner.add_decisions(decisions, at + self._id_ttl_s)
        for id, decision in decisions.items():
            assert decision.observation
            context = ContextRecord(decision.observation, decision.action_set_key)
            record = InteractionRecord(id, context, decision.action_index, decision.propensity)
            record.fallback_action = decision.fallback_action
            history.event_log.append_entry(at, "decision", record)
            history.count_percepts(decision.observation.percepts)
        if self.imputer.is_inference_due():
            self._update_missing_reward()
        self.imputer.add_decisions(decisions.values())
        self._learn_imputations(self.imputer.impute_mature_decisions())

    def _add_rewards(self, at: float, rewards: list[RewardRecord], minibatch_size: int) -> None:
        imputer, records, partly_rewarded = self.imputer, [], []
        for reward in rewards:
            decision = self.joiner.decisions[reward.decision_id]
            if decision.is_active and not decision.reward_fingerprints:
                imputer.observe_first_reward(decision, reward.reward)
            if record := self.joiner.add_reward(reward):
                records.append(record)
            else:
                partly_rewarded.append(decision)
        self._learn_interactions(at, "reward", records, minibatch_size)
        if imputer.state.missing_reward is not None:
            self._learn_imputations(imputer.impute_updated_decisions(partly_rewarded))
            self._learn_imputations(imputer.impute_mature_decisions())

    def _close_windows(self, at: float, limit: int) -> None:
        for _ in range(limit):
            if not (decision := self.joiner.get_next_expired(at)):
                return
            if decision.is_active and decision.reward_fingerprints:
                self._learn_interactions(at, "reward", [self.joiner.close_next_window()])
            elif decision.is_active and self.config.default_reward is not None:
                (record := self.joiner.close_next_window()).reward = self.config.default_reward
                self._learn_interactions(at, "default_reward", [record])
            else:  # an imputed reward is never replaced now
                if imputation := self.imputer.impute_decision(decision):
                    self._learn_imputations([imputation])
                record = self.joiner.close_next_window()
                self.imputer.remove_decision(decision)
                if not decision.is_active:  # so that an export does not take it for an unrewarded decision
                    self.history.event_log.append_entry(at, "never_activated", replace(record, reward=None))

    def _update_missing_reward(self) -> None:
        if self.imputer.update_missing_reward(self.config, self.action_sets.has_questions):
            self._call_learner("discard_imputed_rewards", self.learner.discard_imputed_rewards)

    def _learn_imputations(self, imputations: list[Imputation]) -> None:
        if not (imputations and self.learner.accepts_imputed_rewards):
            return
        interactions = []
        for decision, reward, replaced_reward in imputations:
            assert decision.observation and decision.action_index is not None
            interaction = Interaction(
                self.resolve_context(ContextRecord(decision.observation, decision.action_set_key)),
                decision.action_index,
                reward,
                propensity=decision.propensity,
                sequence=decision.sequence,
                is_imputed=True,
                replaced_reward=replaced_reward,
            )
            interactions.append(interaction)
        self._call_learner("learn", self.learner.learn, interactions)

    def _learn_interactions(
        self, at: float, kind: EventKind, records: Iterable[InteractionRecord | None], minibatch_size: int = 1
    ) -> None:
        """Log `records` and update the learner with them. None stands for a join that is still incomplete."""
        interactions, history = [], self.history
        for record in filter(None, records):
            decision = self.joiner.decisions[record.id] if record.id and kind != "experience" else None
            if record.action_index is None and not record.correct_action:  # the learner does not know this fallback
                history.event_log.append_entry(at, kind, record)
                if decision:
                    self.imputer.remove_decision(decision)
                continue
            for step in expand_questions(self.action_sets, record) if record.asked_questions else (record,):
                interactions.append(interaction := self._resolve_interaction(step))
                history.event_log.append_entry(at, kind, step)
                history.add_reward(step.reward or 0.0)
                if decision:
                    interaction.sequence = decision.sequence
                else:  # a decision's percepts were counted when it was made
                    history.count_percepts(step.context.observation.percepts)
            if record.correct_action:
                self.imputer.statistics.label_count += 1
            elif record.next_context:
                self.imputer.statistics.transition_count += 1
            if decision:
                imputed_reward = self.imputer.remove_decision(decision)
                if self.learner.accepts_imputed_rewards:
                    interactions[-1].replaced_reward = imputed_reward
        self._call_learner("learn", self.learner.learn_in_minibatches, interactions, minibatch_size)

    def _call_learner(self, name: str, method: Callable[..., None], *arguments: Any) -> None:
        try:
            method(*arguments)
        except MemoryError:
            raise
        except Exception as error:
            raise Damaged(f"The {self.config.learner!r} learner raised {error!r:.300} in `{name}`") from error

    def _resolve_interaction(self, record: InteractionRecord) -> Interaction:
        assert record.reward is not None
        key, next_context, correct_index = record.context.action_set_key, None, None
        if record.next_context and record.action_index is not None:
            next_context = self.resolve_context(record.next_context)
        elif record.correct_action:
            key, correct_index = self.action_sets.include_correct_action(key, record.correct_action)
        context = Context(record.context.observation, self.action_sets.resolve_key(key).action_set)
        if record.action_index is None:  # the reward is the fallback's, so only the label is learned
            assert correct_index is not None
            max_reward = self.config.reward_range[1] if self.config.reward_range else 1.0
            return Interaction(context, correct_index, max_reward, correct_index=correct_index)
        return Interaction(context, record.action_index, record.reward, next_context, correct_index, record.propensity)

    def is_consistent(self) -> bool:
        """Return whether every stored index, action id and vector agrees with the config. It may raise if not."""
        return (
            self.history.is_consistent()
            and self.imputer.is_consistent(self.decision_count)
            and (not self.config.min_confidence or bool(self.config.fallback_action))
            and all(self._is_valid_decision(decision) for _, decision in self.joiner.decisions.items())
            and all(self._is_valid_interaction(record) for *_, record in self.history.event_log.read_entries(0))
        )

    def _is_valid_decision(self, decision: DecisionRecord) -> bool:
        key, action_sets = decision.action_set_key, self.action_sets
        if decision.correct_action:  # these two calls raise on an unknown action id
            action_sets.include_correct_action(key, decision.correct_action)
        if decision.trace:
            action_sets.extend_key(key, list(decision.trace), "trace")
        return (
            action_sets.resolve_key(key).has_action(decision)
            and len(decision.values) == 8 * action_sets.count_actions(key)
            and (not decision.observation or self._is_valid_context(ContextRecord(decision.observation, key)))
            and (not decision.next_context or self._is_valid_context(decision.next_context))
        )

    def _is_valid_interaction(self, record: InteractionRecord) -> bool:
        return (
            self.action_sets.resolve_key(record.context.action_set_key).has_action(record)
            and self._is_valid_context(record.context)
            and (not record.next_context or self._is_valid_context(record.next_context))
        )

    def _is_valid_context(self, context: ContextRecord) -> bool:
        has_valid_vector = len(context.observation.vector or b"") in (0, 4 * (self.vector_spec.size or 0))
        return has_valid_vector and self.action_sets.count_actions(context.action_set_key) > 0

    def dump(self) -> bytes:
        """Return the whole state as a snapshot."""
        header = AgentSnapshot(
            self.version,
            self.config,
            self.vector_spec,
            self.decision_count,
            self.joiner.decisions.encode_batches(),
            self.experience_fingerprints.encode_batches(),
            self.history.take_snapshot(),
            self.imputer.state,
        )
        return serialize_snapshot(self.kind, header, self.learner.get_state())

    @classmethod
    def load(cls, snapshot: bytes) -> Self:
        """Return the agent whose `dump` gave `snapshot`."""
        header, arrays = deserialize_snapshot(snapshot, cls.kind, AgentSnapshot)
        agent = cls(header.config, header.vector_spec)
        check_version("learner", header.learner_version, agent.version)
        agent.learner.load_state(arrays)
        agent.decision_count = header.decision_count
        agent.joiner = RewardJoiner(decode_batches(header.decision_batches, DecisionRecord))
        decisions = [decision for _, decision in agent.joiner.decisions.items()]
        imputer_state = header.imputer_state or rebuild_imputer_state(decisions, header.decision_count)
        agent.imputer = RewardImputer(imputer_state, decisions, agent.learner)
        agent.experience_fingerprints = TtlMap(decode_batches(header.fingerprint_batches, int))
        agent.history = History(header.history)
        return agent
