"""The encoder's stored state."""

from typing import Annotated

from msgspec import Meta, Struct

from mossy_core import limits
from mossy_stm.learners.features.knot_tracking import KnotTracker
from mossy_stm.learners.features.quantiles import Knots
from mossy_stm.learners.running_stats import Count

MAX_DIMENSIONS = 1_024  # for percepts; an embedding has its own in addition
MAX_CANDIDATES = 1_024
ISOLATED_CATEGORY_SCALE = 2.5  # an inverse length scale at which the kernel between categories is almost 0
MAX_EMBEDDING_GAIN = 4.0

DimensionKey = tuple[str, str | None]
"""A percept's name and category, or its name and None for its numbers."""


class Vocabulary(Struct, array_like=True):
    """Snapshots store its fields by position."""

    dimension_keys: Annotated[list[DimensionKey], Meta(max_length=MAX_DIMENSIONS)] = []
    percept_knots: dict[str, Knots] = {}
    action_feature_knots: dict[str, Knots] = {}
    embedding_size: Annotated[int, Meta(ge=0, le=limits.VECTOR_SIZE)] = 0
    embedding_offset: Annotated[int, Meta(ge=0, le=MAX_DIMENSIONS)] = 0  # its first dimension
    reference_norm: Annotated[float, Meta(ge=1e-100, le=1e100)] = 1.0  # of the first embedding
    category_scale: Annotated[float, Meta(ge=1, le=ISOLATED_CATEGORY_SCALE)] = 1.0
    has_measurements: bool = False  # vectors are short, and each element is encoded as a number
    embedding_gain: Annotated[float, Meta(ge=1, le=MAX_EMBEDDING_GAIN)] = 1.0  # multiplies squared distances
    step_count: Count = 0  # of training contexts
    last_seen_steps: dict[Count, Count] = {}  # by index into `dimension_keys`
    # The first step and the count of each key without a dimension, by its hash, least recently seen first.
    candidates: Annotated[dict[int, tuple[Count, Count]], Meta(max_length=MAX_CANDIDATES)] = {}
    percept_trackers: dict[str, KnotTracker] = {}
    action_feature_trackers: dict[str, KnotTracker] = {}
    # Inverse length scales of the RBF kernel. The first context of a bandit can change them.
    number_scale: Annotated[float, Meta(ge=1, le=4)] = 1.7  # two random numbers are as far apart as two categories
    embedding_scale: Annotated[float, Meta(ge=1, le=4)] = 1.8
    shared_category_scale: Annotated[float, Meta(ge=1, le=ISOLATED_CATEGORY_SCALE)] = 1.0  # unless they are isolated
