"""Converts between a request's available actions, their stored key, and the learner's `ActionSet`."""

from array import array
from typing import NamedTuple

import msgspec

from mossy_core.errors import InvalidInput, format_names
from mossy_core.schemas.agents import State
from mossy_stm.agents.records import ActionConfig, ActionSetKey, DecisionRecord, InteractionRecord
from mossy_stm.learners.protocol import Action, ActionSet, drop_missing
from mossy_stm.sdm.cache import BoundedCache

_CACHE_MB = 1
_OBJECT_BYTES_PER_ENCODED_BYTE = 8  # for short strings


class ResolvedKey(NamedTuple):
    action_set: ActionSet
    ids: tuple[str, ...]  # of its actions, in order

    def find_index(self, id: str | None) -> int | None:
        """Return the index of the action `id`, or None if the set lacks it."""
        return self.ids.index(id) if id in self.ids else None

    def get_action_id(self, record: DecisionRecord | InteractionRecord) -> str:
        """Return the id of the action that `record` took, given that this is its action set."""
        if record.action_index is not None:
            return self.ids[record.action_index]
        assert record.fallback_action
        return record.fallback_action

    def is_question(self, index: int | None) -> bool:
        """Return whether the action at `index` is a question. None stands for a fallback action outside the set."""
        return index is not None and self.action_set.actions[index].is_question

    def has_action(self, record: DecisionRecord | InteractionRecord) -> bool:
        """Return whether `record` took an action of this set, or else a fallback action."""
        if record.action_index is None:
            return bool(record.fallback_action)
        return 0 <= record.action_index < len(self.ids)


class ActionSets:
    """The action sets of an agent whose declared actions are `configs`.

    With `masks_answered_questions`, a question is unavailable in a state that has the percept of that name.
    """

    def __init__(self, configs: list[ActionConfig], masks_answered_questions: bool = False) -> None:
        self._configs = configs
        self._indices = {config.action.id: index for index, config in enumerate(configs)}
        self._unretired_indices = [index for index, config in enumerate(configs) if not config.is_retired]
        self._maskable_ids = {
            config.action.id for config in configs if config.action.is_question and masks_answered_questions
        }
        self.has_questions = any(configs[index].action.is_question for index in self._unretired_indices)
        self.default_key = _pack_indices(self._unretired_indices)
        self._cache: BoundedCache[ActionSetKey, ResolvedKey] = BoundedCache(_CACHE_MB)

    def build_key(self, state: State, taken_action: str | None = None) -> ActionSetKey:
        """Return the key of the actions available in `state`.

        `taken_action` is the action of a logged interaction, which may use actions that have been retired since.
        """
        if state.offered is not None:
            if state.allowed is not None:
                raise InvalidInput("Give `allowed` or `offered`, not both.")
            return tuple(
                Action(offer.id, features=tuple(sorted(drop_missing(offer.features).items())))
                for offer in state.offered
            )
        if state.allowed is not None:
            indices = [self._get_index(id, "allowed") for id in dict.fromkeys(state.allowed)]
            key = _pack_indices([index for index in indices if taken_action or not self._configs[index].is_retired])
        elif taken_action and self._configs[index := self._get_index(taken_action, "action")].is_retired:
            key = _pack_indices([*self._unretired_indices, index])
        else:
            key = self.default_key
        if self._maskable_ids:
            key = self._mask_answered_questions(key, state, taken_action)
        if not key:
            raise InvalidInput("No action is available: each is retired, or the request must have `offered` actions.")
        return key

    def resolve_key(self, key: ActionSetKey) -> ResolvedKey:
        """Return the action set that `key` encodes, with its action ids."""
        if resolved := self._cache.get(key):
            return resolved
        if isinstance(key, bytes):
            actions = tuple(self._configs[index].action for index in array("H", key))
            action_set = ActionSet(actions, 4 * len(key), any(action.is_question for action in actions))
        else:
            action_set = ActionSet(key, _OBJECT_BYTES_PER_ENCODED_BYTE * len(msgspec.msgpack.encode(key)))
        resolved = ResolvedKey(action_set, tuple(action.id for action in action_set.actions))
        return self._cache.put(key, resolved, 3 * action_set.nbytes)  # the key, the actions and their ids

    def count_actions(self, key: ActionSetKey) -> int:
        """Return the size of the action set `key`."""
        return len(self.resolve_key(key).ids)

    def extend_key(self, key: ActionSetKey, ids: list[str], field: str) -> ActionSetKey:
        """Return `key` with those of `ids` that it lacks appended. An error names the request's `field`."""
        if not (missing_ids := [id for id in ids if id not in self.resolve_key(key).ids]):
            return key
        if not isinstance(key, bytes):
            raise InvalidInput(f"{field}: {missing_ids[0]!r} is not among the actions that were offered.")
        return key + _pack_indices([self._get_index(id, field) for id in missing_ids])

    def include_correct_action(self, key: ActionSetKey, correct_action: str) -> tuple[ActionSetKey, int]:
        """Return `key` extended with `correct_action`, which the decision may not have had, and that action's index."""
        key = self.extend_key(key, [correct_action], "correct_action")
        action_set, ids = self.resolve_key(key)
        if action_set.actions[index := ids.index(correct_action)].is_question:
            raise InvalidInput(f"correct_action: {correct_action!r} is a question. It must be an action.")
        return key, index

    def validate_label(self, key: ActionSetKey, correct_action: str, *fallback_actions: str | None) -> str | None:
        """Return `correct_action` if it is a valid label in the action set `key`, or raise `InvalidInput`.

        One of `fallback_actions` that the learner cannot select is accepted too, and the result is None.
        """
        selectable_ids = self._indices if isinstance(key, bytes) else self.resolve_key(key).ids
        if correct_action in fallback_actions and correct_action not in selectable_ids:
            return None
        self.include_correct_action(key, correct_action)
        return correct_action

    def _mask_answered_questions(self, key: bytes, state: State, taken_action: str | None) -> bytes:
        answered_ids = self._maskable_ids & drop_missing(state.percepts).keys()
        masked_indices = {self._indices[id] for id in answered_ids if id != taken_action}
        return _pack_indices([index for index in array("H", key) if index not in masked_indices]) or key

    def _get_index(self, id: str, field: str) -> int:
        if id not in self._indices:
            raise InvalidInput(
                f"{field}: {id!r} is not an action of this agent, which has {format_names(list(self._indices))}. "
                "Add it with PUT."
            )
        return self._indices[id]


def _pack_indices(indices: list[int]) -> bytes:
    return array("H", indices).tobytes()
