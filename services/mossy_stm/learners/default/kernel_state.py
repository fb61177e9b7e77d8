"""The kernel learner's stored state apart from its arrays, and the task type that the interactions imply."""

from msgspec import Struct, field

from mossy_stm.learners.acquisition.state import AcquisitionState
from mossy_stm.learners.default.legacy_calibration import LegacyCalibration
from mossy_stm.learners.drift import DriftDetector
from mossy_stm.learners.features.vocabulary import Vocabulary
from mossy_stm.learners.heads.regression import RegressionState
from mossy_stm.learners.heads.selection import BANDIT, BANDIT_WITH_QUESTIONS, EPISODIC
from mossy_stm.learners.heads.temperature import StoredScaler
from mossy_stm.learners.models.action_table import ModelShapes
from mossy_stm.learners.models.exemplars import ExemplarState
from mossy_stm.learners.protocol import Interaction
from mossy_stm.learners.reward_stats import RewardStats
from mossy_stm.learners.running_stats import Count, Finite, RunningMean

# An agent is episodic while a leaky bucket is not empty. A `next` state adds to it, and a terminal step takes 1.
_CREDIT_PER_TRANSITION, _MAX_EPISODIC_CREDIT = 20, 100_000


class LearnerState(Struct, array_like=True):
    """Snapshots store its fields by position, so a new field goes last. Its default is what older ones get."""

    seed: int
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    shapes: ModelShapes = field(default_factory=ModelShapes)
    acquisition: AcquisitionState = field(default_factory=AcquisitionState)
    reward_stats: RewardStats = field(default_factory=RewardStats)
    calibration: LegacyCalibration = field(default_factory=LegacyCalibration)
    regression: RegressionState = field(default_factory=RegressionState)
    drift: DriftDetector = field(default_factory=DriftDetector)
    # Mean squared errors on the terminal rewards of an agent with questions.
    regression_error: RunningMean = field(default_factory=RunningMean)
    mixture_error: RunningMean = field(default_factory=RunningMean)
    is_episodic: bool = False
    has_questions: bool = False
    warmed_up_without_questions: bool = False  # then the mixture decides only once its error is competitive
    episodic_credit: Count = _MAX_EPISODIC_CREDIT  # unused unless `is_episodic`
    early_rewards: list[Finite] | None = None  # None once they have been screened for an outlier
    scaler: StoredScaler | None = None
    reward_noise: RunningMean = field(default_factory=RunningMean)
    exemplars: ExemplarState = field(default_factory=ExemplarState)

    @property
    def task_type(self) -> int:
        return EPISODIC if self.is_episodic else BANDIT_WITH_QUESTIONS if self.has_questions else BANDIT

    def update_task_type(self, step: Interaction, is_warming_up: bool) -> None:
        """Infer the task type from `step`. An agent without questions stays episodic if 5% of its steps continue."""
        self.has_questions |= step.context.action_set.has_questions
        self.warmed_up_without_questions |= not (self.has_questions or is_warming_up)
        credit = self.episodic_credit if self.is_episodic else 0
        if step.next_context is not None:
            credit = min(credit + _CREDIT_PER_TRANSITION, _MAX_EPISODIC_CREDIT)
        elif credit and not self.has_questions:
            credit -= 1
        self.episodic_credit, self.is_episodic = credit, credit > 0
