"""A withdrawal reaches everything that was derived, and its receipt lists what remains."""

import shutil
import stat
from pathlib import Path

import pytest

import substitch
from substitch.jobs.queue import JobRecord
from substitch.repository.repository import Repository
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_file_digest
from tests.lab_examples import serve_study

FIXTURE = Path(__file__).parent.parent / "fixtures/format-1"
MODEL, VIDEO = FIXTURE / "model", FIXTURE / "simulated.mp4"


@pytest.fixture
def study(tmp_path, empty_cache):
    return shutil.copytree(FIXTURE / "study", tmp_path / "study")


def find_traces(root, digest):
    return list(root.glob(f"[vsf]*/**/*{digest}*"))


def test_someone_who_was_only_assessed_is_withdrawn_and_never_cached_again(
    study, tmp_path, empty_cache
):
    digest = compute_file_digest(VIDEO)
    [directory] = substitch.assess(VIDEO, MODEL, tmp_path / "out", video=False)
    (directory / "segments.csv").write_text("edited by a rater")
    assert find_traces(empty_cache, digest)
    with pytest.raises(substitch.InputError, match="--video"):
        substitch.withdraw(study, "P7")

    receipt = substitch.withdraw(study, "P7", videos=[directory])
    assert directory / "report.html" in receipt.deleted
    assert [path.name for path in directory.glob("[!.]*")] == ["segments.csv"]
    assert directory / "segments.csv" in receipt.kept
    with pytest.raises(substitch.InputError, match="has withdrawn"):
        substitch.assess(VIDEO, MODEL, tmp_path / "out", video=False)
    assert not find_traces(empty_cache, digest)

    Repository(study).participants.withdrawals_path.write_text(
        '{"format_version":1,"withdrawn":[]}'
    )
    assert substitch.assess(VIDEO, MODEL, tmp_path / "again", video=False)


def test_every_file_in_the_study_that_still_names_them_is_on_the_receipt(study):
    job = JobRecord(kind="check", state="done", warnings=['There is no level for "s02".'])
    write_file(study / "substitch-data/jobs/check.json", job.model_dump_json())
    receipt = substitch.withdraw(study, "S02")
    texts = {p: p.read_bytes().lower() for p in study.rglob("*.*") if p.suffix != ".mp4"}
    assert {path for path, text in texts.items() if b"s02" in text} <= set(receipt.kept)
    assert study / "labels/segments.csv" in receipt.kept
    assert study / "substitch-data/jobs/check.json" in receipt.deleted
    assert (study / "substitch-data/jobs/evaluate.json").exists()


@pytest.mark.parametrize("table", ["recordings.csv", "labels.csv"])
def test_deleting_their_rows_afterwards_does_not_break_the_study(study, table):
    substitch.withdraw(study, "S02")
    lines = (study / table).read_text().splitlines(keepends=True)
    (study / table).write_text("".join(line for line in lines if "S02" not in line))
    (study / "videos/S02_1.mp4").unlink()
    assert {r.surgeon for r in substitch.check(study).recordings} == {"S01", "S03", "S04", "S09"}


def test_an_upload_under_their_other_name_is_withdrawn_with_them(study):
    with (study / "study.toml").open("a") as file:
        file.write('[surgeon_names]\nS09 = "S02"\n')
    receipt = substitch.withdraw(study, "S02")
    assert not list(study.glob("substitch-data/[rd]*/*"))  # results and drafts
    assert {path.parent.name for path in receipt.kept} >= {"uploads", "corrections"}
    shutil.copy(FIXTURE / "study/study.toml", study)
    assert {r.surgeon for r in substitch.check(study).recordings} == {"S01", "S03", "S04"}


def test_their_video_is_withdrawn_though_it_was_uploaded_under_an_undeclared_name(study):
    shutil.copy(next(study.glob("substitch-data/uploads/*.mp4")), study / "videos/extra.mp4")
    with (study / "recordings.csv").open("a") as file:
        file.write("videos/extra.mp4,S02,,,,\n")
    receipt = substitch.withdraw(study, "S02")
    assert receipt.similar_names == ("S09",)
    assert next(study.glob("substitch-data/uploads/*.mp4")) in receipt.kept
    with serve_study(study) as lab:
        assert "week 2.mp4" not in lab.client.get("/").text


def test_a_model_that_was_only_served_is_listed(study, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "received")
    with serve_study(study, model):
        pass
    assert substitch.withdraw(study, "S02").models == (model,)


def test_a_similar_name_is_not_withdrawn(study):
    with pytest.raises(substitch.InputError, match=r'no surgeon "S2".*It has "S02"\.'):
        substitch.withdraw(study, "S2")


@pytest.mark.parametrize(("mode", "expected"), [(0o755, 0o700), (0o2755, 0o2700), (0o2775, 0o2770)])
def test_the_data_directory_is_private_unless_it_is_shared_with_a_group(study, mode, expected):
    (study / "substitch-data").chmod(mode)
    substitch.check(study)
    assert stat.S_IMODE((study / "substitch-data").stat().st_mode) == expected
