"""What a released version stored still opens whole. Never rewrite these fixtures: add new ones.

Commit 4fe0354 wrote `format-1` and `model-format-2`, from simulated video. The latter is a full
Video Swin-T whose frozen weights repeat, so that its archive is small.
"""

import csv
import datetime
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import substitch
from substitch.evaluation.schema import Evaluation
from substitch.report.assessment import render_assessment
from substitch.storage.assessments import read_assessment
from tests.lab_examples import serve_study

FIXTURES = Path(__file__).parent / "fixtures"
FORMAT_1 = FIXTURES / "format-1"
DATA = FORMAT_1 / "study/substitch-data"
UPLOAD_DIGEST = next(DATA.glob("uploads/*.json")).stem


def read_json(path):
    return json.loads(path.read_bytes())


def assert_contains(actual, expected):
    """Assert that JSON data holds every stored value. A later format may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key != "format_version":
                assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def list_actions(timeline):
    return [(s.start_s, s.end_s, s.phase, s.score) for s in timeline if s.is_action]


def list_stored_actions(segments):
    return [(s["start_s"], s["end_s"], s["phase"], s["score"]) for s in segments]


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(FORMAT_1 / "study", tmp_path / "study")


@pytest.mark.parametrize(
    "path",
    [*sorted(FIXTURES.glob("*/assessment.json")), DATA / f"results/{UPLOAD_DIGEST}.json"],
    ids=lambda path: path.parent.name,
)
def test_an_assessment_opens_whole_and_renders_a_report(path):
    assessment = read_assessment(path)
    assert_contains(assessment.model_dump(mode="json"), read_json(path))
    assert "simulated" in render_assessment(assessment, None).lower()


@pytest.mark.parametrize("name", ["format-1", "model-format-2"])
def test_a_model_assesses_as_it_did(name, tmp_path):
    model = FIXTURES / name / "model"
    if not model.exists():
        with tarfile.open(model.with_suffix(".tar.xz")) as archive:
            archive.extractall(tmp_path)
        model = tmp_path / "model"
    expected = read_assessment(FIXTURES / name / "assessment.json")
    video = FORMAT_1 / expected.video
    [actual] = substitch.assess(video, model, tmp_path / "results", video=False).values()
    assert actual.model_id == expected.model_id
    assert actual.model == expected.model
    assert [(s.phase, s.stitch) for s in actual.segments] == [
        (s.phase, s.stitch) for s in expected.segments
    ]
    # Processors round differently, which can move a boundary by a frame.
    for new, old in zip(actual.segments, expected.segments, strict=True):
        assert new.end_s == pytest.approx(old.end_s, abs=0.41 if "2" in name else 0.21)
        assert new.p_ideal == pytest.approx(old.p_ideal, abs=0.1)
    assert actual.proficiency.level == expected.proficiency.level
    assert actual.proficiency.p_proficient == pytest.approx(
        expected.proficiency.p_proficient, abs=0.1
    )
    assert actual.proficiency.rating == pytest.approx(expected.proficiency.rating, abs=2)


def test_a_study_keeps_its_upload_label_versions_and_withdrawal(study):
    recordings = {recording.surgeon: recording for recording in substitch.check(study).recordings}
    assert sorted(recordings) == ["S01", "S02", "S03", "S04", "S09"]  # S05 withdrew
    upload = recordings["S09"]
    assert (upload.task, upload.level, upload.rating) == ("backhand", "trainee", 12)
    assert upload.date == datetime.date(2025, 3, 4)
    blind, reviewed = read_json(DATA / f"corrections/{UPLOAD_DIGEST}.json")["versions"]
    assert list_actions(upload.raters["R1"]) == list_stored_actions(blind["segments"])
    assert list_actions(upload.timeline) == list_stored_actions(reviewed["segments"])


def test_a_signed_segments_csv_replaces_the_imported_labels(study):
    [recording] = (r for r in substitch.check(study).recordings if r.surgeon == "S02")
    with (study / "labels/segments.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["score"]]
    assert recording.training_rater == "R3"
    assert list_actions(recording.timeline) == [
        (float(row["start_s"]), float(row["end_s"]), row["phase"], row["score"]) for row in rows
    ]


def test_the_page_opens_each_draft_result_and_evaluation(study):
    drafts = [read_json(path) for path in DATA.glob("drafts/*.json")]
    assert sorted(draft["blind"] for draft in drafts) == [False, True]
    with serve_study(study, FORMAT_1 / "model") as lab:
        for draft in drafts:
            prefix = "/blind/4a8d7eafa6" if draft["blind"] else f"/label/{UPLOAD_DIGEST}"
            state = lab.client.get(f"{prefix}/sheet", params={"rater": draft["rater"]}).json()
            assert state["marks"] == draft["marks"]
            assert state["from_prediction"] == draft["from_prediction"]
        assert "week 2.mp4" in lab.client.get("/").text
        exported = list(csv.DictReader(lab.client.get("/attempts.csv").text.splitlines()))
        [row] = (row for row in exported if row["video"] == "week 2.mp4")
        stored = read_json(DATA / f"results/{UPLOAD_DIGEST}.json")
        assert float(row["p_proficient"]) == stored["proficiency"]["p_proficient"]
        assert "S05" not in lab.client.get("/residents").text
        report = lab.client.get("/study/evaluation").content
        assert report == (DATA / "evaluation/report.html").read_bytes()


def test_an_evaluation_opens_whole():
    path = DATA / "evaluation/evaluation.json"
    evaluation = Evaluation.model_validate_json(path.read_bytes())
    assert_contains(evaluation.model_dump(mode="json"), read_json(path))


def test_the_folds_of_an_evaluation_can_be_used_again(study):
    folds = read_json(DATA / "evaluation/folds.json")["folds"]
    evaluation = substitch.evaluate(
        study,
        study / "substitch-data/evaluation",
        folds=study / "substitch-data/evaluation/folds.json",
        model=FORMAT_1 / "model",
    )
    assert evaluation.folds == folds
