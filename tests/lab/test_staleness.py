"""What the lab shows stays current when models, labels, details and videos change."""

import csv
import datetime
import os
import re
import shutil
import struct
from dataclasses import replace

import pytest

from substitch.core.timeline import Segment
from substitch.formats.csv_writer import format_csv
from substitch.lab import watcher
from substitch.lab.handlers import TrainingOptions
from substitch.lab.lab import Lab, list_pending
from substitch.model.serialization import load_model, save_model
from substitch.repository.labels import LabelVersion
from substitch.repository.uploads import UploadMetadata
from substitch.storage.digest import compute_file_digest
from substitch.workflows import train as train_module
from tests.lab_examples import serve_study, store_result


def open_lab(study, model=None):
    return Lab(study, model, TrainingOptions())


def get_model_id(study, model):
    return open_lab(study, model).watcher.get_snapshot().model.id


def edit_roster(study, name, **changes):
    with (path := study / "recordings.csv").open(encoding="utf-8-sig") as file:
        rows = [row | changes if name in row["video"] else row for row in csv.DictReader(file)]
    path.write_text(format_csv(list(rows[0]), [list(row.values()) for row in rows]))


def finish_labels(lab, name):
    version = LabelVersion(
        rater="R1", saved=datetime.datetime.now().astimezone(), segments=(Segment(1, 2, "driving"),)
    )
    digest = compute_file_digest(lab.repository.study_directory / f"videos/{name}.mp4")
    lab.repository.labels.add_version(digest, version)


@pytest.fixture
def train_in_page(small_model, monkeypatch):
    """Return a function that runs a lab's training job, with `callback` in place of the fit."""

    def run_job(lab, callback=lambda: None):
        def fit_models(*_):
            callback()
            return [replace(load_model(small_model), id="page")]

        monkeypatch.setattr(train_module, "fit_models", fit_models)
        lab.resolve_job("train", None)()

    return run_job


def test_the_newer_choice_of_model_survives_a_restart(study, small_model, tmp_path, train_in_page):
    model, other = load_model(small_model), tmp_path / "other"
    save_model(replace(model, id="other"), other)
    train_in_page(open_lab(study, small_model))
    assert get_model_id(study, small_model) == "page"
    assert get_model_id(shutil.copytree(study, tmp_path / "copy"), small_model) == "page"
    assert [get_model_id(study, option) for option in (other, other, None)] == [
        *("other", "other", "page")
    ]
    train_in_page(open_lab(study, other))  # the same model again is still a new decision
    assert get_model_id(study, other) == "page"
    save_model(replace(model, id="retrained"), other)
    assert get_model_id(study, other) == "retrained"


def test_the_study_page_says_which_model_is_in_use(study, small_model, train_in_page):
    train_in_page(open_lab(study))
    (study / "substitch-data/jobs").mkdir(exist_ok=True)
    job = '{"format_version": 1, "kind": "train", "state": "done"}'
    (study / "substitch-data/jobs/train.json").write_text(job)
    with serve_study(study, small_model) as lab:
        assert "That model is not in use" in lab.client.get("/study").text
        lab.client.post("/api/model/page").raise_for_status()
        assert "That model is not in use" not in lab.client.get("/study").text
    assert get_model_id(study, small_model) == "page"


def test_labels_are_stale_by_content(study, train_in_page):
    def count_untrained():
        return lab.watcher.get_snapshot(reload_labels=True).untrained_video_count

    train_in_page(lab := open_lab(study), lambda: finish_labels(lab, "S01_1"))
    assert count_untrained() == 1
    train_in_page(lab)
    finish_labels(lab, "S01_1")
    assert count_untrained() == 0
    lines = (study / "labels.csv").read_text().splitlines()
    (study / "labels.csv").write_text("\n".join(lines[:-1]))
    assert count_untrained() == 1


@pytest.mark.parametrize("listed", ["exports", "exports/a.csv"])
def test_label_files_named_in_the_settings_are_watched(study, listed):
    (study / "exports").mkdir()
    header, *rows = (study / "labels.csv").read_text().splitlines()
    (study / "labels.csv").unlink()
    (study / "study.toml").write_text(f'labels = ["{listed}"]')
    lab = open_lab(study)
    assert lab.watcher.get_snapshot().labelled_count == 0
    for lines, expected in ((rows[:1], 1), (["a,b,c"], 0), (rows, 8)):
        (study / "exports/a.csv").write_text("\n".join([header, *lines]))
        assert lab.watcher.get_snapshot().labelled_count == expected


