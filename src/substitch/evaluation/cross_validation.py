"""Predictions for every recording of a study, by a model that was not trained on its surgeon."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

from substitch.core.errors import InputError
from substitch.core.progress import track_progress
from substitch.core.settings import Settings
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.schema import TrainingOverlap
from substitch.jobs.executor import open_executor
from substitch.jobs.job import Job, Slurm
from substitch.model.model import Model
from substitch.model.training import fit_models
from substitch.repository.repository import Repository
from substitch.study.entries import load_participants
from substitch.study.records import Recording, Study
from substitch.video.source import Video
lazy from substitch.model.engines.device import list_gpus

_VIDEOS_PER_JOB = 8
"""Each job carries a copy of the weights, so that cost is amortized over several videos."""


def cross_validate(
    study: Study, folds: Mapping[str, int], settings: Settings, slurm: Slurm | None = None
) -> tuple[list[HeldOutPrediction], list[Model]]:
    """Return each recording's held-out prediction, and each fold's model."""
    numbers = sorted(set(folds.values()))
    training_sets = [[r for r in study.recordings if folds[r.surgeon] != k] for k in numbers]
    models = dict(zip(numbers, fit_models(study, training_sets, settings, slurm), strict=True))
    # A single-threaded engine has cached its features, and its remaining inference is fast.
    if slurm or not models[numbers[0]].ensemble.engine.is_single_threaded:
        test_sets = [[r for r in study.recordings if folds[r.surgeon] == k] for k in numbers]
        _run_scoring_jobs(list(zip(models.values(), test_sets, strict=True)), slurm)
    predictions = [
        _predict_recording(recording, models[folds[recording.surgeon]], folds[recording.surgeon])
        for recording in track_progress(study.recordings, "Predicting the held-out videos")
    ]
    return predictions, list(models.values())


def predict_with_frozen_model(
    study: Study, folds: Mapping[str, int], model: Model, slurm: Slurm | None = None
) -> list[HeldOutPrediction]:
    """Return `model`'s prediction for each recording, marking overlap with its training set."""
    phases = {s.phase for r in study.recordings for s in r.timeline if s.is_action}
    if unknown := sorted(phases.difference(model.vocabulary.phases)):
        raise InputError(
            f"The --model was not trained on the phases {', '.join(unknown)}.",
            f"Map them in study.toml to the model's phases: {', '.join(model.vocabulary.phases)}.",
            study.directory,
        )
    _run_scoring_jobs([(model, study.recordings)], slurm)
    training_surgeons = _find_training_surgeons(study, model)

    def get_overlap(recording: Recording) -> TrainingOverlap | None:
        if model.was_trained_on_video(recording.video.digest):
            return "video"
        return "operator" if recording.surgeon in training_surgeons else None

    return [
        _predict_recording(r, model, folds[r.surgeon], get_overlap(r)) for r in study.recordings
    ]


def _find_training_surgeons(study: Study, model: Model) -> set[str]:
    """Return the surgeons of `study` whom `model` was trained on, under any of their names."""
    repository = Repository(study.directory)
    participants = load_participants(repository)
    names = {*participants.same, *(recording.surgeon for recording in study.recordings)}
    training_names = {
        *repository.models.list_surgeons(model.id),
        *filter(model.was_trained_on_surgeon, names),
        *(r.surgeon for r in study.recordings if model.was_trained_on_video(r.video.digest)),
    }
    keys = set(map(participants.get_key, training_names))
    return {r.surgeon for r in study.recordings if participants.get_key(r.surgeon) in keys}


def _run_scoring_jobs(
    test_sets: Sequence[tuple[Model, Sequence[Recording]]], slurm: Slurm | None
) -> None:
    """Cache each model's frame scores for its recordings, using all available workers."""
    jobs = []
    for model, recordings in test_sets:
        picklable = replace(model, ensemble=replace(model.ensemble))  # drops the cached engine
        for videos in batched((r.video for r in recordings), _VIDEOS_PER_JOB, strict=False):
            function = partial(_cache_frame_scores, picklable, videos)
            jobs.append(Job(f"the videos from {videos[0].path}", function))
    is_single_threaded = test_sets[0][0].ensemble.engine.is_single_threaded
    with open_executor(is_single_threaded=is_single_threaded, gpus=list_gpus(), slurm=slurm) as run:
        run("Scoring the videos", jobs)


def _cache_frame_scores(model: Model, videos: Sequence[Video]) -> None:
    for video in videos:
        model.predict_frame_scores(video)


def _predict_recording(
    recording: Recording, model: Model, fold: int, overlap: TrainingOverlap | None = None
) -> HeldOutPrediction:
    scores = model.predict_frame_scores(recording.video)
    prediction = model.postprocessor.predict(scores, model.match_task(recording.task))
    return HeldOutPrediction(
        video=recording.name,
        surgeon=recording.surgeon,
        fold=fold,
        truth=recording.timeline,
        scores=scores,
        predicted=prediction.timeline,
        rescored=model.postprocessor.score_segments(scores, recording.timeline),
        task=recording.task,
        level=recording.level,
        rating=recording.rating,
        raters=recording.raters,
        proficiency=prediction.proficiency,
        withheld=prediction.rejection_reason,
        seen=overlap,
        stitch_rule=model.postprocessor.parameters.stitch_rule,
    )
