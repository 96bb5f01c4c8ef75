"""Every fitted stage after the engine, as one object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from substitch.analysis.metrics import compute_attempt_metrics
from substitch.analysis.stitches import STITCH_RULE, StitchRule
from substitch.core.assessment import OptionalStage, Proficiency, ReferenceRange
from substitch.core.frame_scores import Arrays, FrameScores, select_prefixed
from substitch.core.record import Record
from substitch.core.settings import Settings
from substitch.core.timeline import Level, Timeline, Vocabulary, remove_scores
from substitch.model.postprocessing import proficiency
from substitch.model.postprocessing.decoding import ViterbiDecoder, fit_decoder
from substitch.model.postprocessing.forest import Forest
from substitch.model.postprocessing.out_of_distribution import OutOfDistributionDetector
from substitch.model.postprocessing.proficiency import ANY_TASK, ProficiencyModel, ProficiencySample
from substitch.model.postprocessing.technical_score import TechnicalScorer, fit_scorer

_MIN_RECORDINGS_PER_TASK = 4


class PostProcessorParameters(Record):
    """The parameters that model.json stores: all but the forests' trees.

    Attributes:
        stitch_rule: The version of stitch numbering that the forests' features were computed with.
        proficiency_models: Under "any_task" and, if the study has several tasks, "by_task".
        reference_ranges: The proficient group's range, by task and then by metric.
        motion_ranges: The same for the keys of `compute_reference_values`. No forest reads these.
    """

    vocabulary: Vocabulary
    stitch_rule: StitchRule
    decoder: ViterbiDecoder
    scorer: TechnicalScorer | None
    detector: OutOfDistributionDetector
    proficiency_models: dict[str, proficiency.ProficiencyParameters] = {}
    reference_ranges: dict[str, dict[str, ReferenceRange]] = {}
    motion_ranges: dict[str, dict[str, ReferenceRange]] = {}

    @property
    def unscored_phases(self) -> tuple[str, ...]:
        """The phases that `scorer` gives no score. Empty if there is no scorer."""
        rows = zip(self.vocabulary.phases, self.scorer.weights, strict=True) if self.scorer else ()
        return tuple(phase for phase, weights in rows if weights is None)


@dataclass(frozen=True)
class Prediction:
    """The output of every stage for one attempt.

    Attributes:
        proficiency: None if it was not trained. It is computed even for a rejected video.
        rejection_reason: Why the video is out of distribution, so that its verdict is withheld.
    """

    timeline: Timeline
    proficiency: Proficiency | None
    rejection_reason: str | None


@dataclass(frozen=True)
class PostProcessor:
    """Maps any engine's `FrameScores` to a timeline, technical scores and proficiency."""

    parameters: PostProcessorParameters
    proficiency_models: Mapping[str, ProficiencyModel]

    def predict(self, scores: FrameScores, task: str | None = None) -> Prediction:
        """Run every stage on an engine's output. `task` is spelt as in `Model.match_task`."""
        vocabulary, decoder = self.parameters.vocabulary, self.parameters.decoder
        rule = self.parameters.stitch_rule
        timeline = self.score_segments(scores, decoder.decode_timeline(scores, vocabulary, rule))
        metrics = compute_attempt_metrics(timeline, vocabulary, scores, rule)
        model = self.proficiency_models.get("by_task")
        if not (model and task in model.parameters.task_medians):
            model = self.proficiency_models.get("any_task")
        ranges = self.get_reference_ranges(task)
        result = model.predict_proficiency(metrics, task, ranges) if model else None
        reason = self.parameters.detector.get_rejection_reason(scores, timeline)
        return Prediction(timeline, result, reason)

    def score_segments(self, scores: FrameScores, timeline: Timeline) -> Timeline:
        """Return `timeline`, predicted or true, with its scores replaced by predicted ones."""
        if self.parameters.scorer is None or scores.ideal is None:
            return remove_scores(timeline)
        return self.parameters.scorer.score_segments(scores, timeline, self.parameters.vocabulary)

    def get_reference_ranges(self, task: str | None) -> Mapping[str, ReferenceRange]:
        """Return the proficient group's range of each metric, for `task` or else for all tasks."""
        ranges = self.parameters.reference_ranges
        return ranges.get(task or ANY_TASK) or ranges.get(ANY_TASK, {})

    def to_arrays(self) -> Arrays:
        """Return the forests' trees, in the form that `from_arrays` reads."""
        return {
            f"{kind}.{stage}.{name}": array
            for kind, model in self.proficiency_models.items()
            for stage, forest in model.forests.items()
            for name, array in forest.to_arrays().items()
        }

    @classmethod
    def from_arrays(cls, parameters: PostProcessorParameters, arrays: Arrays) -> Self:
        """Rebuild a post-processor. Malformed trees raise `ValueError` or `KeyError`."""
        models = {}
        for kind, model_parameters in parameters.proficiency_models.items():
            forests = {
                stage: Forest.from_arrays(trees, len(model_parameters.feature_names))
                for stage in ("level", "rating")
                if (trees := select_prefixed(arrays, f"{kind}.{stage}."))
            }
            models[kind] = ProficiencyModel(model_parameters, forests)
        return cls(parameters, models)


