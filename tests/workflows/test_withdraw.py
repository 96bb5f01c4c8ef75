import shutil

import pytest
from typer.testing import CliRunner

import substitch
from substitch.cli.main import build_app
from substitch.core.errors import InputError
from substitch.evaluation.splits import SavedFolds
from substitch.model.serialization import load_model, save_model
from substitch.repository.repository import Repository
from substitch.storage import cache
from substitch.storage.atomic import write_file
from substitch.study.load import load_study
from tests.lab_examples import store_result


@pytest.fixture
def study(small_study, small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBSTITCH_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(small_study, tmp_path / "study")


def write_derived_files(study, name):
    """Write the files that jobs on one video would, and return their paths."""
    digest, data = store_result(study, name), study / "substitch-data"
    files = [
        cache.get_video_entry(digest, "features") / "values",
        cache.get_fit_directory(digest[:24], [digest]) / "weights",
        data / f"drafts/{digest}-0.json",
    ]
    for file in files:
        write_file(file, "derived")
    return [*files, data / f"results/{digest}.json"]


def write_evaluation(study, *surgeons):
    folds = study / "substitch-data/evaluation/folds.json"
    write_file(folds, SavedFolds(folds=dict.fromkeys(surgeons, 1)).model_dump_json())
    return folds


def test_derived_files_go_and_originals_stay(study):
    originals = {path: path.read_bytes() for path in study.rglob("*.*")}
    withdrawn_files, other_files = (
        [*write_derived_files(study, "S02_1"), write_evaluation(study, "S02")],
        write_derived_files(study, "S03_1"),
    )
    receipt = substitch.withdraw(study, "s02")
    assert (receipt.surgeon, receipt.deleted_count) == ("S02", 5)
    remaining = ["S02_1.mp4", "S02_2.mp4", "recordings.csv", "labels.csv", "withdrawn.json"]
    assert [path.name for path in receipt.kept if path.parent.name != "trainings"] == remaining
    assert not any(path.exists() for path in withdrawn_files)
    assert all(path.exists() for path in other_files)
    assert all(path.read_bytes() == content for path, content in originals.items())
    assert {r.surgeon for r in load_study(study).recordings} == {"S01", "S03", "S04"}


def test_repeating_it_spares_later_work(study):
    substitch.withdraw(study, "S02")
    later = write_evaluation(study, "S01", "S03")
    assert substitch.withdraw(study, "S02").deleted_count == 0
    assert later.exists()
    assert [
        entry.surgeon for entry in Repository(study).participants.read_withdrawals().withdrawn
    ] == ["S02"]


def test_the_command_names_the_models_to_train_again(study, small_model, tmp_path):
    save_model(load_model(small_model), tmp_path / "saved")
    moved = shutil.copytree(small_model, study / "substitch-data/model")
    result = CliRunner().invoke(build_app(), ["withdraw", str(study), "S02"])
    assert result.exit_code == 0
    assert f"  {tmp_path / 'saved'}\n  {moved}\n" in result.stdout


def test_it_works_after_their_video_was_deleted(study):
    withdrawn_files = write_derived_files(study, "S02_1")
    (study / "videos/S02_1.mp4").unlink()
    receipt = substitch.withdraw(study, "S02")
    assert not any(path.exists() for path in withdrawn_files)
    assert [path.name for path in receipt.unidentified_videos] == ["S02_1.mp4"]
    assert len(load_study(study).recordings) == 6


def test_a_refusal_changes_nothing(study):
    withdrawn_files = write_derived_files(study, "S02_1")
    with pytest.raises(InputError, match=r"no surgeon .S20.*S02"):
        substitch.withdraw(study, "S20")
    (study / "substitch-data").chmod(0o555)
    with pytest.raises(InputError, match="read-only"):
        substitch.withdraw(study, "S02")
    assert all(path.exists() for path in withdrawn_files)
    assert not Repository(study).participants.read_withdrawals().withdrawn


def test_a_damaged_list_lets_nobody_back_in(study):
    substitch.withdraw(study, "S02")
    Repository(study).participants.withdrawals_path.write_text("")
    with pytest.raises(InputError, match="damaged"):
        load_study(study)
