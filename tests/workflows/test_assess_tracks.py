"""Tracks and motion metrics in `assess`, `train` and the page's results."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import substitch
from substitch.cli.main import build_app
from substitch.core.crop import Crop
from substitch.core.settings import resolve_settings
from substitch.core.tracks import Tracks
from substitch.formats.tracks_csv import format_tracks
from substitch.model.motion_ranges import TrackingPlan
from substitch.model.postprocessing.proficiency import ANY_TASK
from substitch.model.serialization import find_models_trained_on, load_model, save_model
from substitch.model.training import fit_models
from substitch.motion import extraction
from substitch.motion.tracker import (
    FRAME_SIZE,
    SAMPLE_RATE_HZ,
    TrackerWeights,
    load_packaged_weights,
    track_frames,
)
from substitch.storage.digest import compute_file_digest
from substitch.study.load import load_study
from substitch.video import source
from substitch.video.encode import open_writer
from substitch.video.source import FrameCallback, Video
from substitch.workflows import train as train_module
from tests.lab_examples import serve_study
from tests.report.examples import build_tracks
from tests.sizes import BRIEF_TRAINING

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
MODEL, VIDEO = FIXTURE / "model", FIXTURE / "simulated.mp4"


def read_rows(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.fixture
def decoded_paths(monkeypatch):
    """The path of each decode in this process."""
    paths, sample_frames = [], source.sample_frames

    def record_decode(path, *arguments):
        paths.append(path)
        return sample_frames(path, *arguments)

    monkeypatch.setattr(source, "sample_frames", record_decode)
    return paths


@pytest.fixture
def synthetic_tracks(monkeypatch, tmp_path):
    """Replace the tracker's output, so that the tests do not depend on its accuracy."""

    class StubTracker:
        def __init__(self, *_):
            self.frames = []
            self.add_frame = self.frames.append

        def finish(self):
            return build_tracks(len(self.frames) / SAMPLE_RATE_HZ)

    monkeypatch.setattr(extraction, "TipTracker", StubTracker)
    # The version is part of the cache key, so no other test reads these tracks.
    monkeypatch.setattr(extraction, "__version__", str(tmp_path))


@pytest.fixture(scope="module")
def other_weights():
    network = load_packaged_weights().build_network()
    with torch.no_grad():
        next(network.parameters()).mul_(1.01)
    return TrackerWeights.from_network(network)


def test_with_no_model_there_are_only_tracks_and_motion_metrics(tmp_path, synthetic_tracks):
    result = CliRunner().invoke(build_app(), ["assess", str(VIDEO), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    files = {path.name: path.read_text("utf-8") for path in tmp_path.glob("simulated/[!.]*")}
    assert files.keys() == {
        "report.html",
        "segments.csv",
        "tracks.csv",
        "motion.csv",
        "assessment.json",
    }
    stored = json.loads(files["assessment.json"])
    assert stored["segments"] == read_rows(files["segments.csv"]) == []
    assert [stored[key] for key in ("n_stitches", "proficiency", "model_id")] == [None] * 3
    [row] = read_rows(files["motion.csv"])
    expected = stored["motion"]["attempt"]["right"]["path_length_widths"]["value"]
    assert (row["scope"], float(row["right_path_length_widths"])) == ("attempt", expected)
    assert len(read_rows(files["tracks.csv"])) == Video(VIDEO).count_samples(SAMPLE_RATE_HZ)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"task": "backhand"}, "--task"), ({"stride": 2}, "--stride"), ({"out": None}, "`out`")],
)
def test_invalid_options_with_no_model_are_rejected(tmp_path, options, message):
    with pytest.raises(substitch.InputError, match=message):
        substitch.assess(VIDEO, **{"out": tmp_path} | options)


def test_a_video_with_no_instruments_has_empty_tracks_and_a_warning(tmp_path):
    with open_writer(tmp_path / "blank.mp4", 5, (160, 120)) as writer:
        for _ in range(15):
            writer.add_frame(np.full((120, 160, 3), (200, 140, 130), np.uint8))
    [(directory, assessment)] = substitch.assess(tmp_path / "blank.mp4", out=tmp_path).items()
    assert (directory / "tracks.csv").read_text().splitlines()[1:] == [
        f"{i / 5},,,," for i in range(15)
    ]
    assert not assessment.motion.has_instruments
    assert "No instruments" in assessment.warnings[0]
    assert "No instruments" in (directory / "report.html").read_text("utf-8")


def test_tracks_csv_is_in_fractions_of_the_uncropped_frame():
    tracks = Tracks.from_tips([[[0, 1], [np.nan, np.nan]], [[0.5, 0.5], [1, 0]]], 5.0, 1.0)
    assert format_tracks(tracks, Crop(0.2, 0.1, 0.7, 0.9)).splitlines() == [
        "time_s,left_x,left_y,right_x,right_y",
        "0.0,0.2,0.9,,",
        "0.2,0.45,0.5,0.7,0.1",
    ]


def test_one_decode_feeds_features_preview_and_tracker(tmp_path, empty_cache, decoded_paths):
    thread_count = torch.get_num_threads()
    [(directory, assessment)] = substitch.assess(VIDEO, MODEL, tmp_path).items()
    tracks = extraction.extract_tracks(Video(VIDEO))
    assert decoded_paths == [VIDEO]
    assert torch.get_num_threads() == thread_count
    expected = track_frames(Video(VIDEO).iterate_frames(SAMPLE_RATE_HZ, FRAME_SIZE), 4 / 3)
    np.testing.assert_allclose(tracks.tips, expected.tips, atol=1e-3)
    scopes = [row["scope"] for row in read_rows((directory / "motion.csv").read_text())]
    assert scopes.count("stitch") == assessment.n_stitches > 0
    assert scopes.count("phase") == sum(phase.count > 0 for phase in assessment.phases)


