"""An evaluation of a model on a study: the contents of evaluation.json."""

from typing import Any, Literal

from pydantic import Field

from substitch.core.assessment import ModelCard, ValidationMetrics
from substitch.core.record import Record

FORMAT_VERSION = 1

type Stage = Literal["phases", "scores", "proficiency", "rating"]
type TrainingOverlap = Literal["video", "operator"]


class Estimate(Record):
    """A metric with its 95% interval; None if undefined. A proportion is `count` of `total`."""

    value: float | None
    low: float | None = None
    high: float | None = None
    count: int | None = None
    total: int | None = None


type Estimates = dict[str, Estimate]
"""Metrics by name. docs/evaluation.md defines them."""


class ReliabilityBin(Record):
    """One bin of a reliability diagram: its sample count, mean probability and frequency."""

    n: int
    predicted: float
    observed: Estimate


class Comparison(Record):
    """The model and its baselines, evaluated on the same samples and bootstrap resamples.

    Attributes:
        n: The number of recordings, frames, sub-stitches or surgeons that were evaluated.
        differences: For each baseline, the model's metric minus the baseline's.
    """

    n: int
    n_surgeons: int
    model: Estimates
    baselines: dict[str, Estimates] = Field(default_factory=dict)
    differences: dict[str, Estimates] = Field(default_factory=dict)
    reliability: tuple[ReliabilityBin, ...] = ()
    by_phase: dict[str, Comparison] = Field(default_factory=dict)


class Results(Record):
    """Every metric of one subset of recordings. A stage that was not evaluated is None.

    Attributes:
        confusion_s: Seconds of each true class that were predicted as each class.
    """

    n_recordings: int
    n_surgeons: int
    phases: Comparison | None = None
    confusion_s: dict[str, dict[str, float]] | None = None
    scores_on_true_boundaries: Comparison | None = None
    scores_on_predicted_boundaries: Comparison | None = None
    scores_per_frame: Comparison | None = None
    proficiency_per_video: Comparison | None = None
    proficiency_per_surgeon: Comparison | None = None
    rating: Comparison | None = None

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """The comparisons that are not None, by field name."""
        return {name: value for name, value in self if isinstance(value, Comparison)}


class Finding(Record):
    """Whether one stage beats its best baseline.

    Attributes:
        outcome: "unclear" where the difference's interval contains 0, or surgeons are too few.
        sentence: The outcome in plain words, with its values, or why the stage was not evaluated.
    """

    stage: Stage
    outcome: Literal["better", "unclear", "worse", "no baseline", "not measured"]
    sentence: str
    measure: str | None = None
    baseline: str | None = None


class Agreement(Record):
    """Cohen's kappa, on the frames that two raters both labelled.

    Attributes:
        raters: One rater against another.
        model: The model against each of them, on the same frames.
        difference: The model's kappa minus the raters'.
    """

    n_recordings: int
    raters: Estimate
    model: Estimate
    difference: Estimate


class VideoResult(Record):
    """The segmentation metrics of one labelled video."""

    video: str
    accuracy: float
    edit_score: float
    n_stitches: int
    predicted_stitches: int


class EvaluationProvenance(Record):
    """The inputs needed to reproduce an evaluation.

    Attributes:
        inputs: The SHA-256 of each table, export and video, by its path in the study directory.
        models: The id of each fold's model, or of the frozen one. It covers all their contents.
    """

    format_version: int = FORMAT_VERSION
    simulated: bool
    versions: dict[str, str]
    seed: int
    settings: dict[str, Any]
    inputs: dict[str, str]
    models: tuple[str, ...]


class Evaluation(Record):
    """The complete result of `evaluate`.

    Attributes:
        frozen_model: The model that was evaluated without retraining; None for a cross-validation.
        folds: Each surgeon's fold, from 1. With a frozen model only the baselines use them.
        balanced_folds: Whether the study has levels, and the folds are stratified by level.
        refit_groups: Where folds were too small to rank surgeons within, the number of groups of
            surgeons in the leave-pair-out refits.
        left_out: A sentence for each stage that some fold, or the frozen model, could not train.
        overall: The recordings of surgeons that the model never saw. None if there are none.
        seen_in_training: A frozen model's results on its own training videos, and on other
            videos of its training surgeons. They are excluded from all other results.
        agreement: For "phases" and "scores", where several raters labelled a video.
        videos: In ascending order of accuracy.
        methods: Paragraphs that describe what ran.
    """

    format_version: int = FORMAT_VERSION
    study: str
    simulated: bool
    n_recordings: int
    phases: tuple[str, ...]
    frozen_model: ModelCard | None = None
    folds: dict[str, int]
    balanced_folds: bool
    refit_groups: int | None = None
    n_resamples: int
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    findings: tuple[Finding, ...]
    overall: Results | None
    by_task: dict[str, Results] = Field(default_factory=dict)
    seen_in_training: dict[TrainingOverlap, Results] = Field(default_factory=dict)
    agreement: dict[str, Agreement] = Field(default_factory=dict)
    videos: tuple[VideoResult, ...] = ()
    methods: tuple[str, ...] = ()
    provenance: EvaluationProvenance

    @property
    def fold_count(self) -> int:
        """The number of folds."""
        return len(set(self.folds.values()))

    @property
    def seen_recording_count(self) -> int:
        """The number of recordings by surgeons whom a frozen model was trained on."""
        return sum(results.n_recordings for results in self.seen_in_training.values())

    def build_validation_metrics(self) -> ValidationMetrics:
        """Return the metrics that are stored with a model and shown in its assessments."""

        def get_estimate(field: str, metric: str) -> Estimate:
            comparison = getattr(self.overall, field, None)
            return comparison.model[metric] if comparison else Estimate(value=None)

        verdicts = get_estimate("proficiency_per_video", "accuracy")
        sure_verdicts = get_estimate("proficiency_per_video", "accuracy_when_sure")
        return ValidationMetrics(
            n_folds=self.fold_count,
            phase_accuracy=get_estimate("phases", "accuracy").value,
            # An assessment scores predicted segments, so their metrics are the relevant ones.
            score_accuracy=get_estimate("scores_on_predicted_boundaries", "accuracy").value,
            score_auc=get_estimate("scores_on_predicted_boundaries", "auc").value,
            score_unsure=get_estimate("scores_on_predicted_boundaries", "unsure").value,
            verdicts_right=verdicts.count,
            verdicts_total=verdicts.total,
            verdicts_right_when_sure=sure_verdicts.count,
            verdicts_unsure=get_estimate("proficiency_per_video", "unsure").count,
            verdicts_withheld=get_estimate("proficiency_per_video", "withheld").count,
            rating_error=get_estimate("rating", "mean_absolute_error").value,
        )
