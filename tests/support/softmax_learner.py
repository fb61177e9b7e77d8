"""A plugin learner whose confidences a test controls."""

import os
from zlib import crc32

import numpy as np
from scipy.special import softmax

from mossy_stm.learners import Learner, LearnerSpec, Prediction, expand_labels
from tests.support.processes import ROOT

SLOT_COUNT = 1_024


class SoftmaxLearner(Learner):
    """An action's value is its total reward, plus the percept named like it. It explores uniformly."""

    reports_confidence = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.totals = np.zeros(SLOT_COUNT)

    def predict(self, contexts):
        predictions = []
        for context in contexts:
            actions, percepts = context.action_set.actions, context.observation.percepts
            values = [float(self.totals[find_slot(action)] + percepts.get(action.id, 0)) for action in actions]
            uniform = [1 / len(actions)] * len(actions)
            predictions.append(Prediction(values, uniform, int(np.argmax(values)), softmax(values).tolist()))
        return predictions

    def learn(self, interactions):
        for step in expand_labels(interactions):
            self.totals[find_slot(step.context.action_set.actions[step.action_index])] += step.reward

    def get_state(self):
        return {"totals": self.totals}

    def get_active_model(self):
        return "totals"


SPEC = LearnerSpec("A softmax of total rewards.", SoftmaxLearner)


def find_slot(action):
    return crc32(action.id.encode()) % SLOT_COUNT


def install_softmax_learner(directory, monkeypatch):
    """Register the learner as "softmax" in `directory`, for this process and its children."""
    (metadata := directory / "softmax-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: softmax\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[mossy.learners]\nsoftmax = {__name__}:SPEC\n")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", f"{directory}{os.pathsep}{ROOT}", prepend=os.pathsep)
