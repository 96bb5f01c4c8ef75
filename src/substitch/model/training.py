"""Training models, with the post-processor fitted on out-of-fold predictions."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.frame_scores import Arrays
from substitch.core.progress import track_progress
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.jobs.executor import open_executor
from substitch.jobs.job import Job, Slurm
from substitch.model.engines.base import Engine, LabelledVideo, get_engine_version
from substitch.model.engines.registry import create_engine
from substitch.model.ensemble import Ensemble
from substitch.model.model import Model, Provenance, compute_model_id
from substitch.model.motion_ranges import TrackingPlan
from substitch.model.postprocessing.postprocessor import TrainingSample, fit_postprocessor
from substitch.model.training_set import build_card, select_training_set
from substitch.storage import cache
from substitch.storage.arrays import read_cached_arrays, write_arrays
from substitch.storage.digest import compute_cache_key
from substitch.study.records import Recording, Study
from substitch.study.splits import assign_surgeon_folds
from substitch.video.source import Video
lazy from substitch.model.engines.device import list_gpus

logger = logging.getLogger(__name__)

_MIN_ENSEMBLE_SIZE = 4
"""With fewer folds each member misses too much of the study, so one is trained on all of it."""


@dataclass(frozen=True)
class _TrainingRun:
    """The training of one ensemble member. Equal runs have equal keys, so folds share them."""

    settings: Settings
    vocabulary: Vocabulary
    engine_key: str
    examples: tuple[LabelledVideo, ...]

    @cached_property
    def digests(self) -> list[str]:
        return [example.video.digest for example in self.examples]

    @cached_property
    def key(self) -> str:
        labels = [(example.video.crop, example.timeline) for example in self.examples]
        return compute_cache_key(self.engine_key, self.settings.seed, self.digests, labels)

    @property
    def cache_entry(self) -> Path:
        return cache.get_fit_directory(self.key, self.digests) / "member"

    def fit_member(self) -> Arrays:
        """Return the member's weights, from the cache if present."""
        scratch = self.cache_entry.with_name("scratch")

        def write_weights(directory: Path) -> None:
            scratch.mkdir(exist_ok=True)
            seed = int(compute_cache_key(self.settings.seed, self.digests)[:7], 16)
            member = create_engine(self.settings, self.vocabulary).fit(self.examples, seed, scratch)
            write_arrays(directory / "weights", member)

        entry = cache.get_or_build(self.cache_entry, write_weights)
        shutil.rmtree(scratch, ignore_errors=True)
        return read_cached_arrays(entry / "weights")

    def fit_ensemble(self, pretrained: Arrays) -> Ensemble:
        return Ensemble(self.settings, self.vocabulary, (self.fit_member(),), pretrained)


@dataclass(frozen=True)
class _TrainingPlan:
    """One model's inner `folds`, each with its held-out recordings, and its final `members`."""

    folds: Sequence[tuple[_TrainingRun, Sequence[Recording]]]
    members: Sequence[_TrainingRun]


def compute_engine_key(settings: Settings, vocabulary: Vocabulary) -> str:
    """Return a key of everything that trained weights depend on, besides the data and seed."""
    training_key = create_engine(settings, vocabulary).compute_training_key()
    return compute_cache_key(get_engine_version(settings.engine), training_key, vocabulary)


def fit_models(
    study: Study,
    groups: Sequence[Sequence[Recording]],
    settings: Settings,
    slurm: Slurm | None = None,
    tracking: TrackingPlan | None = None,
) -> list[Model]:
    """Return one model for each of `groups`, trained on that group's recordings alone.

    Without `tracking`, no video is tracked and the models have no ranges of motion metrics.
    """
    if not all(any(recording.is_labelled for recording in group) for group in groups):
        raise InputError(
            "There are no labelled videos to train on.",
            "Add labels.csv, or exports under labels/. To evaluate, label at least two surgeons.",
            study.directory,
        )
    engine_key = compute_engine_key(settings, study.vocabulary)
    plans = [
        _plan_training(select_training_set(group), settings, study.vocabulary, engine_key)
        for group in groups
    ]
    engine = create_engine(settings, study.vocabulary)
    tracking = tracking or TrackingPlan()
    _execute_plans(plans, engine, slurm, tracking)
    pairs = list(zip(groups, plans, strict=True))
    return [
        _build_model(study, group, plan, engine.get_pretrained_weights(), tracking)
        for group, plan in track_progress(pairs, "Fitting the scores and the forest")
    ]


