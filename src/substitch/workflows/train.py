"""`train`: from a study to a model directory."""

import datetime
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from substitch.core.errors import SubstitchError
from substitch.core.settings import resolve_settings
from substitch.jobs.job import Slurm
from substitch.model.model import Model
from substitch.model.motion_ranges import TrackingPlan
from substitch.model.serialization import check_model_directory, save_model
from substitch.model.training import fit_models
from substitch.model.training_set import select_training_set
from substitch.model.validation_cache import load_validation_metrics
from substitch.repository.models import TrainingRecord, compute_label_key
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.storage.output import check_writable
from substitch.study.load import load_study
from substitch.study.records import Study
from substitch.study.tips import load_tracker_weights, read_tips

logger = logging.getLogger(__name__)


def train(
    study: Path | str,
    out: Path | str,
    *,
    preset: str = "default",
    seed: int = 0,
    changes: Mapping[str, object] | None = None,
    weights: Path | str | None = None,
    slurm: Slurm | None = None,
) -> Model:
    """Train a model on a study, and save it. An interrupted run resumes when it is repeated.

    Args:
        study: The study directory.
        out: The model directory. An existing model is replaced atomically.
        preset: "default", "paper" or "paper-small".
        seed: The same study, settings and seed give the same model on one machine.
        changes: Setting overrides, by names such as "swin.frame_step".
        weights: A local file of pretrained weights, for a machine with no internet.
        slurm: Runs the training jobs on a cluster.

    Raises:
        InputError: With every problem in the study, before anything is written.
    """
    settings = resolve_settings(preset, changes, seed=seed, weights=weights)
    check_writable(Path(out))
    check_model_directory(Path(out))
    loaded_study = load_study(Path(study))
    for warning in loaded_study.warnings:
        logger.warning("%s", warning)
    tracking = _plan_tracking(loaded_study)
    [model] = fit_models(loaded_study, [loaded_study.recordings], settings, slurm, tracking)
    metrics = load_validation_metrics(loaded_study, settings)
    model = replace(model, card=model.card.model_copy(update={"figures": metrics}))
    # Recorded first, so that a running server never sees the model without its record.
    _record_training(loaded_study, model, Path(out))
    save_model(model, Path(out))
    for message in model.card.left_out:
        logger.warning("%s", message)
    return model


def _plan_tracking(study: Study) -> TrackingPlan:
    """Select the proficient group's videos, and fine-tune the tracker if the study has marks."""
    recordings = [r for r in select_training_set(study.recordings) if r.level == "proficient"]
    videos = tuple(recording.video for recording in recordings)
    if (weights := load_tracker_weights(study)) is None:
        return TrackingPlan(videos)
    marked_digests = map(compute_file_digest, read_tips(Repository(study.directory)).marks)
    return TrackingPlan(videos, weights.data, tuple(sorted(set(marked_digests))))


def _record_training(study: Study, model: Model, directory: Path) -> None:
    """Store the surgeons and labels that `model` was trained on, as `study` was loaded."""
    recordings = [r for r in study.recordings if model.was_trained_on_video(r.video.digest)]
    record = TrainingRecord(
        model_id=model.id,
        directory=directory.resolve(),
        trained=datetime.datetime.now().astimezone(),
        surgeons=tuple(sorted({recording.surgeon for recording in recordings})),
        labels={
            r.video.digest: compute_label_key(r.timeline, r.task, r.level, r.rating)
            for r in recordings
        },
    )
    try:
        Repository(study.directory).models.add_record(record)
    except (OSError, SubstitchError) as error:
        logger.warning(
            "The study cannot store which surgeons the model was trained on (%s). "
            "`withdraw` may not list %s.",
            error,
            directory,
        )
