"""Assessing one video, with a model or with none."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from substitch.analysis.assessment import build_assessment
from substitch.analysis.motion_summary import list_tracking_warnings, summarize_motion
from substitch.core.assessment import Assessment
from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import InputError
from substitch.core.timeline import remove_scores
from substitch.core.tracks import Tracks
from substitch.model.model import Model
from substitch.model.postprocessing.out_of_distribution import compute_mean_confidence
from substitch.model.postprocessing.proficiency import ANY_TASK
from substitch.video.container import require_unchanged
from substitch.video.encode import transcode_preview
from substitch.video.source import Video
lazy from substitch.motion.extraction import attach_tracker, extract_tracks, get_tracker_id
lazy from substitch.motion.tracker import TrackerWeights


@dataclass(frozen=True)
class AssessedVideo:
    """An assessment, and the `tracks` that it measured in the frame cropped to `crop`."""

    assessment: Assessment
    tracks: Tracks
    crop: Crop


def assess_video(
    path: Path,
    model: Model | None,
    *,
    task: str | None = None,
    operator: str | None = None,
    is_operator_seen: bool = False,
    preview_path: Path | None = None,
    tracker_weights: TrackerWeights | None = None,
) -> AssessedVideo:
    """Assess one video. One decode feeds the model, the tracker and any MP4 at `preview_path`.

    With no `model` there are only tracks and motion metrics. `tracker_weights` default to the
    model's, and else to the packaged weights.
    """
    video = Video(path, model.crop if model else FULL_FRAME)
    weights = tracker_weights or (model.load_tracker_weights() if model else None)
    with (
        require_unchanged(path),
        attach_tracker(video, weights) as tracked,
        transcode_preview(tracked, preview_path)
        if preview_path
        else nullcontext(tracked) as source,
    ):
        if model:
            assessment = predict_assessment(source, model, task, operator, is_operator_seen)
        else:
            assessment = Assessment(
                video=path.name,
                video_sha256=video.digest,
                duration_s=video.info.duration_s,
                segments=(),
                n_stitches=None,
            )
    tracks, ranges = extract_tracks(video, weights), None
    if model and not assessment.withheld:
        ranges = model.postprocessor.parameters.motion_ranges.get(assessment.task or ANY_TASK)
    phases = [summary.phase for summary in assessment.phases]
    motion = summarize_motion(tracks, assessment.segments, phases, ranges)
    motion_fields = {
        "motion": motion.model_copy(update={"tracker_id": get_tracker_id(weights)}),
        "warnings": (*assessment.warnings, *list_tracking_warnings(motion)),
    }
    return AssessedVideo(assessment.model_copy(update=motion_fields), tracks, video.crop)


def predict_assessment(
    video: Video,
    model: Model,
    task: str | None = None,
    operator: str | None = None,
    is_operator_seen: bool = False,
) -> Assessment:
    """Return the timeline, scores and verdict that `model` predicts, with no `motion`."""
    scores, postprocessor = model.predict_frame_scores(video), model.postprocessor
    known_task = model.match_task(task)
    prediction = postprocessor.predict(scores, known_task)
    seen = None
    if model.was_trained_on_video(video.digest):
        seen = "video"
    elif is_operator_seen or (operator and model.was_trained_on_surgeon(operator)):
        seen = "operator"
    warnings = [
        prediction.rejection_reason,
        model.card.simulated and "The model was trained on simulated video: it is only a demo.",
        seen and f"The model was trained on this {seen}, so the result may flatter the model.",
        task and not known_task and "The model was not trained on this task.",
    ]
    model_fields = {
        "warnings": tuple(filter(None, warnings)),
        "proficiency": None if prediction.rejection_reason else prediction.proficiency,
        "withheld": prediction.rejection_reason,
        "certainty": round(compute_mean_confidence(scores), 4),
        "task": known_task if known_task in postprocessor.parameters.reference_ranges else None,
        "seen_in_training": seen,
        "model_id": model.id,
        "model": model.card,
    }
    return build_assessment(
        remove_scores(prediction.timeline) if prediction.rejection_reason else prediction.timeline,
        model.vocabulary,
        video.path.name,
        video.digest,
        scores.duration_s,
        scores=scores,
        reference_ranges=postprocessor.get_reference_ranges(known_task),
        stitch_rule=postprocessor.parameters.stitch_rule,
    ).model_copy(update=model_fields)


def override_stride(model: Model, stride: int) -> Model:
    """Return `model` with its inference setting `swin.stride` replaced."""
    if model.settings.engine != "swin" or stride < 1:
        raise InputError(
            "Expected --stride of at least 1 and a model of the paper's presets; "
            f"got --stride {stride} and preset {model.settings.preset!r}.",
            "Leave it out: the default preset reads every sampled frame, and is quick.",
        )
    swin = model.settings.swin.model_copy(update={"stride": stride})
    settings = model.settings.model_copy(update={"swin": swin})
    return replace(model, ensemble=replace(model.ensemble, settings=settings))
