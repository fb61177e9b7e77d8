"""Validates a log file against an agent, and normalizes its action ids and percept names."""

from array import array
from collections.abc import Collection, Iterator
from hashlib import blake2b
from pathlib import Path

from mossy._logs import labels
from mossy._logs.formats import get_format
from mossy_core.csv.reader import fold_text, locate_errors
from mossy_core.errors import InvalidInput, format_names
from mossy_core.reward_range import check_reward_range
from mossy_core.schemas.agents import AgentInfo, AgentSpec, Experience, State
from mossy_core.schemas.base import parse


class ValidatedLog:
    """A log file that was read once and validated against `agent`, or against a new agent if that is None."""

    def __init__(
        self,
        path: Path,
        format: str | None,
        agent: AgentInfo | None,
        percepts: Collection[str] = (),
        add_actions: bool = False,
    ) -> None:
        self.path, (self._read, _, ignores_case, read_rows) = path, get_format(path, format)
        self.is_labelled = bool(read_rows and labels.has_labelled_texts(path, read_rows))
        if read_rows and self.is_labelled:
            self._read = lambda path: labels.read_experiences(path, read_rows)
        known_actions = [*agent.actions, *agent.questions, *agent.retired] if agent else []
        self._actions, self._rejects_new_actions = dict.fromkeys(known_actions), agent is not None and not add_actions
        # Spreadsheets change letter case, so CSV names match case-insensitively.
        self._actions_by_folded_id = {fold_text(id): id for id in known_actions} if ignores_case else None
        self._percepts_by_folded_name = {fold_text(name): name for name in reversed(list(percepts))}
        self._percepts, self._questions = set(percepts), agent.questions if agent else []
        self._vector_spec = (agent.vector_size, agent.vector_model) if agent else (None, None)
        self._reward_range = agent.reward_range if agent else None
        self.item_sizes, content_hash, digests_by_id = array("L"), blake2b(digest_size=12), dict[str, bytes]()
        for line, experience in self:
            content_hash.update(body := experience.model_dump_json(exclude_defaults=True).encode())
            self.item_sizes.append(len(body))
            if experience.id:
                digest = blake2b(body, digest_size=8).digest()
                if digests_by_id.setdefault(experience.id, digest) != digest:
                    with locate_errors(path, line):
                        raise InvalidInput(f"An earlier line has the id {experience.id!r} with different content.")
        self.count = len(self.item_sizes)
        if not self.count:
            raise InvalidInput(f"{path} contains no experiences.")
        self.new_actions = list(self._actions)[len(known_actions) :]
        self.digest = content_hash.hexdigest()

    def __iter__(self) -> Iterator[tuple[int, Experience]]:
        for line, experience in self._read(self.path):
            with locate_errors(self.path, line):
                self._normalize_and_validate(experience)
            yield line, experience

    def _normalize_and_validate(self, experience: Experience) -> None:
        if (
            self._actions_by_folded_id is not None
            and self._percepts_by_folded_name
            and not experience.percepts.keys() <= self._percepts
        ):
            normalized = {self._resolve_percept_name(name): value for name, value in experience.percepts.items()}
            if len(normalized) == len(experience.percepts):
                experience.percepts = normalized
        for state in filter(None, [experience, experience.next]):
            if state.allowed:
                state.allowed = [self._resolve_action(id) for id in state.allowed]
            if state.vector:
                self._check_vector(state)
        if experience.offered:
            action_ids = [offer.id for offer in experience.offered]
        else:
            if experience.action not in self._actions and not experience.abstained:
                experience.action = self._resolve_action(experience.action)
            action_ids = experience.allowed or [experience.action]
            if experience.correct_action:
                experience.correct_action = self._resolve_action(experience.correct_action)
        label = experience.action if self.is_labelled else experience.correct_action
        if label in self._questions:
            raise InvalidInput(f"A question cannot be the correct action, and {label!r} is a question.")
        if experience.offered and experience.correct_action not in (None, *action_ids):
            raise InvalidInput(f"The correct action {experience.correct_action!r} is not among those offered.")
        if experience.action not in action_ids and not experience.abstained:
            raise InvalidInput(f"The action {experience.action!r} is not among those allowed or offered.")
        check_reward_range(experience.reward, self._reward_range, is_question=experience.action in self._questions)

    def _resolve_percept_name(self, name: str) -> str:
        return name if name in self._percepts else self._percepts_by_folded_name.get(fold_text(name), name)

    def _resolve_action(self, id: str) -> str:
        if id not in self._actions and self._actions_by_folded_id is not None:
            id = self._actions_by_folded_id.setdefault(fold_text(id), id)
        if id not in self._actions:
            if self._rejects_new_actions:
                raise InvalidInput(
                    f"{id!r} is not an action of this agent, which has {format_names(list(self._actions))}. "
                    "Add it first, or pass --add-actions."
                )
            self._actions[id] = None
        return id

    def _check_vector(self, state: State) -> None:
        size, model = self._vector_spec
        actual = len(state.vector or ()), state.vector_model or model
        if actual != (size or actual[0], model or actual[1]):
            raise InvalidInput(
                f"`vector` has size {actual[0]} and model {actual[1]!r}. Expected size {size} and model {model!r}."
            )
        self._vector_spec = actual

    def build_agent_spec(self, **settings: object) -> AgentSpec:
        return parse(AgentSpec, {"actions": self.new_actions, "per_call_actions": True, **settings})
