"""A model-based policy for active feature acquisition: it fits a mixture to episodes, and plans questions with it.

    uncertainty(a) = E[1 / (1 + 2 * sample_count(a, component))], over the posterior
    upper_bound(a) = Q(a) + (optimistic_reward - Q(a)) * uncertainty(a), for an action that is not a question
    p = (1 - sum(q)) * epsilon_softmax(upper_bound) + q

Q comes from `expectimax.py`. q is the probability of asking each question only to explore, and sums to
min(question_exploration * the questions' mean uncertainty, 0.85).
"""

import numpy as np

from mossy_core.arrays import Arrays
from mossy_stm.array_types import Float64Array, Int64Array
from mossy_stm.learners.acquisition.expectimax import compute_q_values
from mossy_stm.learners.acquisition.mixture import CategoricalMixture
from mossy_stm.learners.acquisition.state import MAX_CATEGORIES, AcquisitionState, Category, OpenEpisode
from mossy_stm.learners.exploration import fill_best_probabilities, fill_epsilon_softmax
from mossy_stm.learners.features.encoder import FeatureEncoder
from mossy_stm.learners.protocol import Action, ActionSupport, Context, Interaction, Observation, Prediction
from mossy_stm.learners.running_stats import RunningMean, update_mean

MAX_QUESTION_EPSILON = 0.85
UNCERTAINTY_DECAY = 2.0  # per sample
EPSILON = 0.03
TEMPERATURE = 0.01  # in units of the reward scale

_MAX_CATEGORIES_PER_VARIABLE = 64
_EPISODE_TIMEOUT_STEPS = 256  # an episode that no interaction continues for this long counts as truncated
_REWARD_WINDOW = 200


