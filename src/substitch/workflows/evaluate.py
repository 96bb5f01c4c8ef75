"""`evaluate`: from a study to held-out predictions, metrics and a report."""

import logging
from collections.abc import Mapping
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.settings import resolve_settings
from substitch.evaluation.assembly import build_evaluation
from substitch.evaluation.cross_validation import cross_validate, predict_with_frozen_model
from substitch.evaluation.output import check_evaluation_directory, write_evaluation
from substitch.evaluation.schema import Evaluation
from substitch.evaluation.splits import choose_folds, parse_folds
from substitch.jobs.job import Slurm
from substitch.model.model import Model
from substitch.model.serialization import load_model
from substitch.model.validation_cache import save_validation_metrics
from substitch.study.load import load_study

logger = logging.getLogger(__name__)


def evaluate(
    study: Path | str,
    out: Path | str,
    *,
    folds: int | str | Path = 3,
    preset: str = "default",
    seed: int = 0,
    changes: Mapping[str, object] | None = None,
    weights: Path | str | None = None,
    model: Model | Path | str | None = None,
    slurm: Slurm | None = None,
) -> Evaluation:
    """Cross-validate by surgeon, or evaluate a frozen model, and write the results to `out`.

    An interrupted run resumes when it is repeated.

    Args:
        study: The study directory.
        out: The output directory. An earlier evaluation there is replaced, except for files
            that were edited, whose new versions are written beside them.
        folds: A number, "surgeon" for one each, or the folds.json of an earlier evaluation.
        preset: "default", "paper" or "paper-small".
        seed: The same study, settings and seed give the same numbers on one machine.
        changes: Setting overrides, by names such as "swin.frame_step".
        weights: A local file of pretrained weights, for a machine with no internet.
        model: A model, or its directory, to evaluate frozen. Only the baselines are then fitted.
        slurm: Runs training and inference on a cluster.

    Raises:
        InputError: With every problem in the study, before anything is written.
    """
    settings = resolve_settings(preset, changes, seed=seed, weights=weights)
    if model is not None and (preset != "default" or changes or weights):
        raise InputError(
            "A model given with --model brings its own settings and weights.",
            "Leave out --preset, --set and --weights.",
        )
    requested_folds, frozen = parse_folds(folds), model is not None
    check_evaluation_directory(Path(out), Path(study))
    model = model if model is None or isinstance(model, Model) else load_model(model)
    loaded_study = load_study(Path(study))
    surgeon_folds = choose_folds(loaded_study, requested_folds, seed, frozen=frozen)
    for warning in loaded_study.warnings:
        logger.warning("%s", warning)

    if model:
        settings, models = model.settings.model_copy(update={"seed": seed}), [model]
        predictions = predict_with_frozen_model(loaded_study, surgeon_folds, model, slurm)
    else:
        predictions, models = cross_validate(loaded_study, surgeon_folds, settings, slurm)
    logger.info("Computing the metrics of the model and the baselines.")
    evaluation = build_evaluation(loaded_study, predictions, settings, models, frozen=frozen)
    write_evaluation(evaluation, predictions, Path(out))
    if evaluation.overall and not frozen:
        save_validation_metrics(loaded_study, settings, evaluation.build_validation_metrics())
    return evaluation