def _plan_training(
    group: Sequence[Recording], settings: Settings, vocabulary: Vocabulary, engine_key: str
) -> _TrainingPlan:
    def create_run(recordings: Sequence[Recording]) -> _TrainingRun:
        examples = tuple(LabelledVideo(r.video, r.timeline) for r in recordings)
        return _TrainingRun(settings, vocabulary, engine_key, examples)

    labelled = [recording for recording in group if recording.is_labelled]
    fold_count = min(settings.inner_folds, len({recording.surgeon for recording in labelled}))
    if fold_count == 1:
        return _TrainingPlan([(create_run(labelled), group)], [create_run(labelled)])
    # No member is trained on a surgeon who has no labels, so any fold may hold those videos out.
    surgeon_folds = assign_surgeon_folds(group, fold_count, settings.seed)
    surgeon_folds |= assign_surgeon_folds(labelled, fold_count, settings.seed)
    folds = []
    for fold in range(fold_count):
        run = create_run([r for r in labelled if surgeon_folds[r.surgeon] != fold])
        folds.append((run, [r for r in group if surgeon_folds[r.surgeon] == fold]))
    if settings.ensemble and fold_count >= _MIN_ENSEMBLE_SIZE:
        return _TrainingPlan(folds, [run for run, _ in folds])
    return _TrainingPlan(folds, [create_run(labelled)])


def _execute_plans(
    plans: Sequence[_TrainingPlan], engine: Engine, slurm: Slurm | None, tracking: TrackingPlan
) -> None:
    """Prepare each video, then train each member and cache its scores of the held-out videos."""
    runs = {run.key: run for plan in plans for run in plan.members}
    held_out = defaultdict[str, list[Video]](list)
    for run, recordings in (fold for plan in plans for fold in plan.folds):
        runs[run.key] = run
        held_out[run.key].extend(recording.video for recording in recordings)
    pending = [run for run in runs.values() if not cache.is_complete(run.cache_entry)]
    if not (pending or tracking.list_pending_jobs()):
        return
    if pending and (cost_message := engine.estimate_cost([run.examples for run in pending])):
        logger.info("%s", cost_message)
    videos = dict.fromkeys(example.video for run in pending for example in run.examples)
    member = plans[0].members[0]
    prepare_video = partial(_prepare_video, member.settings, member.vocabulary, tracking)
    preparation_jobs = [Job(str(video.path), partial(prepare_video, video)) for video in videos]
    training_jobs = [
        Job(
            f"network {i} of {len(pending)}",
            partial(_train_member, run, tracking, held_out[run.key]),
        )
        for i, run in enumerate(pending, 1)
    ]
    with open_executor(
        is_single_threaded=engine.is_single_threaded, gpus=list_gpus(), slurm=slurm
    ) as run_jobs:
        if pending:
            logger.info("Reading %d videos, then training %d networks.", len(videos), len(pending))
            run_jobs("Reading the videos", preparation_jobs)
            run_jobs("Training the networks", training_jobs)
        if tracking_jobs := tracking.list_pending_jobs():
            run_jobs("Tracking the instruments", tracking_jobs)


def _prepare_video(
    settings: Settings, vocabulary: Vocabulary, tracking: TrackingPlan, video: Video
) -> None:
    with tracking.attach_tracker(video) as source:
        create_engine(settings, vocabulary).prepare(source)


def _train_member(run: _TrainingRun, tracking: TrackingPlan, held_out: Sequence[Video]) -> None:
    pretrained = create_engine(run.settings, run.vocabulary).get_pretrained_weights()
    ensemble = run.fit_ensemble(pretrained)
    for video in held_out:
        with tracking.attach_tracker(video) as source:
            ensemble.predict_frame_scores(source)


def _build_model(
    study: Study,
    group: Sequence[Recording],
    plan: _TrainingPlan,
    pretrained: Arrays,
    tracking: TrackingPlan,
) -> Model:
    settings, samples = plan.members[0].settings, []
    for run, recordings in plan.folds:
        ensemble = run.fit_ensemble(pretrained)
        for r in recordings:
            scores = ensemble.predict_frame_scores(r.video)
            samples.append(TrainingSample(r.surgeon, scores, r.timeline, r.task, r.level, r.rating))
    postprocessor, skipped_stages = fit_postprocessor(
        samples, study.vocabulary, settings, is_out_of_fold=len(plan.folds) > 1
    )
    videos = [r.video for _, recordings in plan.folds for r in recordings]
    if len(plan.folds) > 1:
        postprocessor = tracking.add_ranges(postprocessor, list(zip(videos, samples, strict=True)))
    unscored_phases = postprocessor.parameters.unscored_phases
    card = build_card(study, group, settings, skipped_stages, unscored_phases)
    members = tuple(run.fit_member() for run in plan.members)
    ensemble = Ensemble(settings, study.vocabulary, members, pretrained)
    digests = tuple(sorted({video.digest for video in videos}))
    provenance = Provenance(videos=digests, tracker_videos=tracking.marked_digests)
    model = Model("", card, ensemble, postprocessor, study.crop, provenance, tracking.tracker_data)
    return replace(model, id=compute_model_id(model))