def test_tracks_are_cached_by_weights_and_crop(
    empty_cache, decoded_paths, synthetic_tracks, other_weights
):
    cropped = Video(VIDEO, Crop(left=0.1))
    for _ in range(2):
        for arguments in [(Video(VIDEO),), (cropped,), (cropped, other_weights)]:
            extraction.extract_tracks(*arguments)
        assert len(decoded_paths) == 3


def test_callbacks_receive_each_sample_once_after_an_interrupted_decode():
    frames = []
    video = Video(VIDEO).add_callback(FrameCallback(10, (32, 24), frames.append))
    next(iterator := video.iterate_frames(20))
    iterator.close()
    assert 0 < len(frames) < video.count_samples(10)
    video.complete_callbacks()
    np.testing.assert_array_equal(frames, list(Video(VIDEO).iterate_frames(10, (32, 24))))


def test_training_stores_ranges_and_fine_tuned_weights(
    small_model, small_study, unseen_video, tmp_path, monkeypatch, synthetic_tracks, other_weights
):
    study = shutil.copytree(small_study, tmp_path / "study")
    marked_video = shutil.copy(unseen_video[0], study / "videos/marked.mp4")
    with (study / "recordings.csv").open("a") as file:
        file.write("videos/marked.mp4,S99\n")
    (study / "tips.csv").write_text(
        "video,time_s,left_x,left_y,right_x,right_y\nmarked.mp4,1,0.3,0.5,0.7,0.5\n"
    )
    monkeypatch.setattr(train_module, "load_tracker_weights", lambda _: other_weights)
    monkeypatch.setattr("substitch.jobs.executor.cpu_count", lambda: 1)
    substitch.train(study, tmp_path / "model", changes=BRIEF_TRAINING)
    model, baseline = load_model(tmp_path / "model"), load_model(small_model)
    assert (model.load_tracker_weights(), baseline.tracker_data) == (other_weights, None)
    assert model.id != baseline.id
    assert tmp_path / "model" in find_models_trained_on([compute_file_digest(marked_video)])
    parameters = model.postprocessor.parameters
    assert parameters.proficiency_models == baseline.postprocessor.parameters.proficiency_models
    assert parameters.motion_ranges.keys() == parameters.reference_ranges.keys() >= {ANY_TASK}

    [assessment] = substitch.assess(marked_video, model, tmp_path, video=False).values()
    motion = assessment.motion
    assert motion.tracker_id == extraction.get_tracker_id(other_weights)
    for interval in (motion.attempt, motion.stitches[0], motion.phases[0]):
        assert interval.right.path_length_widths.proficient.high > 0

    save_model(replace(model, tracker_data=None), tmp_path / "model")
    assert not list((tmp_path / "model").glob("tracker-*"))
    with pytest.raises(substitch.InputError, match="tracker"):
        substitch.assess(VIDEO, replace(model, tracker_data=b"invalid"), tmp_path)


def test_one_surgeon_gives_no_range_and_evaluation_tracks_nothing(
    small_model, small_study, monkeypatch, synthetic_tracks
):
    monkeypatch.setattr("substitch.jobs.executor.cpu_count", lambda: 1)
    study = load_study(small_study)
    arguments = study, [study.recordings], resolve_settings(changes=BRIEF_TRAINING)
    videos = tuple(r.video for r in study.recordings if r.surgeon == study.recordings[0].surgeon)
    fit_models(*arguments)
    assert not any(map(extraction.has_cached_tracks, videos))
    [model] = fit_models(*arguments, tracking=TrackingPlan(videos))
    assert all(map(extraction.has_cached_tracks, videos))
    assert model.postprocessor.parameters.motion_ranges == {}


def test_the_page_stores_exports_and_withdraws_tracks(small_study, tmp_path, empty_cache):
    study = shutil.copytree(small_study, tmp_path / "study")
    digest = compute_file_digest(VIDEO)
    url = f"/attempts/{digest}"
    [directory] = substitch.assess(VIDEO, MODEL, tmp_path, video=False)
    with serve_study(study, MODEL) as lab:
        assert lab.client.get(f"/attempts/{'0' * 64}/tracks.csv").status_code == 404
        lab.upload_video(VIDEO).raise_for_status()
        lab.wait_for_text(f"{url}/tracks.csv", "time_s,left_x")
        lab.wait_for_text(url, "report.html")
        shutil.rmtree(empty_cache / "videos")
        assert lab.client.get(f"{url}/tracks.csv").text == (directory / "tracks.csv").read_text()
        expected = list(read_rows((directory / "motion.csv").read_text())[0].items())[5:]
        for name in ("attempts", "residents"):
            rows = read_rows(lab.client.get(f"/{name}.csv").content.decode("utf-8-sig"))
            [row] = [row for row in rows if row["surgeon"] == "S09"]
            assert list(row.items())[-len(expected) :] == expected
    [path] = study.glob(f"substitch-data/results/{digest}.tracks.*")
    assert path in substitch.withdraw(study, "S09").deleted
    assert not path.exists()
