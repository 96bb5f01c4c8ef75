import pytest

from substitch import InputError, labels
from substitch.study.load import load_study
from tests import label_examples as ex
from tests.label_examples import EXPECTED, VIDEO, simplify_rows, write_example, write_video

VARIABLE_TIMES_MS = [*range(0, 3000, 100), *range(3000, 7000, 200)]


@pytest.mark.parametrize("name", ["ranges.json", "studio.json", "tracks.xml"])
def test_labels_of_a_lower_rate_copy_align_with_the_original(tmp_path, name):
    video = write_video(tmp_path / VIDEO, fps=20)
    assert (
        simplify_rows(labels(write_example(tmp_path / name, ex.EXPORTS[name]), video=video, fps=10))
        == EXPECTED
    )


@pytest.mark.parametrize("name", ["ranges.json", "tracks.xml", "project.boris", "tabular.csv"])
@pytest.mark.parametrize("seconds", [4.5, 7])
def test_labels_of_a_trimmed_copy_are_rejected(tmp_path, name, seconds):
    video = write_video(tmp_path / VIDEO, duration_s=seconds)
    with pytest.raises(InputError, match=r"lasts 0:05\.0.*trimmed"):
        labels(write_example(tmp_path / name, ex.EXPORTS[name]), video=video, fps=10)


def test_an_equal_frame_count_does_not_hide_a_trimmed_copy(tmp_path):
    video = write_video(tmp_path / VIDEO, fps=20, duration_s=2.5)
    with pytest.raises(InputError, match="trimmed"):
        labels(write_example(tmp_path / "x.json", ex.build_encord()), video=video)


@pytest.mark.parametrize(
    "content", [ex.build_cvat(), ex.build_encord(fps=None), [ex.build_label_studio(fps=None)]]
)
def test_an_unknown_rate_is_an_error(tmp_path, content):
    with pytest.raises(InputError, match="State the rate with --fps"):
        labels(write_example(tmp_path / "export", content))


def test_label_studio_never_uses_the_rate_of_the_video(tmp_path):
    export = write_example(tmp_path / "x.json", [ex.build_label_studio(fps=None)])
    with pytest.raises(InputError, match="24 if the tag has none"):
        labels(export, video=write_video(tmp_path / VIDEO))


def test_cvat_uses_the_video_only_if_it_has_the_same_frames(tmp_path):
    export = write_example(tmp_path / "x.xml", ex.build_cvat())
    assert simplify_rows(labels(export, video=write_video(tmp_path / VIDEO))) == EXPECTED
    with pytest.raises(InputError, match="50 frames, but the video has 100"):
        labels(export, video=write_video(tmp_path / VIDEO, fps=20))


def test_a_stated_rate_does_not_override_the_rate_in_an_encord_export(tmp_path, caplog):
    assert (
        simplify_rows(labels(write_example(tmp_path / "x.json", ex.build_encord()), fps=30))
        == EXPECTED
    )
    assert "10 is used" in caplog.text


@pytest.fixture
def vfr_video(tmp_path):
    return write_video(tmp_path / VIDEO, times_ms=VARIABLE_TIMES_MS)


def read_last_interval(tmp_path, content, video):
    return simplify_rows(labels(write_example(tmp_path / "export", content), video=video))[-1][:2]


def test_frames_of_a_variable_rate_video_take_its_timestamps(tmp_path, vfr_video):
    assert read_last_interval(tmp_path, ex.build_cvat(), vfr_video) == (4.0, 5.0)
    assert read_last_interval(
        tmp_path, ex.build_encord(fps=50 / 6.9, duration_s=6.9), vfr_video
    ) == (4.0, 5.0)


def test_a_constant_rate_copy_of_a_variable_rate_video_is_converted_at_its_rate(
    tmp_path, vfr_video
):
    assert read_last_interval(tmp_path, ex.build_encord(fps=6.25, duration_s=6.9), vfr_video) == (
        5.6,
        6.4,
    )


def test_a_study_needs_fps_when_a_variable_rate_is_ambiguous(tmp_path):
    ex.create_study(tmp_path, {"labels/x.json": ex.build_encord(duration_s=6.9)})
    write_video(tmp_path / VIDEO, times_ms=VARIABLE_TIMES_MS)
    with pytest.raises(InputError, match="varies"):
        load_study(tmp_path)
    for fps, times in (('"video"', (4.0, 5.0)), ("10", (3.5, 4.0))):
        write_example(tmp_path / "study.toml", f"fps = {fps}")
        assert simplify_rows(load_study(tmp_path).recordings[0].timeline)[-1][:2] == times
