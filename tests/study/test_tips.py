import shutil

import numpy as np
import openpyxl
import pytest

import substitch
from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import InputError
from substitch.core.tip_marks import TipMarks
from substitch.lab.tip_jobs import fine_tune_tracker
from substitch.motion import adaptation
from substitch.motion.tracker import FRAME_SIZE
from substitch.repository.repository import Repository
from substitch.simulator.cohort import write_recording
from substitch.storage import cache
from substitch.study.load import load_study
from substitch.study.tips import load_tracker_weights, read_tips, save_marks
from substitch.video.source import Video
from tests.tip_examples import HEADER, mock_fine_tuning, write_tips

MARKS = TipMarks(1.2, (0.25, 0.5), None)


@pytest.fixture
def study(small_study, tmp_path, empty_cache):
    return shutil.copytree(small_study, tmp_path / "study")


@pytest.fixture
def fine_tuning(monkeypatch):
    return mock_fine_tuning(monkeypatch)


def read_marks(study):
    tips = read_tips(Repository(study))
    assert tips.problems == []
    return {path.stem: list(frames.values()) for path, frames in tips.marks.items()}


def save_frame(study, marks, time_s=MARKS.time_s):
    save_marks(Repository(study), study / "videos/S01_1.mp4", time_s, marks)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "videos/S01_1.mp4,1.2,0.25,0.5,,\n" * 2,
        "\ufeffMarks\r\nVideo;Time (s);Left X;Left Y;Right X;Right Y\r\nS01_1;1,2;0,25;,5;;\r\n",
        HEADER + "C:\\lab\\videos\\S01_1.mp4,0:01.2,25%,50%,n/a,n/a",
        HEADER + ",ms,,,,\nS01_1.mp4,1200,0.25,0.5\n",
    ],
)
def test_reads_tables_as_users_save_them(study, text):
    (study / "tips.csv").write_bytes(text.encode())
    assert read_marks(study) == {"S01_1": [MARKS]}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("other.mp4,1,0.2,0.2,,", r"row 3, video .*is not a video of this study"),
        ("week2/S01_1.mp4,1,0.2,0.2,,", r"row 3, video .*is not a video of this study"),
        ("S01_1.mp4,1,40,0.2,,", r"row 3, left_x .*If it is in pixels"),
        ("S01_1.mp4,1,0.2,0.2,0.5,", r"row 3, right_y .*only one coordinate"),
        ("S01_1.mp4,900,0.2,0.2,,", r"row 3, time_s .*past the end"),
        ("S01_1.mp4,-1,0.2,0.2,,", r"row 3, time_s .*negative"),
        ("S01_1.mp4,0,0.2,0.2,,", r"row 3: .*different marks in row 2"),
    ],
)
def test_an_invalid_row_is_named(study, row, expected):
    (study / "tips.csv").write_text(f"{HEADER}S01_1.mp4,0,0.1,0.1,,\n{row}\n")
    with pytest.raises(InputError, match=expected):
        substitch.check(study)


def test_a_table_in_pixels_gives_few_problems(study):
    (study / "tips.csv").write_text(HEADER + "S01_1.mp4,1,40,50,60,70\n" * 25)
    problems = read_tips(Repository(study)).problems
    assert len(problems) == 3
    assert "97 more" in problems[-1].message


def test_saving_preserves_the_users_rows_and_columns(study):
    original = (
        "\ufeffMy marks\r\nnote;time_s;video;left_x;left_y;right_x;right_y\r\n"
        '"Zoë; two\r\nlines";2;S01_1.mp4;0,10;0,2;;'
    )
    path = study / "tips.csv"
    path.write_bytes(original.encode())
    save_frame(study, MARKS)
    row = ";1,2;videos/S01_1.mp4;0,2500;0,5000;;\r\n"
    assert path.read_bytes().decode() == f"{original}\r\n{row}"
    save_frame(study, None)
    assert path.read_bytes().decode() == f"{original}\r\n"

    path.write_bytes(f"{original}\r\nblurred{row}".encode())
    save_frame(study, TipMarks(1.2, None, (1, 0)))
    expected = f"{original}\r\nblurred;1,2;videos/S01_1.mp4;;;1,0000;0,0000\r\n"
    with pytest.raises(InputError, match="your own columns"):
        save_frame(study, None)
    assert path.read_bytes().decode() == expected


