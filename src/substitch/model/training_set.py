"""The recordings that a model is trained on, and the card that describes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from substitch.core.assessment import ModelCard, OptionalStage, SupervisedStage, TrainingSetSize
from substitch.core.settings import Settings
from substitch.model.postprocessing.proficiency import (
    ProficiencySample,
    find_untrainable_stages,
    mark_used_samples,
)
from substitch.study.records import Recording, Study


def select_training_set(candidates: Sequence[Recording]) -> list[Recording]:
    """Return the `candidates` whose labels, level or rating train a stage, sorted by digest.

    Each surgeon's name is replaced by the digest of their first video. Folds and sample order
    depend on the surgeon, so a model would otherwise depend on the names, and could confirm them.
    """
    ordered = sorted(candidates, key=lambda recording: recording.video.digest)
    has_forests = len({r.surgeon for r in ordered if r.is_labelled}) > 1
    pairs = zip(ordered, mark_used_samples(_list_targets(ordered)), strict=True)
    selected = [r for r, is_used in pairs if r.is_labelled or (has_forests and is_used)]
    pseudonyms = {recording.surgeon: recording.video.digest for recording in reversed(selected)}
    return [replace(recording, surgeon=pseudonyms[recording.surgeon]) for recording in selected]


def _list_targets(recordings: Sequence[Recording]) -> list[ProficiencySample]:
    return [ProficiencySample({}, r.surgeon, r.task, r.level, r.rating) for r in recordings]


def _count_recordings(recordings: Sequence[Recording]) -> TrainingSetSize:
    surgeon_count = len({recording.surgeon for recording in recordings})
    return TrainingSetSize(n_recordings=len(recordings), n_surgeons=surgeon_count)


def build_card(
    study: Study,
    candidates: Sequence[Recording],
    settings: Settings,
    skipped_stages: Mapping[OptionalStage, str],
    unscored_phases: tuple[str, ...],
) -> ModelCard:
    """Return the card of a model that was trained on `select_training_set(candidates)`."""
    recordings = select_training_set(candidates)
    # A message counts the surgeons who have a level or a rating, selected or not.
    messages = find_untrainable_stages(_list_targets(candidates))
    stages: dict[SupervisedStage, list[Recording]] = {
        "phase": [r for r in recordings if r.is_labelled]
    }
    if "score" not in skipped_stages:
        stages["score"] = [r for r in recordings if any(s.is_scored for s in r.timeline)]
    for stage in ("level", "rating"):
        if skipped_stages.keys().isdisjoint((stage, "calibration")):
            stages[stage] = [r for r in recordings if getattr(r, stage) is not None]
    ratings = [r.rating for r in stages.get("rating", ()) if r.rating is not None]
    total = _count_recordings(recordings)
    return ModelCard(
        preset=settings.preset,
        phases=study.vocabulary.phases,
        stitch_phase=study.vocabulary.stitch_phase,
        n_surgeons=total.n_surgeons,
        n_recordings=total.n_recordings,
        training_sets={stage: _count_recordings(subset) for stage, subset in stages.items()},
        unscored_phases=unscored_phases,
        simulated=study.simulated,
        advice=dict(study.advice),
        tasks=tuple(sorted({recording.task for recording in recordings if recording.task})),
        rating_range=(min(ratings), max(ratings)) if ratings else None,
        left_out=tuple(messages.get(stage, text) for stage, text in skipped_stages.items()),
        left_out_stages=tuple(skipped_stages),
    )
