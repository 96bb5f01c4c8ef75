"""An assessment of one video: the contents of assessment.json, and all that a report shows."""

from typing import Literal

from substitch.core.attempt import Attempt
from substitch.core.record import Record
from substitch.core.timeline import Level, Timeline, remove_scores

FORMAT_VERSION = 1

type OptionalStage = Literal["score", "phase_score", "calibration", "level", "rating"]
type SupervisedStage = Literal["phase", "score", "level", "rating"]


class ReferenceRange(Record):
    """The 10th to 90th percentile of the proficient group's recordings."""

    low: float
    high: float


class MetricValue(Record):
    """One metric of an attempt, with the proficient group's range if that is known."""

    value: float
    proficient: ReferenceRange | None = None


class FeatureContribution(MetricValue):
    """One feature of the proficiency classifier, and its contribution to the prediction.

    Attributes:
        label: The display name, such as "Time for each stitch".
        unit: "s", "share" (0 to 1), "widths" (of the frame) or "" for a count.
        effect: The change in the forest's vote that it caused; above 0 is towards proficient.
    """

    label: str
    unit: str
    effect: float


class Proficiency(Record):
    """The predicted level and rating, None where not trained. `reasons` are largest first."""

    level: Level | Literal["unsure"] | None
    p_proficient: float | None
    rating: float | None
    reasons: tuple[FeatureContribution, ...] = ()


class PhaseSummary(Record):
    """One phase over the whole attempt.

    Attributes:
        time_s: Seconds in this phase per stitch.
        ideal_rate: The mean `p_ideal` of its sub-stitches or, for labels, the fraction ideal.
        path: Economy of motion: instrument path length per stitch, in frame widths.
    """

    phase: str
    count: int
    time_s: MetricValue
    ideal_rate: MetricValue | None = None
    path: MetricValue | None = None


class HandMotion(Record):
    """One hand's motion metrics, each None with too little tracked time. See docs/tracking.md."""

    tracked_fraction: float
    path_length_widths: MetricValue | None = None
    unseen_path_length_widths: MetricValue | None = None
    movement_count: MetricValue | None = None
    idle_time_s: MetricValue | None = None
    out_of_view_time_s: MetricValue | None = None
    log_dimensionless_jerk: MetricValue | None = None


class IntervalMotion(Record):
    """Both hands' motion metrics over part or all of an attempt."""

    left: HandMotion
    right: HandMotion
    bimanual_coordination: MetricValue | None = None


class StitchMotion(IntervalMotion):
    """The motion metrics of one stitch, which lasts until the next one starts."""

    stitch: int
    start_s: float
    end_s: float


class PhaseMotion(IntervalMotion):
    """The motion metrics of all sub-stitches of one phase.

    Lengths, counts and times are totals. Jerk and coordination are means, weighted by duration.
    """

    phase: str


class MotionSummary(Record):
    """The motion metrics of an attempt.

    The ranges of `attempt` and `phases` are scaled to this attempt's number of stitches.

    Attributes:
        has_instruments: Whether any tip was tracked. If not, every metric is None.
        validated_metrics: The names of the metrics that agree with a robot's own record. A
            resident's report shows no others.
        tracker_id: Identifies the tracker's weights.
        attempt: The metrics over the whole attempt.
        stitches: Empty without a timeline. Likewise `phases`, which has only those that occur.
    """

    has_instruments: bool
    validated_metrics: tuple[str, ...]
    tracker_id: str | None = None
    attempt: IntervalMotion
    stitches: tuple[StitchMotion, ...] = ()
    phases: tuple[PhaseMotion, ...] = ()


class ValidationMetrics(Record):
    """Cross-validated metrics of a model's settings on its study. Accuracies are in [0, 1].

    Attributes:
        score_accuracy: Counts an unsure score as the more probable class.
        score_unsure: The fraction of scores that were unsure.
        verdicts_right: Counts an unsure or withheld verdict as the more probable level.
        verdicts_right_when_sure: Excludes `verdicts_unsure` and `verdicts_withheld`. Those three
            and `score_unsure` are None in models of formats 1 and 2.
    """

    n_folds: int
    phase_accuracy: float | None = None
    score_accuracy: float | None = None
    score_auc: float | None = None
    score_unsure: float | None = None
    verdicts_right: int | None = None
    verdicts_total: int | None = None
    verdicts_right_when_sure: int | None = None
    verdicts_unsure: int | None = None
    verdicts_withheld: int | None = None
    rating_error: float | None = None


class TrainingSetSize(Record):
    """The number of recordings that one stage was trained on, and of their surgeons."""

    n_recordings: int
    n_surgeons: int


class ModelCard(Record):
    """The description of a model that reports show. It names no person and no video.

    Attributes:
        n_recordings: With `n_surgeons`, the size of the union of all stages' training sets. In
            models of formats 1 and 2, the size of the study.
        training_sets: The size for each trained stage. Empty in models of formats 1 and 2.
        unscored_phases: The phases without a technical score, in a model that scores others.
        advice: The faculty's own text for each phase, from study.toml.
        tasks: The tasks that it was trained on.
        rating_range: The lowest and highest rating in training.
        left_out: A sentence for each stage that the study could not train.
        left_out_stages: The stage that each of those sentences is about, in the same order.
    """

    preset: str
    phases: tuple[str, ...]
    stitch_phase: str
    n_surgeons: int
    n_recordings: int
    training_sets: dict[SupervisedStage, TrainingSetSize] = {}
    unscored_phases: tuple[str, ...] = ()
    simulated: bool = False
    advice: dict[str, str] = {}
    tasks: tuple[str, ...] = ()
    rating_range: tuple[float, float] | None = None
    left_out: tuple[str, ...] = ()
    left_out_stages: tuple[OptionalStage, ...] = ()
    figures: ValidationMetrics | None = None


class Assessment(Record):
    """The results for one attempt. The fields that need a model are None without one.

    Attributes:
        video: The file's name, without its directory.
        video_sha256: The digest of its contents.
        start_s: With `end_s`, the attempt's interval in the video, as in `Attempt`.
        segments: The whole video, background included. Empty with neither a model nor labels.
        n_stitches: None if `segments` is empty.
        motion: None in files that were written before instrument tracking.
        proficiency: None if the model gives no verdicts, or this one is withheld.
        withheld: Why the video is out of distribution and has no verdict. Also in `warnings`.
        certainty: The mean top-1 phase probability over all frames.
        task: The task that the proficient group's ranges come from; None for all tasks together.
        seen_in_training: Whether the model was trained on this video, or on its operator.
    """

    format_version: int = FORMAT_VERSION
    video: str
    video_sha256: str
    duration_s: float
    start_s: float = 0.0
    end_s: float | None = None
    warnings: tuple[str, ...] = ()
    segments: Timeline
    proficiency: Proficiency | None = None
    withheld: str | None = None
    certainty: float | None = None
    n_stitches: int | None
    phases: tuple[PhaseSummary, ...] = ()
    motion: MotionSummary | None = None
    task: str | None = None
    seen_in_training: Literal["video", "operator"] | None = None
    model_id: str | None = None
    model: ModelCard | None = None

    @property
    def reportable_segments(self) -> Timeline:
        """`segments`, without scores if the verdict is withheld: they are no more reliable."""
        return remove_scores(self.segments) if self.withheld else self.segments

    @property
    def attempt(self) -> Attempt:
        """The attempt that was assessed."""
        return Attempt(self.video_sha256, self.start_s, self.end_s)
