"""What a model claims about its training. A stub replaces the engine, so nothing is decoded."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from substitch.core.assessment import TrainingSetSize, ValidationMetrics
from substitch.core.crop import FULL_FRAME
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary, fill_gaps, remove_scores
from substitch.evaluation import cross_validation
from substitch.model import inference, training
from substitch.model.ensemble import Ensemble
from substitch.model.model import compute_model_id
from substitch.model.postprocessing import forest_training
from substitch.model.serialization import load_model, save_model
from substitch.repository.models import TrainingRecord
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_cache_key
from substitch.study.records import Recording, Study
from tests.model.postprocessing.examples import build_cohort, build_scores, build_timeline

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
SAMPLES = {compute_cache_key(i): sample for i, sample in enumerate(build_cohort(6, repeat_count=2))}
OTHER_PHASES = ("positioning", "targeting", "withdrawal")


@dataclass(frozen=True)
class StubVideo:
    digest: str
    crop: object = FULL_FRAME
    path: Path = Path("attempt.mp4")


RECORDINGS = [
    Recording(f"{digest}.mp4", StubVideo(digest), s.surgeon, s.labels, s.task, s.level, s.rating)
    for digest, s in SAMPLES.items()
]


@pytest.fixture(autouse=True)
def stub_engine(monkeypatch):
    engine = SimpleNamespace(get_pretrained_weights=dict, compute_training_key=str)
    monkeypatch.setattr(training, "create_engine", lambda *_: engine)
    monkeypatch.setattr(training, "_execute_plans", lambda *_: None)
    monkeypatch.setattr(cross_validation, "_run_scoring_jobs", lambda *_: None)
    monkeypatch.setattr(
        training._TrainingRun, "fit_member", lambda run: {"key": np.array(list(run.key.encode()))}
    )
    monkeypatch.setattr(Ensemble, "predict_frame_scores", lambda _, v: SAMPLES[v.digest].scores)
    monkeypatch.setattr(forest_training, "TREE_COUNT", 5)
    monkeypatch.setattr(forest_training, "fit_logit_scale", lambda *_: 1.0)


def fit_model(recordings):
    study = Study(Path(), tuple(recordings), inputs={"table": str([r.surgeon for r in recordings])})
    return training.fit_models(study, [recordings], Settings(inner_folds=4))[0]


def keep_labels(count, **changes):
    unlabelled = [replace(r, timeline=fill_gaps((), 40), **changes) for r in RECORDINGS[count:]]
    return [*RECORDINGS[:count], *unlabelled]


def assess_scores(model, scores, monkeypatch):
    monkeypatch.setattr(Ensemble, "predict_frame_scores", lambda *_: scores)
    return inference.predict_assessment(StubVideo("unseen"), model)


def test_videos_that_train_no_stage_are_neither_counted_nor_seen():
    model = fit_model(keep_labels(1))
    assert (model.card.n_recordings, model.card.n_surgeons, model.card.rating_range) == (1, 1, None)
    assert model.provenance.videos == (RECORDINGS[0].video.digest,)
    assert model.id == fit_model(RECORDINGS[:1]).id


def test_each_stage_counts_its_own_recordings():
    model = fit_model(keep_labels(4, rating=None))
    assert model.card.training_sets == {
        "phase": TrainingSetSize(n_recordings=4, n_surgeons=2),
        "score": TrainingSetSize(n_recordings=4, n_surgeons=2),
        "level": TrainingSetSize(n_recordings=12, n_surgeons=6),
    }
    assert model.card.n_recordings == len(model.provenance.videos) == 12


def test_a_level_that_trains_nothing_is_not_seen_but_is_in_the_explanation():
    model = fit_model([r for r in keep_labels(4, rating=None) if r.surgeon not in ("S2", "S4")])
    assert len(model.provenance.videos) == 4
    assert "1 proficient and 3 trainee" in model.card.left_out[0]


@pytest.mark.parametrize("count", [2, 12], ids=["uncalibrated", "calibrated"])
@pytest.mark.parametrize("other_score", [None, "ideal"])
def test_a_phase_without_both_scores_gets_none(count, other_score, tmp_path, monkeypatch):
    def edit_scores(timeline):
        return tuple(
            replace(s, score=other_score) if s.phase in OTHER_PHASES else s for s in timeline
        )

    recordings = [replace(r, timeline=edit_scores(r.timeline)) for r in RECORDINGS[:count]]
    save_model(fit_model(recordings), tmp_path)
    model = load_model(tmp_path)
    assessment = assess_scores(model, build_scores(build_timeline(seed=99)), monkeypatch)
    assert {s.phase for s in assessment.segments if s.score or s.p_ideal} == {"driving"}
    assert [summary.phase for summary in assessment.phases if summary.ideal_rate] == ["driving"]
    assert model.card.unscored_phases == OTHER_PHASES
    assert "no technical score for positioning, targeting, withdrawal" in model.card.left_out[-1]


def test_a_withheld_assessment_holds_no_scores(monkeypatch):
    scores = build_scores(build_timeline(), colour=9)
    assessment = assess_scores(fit_model(RECORDINGS[:4]), scores, monkeypatch)
    assert assessment.withheld
    assert assessment.segments == remove_scores(assessment.segments)
    assert not any(summary.ideal_rate for summary in assessment.phases)


def test_only_a_stored_model_merges_stitches_at_a_missed_withdrawal(monkeypatch):
    timeline = list(build_timeline(stitch_count=3))
    timeline[4] = replace(timeline[4], phase="driving")
    models = fit_model(RECORDINGS[:4]), load_model(FORMAT_1 / "model")
    assessments = [assess_scores(model, build_scores(timeline), monkeypatch) for model in models]
    assert [assessment.n_stitches for assessment in assessments] == [3, 2]


def test_the_id_covers_the_forests_settings_card_and_provenance_but_not_the_figures():
    model = fit_model(RECORDINGS)
    rescaled = fit_model([replace(r, rating=r.rating / 3) for r in RECORDINGS])

    def replace_card(**changes):
        return replace(model, card=model.card.model_copy(update=changes))

    variants = [
        model,
        replace(model, postprocessor=rescaled.postprocessor),
        replace(model, ensemble=replace(model.ensemble, settings=Settings(seed=1))),
        replace(model, provenance=model.provenance.model_copy(update={"videos": ()})),
        replace_card(advice={"driving": "Follow the curve."}),
    ]
    assert len(set(map(compute_model_id, variants))) == len(variants)
    assert compute_model_id(replace_card(figures=ValidationMetrics(n_folds=3))) == model.id


def test_a_model_does_not_depend_on_the_surgeons_names(tmp_path):
    renamed = [replace(r, surgeon=f"Name {9 - int(r.surgeon[1:])}") for r in RECORDINGS]
    for name, recordings in {"a": RECORDINGS, "b": renamed}.items():
        save_model(fit_model(recordings), tmp_path / name)
    first, second = (json.loads((tmp_path / name / "model.json").read_bytes()) for name in "ab")
    assert first == second
    assert not load_model(tmp_path / "a").was_trained_on_surgeon("S1")
    assert load_model(FORMAT_1 / "model").was_trained_on_surgeon(" s01")


def test_a_frozen_model_has_seen_the_surgeons_that_the_study_records(tmp_path):
    model = fit_model(RECORDINGS[:3])
    record = TrainingRecord(
        model_id=model.id,
        directory=tmp_path,
        trained="2026-01-01T00:00Z",
        surgeons=("s0",),
        labels={},
    )
    Repository(tmp_path).models.add_record(record)
    cohort = (replace(RECORDINGS[11], surgeon="S0"), *RECORDINGS[2:5])
    folds = {recording.surgeon: 1 for recording in cohort}
    study = Study(tmp_path, cohort, Vocabulary())
    predictions = cross_validation.predict_with_frozen_model(study, folds, model)
    assert [p.seen for p in predictions] == ["operator", "video", "operator", None]
