"""What `assess`, `evaluate` and `train` do with the files that are already in `--out`."""

import csv
import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import substitch
from substitch.core.errors import InputError, StorageError
from substitch.evaluation import output as evaluation_output
from substitch.model.serialization import load_model, save_model
from substitch.repository.repository import Repository
from substitch.storage import cache
from substitch.storage.assessments import read_assessment
from substitch.storage.digest import compute_file_digest
from substitch.storage.output import RECORD_NAME
from substitch.storage.output_registry import find_outputs
from substitch.workflows import assess as assess_module
from substitch.workflows.assessment_output import format_assessment_files, write_assessment
from tests.evaluation.examples import evaluate_predictions, make_cohort

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
MODEL, VIDEO = FIXTURES / "model", FIXTURES / "simulated.mp4"
FILE_NAMES = ["report.html", "segments.csv", "subtitles.vtt", "assessment.json"]


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def set_mtimes(directory, names, start_s=1e9):
    for index, name in enumerate(names):
        os.utime(directory / name, (start_s + index / 100,) * 2)


@pytest.fixture
def assessment():
    return read_assessment(FIXTURES / "assessment.json")


def write_result(assessment, root):
    files = format_assessment_files(assessment, None)
    return write_assessment(files, assessment.video_sha256, root, "simulated")


def test_assess_keeps_a_signed_table_and_the_users_own_files(tmp_path):
    (directory := tmp_path / "simulated").mkdir()
    own_files = {"report.html": b"my report", "subtitles.vtt": b"my subtitles"}
    for name, content in own_files.items():
        (directory / name).write_bytes(content)
    substitch.assess(VIDEO, MODEL, tmp_path, video=False)
    predicted = (directory / "segments.csv").read_bytes()
    own_files["segments.csv"] = predicted.replace(b",,p", b",Dr A,p", 1)
    (directory / "segments.csv").write_bytes(own_files["segments.csv"])
    assert list(substitch.assess(VIDEO, MODEL, tmp_path, video=False)) == [directory]
    files = read_files(directory)
    assert own_files.items() < files.items()
    assert files["segments.new.csv"] == predicted
    assert {"report.new.html", "subtitles.new.vtt", "assessment.json"} < files.keys()
    assert compute_file_digest(VIDEO).encode() in predicted
    assert directory in find_outputs([compute_file_digest(VIDEO)])


def test_concurrent_runs_on_equal_stems_keep_every_result(assessment, tmp_path):
    assessments = [assessment.model_copy(update={"video_sha256": c * 64}) for c in "abcdef"]
    with ThreadPoolExecutor(6) as pool:
        directories = list(pool.map(write_result, assessments, [tmp_path] * 6))
    assert [read_assessment(path / "assessment.json") for path in directories] == assessments
    assert [write_result(item, tmp_path) for item in assessments] == directories


def test_a_withheld_assessment_exports_no_scores(assessment, tmp_path):
    directory = write_result(assessment.model_copy(update={"withheld": "Blank."}), tmp_path)
    rows = list(csv.DictReader((directory / "segments.csv").read_text().splitlines()))
    assert {(row["score"], row["p_ideal"]) for row in rows} == {("", "")}
    assert "Stitch 1: driving\n" in (directory / "subtitles.vtt").read_text()
    assert "ideal" not in (directory / "subtitles.vtt").read_text()


@pytest.fixture
def legacy_result(tmp_path):
    """A directory as release 0.1 wrote it, with no record."""
    directory = shutil.copytree(FIXTURES.parent / "assessment-0.1", tmp_path / "simulated")
    shutil.copy(FIXTURES / "assessment.json", directory)
    (directory / "report.html").write_text("<title>simulated.mp4 · Substitch</title>", "utf-8")
    set_mtimes(directory, FILE_NAMES)
    return directory


@pytest.mark.parametrize("edited_name", [None, *FILE_NAMES])
def test_a_result_with_no_record_is_replaced_where_unchanged(
    assessment, legacy_result, edited_name
):
    expected = format_assessment_files(assessment, None)
    expected = {name: text.encode() for name, text in expected.items()}
    if edited_name:
        with (legacy_result / edited_name).open("a") as file:
            file.write("\n")
        expected[edited_name.replace(".", ".new.")] = expected[edited_name]
        expected[edited_name] = (legacy_result / edited_name).read_bytes()
    assert write_result(assessment, legacy_result.parent) == legacy_result
    files = read_files(legacy_result)
    assert {name: content for name, content in files.items() if ".old." not in name} == expected
    assert edited_name == "assessment.json" or files == expected


def test_a_report_copied_without_timestamps_is_kept_as_a_backup(assessment, legacy_result):
    set_mtimes(legacy_result, sorted(FILE_NAMES))
    old_report = (legacy_result / "report.html").read_bytes()
    files = read_files(write_result(assessment, legacy_result.parent))
    assert files.pop("report.old.html") == old_report
    assert files.keys() == {*FILE_NAMES, "assessment.old.json"}


