import csv
import shutil

import pytest

import substitch
from substitch.core.settings import resolve_settings
from substitch.jobs import executor
from substitch.model import training
from substitch.model.serialization import load_model
from substitch.study.load import load_study
from substitch.video import source
from tests.sizes import BRIEF_TRAINING

MINIMAL_TRAINING = BRIEF_TRAINING | {"temporal.max_steps": 3}


@pytest.fixture
def study(small_study, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "get_worker_environments", lambda **_: [{}])
    return shutil.copytree(small_study, tmp_path / "study")


def edit_table(path, keep=lambda row: True, **columns):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | columns for row in rows if keep(row))


def keep_surgeons(study, *surgeons):
    for table in ("recordings.csv", "labels.csv"):
        edit_table(study / table, lambda row: any(s in row["video"] for s in surgeons))


def test_a_study_without_scores_or_levels_trains_the_phases(study, unseen_video, tmp_path):
    edit_table(study / "labels.csv", score="")
    edit_table(study / "recordings.csv", level="", rating="")
    model = substitch.train(study, tmp_path / "model", changes=MINIMAL_TRAINING)
    assert [sentence.split(" was left out")[0] for sentence in model.card.left_out] == [
        "The technical score",
        "The proficiency verdict",
        "The rating",
    ]
    assert model.card.left_out_stages == ("score", "level", "rating")
    [assessment] = substitch.assess(unseen_video[0], tmp_path / "model", tmp_path).values()
    assert assessment.proficiency is None
    assert {(s.score, s.p_ideal) for s in assessment.segments} == {(None, None)}


def test_one_surgeon_trains_phases_and_scores_and_says_the_rest_needs_more(study, tmp_path):
    keep_surgeons(study, "S02")
    model = substitch.train(study, tmp_path / "model", changes=MINIMAL_TRAINING)
    assert model.postprocessor.parameters.scorer is not None
    assert "at least two surgeons" in model.card.left_out[0]
    assert model.card.left_out_stages == ("calibration", "phase_score")


def test_inner_folds_hold_out_whole_surgeons(study):
    loaded = load_study(study)
    surgeon_by_video = {recording.video: recording.surgeon for recording in loaded.recordings}
    plan = training._plan_training(loaded.recordings, resolve_settings(), loaded.vocabulary, "")
    for run, held_out in plan.folds:
        training_surgeons = {surgeon_by_video[example.video] for example in run.examples}
        assert len(training_surgeons) == 3
        assert training_surgeons.isdisjoint(recording.surgeon for recording in held_out)
    assert sum(len(held_out) for _, held_out in plan.folds) == len(loaded.recordings)


def test_adding_videos_decodes_only_those(study, small_study, tmp_path, empty_cache, monkeypatch):
    keep_surgeons(study, "S01", "S02", "S03")
    substitch.train(study, tmp_path / "model", changes=MINIMAL_TRAINING)
    decoded, sample_frames = [], source.sample_frames
    monkeypatch.setattr(
        source,
        "sample_frames",
        lambda path, *a: decoded.append(path.name) or sample_frames(path, *a),
    )
    substitch.train(small_study, tmp_path / "model", changes=MINIMAL_TRAINING)
    assert sorted(decoded) == ["S04_1.mp4", "S04_2.mp4"]


def test_the_model_stores_the_crop(study, tmp_path):
    toml = study / "study.toml"
    toml.write_text(toml.read_text() + '\n[crop]\neye = "left"\n')
    substitch.train(study, tmp_path / "model", changes=MINIMAL_TRAINING)
    assert load_model(tmp_path / "model").crop.right == 0.5


def test_a_bad_study_writes_nothing(study, tmp_path):
    edit_table(study / "labels.csv", phase="knotting")
    with pytest.raises(substitch.InputError, match="knotting"):
        substitch.train(study, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_local_weights_train_the_same_model_offline(
    study, small_model, tmp_path, empty_cache, monkeypatch
):
    weights_path = substitch.fetch_weights(tmp_path / "carried.safetensors")
    monkeypatch.setattr("substitch.model.engines.pretrained.hf_hub_download", None)
    with pytest.raises(substitch.InputError, match="substitch weights"):
        substitch.train(study, tmp_path / "model", changes=BRIEF_TRAINING)
    with pytest.raises(substitch.InputError, match="not the weights"):
        substitch.train(study, tmp_path / "model", weights=study / "labels.csv")
    model = substitch.train(study, tmp_path / "model", changes=BRIEF_TRAINING, weights=weights_path)
    assert model.id == load_model(small_model).id
