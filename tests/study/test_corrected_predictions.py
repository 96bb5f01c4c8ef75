"""A corrected segments.csv attaches to the video that was assessed, and to no other."""

import pytest

from substitch import InputError, labels
from substitch.core.timeline import Segment
from substitch.formats.labels_csv import format_labels
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.study.load import load_study
from tests.label_examples import create_study, write_example, write_video

SEGMENTS = (Segment(0, 2, "driving", "ideal", 0.9), Segment(2, 5, "background"))
TWO_DAYS = "video,surgeon\ntake1.mp4,S1\nday2/take1.mp4,S2\n"


def write_prediction(directory, video=None, *, edit=("driving", "targeting")):
    rows = [("take1.mp4", segment) for segment in SEGMENTS]
    digest = video and compute_file_digest(video)
    text = format_labels(rows, p_ideal=True, for_review=True, video_sha256=digest)
    return write_example(directory / "labels/segments.csv", text.replace(*edit))


def list_labelled_names(directory):
    return [r.name for r in load_study(directory).recordings if r.is_labelled]


def test_the_digest_selects_among_videos_of_one_name_and_covers_inserted_rows(tmp_path):
    create_study(tmp_path, roster=TWO_DAYS)
    edit = ("take1.mp4,2,5", "take1.mp4,2,3,withdrawal\ntake1.mp4,3,5")
    write_prediction(tmp_path, tmp_path / "day2/take1.mp4", edit=edit)
    other, assessed = load_study(tmp_path).recordings
    assert not other.is_labelled
    assert [s.phase for s in assessed.timeline] == ["driving", "withdrawal", "background"]


def test_a_renamed_video_is_found(tmp_path):
    create_study(tmp_path, roster="video,surgeon\ntake1.mp4,S1\nrenamed.mp4,S2\n")
    write_prediction(tmp_path, tmp_path / "renamed.mp4")
    assert list_labelled_names(tmp_path) == ["renamed.mp4"]


def test_another_video_of_the_same_name_is_refused(tmp_path):
    study = create_study(tmp_path / "study", roster="video,surgeon\ntake1.mp4,S1\n")
    file = write_prediction(study, write_video(tmp_path / "day2/take1.mp4"))
    with pytest.raises(InputError, match=r'different video than "take1\.mp4"'):
        load_study(study)
    with pytest.raises(InputError, match="different video"):
        labels(file, video=study / "take1.mp4")


def test_rows_of_a_withdrawn_and_deleted_video_are_skipped_silently(tmp_path):
    study = create_study(tmp_path / "study", roster="video,surgeon\ntake1.mp4,S1\n")
    write_prediction(study, video := write_video(tmp_path / "day2/take1.mp4"))
    Repository(study).participants.add_withdrawal("S2", [compute_file_digest(video)])
    video.unlink()
    assert list_labelled_names(study) == []
    assert "segments.csv" not in str(load_study(study).warnings)


def test_a_file_with_no_digest_is_matched_by_name_unless_that_is_ambiguous(tmp_path):
    write_prediction(create_study(tmp_path, roster="video,surgeon\nday2/take1.mp4,S2\n"))
    assert list_labelled_names(tmp_path) == ["day2/take1.mp4"]
    with pytest.raises(InputError, match="could be for"):
        load_study(create_study(tmp_path, roster=TWO_DAYS))


def test_a_file_with_no_digest_is_compared_with_the_duration_of_its_video(tmp_path):
    create_study(tmp_path, roster="video,surgeon\ntake1.mp4,S1\n")
    write_video(tmp_path / "take1.mp4", duration_s=9)
    write_prediction(tmp_path, edit=("0.9,", "0.9,R1"))
    with pytest.raises(InputError, match="seems to be of another video"):
        load_study(tmp_path)
    write_prediction(tmp_path)
    assert "seems to be of another video" in str(load_study(tmp_path).warnings)
