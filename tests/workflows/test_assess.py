import csv
import json
import shutil
import socket

import numpy as np
import pytest

import substitch
from substitch.core.timeline import (
    Vocabulary,
    compute_phase_targets,
    compute_sample_times,
    fill_gaps,
)
from substitch.storage.assessments import read_assessment
from substitch.video.encode import open_writer
from substitch.video.source import Video


def transform_video(source, target, transform):
    with open_writer(target, 5, (160, 120)) as writer:
        for frame in Video(source).iterate_frames(5):
            writer.add_frame(np.ascontiguousarray(transform(frame), np.uint8))
    return target


def test_an_unseen_operator_is_assessed_offline(
    small_model, unseen_video, tmp_path, empty_cache, monkeypatch
):
    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr("substitch.model.engines.pretrained.hf_hub_download", None)
    path, truth = unseen_video
    [(directory, assessment)] = substitch.assess(path, small_model, tmp_path).items()
    assert directory == tmp_path / "attempt"
    assert read_assessment(directory / "assessment.json") == assessment
    times = compute_sample_times(assessment.duration_s, 5)
    true = compute_phase_targets(fill_gaps(truth, assessment.duration_s), Vocabulary(), times)
    assert (compute_phase_targets(assessment.segments, Vocabulary(), times) == true).mean() > 0.6
    stored = json.loads((directory / "assessment.json").read_text())
    assert (stored["format_version"], stored["withheld"]) == (1, None)
    assert {"level", "p_proficient", "rating"} <= stored["proficiency"].keys()
    assert any("simulated" in warning for warning in stored["warnings"])
    rows = list(csv.DictReader((directory / "segments.csv").read_text().splitlines()))
    assert [row["phase"] for row in rows] == [s["phase"] for s in stored["segments"]]


def test_no_video_omits_the_preview_and_keeps_the_result(small_model, unseen_video, tmp_path):
    [[with_preview], [without_preview]] = (
        substitch.assess(unseen_video[0], small_model, tmp_path / str(video), video=video).items()
        for video in (True, False)
    )
    assert with_preview[1] == without_preview[1]
    assert [
        "<video" in (f / "report.html").read_text() for f, _ in (with_preview, without_preview)
    ] == [True, False]


def test_an_invalid_video_does_not_stop_the_others(small_model, unseen_video, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    videos = [tmp_path / "notes.mp4", unseen_video[0], tmp_path / "absent.mp4"]
    with pytest.raises(substitch.InputError) as failure:
        substitch.assess(videos, small_model, tmp_path / "out")
    assert [problem.file for problem in failure.value.problems] == videos[::2]
    assert list(failure.value.results) == list((tmp_path / "out").iterdir())
    assert (tmp_path / "out" / "attempt" / "report.html").is_file()


def test_equal_stems_never_share_a_directory(small_model, small_study, tmp_path):
    videos = [tmp_path / person / "attempt.mp4" for person in ("a", "b")]
    for video, source in zip(videos, ("S01_1.mp4", "S02_1.mp4"), strict=True):
        video.parent.mkdir()
        shutil.copy(small_study / "videos" / source, video)
    together = substitch.assess(videos, small_model, tmp_path / "together", video=False)
    assert [directory.name for directory in together] == ["attempt-a", "attempt-b"]
    assert {assessment.seen_in_training for assessment in together.values()} == {"video"}
    for video in videos * 2:
        substitch.assess(video, small_model, tmp_path / "in-turn", video=False)
    assert len(list((tmp_path / "in-turn").iterdir())) == 2


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda frame: frame * 0, "blank"),
        (lambda frame: frame[..., ::-1], "another bench"),
    ],
)
def test_an_out_of_distribution_video_gets_no_verdict(
    small_model, unseen_video, tmp_path, transform, reason
):
    video = transform_video(unseen_video[0], tmp_path / "odd.mp4", transform)
    [assessment] = substitch.assess(video, small_model, tmp_path, video=False).values()
    assert assessment.proficiency is None
    assert reason in assessment.withheld
    assert assessment.withheld in assessment.warnings


def test_a_single_frame_gets_no_verdict(small_model, unseen_video, tmp_path):
    with open_writer(tmp_path / "still.mp4", 30, (160, 120)) as writer:
        writer.add_frame(next(Video(unseen_video[0]).iterate_frames(5)))
    [assessment] = substitch.assess(tmp_path / "still.mp4", small_model, tmp_path).values()
    assert assessment.withheld == "Nothing moves in this video."


def test_options_that_do_not_fit_the_model_are_refused(small_model, unseen_video, tmp_path):
    with pytest.raises(substitch.InputError, match="backhand, railroad"):
        substitch.assess(unseen_video[0], small_model, tmp_path, task="knots")
    with pytest.raises(substitch.InputError, match="--stride"):
        substitch.assess(unseen_video[0], small_model, tmp_path, stride=4)
