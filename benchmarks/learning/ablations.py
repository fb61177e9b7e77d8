"""The default learner's config for each ablation, by its value of `--without`."""

ABLATIONS = {
    "glm": {"glm": False},
    "place-cells": {"max_gp_bytes": 0},
    "token-cells": {"hashed_features": False},
    "rulers": {"quantile_transform": False},
    "verdicts": {"head": "regression"},
    "amounts": {"head": "classification"},
    "spreading": {"smooth_negative_updates": False},
    "likeness": {"similarity_weight": 0},
    "rehearsal": {"rehearsal": False},
    "reopening": {"covariance_inflation": False},
    "kinds": {"mixture_planning": False},
    "splitting": {"split_components": False},
    "curiosity": {"question_exploration": 0},
}