@dataclass(frozen=True)
class TrainingSample:
    """A recording with out-of-fold `scores`. `surgeon` only splits and weights the samples."""

    surgeon: str
    scores: FrameScores
    labels: Timeline
    task: str | None = None
    level: Level | None = None
    rating: float | None = None


def fit_postprocessor(
    samples: Sequence[TrainingSample],
    vocabulary: Vocabulary,
    settings: Settings,
    *,
    is_out_of_fold: bool = True,
) -> tuple[PostProcessor, dict[OptionalStage, str]]:
    """Return every stage that `samples` can train, and a message for each stage that they cannot.

    `is_out_of_fold` is False if only one surgeon has labels, so that the engine was trained on the
    labelled samples. Nothing is then calibrated on them.
    """
    frame_scores, labels = [s.scores for s in samples], [s.labels for s in samples]
    scorer = fit_scorer(frame_scores, labels, vocabulary)
    skipped: dict[OptionalStage, str] = {}
    if scorer is None:
        skipped["score"] = (
            "The technical score was left out: it needs a phase with sub-stitches labelled ideal "
            "and others labelled non-ideal, from at least two surgeons if the study has several."
        )
    if not is_out_of_fold:
        scorer = scorer and scorer.remove_calibration()
        skipped["calibration"] = (
            "Calibration, the proficiency verdict and the rating were left out: they need "
            "labelled videos of at least two surgeons."
        )
    parameters = PostProcessorParameters(
        vocabulary=vocabulary,
        stitch_rule=STITCH_RULE,
        decoder=fit_decoder(labels, vocabulary, settings),
        scorer=scorer,
        detector=OutOfDistributionDetector.from_scores(frame_scores, [s.surgeon for s in samples]),
    )
    if parameters.unscored_phases:
        skipped["phase_score"] = (
            f"There is no technical score for {', '.join(parameters.unscored_phases)}: "
            "a phase needs sub-stitches labelled ideal and others labelled non-ideal."
        )
    postprocessor = PostProcessor(parameters, {})
    if not is_out_of_fold:
        return postprocessor, skipped
    attempts = []
    for s in samples:
        timeline = postprocessor.predict(s.scores).timeline
        metrics = compute_attempt_metrics(timeline, vocabulary, s.scores)
        attempts.append(ProficiencySample(metrics, s.surgeon, s.task, s.level, s.rating))
    models = _fit_proficiency_models(attempts, settings)
    update = {
        "proficiency_models": {kind: model.parameters for kind, model in models.items()},
        "reference_ranges": proficiency.compute_reference_ranges(attempts),
    }
    skipped |= proficiency.find_untrainable_stages(attempts)
    return PostProcessor(parameters.model_copy(update=update), models), skipped


def _fit_proficiency_models(
    samples: Sequence[ProficiencySample], settings: Settings
) -> dict[str, ProficiencyModel]:
    """Fit one model for videos of unknown task and, if tasks differ, one normalized by task."""
    options = settings.seed, settings.forest_inputs
    models = {"any_task": proficiency.fit_proficiency_model(samples, *options)}
    tasks = [sample.task for sample in samples]
    common = {task for task in set(tasks) if task and tasks.count(task) >= _MIN_RECORDINGS_PER_TASK}
    subset = [sample for sample in samples if sample.task in common]
    untrainable = proficiency.find_untrainable_stages(samples).keys()
    if len(common) > 1 and proficiency.find_untrainable_stages(subset).keys() == untrainable:
        models["by_task"] = proficiency.fit_proficiency_model(subset, *options, by_task=True)
    return {kind: model for kind, model in models.items() if model}
