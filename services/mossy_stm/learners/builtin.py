"""The built-in learners. Classes are given by path, so that listing them imports neither numba nor torch."""

from mossy_stm.learners.default.config import DefaultConfig
from mossy_stm.learners.linucb.config import LinUCBConfig
from mossy_stm.learners.protocol import LearnerSpec

# Snapshots and journals store these names.
BUILTIN_LEARNERS = {
    "default": LearnerSpec(
        "A generalized linear model and a sparse Gaussian process, selected by prediction error. It needs no tuning.",
        "mossy_stm.learners.default.learner:DefaultLearner",
        DefaultConfig,
    ),
    "linucb": LearnerSpec(
        "LinUCB (Li et al., 2010): ridge regression on hashed features, with an upper confidence bound.",
        "mossy_stm.learners.linucb.learner:LinUCBLearner",
        LinUCBConfig,
    ),
    "paper": LearnerSpec(
        "Paper 1's Q-learning in a sparse distributed memory, with epsilon-greedy exploration.",
        "mossy_stm.learners.sdm_q.learner:SdmQLearner",
    ),
    "dense": LearnerSpec(
        "Paper 1's baseline: Q-learning in a two-layer network, with epsilon-greedy exploration. It needs torch.",
        "mossy_stm.learners.dense:DenseLearner",
    ),
}