def test_a_killed_assess_leaves_no_footage_after_the_next_run(tmp_path, empty_cache):
    (temporary := tmp_path / "tmp").mkdir()
    arguments = ["assess", VIDEO, "--model", MODEL, "--out", tmp_path / "out"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-m", "substitch", *arguments], env=environment) as run:
        while run.poll() is None and not list(empty_cache.glob("videos/*/*/maps")):
            time.sleep(0.002)
        run.kill()
    assert not list(temporary.rglob("*.part"))
    assert list(empty_cache.glob("scratch/*/"))
    substitch.assess(VIDEO, MODEL, tmp_path / "out", video=False)
    assert not list(empty_cache.glob("scratch/*"))


def test_a_file_name_that_is_not_utf8_is_assessed(tmp_path):
    video = shutil.copy(VIDEO, tmp_path / os.fsdecode(b"caf\xe9.mp4"))
    (empty := tmp_path / os.fsdecode(b"\xff.mp4")).touch()
    out = tmp_path / os.fsdecode(b"r\xe9sultats")
    command = [sys.executable, "-m", "substitch", "assess", empty, video, "--model", MODEL]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    result = subprocess.run(
        [*command, "--out", out], capture_output=True, check=False, env=environment
    )
    assert (result.returncode, b"The file is empty." in result.stderr) == (2, True)
    report = Path(os.fsdecode(result.stdout.strip()))
    assert read_assessment(report.with_name("assessment.json")).video == "caf\ufffd.mp4"


@pytest.mark.parametrize("is_during_run", [False, True])
def test_a_withdrawn_video_is_not_cached(tmp_path, empty_cache, monkeypatch, is_during_run):
    digest, assess_video = compute_file_digest(VIDEO), assess_module.assess_video

    def withdraw_and_assess(*arguments, **options):
        participants = Repository(tmp_path).participants
        participants.block_videos(participants.add_withdrawal("S01", [digest]).videos)
        return arguments and assess_video(*arguments, **options)

    monkeypatch.setattr(assess_module, "assess_video", is_during_run and withdraw_and_assess)
    if not is_during_run:
        withdraw_and_assess()
    with pytest.raises(InputError, match=r"simulated\.mp4.*withdrawn"):
        substitch.assess(VIDEO, MODEL, tmp_path / "out", video=False)
    assert cache.find_video_entries([digest]) == []
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def evaluation():
    predictions = make_cohort(surgeon_count=4, recordings_per_surgeon=1, fold_count=2)
    return evaluate_predictions(predictions), predictions


@pytest.fixture
def write_evaluation(evaluation, monkeypatch):
    monkeypatch.setattr(evaluation_output, "draw_charts", lambda *_: {})
    monkeypatch.setattr(evaluation_output, "render_evaluation", lambda *_: "new report")
    return lambda directory: evaluation_output.write_evaluation(*evaluation, directory)


@pytest.fixture
def legacy_evaluation(tmp_path):
    directory = shutil.copytree(FIXTURES / "study/substitch-data/evaluation", tmp_path / "out")
    names = (name for group in evaluation_output._WRITE_ORDER for name in group)
    set_mtimes(directory, [name for name in names if (directory / name).exists()])
    return directory


@pytest.mark.parametrize("allowed_count", [1, 5, 12])
def test_a_full_disk_keeps_the_previous_evaluation(
    write_evaluation, legacy_evaluation, monkeypatch, allowed_count
):
    before, allowed = read_files(legacy_evaluation), iter(range(allowed_count))

    def sync_until_full(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync_until_full)
    with pytest.raises(StorageError, match=r"out/\w.*No space.*Free some space"):
        write_evaluation(legacy_evaluation)
    assert read_files(legacy_evaluation) == before
    assert not list(legacy_evaluation.glob(".*"))


def test_an_evaluation_keeps_edited_files_with_or_without_a_record(
    write_evaluation, legacy_evaluation, tmp_path
):
    write_evaluation(tmp_path / "fresh")
    expected = read_files(tmp_path / "fresh")
    for name, has_record in (("recordings.csv", False), ("methods.txt", True)):
        assert (legacy_evaluation / RECORD_NAME).exists() == has_record
        (legacy_evaluation / name).write_text("edited")
        write_evaluation(legacy_evaluation)
        expected |= {name: b"edited", name.replace(".", ".new."): expected[name]}
        assert read_files(legacy_evaluation) == expected


def test_an_evaluation_is_registered_under_each_video(write_evaluation, legacy_evaluation):
    write_evaluation(legacy_evaluation)
    assert legacy_evaluation in find_outputs(["0" * 64])


def test_saving_a_model_keeps_an_edited_manifest_and_changed_weights(tmp_path):
    directory = shutil.copytree(MODEL, tmp_path / "model")
    edited = {
        "model.old.json": (MODEL / "model.json").read_bytes().replace(b'"seed": 0', b'"seed": 7'),
        f"network-{'0' * 12}.safetensors": b"fine-tuned",
    }
    for name, content in edited.items():
        (directory / name.replace(".old", "")).write_bytes(content)
    save_model(load_model(MODEL), directory)
    assert edited.items() < read_files(directory).items()
    assert load_model(directory).id == load_model(MODEL).id
