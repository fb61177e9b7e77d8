"""Rehearsal for the classification head, so that an update does not undo what nearby contexts taught.

After a surprising outcome, the head takes one more filtering step on each of the nearest stored outcomes that oppose
it (see `models/exemplars.py`). Repeating a wrong outcome would amplify it, so rehearsal depends on the estimate

    reward_noise = P(an action is wrong | the head gave it a probability above 0.9)

When that is high, as under noisy rewards, rehearsal is suspended and the likelihood's noise is raised. Errors during
a drift alarm are not noise: they retire the exemplars that contradict them.

Among many actions, an exemplar is scored only against those that the update changed. A softmax over a subset is valid
only if that includes the correct action, so failures are then not stored.
"""

import numpy as np

from mossy_stm.array_types import RecordArray
from mossy_stm.learners.features.encoder import FeatureEncoder
from mossy_stm.learners.heads import selection
from mossy_stm.learners.heads.classification import CANDIDATE_COUNT, MIN_UPDATE, REWARD_NOISE
from mossy_stm.learners.models.action_table import ActionTable
from mossy_stm.learners.models.additive import PackedInput, PosteriorUpdate, select_variant
from mossy_stm.learners.models.exemplars import ExemplarMemory, ExemplarState
from mossy_stm.learners.protocol import Context, Interaction
from mossy_stm.learners.running_stats import RunningMean, update_mean

REHEARSAL_COUNT = 4  # exemplars per surprising outcome
# Exemplars retired per confident error during a drift alarm. Among many actions such an error is usually a new class,
# and most exemplars are still valid.
RETIRED_COUNT, MANY_ACTIONS_RETIRED_COUNT = 1_024, 16
MIN_SURPRISE = 0.1  # the error of a probability that starts a rehearsal, and that updates the head on an exemplar
CONFIDENT_PROBABILITY = 0.9
MAX_REWARD_NOISE = 0.03
_NOISE_WINDOW, _MIN_NOISE_SAMPLES = 500, 30


class Rehearsal:
    """Updates `model`, whose inputs come from `encoder`. `exemplars` and `reward_noise` are modified in place."""

    def __init__(
        self, encoder: FeatureEncoder, model: ActionTable, exemplars: ExemplarState, reward_noise: RunningMean
    ) -> None:
        self._encoder, self._model, self._reward_noise = encoder, model, reward_noise
        self.memory = ExemplarMemory(exemplars)

    def get_reward_noise(self) -> float:
        """Return the probability of a wrong reward for the likelihood. Half the estimate is the head's own error."""
        noise = self._estimate_noise()
        return REWARD_NOISE if noise < MAX_REWARD_NOISE else noise / 2

    def learn_outcome(
        self,
        heads: RecordArray,
        step: Interaction,
        packed: PackedInput,
        updates: list[PosteriorUpdate],
        error: float,
        is_drifting: bool,
    ) -> None:
        """Rehearse around `step`, whose `updates` the model has just applied at `packed`, and store it.

        `heads` and `error` are as in `selection.compute_updates`. A step that `is_drifting` starts no rehearsal.
        """
        is_correct, action_set = error > 0, step.context.action_set
        observed = step.action_index if step.correct_index is None else step.correct_index
        is_confident = is_correct - error > CONFIDENT_PROBABILITY
        if is_confident and not is_drifting:
            update_mean(self._reward_noise, float(not is_correct), _NOISE_WINDOW)
        # The features of an action can change between calls, and an exemplar stores only its id.
        if abs(error) <= MIN_UPDATE or action_set.actions[observed].features:
            return
        has_few_actions = len(action_set.actions) <= CANDIDATE_COUNT
        if is_drifting and is_confident and not is_correct:
            count = RETIRED_COUNT if has_few_actions else MANY_ACTIONS_RETIRED_COUNT
            for index, *_ in self.memory.find_interfered(packed, observed, is_correct, count):
                self.memory.retire_exemplar(index)
        elif abs(error) > MIN_SURPRISE and self._estimate_noise() < MAX_REWARD_NOISE and not is_drifting:
            changed = {observed, *(update.action for update in updates)}
            exemplars = self.memory.find_interfered(packed, observed, is_correct, REHEARSAL_COUNT)
            for index, observation, action, outcome in exemplars:
                subset = None if has_few_actions or not outcome else sorted(changed | {action})
                is_updated = self._rehearse_exemplar(heads, Context(observation, action_set), subset, action, outcome)
                if is_updated and not outcome:  # a failure is weak evidence, so repeating it often would overstate it
                    self.memory.count_rehearsal(index)
        if is_correct or has_few_actions:
            self.memory.add(step.context.observation, packed, observed, is_correct)

    def _rehearse_exemplar(
        self, heads: RecordArray, context: Context, subset: list[int] | None, action: int, is_correct: bool
    ) -> bool:
        """Learn whether `action` `is_correct` among the actions `subset`, or all. Return whether the model changed."""
        scored = packed = self._model.get_arrays(context.action_set) + self._encoder.encode_context(context)
        if subset:
            table, gps, rows, features, actions, action_features, similarities = packed
            indices, action = np.array(subset), subset.index(action)
            scored = table, gps, rows[indices], features, actions[indices], action_features, similarities[indices]
        compute_updates = select_variant(selection.compute_rehearsal_updates, scored)
        updates = compute_updates(
            heads,
            self._model.compute_log_priors(context.action_set),
            scored,
            action,
            is_correct,
            REWARD_NOISE + self._estimate_noise(),
            MIN_SURPRISE,
        )
        if subset:
            updates = [update._replace(action=subset[update.action]) for update in updates]
        if updates:
            self._model.apply_updates(packed, context.action_set, updates)
        return bool(updates)

    def _estimate_noise(self) -> float:
        return min(abs(self._reward_noise.value), 1.0) * min(self._reward_noise.count / _MIN_NOISE_SAMPLES, 1.0)