class AcquisitionPolicy:
    """Learns each episode once, from its last observation, which contains all of its answers.

    Interactions have no episode id, so one continues any open episode that has the same categories. `encoder`
    discretizes numbers, `discount` is the cost of a step, and `state` is modified in place. `question_exploration`
    and `split_components` are the options of those names in `DefaultConfig`.
    """

    def __init__(
        self,
        encoder: FeatureEncoder,
        discount: float,
        state: AcquisitionState,
        *,
        question_exploration: float,
        split_components: bool,
    ) -> None:
        self._encoder, self._discount, self._state = encoder, discount, state
        self._question_exploration = question_exploration
        self.mixture = CategoricalMixture(split_components=split_components)
        self._category_indices: dict[Category, int] = {}
        self._categories_by_name: dict[str, list[int]] = {}

    def load_state(self, arrays: Arrays) -> None:
        """Load the mixture from `arrays`, or raise ValueError if they are inconsistent with `state`."""
        categories = self._state.categories
        self.mixture.load_state([self._index_category(category) for category in categories], arrays)
        if len(self._category_indices) < len(categories) or any(
            index >= len(categories) for episode in self._state.open_episodes for index in episode.categories
        ):
            raise ValueError("a category of the mixture model is duplicated or out of range")

    def predict(self, context: Context) -> Prediction:
        """Return the values and the policy for `context`."""
        observation, actions, state = context.observation, context.action_set.actions, self._state
        is_new = np.array([not self._is_repeat(action.id, observation) for action in actions])
        # Repeating an action whose outcome is known is a no-op. The offset makes it lose ties.
        values = np.array([state.repeat_rewards.get(action.id, RunningMean()).value - 1e-9 for action in actions])
        # One allocation fixes their relative address. The compiled softmax takes a scalar path, which rounds
        # differently, if its output happens to lie just after its input.
        softmax, upper_bounds, confidences = np.array([values, values, values])
        question_epsilons, uncertainties = np.zeros((2, len(actions)))
        if is_new.any():
            new_actions = [action for action, keep in zip(actions, is_new, strict=True) if keep]
            evaluation = self._evaluate_actions(observation, new_actions, has_no_op=not is_new.all())
            values[is_new], upper_bounds[is_new], question_epsilons[is_new], uncertainties[is_new] = evaluation
        fill_epsilon_softmax(softmax, upper_bounds, float(TEMPERATURE * self._get_reward_scale()), EPSILON)
        probabilities = (1 - question_epsilons.sum()) * softmax + question_epsilons
        fill_best_probabilities(confidences, values, self._get_reward_scale() * np.sqrt(uncertainties))
        return Prediction(values.tolist(), probabilities.tolist(), int(values.argmax()), confidences.tolist())

    def predict_terminal_reward(self, step: Interaction) -> float:
        """Return the expected reward of the action in `step`, given that it ends the episode."""
        weighted_rewards, probabilities = self._sum_terminal_outcomes(step)
        posterior = self.mixture.compute_posterior(self._encode_categories(step.context.observation))
        return float(weighted_rewards @ posterior / (probabilities @ posterior or 1))

    def get_support(self, context: Context) -> list[ActionSupport]:
        """Return, for each action in `context`, the probable components and its expected sample count in them."""
        posterior = self.mixture.compute_posterior(self._encode_categories(context.observation))
        components = np.flatnonzero(posterior > 0.05 * posterior.max()).tolist()
        sample_counts = self._count_samples(self._build_outcome_mask(list(context.action_set.actions))) @ posterior
        return [ActionSupport(components, round(count)) for count in sample_counts.tolist()]

    def learn(self, step: Interaction, wrong_reward: float, correct_reward: float) -> None:
        """Learn `step`. A label gives its action `correct_reward`, and every other one `wrong_reward`."""
        state, observation, actions = self._state, step.context.observation, step.context.action_set.actions
        action, next_context = actions[step.action_index], step.next_context
        categories = self._encode_categories(observation, is_training=True)
        state.step_count += 1
        state.max_action_depth = max(state.max_action_depth, self._get_depth(observation))
        if continued := next((episode for episode in state.open_episodes if episode.categories == categories), None):
            state.open_episodes.remove(continued)
        if self._is_repeat(action.id, observation):
            update_mean(state.repeat_rewards.setdefault(action.id, RunningMean()), step.reward, _REWARD_WINDOW)
        if next_context and _is_acquisition(action.id, observation, next_observation := next_context.observation):
            has_capacity = action.id in state.step_rewards or len(state.step_rewards) < MAX_CATEGORIES
            if has_capacity and action.id not in observation.percepts:
                update_mean(state.step_rewards.setdefault(action.id, RunningMean()), step.reward, _REWARD_WINDOW)
            next_categories = self._encode_categories(next_observation, is_training=True)
            state.open_episodes.append(
                OpenEpisode(state.step_count, self._get_depth(next_observation), next_categories)
            )
        elif action.is_question and not (next_context or step.reward or step.correct_index is not None):
            self._truncate_episode(self._get_depth(observation) + 1, categories)
        else:
            rewards = {}
            if step.correct_index is not None:
                rewards = {other.id: wrong_reward for other in actions if not other.is_question}
                rewards[actions[step.correct_index].id] = correct_reward
            next_value = max(self.predict(next_context).values) if next_context else 0
            self._finish_episode(categories, rewards | {action.id: step.reward + self._discount * next_value})
        while state.open_episodes and state.open_episodes[0].last_step < state.step_count - _EPISODE_TIMEOUT_STEPS:
            expired = state.open_episodes.pop(0)
            self._truncate_episode(expired.depth, expired.categories)

    def adapt_to_drift(self, step: Interaction) -> None:
        """Lower the priors of the components that predicted a much higher reward than `step` earned."""
        weighted_rewards, probabilities = self._sum_terminal_outcomes(step)
        overestimates = weighted_rewards > probabilities * (step.reward + self._get_reward_scale() / 2)
        self.mixture.decay_priors(self._encode_categories(step.context.observation), overestimates)

    def _evaluate_actions(
        self, observation: Observation, actions: list[Action], has_no_op: bool
    ) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:
        """Return each action's Q-value, upper bound, probability as an exploratory question, and uncertainty."""
        state, parameters = self._state, self.mixture.get_parameters()
        posterior = self.mixture.compute_posterior(self._encode_categories(observation))
        components = np.flatnonzero(posterior > 1e-3 * posterior.max())
        posterior = posterior[components] / posterior[components].sum()
        probabilities = parameters.probabilities[:, components]
        outcome_mask = self._build_outcome_mask(actions)
        is_question = np.array([action.is_question for action in actions])
        outcomes, offsets, step_rewards = self._list_nonterminal_outcomes(actions)
        rewards = (
            parameters.weighted_rewards[:, components] + step_rewards[:, None] * probabilities
        ).T @ outcome_mask.T
        likelihoods = probabilities[outcomes].T.copy()
        values = compute_q_values(posterior, rewards, likelihoods, offsets, is_question, has_no_op, self._discount)

        uncertainties = (1 / (1 + UNCERTAINTY_DECAY * self._count_samples(outcome_mask)[:, components])) @ posterior
        optimistic_reward = max(state.max_terminal_reward or 0, self._get_reward_scale())
        upper_bounds = values + (optimistic_reward - values) * uncertainties * ~is_question
        if state.max_truncation_depth > state.max_action_depth <= self._get_depth(observation):
            # This is the last step, so no answer could be used.
            values[is_question] = np.minimum(values[is_question], 0)
            upper_bounds[is_question] = upper_bounds.min() - self._get_reward_scale()
        elif is_question.any():
            answer_variances = outcome_mask @ ((probabilities**2) @ posterior - (probabilities @ posterior) ** 2)
            weights = (uncertainties + answer_variances) ** 2 * is_question
            epsilon = min(self._question_exploration * uncertainties[is_question].mean(), MAX_QUESTION_EPSILON)
            return values, upper_bounds, weights / weights.sum() * epsilon, uncertainties
        return values, upper_bounds, np.zeros(len(actions)), uncertainties

    def _build_outcome_mask(self, actions: list[Action]) -> Float64Array:
        """Return a matrix by action and category, with 1 where the category is an outcome of the action."""
        mask = np.zeros((len(actions), len(self._category_indices)))
        for row, action in enumerate(actions):
            mask[row, self._categories_by_name.get(action.id, [])] = 1
        return mask

    def _count_samples(self, outcome_mask: Float64Array) -> Float64Array:
        """Return how often each action was taken, by action and component."""
        outcome_counts = np.maximum(outcome_mask.sum(axis=1, keepdims=True), 1)
        sample_counts: Float64Array = outcome_mask @ self.mixture.get_sample_counts() / outcome_counts
        return sample_counts

    def _list_nonterminal_outcomes(self, actions: list[Action]) -> tuple[list[int], Int64Array, Float64Array]:
        """Return the categories that continue an episode, each action's offset in them, and all step rewards."""
        state, outcomes, offsets, step_rewards = self._state, [], [0], np.zeros(len(self._category_indices))
        for action in actions:
            if step_reward := state.step_rewards.get(action.id):
                indices = self._select_outcomes(action.id, is_terminal=False)
                outcomes += indices
                step_rewards[indices] = step_reward.value
            offsets.append(len(outcomes))
        return outcomes, np.array(offsets), step_rewards

    def _sum_terminal_outcomes(self, step: Interaction) -> tuple[Float64Array, Float64Array]:
        """Return, by component, the taken action's weighted terminal reward and its probability of terminating."""
        outcomes = self._select_outcomes(step.context.action_set.actions[step.action_index].id, is_terminal=True)
        _, probabilities, weighted_rewards = self.mixture.get_parameters()
        return weighted_rewards[outcomes].sum(axis=0), probabilities[outcomes].sum(axis=0)

    def _select_outcomes(self, action_id: str, is_terminal: bool) -> list[int]:
        categories = self._state.categories
        return [index for index in self._categories_by_name.get(action_id, []) if categories[index][1] == is_terminal]

    def _is_repeat(self, action_id: str, observation: Observation) -> bool:
        return action_id in observation.percepts and action_id in self._state.step_rewards

    def _get_depth(self, observation: Observation) -> int:
        return len(observation.percepts.keys() & self._state.step_rewards.keys())

    def _get_reward_scale(self) -> float:
        return max(self._state.reward_scale.value or 1, 1e-30)

    def _truncate_episode(self, depth: int, categories: list[int]) -> None:
        self._state.max_truncation_depth = max(self._state.max_truncation_depth, depth)
        self._finish_episode(categories, {})

    def _finish_episode(self, categories: list[int], terminal_rewards: dict[str, float]) -> None:
        state, rewards = self._state, dict.fromkeys(categories, 0.0)
        for action_id, reward in terminal_rewards.items():
            if reward:
                update_mean(state.reward_scale, abs(reward), _REWARD_WINDOW)
            previous_max = state.max_terminal_reward
            state.max_terminal_reward = reward if previous_max is None else max(previous_max, reward)
            reward_bin = float(round(min(max(reward / self._get_reward_scale(), -2), 2)))
            if (index := self._find_category((action_id, True, reward_bin), is_training=True)) is not None:
                rewards[index] = reward
        if rewards:
            self.mixture.learn_episode(list(rewards), list(rewards.values()))

    def _encode_categories(self, observation: Observation, is_training: bool = False) -> list[int]:
        discretize = self._encoder.discretize_percept
        indices = (
            self._find_category((name, False, discretize(name, value)), is_training)
            for name, value in observation.percepts.items()
        )
        return sorted(index for index in indices if index is not None)

    def _find_category(self, category: Category, is_training: bool) -> int | None:
        """Return the index of `category`. If `is_training`, first add it where there is capacity."""
        if (
            is_training
            and category not in self._category_indices
            and len(self._category_indices) < MAX_CATEGORIES
            and len(self._categories_by_name.get(category[0], [])) < _MAX_CATEGORIES_PER_VARIABLE
        ):
            self._state.categories.append(category)
            self.mixture.add_category(self._index_category(category))
        return self._category_indices.get(category)

    def _index_category(self, category: Category) -> int:
        """Index `category`, and return its variable's id, which is the index of the first category of that name."""
        siblings = self._categories_by_name.setdefault(category[0], [])
        siblings.append(self._category_indices.setdefault(category, len(self._category_indices)))
        return siblings[0]


def _is_acquisition(action_id: str, before: Observation, after: Observation) -> bool:
    """Return whether `after` keeps every percept of `before`, and has the outcome of `action_id`."""
    return action_id in after.percepts and before.percepts.items() <= after.percepts.items()
