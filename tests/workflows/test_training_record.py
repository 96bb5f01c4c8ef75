import shutil

import pytest

import substitch
from substitch.lab.handlers import TrainingOptions
from substitch.lab.lab import Lab
from substitch.model.serialization import load_model
from substitch.repository.repository import Repository
from substitch.workflows import train as train_module


@pytest.fixture
def study(small_study, small_model, tmp_path, monkeypatch):
    """A copy of the small study, whose training returns the small model at once."""
    monkeypatch.setattr(train_module, "fit_models", lambda *_: [load_model(small_model)])
    ignore = shutil.ignore_patterns("substitch-data")
    return shutil.copytree(small_study, tmp_path / "study", ignore=ignore)


def test_the_study_records_trained_and_served_models(study, small_model, tmp_path):
    for name in ("a", "b"):
        model = substitch.train(study, tmp_path / name)
    Lab(study, small_model, TrainingOptions())
    store = Repository(study).models
    assert store.list_surgeons(model.id) == {"S01", "S02", "S03", "S04"}
    assert set(store.read_records()[0].labels) == set(model.provenance.videos)
    assert set(store.list_used_directories()) == {tmp_path / "a", tmp_path / "b", small_model}


def test_training_succeeds_if_the_record_cannot_be_written(study, tmp_path, caplog):
    (study / "substitch-data").mkdir()
    (study / "substitch-data/trainings").write_text("not a directory")
    assert substitch.train(study, tmp_path / "model").id == load_model(tmp_path / "model").id
    assert "cannot store which surgeons" in caplog.text
