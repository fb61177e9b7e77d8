"""A Beta-Bernoulli learner that accepts imputed rewards, and asserts that the agent follows the protocol."""

import numpy as np

from mossy_stm.learners import Learner, LearnerSpec, Prediction
from mossy_stm.learners.builtin import BUILTIN_LEARNERS

MAX_ACTIONS, MAX_DECISIONS = 8, 2**15
NOT_IMPUTED = -1e30  # a snapshot cannot store NaN


class CountingLearner(Learner):
    accepts_imputed_rewards = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.counts, self.sums = np.zeros((2, MAX_ACTIONS)), np.zeros((2, MAX_ACTIONS))  # explicit, then imputed
        self.imputed_rewards = np.full(MAX_DECISIONS, NOT_IMPUTED)  # by sequence number
        self.discard_count, self.max_call_size = np.zeros(1), np.zeros(1)
        self.noise = np.random.default_rng(self.seed).normal(size=(200, MAX_ACTIONS))

    def predict(self, contexts):
        """Thompson sampling on a normal approximation, with a floor of 0.1% per action."""
        size = len(contexts[0].action_set.actions) if contexts else 1
        counts = self.counts.sum(0)[:size] + 2
        means = (self.sums.sum(0)[:size] + 1) / counts
        samples = means + self.noise[:, :size] * np.sqrt(np.abs(means * (1 - means)) / counts)
        probabilities = 0.001 + (1 - 0.001 * size) * np.bincount(samples.argmax(1), minlength=size) / len(samples)
        return [Prediction(means.tolist(), probabilities.tolist(), int(means.argmax())) for _ in contexts]

    def learn(self, interactions):
        self.max_call_size[0] = max(self.max_call_size[0], sum(each.is_imputed for each in interactions))
        for each in interactions:
            if each.sequence is not None:
                stored_reward = self.imputed_rewards[each.sequence]
                assert each.replaced_reward == (None if stored_reward == NOT_IMPUTED else stored_reward)
                self.imputed_rewards[each.sequence] = each.reward if each.is_imputed else NOT_IMPUTED
            if each.replaced_reward is not None:
                self.counts[1, each.action_index] -= 1
                self.sums[1, each.action_index] -= each.replaced_reward
            self.counts[int(each.is_imputed), each.action_index] += 1
            self.sums[int(each.is_imputed), each.action_index] += each.reward

    def discard_imputed_rewards(self):
        self.counts[1], self.sums[1], self.imputed_rewards[:] = 0, 0, NOT_IMPUTED
        self.discard_count += 1

    def get_state(self):
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}


def register_counting_learner(monkeypatch):
    monkeypatch.setitem(BUILTIN_LEARNERS, "counting", LearnerSpec("Counts rewards by action.", CountingLearner))
