"""Builds an `Evaluation` from held-out predictions."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import compress
from pathlib import Path

import numpy as np

from substitch.core.settings import Settings
from substitch.core.version import __version__
from substitch.evaluation.findings import build_findings
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.metrics.agreement import compute_agreement
from substitch.evaluation.metrics.bootstrap import RESAMPLE_COUNT
from substitch.evaluation.metrics.phase_stage import PhaseEvaluator
from substitch.evaluation.metrics.proficiency_stage import ProficiencyEvaluator, predict_methods
from substitch.evaluation.metrics.score_stage import ScoreEvaluator
from substitch.evaluation.report.methods import describe_methods
from substitch.evaluation.schema import Evaluation, EvaluationProvenance, Results, TrainingOverlap
from substitch.evaluation.splits import choose_refit_groups, is_balanced
from substitch.model.model import Model
from substitch.study.records import Study

_LIBRARIES = ("torch", "torchvision", "numpy", "scipy", "scikit-learn", "av")
_OVERLAPS: tuple[TrainingOverlap, ...] = ("operator", "video")


def build_evaluation(
    study: Study,
    predictions: Sequence[HeldOutPrediction],
    settings: Settings,
    models: Sequence[Model],
    *,
    frozen: bool = False,
) -> Evaluation:
    """Return the evaluation of `predictions` from each fold's model, or from one `frozen` model."""
    vocabulary, cards, seed = models[0].vocabulary, [model.card for model in models], settings.seed
    folds = dict(sorted((p.surgeon, p.fold) for p in predictions))
    groups = choose_refit_groups(study, folds, seed, frozen=frozen)
    phases, scores, proficiency = PhaseEvaluator(predictions, vocabulary, seed), None, None
    # A phase's score is evaluated only if every fold trained it: the others are no random sample.
    unscored_phases = {*card.unscored_phases for card in cards}
    scorable = [prediction.exclude_scores(unscored_phases) for prediction in predictions]
    rescored = [segment for p in scorable for _, segment in p.scored_pairs]
    if rescored and all(segment.p_ideal is not None for segment in rescored):
        scores = ScoreEvaluator(scorable, vocabulary.phases, seed)
    if any(p.proficiency for p in predictions):
        outputs = predict_methods(predictions, vocabulary, settings, groups, frozen=frozen)
        proficiency = ProficiencyEvaluator(predictions, outputs, seed)

    def compute_results(overlap: TrainingOverlap | None, task: str | None = None) -> Results | None:
        mask = np.array([p.seen == overlap and task in (None, p.task) for p in predictions])
        if not mask.any():
            return None
        return Results(
            n_recordings=int(mask.sum()),
            n_surgeons=len({p.surgeon for p in compress(predictions, mask)}),
            phases=phases.compare_phases(mask),
            confusion_s=phases.compute_confusion_s(mask),
            **(scores.compare_scores(mask) if scores else {}),
            **(proficiency.compare_proficiency(mask) if proficiency else {}),
        )

    unseen, overall = [p for p in predictions if not p.seen], compute_results(None)
    tasks = sorted({p.task for p in unseen if p.task})
    # A report is shared, so its warnings name files without their directories.
    warnings = [str(replace(problem, file=Path(problem.file).name)) for problem in study.warnings]
    if frozen and models[0].crop != study.crop:
        warnings.append("The videos were seen through the model's own crop, not this study's.")
    provenance = EvaluationProvenance(
        simulated=study.simulated or cards[0].simulated,
        versions={
            "substitch": __version__,
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            **{name: version(name) for name in _LIBRARIES},
        },
        seed=seed,
        settings=models[0].settings.model_dump(),
        inputs={**study.inputs, **{r.name: r.video.digest for r in study.recordings}},
        models=tuple(model.id for model in models),
    )
    evaluation = Evaluation(
        study=study.directory.resolve().name,
        simulated=provenance.simulated,
        n_recordings=len(predictions),
        phases=vocabulary.phases,
        frozen_model=cards[0] if frozen else None,
        folds=folds,
        balanced_folds=is_balanced(study, folds),
        refit_groups=len(set(groups.values())) if groups else None,
        n_resamples=RESAMPLE_COUNT,
        warnings=tuple(warnings),
        left_out=tuple(dict.fromkeys(sentence for card in cards for sentence in card.left_out)),
        findings=build_findings(overall, unseen, cards),
        overall=overall,
        by_task={k: v for k in tasks if len(tasks) > 1 and (v := compute_results(None, k))},
        seen_in_training={k: v for k in _OVERLAPS if (v := compute_results(k))},
        agreement=compute_agreement([p for p in scorable if not p.seen], vocabulary, seed),
        videos=phases.list_video_results(),
        provenance=provenance,
    )
    return evaluation.model_copy(update={"methods": describe_methods(evaluation, settings, cards)})
