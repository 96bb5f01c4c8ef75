import pickle
from fractions import Fraction

import av
import numpy as np
import pytest

from substitch.core.crop import Crop
from substitch.video import source
from substitch.video.container import VideoError
from substitch.video.encode import open_writer, transcode_preview
from substitch.video.source import Video


def write_video(path, times_s, *, rotation=0, has_audio=False, muxer_options=None):
    """Write frames whose brightness is 4 times_s their index, with a red corner at top left."""
    with av.open(str(path), "w", container_options=muxer_options or {}) as container:
        container.metadata["title"] = "a private title"
        stream = container.add_stream("libx264", 60, {"crf": "8", "bf": "3", "b_strategy": "0"})
        stream.cctx.width, stream.cctx.height = (48, 64) if rotation % 180 else (64, 48)
        if rotation:
            stream.set_display_rotation(rotation)
        if has_audio:
            audio = container.add_stream("aac", rate=8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
        for index, time_s in enumerate(times_s):
            image = np.full((48, 64, 3), 4 * index, np.uint8)
            image[:16, :16] = (255, 0, 0)
            unrotated = np.ascontiguousarray(np.rot90(image, -rotation // 90))
            frame = av.VideoFrame.from_ndarray(unrotated, format="rgb24")
            frame.pts, frame.time_base = round(time_s * 60), Fraction(1, 60)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_frame_indices(images):
    return [round(image[-8:, -8:].mean() / 4) for image in images]


def test_samples_are_taken_by_time_and_hold_across_gaps(tmp_path):
    times_s = [k / 30 for k in range(15)] + [1 + k / 60 for k in range(40)]
    video = Video(write_video(tmp_path / "variable.mkv", times_s))
    assert video.info.has_variable_rate
    assert decode_frame_indices(video.iterate_frames(5)) == [0, 6, 12, 14, 14, 15, 27, 39, 51]


def test_skipping_unsampled_frames_changes_no_sampled_frame(tmp_path):
    video = Video(write_video(tmp_path / "b-frames.mp4", np.arange(60) / 60))
    np.testing.assert_array_equal(
        list(video.iterate_frames(12)), list(video.iterate_frames(60))[::5]
    )


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_crop_applies_to_the_upright_frame(tmp_path, rotation):
    path = write_video(tmp_path / "rotated.mp4", [0], rotation=rotation)
    assert Video(path).size == (64, 48)
    [corner] = Video(path, Crop(right=0.25, bottom=1 / 3)).iterate_frames(5, (8, 8))
    [right_half] = Video(path, Crop(left=0.5)).iterate_frames(5)
    assert corner.mean(axis=(0, 1)) == pytest.approx((255, 0, 0), abs=25)
    assert right_half.shape == (48, 32, 3)
    assert right_half.max() < 10


@pytest.mark.parametrize(
    ("name", "muxer_options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})]
)
def test_a_truncated_file_is_refused(tmp_path, name, muxer_options):
    path = write_video(tmp_path / name, np.arange(60) / 10, muxer_options=muxer_options)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(VideoError, match="truncated"):
        list(Video(path).iterate_frames(5))


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "real.mp4", [0])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(VideoError) as error_info:
        _ = Video(tmp_path / "list.mp4").info
    assert error_info.value.cause == "unreadable"
    assert str(pickle.loads(pickle.dumps(error_info.value))) == str(error_info.value)


def test_a_video_replaced_under_the_same_name_is_probed_again(tmp_path):
    video = Video(write_video(tmp_path / "a.mp4", np.arange(10) / 60))
    before = (video.digest, video.info.frame_count)
    write_video(video.path, np.arange(20) / 60)
    assert (video.digest != before[0], before[1], video.info.frame_count) == (True, 10, 20)


def test_a_preview_shares_a_decode_and_drops_audio_and_metadata(tmp_path, monkeypatch):
    video = Video(write_video(tmp_path / "a.mp4", np.arange(60) / 60, has_audio=True))
    with transcode_preview(video, tmp_path / "alone.mp4"):
        pass
    decode_calls, sample_frames = [], source.sample_frames
    monkeypatch.setattr(
        source, "sample_frames", lambda *a: decode_calls.append(a) or sample_frames(*a)
    )
    with transcode_preview(video, tmp_path / "shared.mp4") as shared_video:
        assert decode_frame_indices(shared_video.iterate_frames(5)) == [0, 12, 24, 36, 48]
    assert len(decode_calls) == 1
    preview = (tmp_path / "shared.mp4").read_bytes()
    assert preview == (tmp_path / "alone.mp4").read_bytes()
    assert b"private" in video.path.read_bytes()
    assert b"private" not in preview
    with av.open(str(tmp_path / "shared.mp4")) as container:
        assert [stream.cctx.name for stream in container.streams] == ["h264"]


def test_a_frame_callback_receives_only_the_first_decode(tmp_path):
    frames = []
    path = write_video(tmp_path / "a.mp4", np.arange(60) / 60)
    video = Video(path).add_callback(source.FrameCallback(10, (16, 16), frames.append))
    for _ in range(2):
        assert decode_frame_indices(video.iterate_frames(5)) == [0, 12, 24, 36, 48]
    assert len(frames) == 10


def test_a_preview_of_noise_stays_within_the_size_limit(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (7, 120, 160, 3), np.uint8)
    with open_writer(tmp_path / "noise.mp4", 5, (160, 120)) as writer:
        for index in range(300):
            writer.add_frame(noise[index % 7])
    monkeypatch.setattr("substitch.video.encode.MAX_PREVIEW_BYTES", 250_000)
    with transcode_preview(Video(tmp_path / "noise.mp4"), tmp_path / "preview.mp4"):
        pass
    assert (
        (tmp_path / "preview.mp4").stat().st_size
        < 275_000
        < (tmp_path / "noise.mp4").stat().st_size
    )


def test_a_title_that_is_not_utf8_is_ignored(tmp_path):
    path = write_video(tmp_path / "titled.mkv", [k / 30 for k in range(15)])
    path.write_bytes(path.read_bytes().replace(b"private", "privées".encode("latin-1")))
    assert decode_frame_indices(Video(path).iterate_frames(5)) == [0, 6, 12]