@pytest.mark.parametrize("kind", ["xlsx", "utf-16", "read-only file", "read-only study"])
def test_a_table_that_cannot_be_edited_is_supplemented(study, kind):
    text = HEADER + "S01_2.mp4,1,0.1,0.2,0.3,0.4\n"
    if kind == "xlsx":
        workbook = openpyxl.Workbook()
        for line in text.splitlines():
            workbook.active.append(line.split(","))
        workbook.save(path := study / "tips.xlsx")
    else:
        (path := study / "tips.csv").write_text(text, "utf-16" if kind == "utf-16" else "utf-8")
    if kind.startswith("read-only"):
        (study if kind == "read-only study" else path).chmod(0o555)
    original = path.read_bytes()
    save_frame(study, MARKS)
    assert path.read_bytes() == original
    assert read_marks(study) == {"S01_1": [MARKS], "S01_2": [TipMarks(1, (0.1, 0.2), (0.3, 0.4))]}
    study.chmod(0o755)


def test_weights_are_fine_tuned_once_and_used_only_if_better(study, fine_tuning):
    assert load_tracker_weights(load_study(study)) is None
    write_tips(study, {"S01_1": 5})
    assert load_tracker_weights(load_study(study)) is None
    write_tips(study, {"S01_1": 3, "S02_1": 3})
    assert load_tracker_weights(load_study(study)) == fine_tuning.weights
    write_tips(study, {"S02_1": 3, "S01_1": 3})
    assert load_tracker_weights(load_study(study)) == fine_tuning.weights
    assert len(fine_tuning.calls) == 1
    fine_tuning.error_after = 0.05
    write_tips(study, {"S01_1": 7})
    assert load_tracker_weights(load_study(study)) is None


def test_marks_get_their_exact_frame_and_the_crop(tmp_path, empty_cache, fine_tuning):
    path = tmp_path / "a.mp4"
    write_recording(path, stitch_count=1, size=(160, 120), fps=15)
    video = Video(path, Crop(left=0.5))
    indices = [*range(31, 37)]
    marks = [TipMarks(round(i / 15, 3), (0.25, 0.5), (0.75, 0.4)) for i in indices]
    adaptation.adapt_tracker({video: marks})
    frames = list(video.iterate_frames(15, FRAME_SIZE))
    for index, marked in zip(indices, fine_tuning.calls[0], strict=True):
        np.testing.assert_array_equal(marked.frame, frames[index])
        np.testing.assert_allclose(marked.tips, [[np.nan, np.nan], [0.5, 0.4]])


def test_many_marks_are_subsampled_in_the_videos_that_have_most(study, fine_tuning, monkeypatch):
    monkeypatch.setattr(adaptation, "MAX_FRAME_COUNT", 7)
    write_tips(study, {"S01_1": 10, "S02_1": 2})
    load_tracker_weights(load_study(study))
    assert len(fine_tuning.calls[0]) == 7


def test_withdrawal_deletes_weights_and_ignores_rows(study, fine_tuning):
    write_tips(study, {"S01_1": 3, "S02_1": 3})
    repository = Repository(study)
    fine_tune_tracker(FULL_FRAME, repository)
    assert study / "tips.csv" not in substitch.withdraw(study, "S03").kept
    assert repository.tracker.read_weights() == fine_tuning.weights

    assert study / "tips.csv" in substitch.withdraw(study, "S01").kept
    with (study / "tips.csv").open("a") as file:
        file.write("S01_2.mp4,900,40,,,\n")
    assert list(read_marks(study)) == ["S02_1"]
    assert repository.tracker.read_weights() is None
    assert [*study.rglob("*.safetensors"), *cache.get_cache_root().rglob("*.safetensors")] == []


def test_weights_are_unused_once_a_withdrawal_is_recorded_or_they_are_damaged(study, fine_tuning):
    write_tips(study, {"S01_1": 6})
    repository = Repository(study)
    fine_tune_tracker(FULL_FRAME, repository)
    (study / "substitch-data/tracker/weights.safetensors").write_bytes(b"damaged")
    assert repository.tracker.read_weights() is None
    fine_tune_tracker(FULL_FRAME, repository)
    assert repository.tracker.read_weights() == fine_tuning.weights
    repository.participants.add_withdrawal("S01", [Video(study / "videos/S01_1.mp4").digest])
    assert repository.tracker.read_weights() is None
