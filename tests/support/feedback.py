"""Simulated callers that report rewards sparsely or late."""

import random
from collections import defaultdict

from mossy_core.schemas.agents import AgentSpec
from mossy_stm.agents.service import AgentService
from tests.support.handles import get_agent_handle


class Simulation:
    """An agent with the counting learner, on a manual clock."""

    def __init__(self, seed=0, **spec):
        self.now, self.rng, self.step, self.due_rewards = 1_000.0, random.Random(seed), 0, defaultdict(list)
        self.agents = AgentService(None, lambda: self.now)
        self.configure(**{"actions": ["a", "b", "c"], "learner": "counting", "seed": seed} | spec)
        self.agent = get_agent_handle(self.agents, "a")

    def configure(self, **spec):
        self.agents.put("a", AgentSpec(**spec))

    def run(self, decision_count, get_feedback, batch_size=1):
        """`get_feedback(rng, action)` returns None, or a reward (or its fields) and its delay in batches."""
        for _ in range(decision_count // batch_size):
            for decision in self.agent.decide_many([{}] * batch_size):
                if feedback := get_feedback(self.rng, decision.action):
                    fields = feedback[0] if isinstance(feedback[0], dict) else {"reward": feedback[0]}
                    self.due_rewards[self.step + feedback[1]].append({"id": decision.id} | fields)
            if rewards := self.due_rewards.pop(self.step, None):
                self.agent.reward_many(rewards)
            self.step += 1
        return self

    @property
    def state(self):
        return self.agents._repository.read("a", lambda agent, now: agent)

    @property
    def imputed_reward(self):
        return self.agents.get("a", digest=False).imputed_reward

    @property
    def imputed_count(self):
        return self.state.learner.counts[1].sum()

    @property
    def discard_count(self):
        return self.state.learner.discard_count[0]


def report_sparsely(draw_reward, share=0.1, draw_delay=lambda rng: 0):
    return lambda rng, action: (draw_reward(rng), draw_delay(rng)) if rng.random() < share else None


def report_late_value(low_reward, draw_high_reward=lambda rng: 1):
    return lambda rng, action: (draw_high_reward(rng), 0) if rng.random() < 0.1 else (low_reward, 50)


report_clicks = report_sparsely(lambda rng: 1)
