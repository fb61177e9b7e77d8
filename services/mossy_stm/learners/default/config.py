"""The default learner's options. Each one disables or rescales a component, for ablation studies."""

from typing import Literal

from pydantic import Field

from mossy_stm.learners.protocol import LearnerConfig

MAX_GP_BYTES = 128 * 2**20


class DefaultConfig(LearnerConfig):
    """Options of the default learner. The defaults are meant for every task."""

    max_gp_bytes: int = Field(
        MAX_GP_BYTES,
        ge=0,
        le=MAX_GP_BYTES,
        description="The size at which the Gaussian processes stop growing, and evict instead. 0 disables them.",
    )
    hashed_features: bool = Field(True, description="Whether scores include the linear model on hashed features.")
    quantile_transform: bool = Field(
        True, description="Whether numbers are replaced by their quantiles. If false, they are only clipped to ±1e6."
    )
    head: Literal["auto", "classification", "regression"] = Field(
        "auto",
        description="The head that selects actions; `auto` chooses from the rewards. An agent with questions or "
        "`next` states never uses the classification head.",
    )
    glm: bool = Field(True, description="Whether the generalized linear model is among the models that can decide.")
    smooth_negative_updates: bool = Field(
        True,
        description="Whether the classification head spreads part of a wrong action's probability uniformly over "
        "the other candidates. If false, it follows Bayes' rule alone.",
    )
    similarity_weight: float = Field(
        14.0,
        ge=0,
        le=100,
        description="Logits per unit of cosine similarity between the context's vector and an action's vector, in "
        "the classification head.",
    )
    rehearsal: bool = Field(
        True, description="Whether the classification head rehearses stored outcomes that an update interferes with."
    )
    covariance_inflation: bool = Field(
        True, description="Whether a drift alarm raises the posterior variance near the current context."
    )
    mixture_planning: bool = Field(
        True,
        description="Whether an agent with questions plans with the mixture model. If false, it uses Q-learning.",
    )
    split_components: bool = Field(
        True, description="Whether a mixture component splits on a variable that takes several values within it."
    )
    question_exploration: float = Field(
        4.0,
        ge=0,
        le=100,
        description="The probability of an exploratory question, per unit of uncertainty about the answers.",
    )