@pytest.mark.parametrize("changes", [{"task": "knot"}, {"surgeon": "S77"}])
def test_a_corrected_row_makes_its_result_stale(study, small_model, changes):
    def list_stale():
        results = lab.repository.results.read_summaries()
        return list_pending(lab.watcher.get_snapshot(), results, "old")

    lab, digest = open_lab(study, small_model), compute_file_digest(study / "videos/S01_1.mp4")
    lab.resolve_job("assess", digest)()
    assert list_stale() == []
    edit_roster(study, "S01_1", **changes)
    assert list_stale() == [digest]
    lab.resolve_job("assess", digest)()
    assert list_stale() == []


def test_a_result_stored_without_its_inputs_becomes_stale_too(study, small_model):
    model_id = load_model(small_model).id
    store_result(study, "S01_1", model_id=model_id, task=None, seen_in_training="video")
    with serve_study(study, small_model) as lab:
        assert "Details have changed" not in lab.client.get("/").text
        edit_roster(study, "S01_1", task="knot")
        assert "Details have changed" in lab.client.get("/").text
        assert ",details" in lab.client.get("/attempts.csv").text


def test_an_operator_is_seen_by_the_record_or_by_another_video(study, small_model, train_in_page):
    def is_seen(lab, surgeon):
        snapshot = lab.watcher.get_snapshot()
        attempt = replace(next(iter(snapshot.attempts.values())), digest="0", surgeon=surgeon)
        return snapshot.build_inputs(attempt).is_operator_seen

    lab = open_lab(study, small_model)
    assert (is_seen(lab, "s01"), is_seen(lab, "S77")) == (True, False)
    train_in_page(lab)
    for path in study.glob("videos/S01_*"):
        path.unlink()
    assert (is_seen(lab, "s01"), is_seen(lab, "S77")) == (True, False)


@pytest.mark.parametrize("destination", ["videos/S02_1.mp4", "moved/videos/S02_1.mp4"])
def test_a_missing_video_hides_no_other_and_recovers(study, tmp_path, destination):
    store_result(study, "S01_1")
    shutil.move(study / "videos/S02_1.mp4", tmp_path)
    with serve_study(study) as lab:
        assert len(re.findall(r"S0\d_\d.mp4", lab.client.get("/attempts.csv").text)) == 7
        assert "needs practice" in lab.client.get("/residents.csv").text
        assert "The study has 1 problem" in lab.client.get("/").text
        (study / destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(tmp_path / "S02_1.mp4", study / destination)
        assert "The study has 1 problem" not in lab.client.get("/").text
        assert "S02_1.mp4" in lab.client.get("/attempts.csv").text


def test_the_work_for_an_upload_does_not_grow_with_the_uploads(study, monkeypatch):
    def add_upload(number):
        metadata = UploadMetadata(
            name="a.mp4",
            suffix=".mp4",
            surgeon="S09",
            date=datetime.date.today(),
            added=datetime.datetime.now().astimezone(),
        )
        with lab.repository.uploads.stage_upload() as path:
            path.write_bytes(struct.pack("I", number))
            lab.repository.uploads.add_upload(path, f"{number:064x}", metadata)

    lab, merged, stat_calls = open_lab(study), [], []
    merge_uploads, stat = watcher.merge_uploads, os.stat
    for number in range(60):
        add_upload(number)
    lab.watcher.get_snapshot()
    add_upload(60)
    monkeypatch.setattr(
        watcher, "merge_uploads", lambda new, *a: merged.extend(new) or merge_uploads(new, *a)
    )
    monkeypatch.setattr(os, "stat", lambda *a, **k: stat_calls.append(a) or stat(*a, **k))
    lab.watcher.get_snapshot()
    stat_calls.clear()
    assert not any(lab.resolve_job("assess", f"{number:064x}") for number in range(61))
    assert len(merged) == 1
    assert len(stat_calls) < 200
