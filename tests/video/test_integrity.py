import threading
from functools import cache
from itertools import islice

import av
import numpy as np
import pytest

from substitch.video.container import VideoError
from substitch.video.encode import transcode_preview
from substitch.video.source import Video
from tests.video.examples import (
    FORMATS,
    FPS,
    encode_video,
    read_example,
    read_frame_indices,
    save_video,
)

ALL_SAMPLES = list(range(0, 100, 5))
NAMES_WITH_SIZES = [name for name in FORMATS if FORMATS[name][0] not in ("mpegts", "vob")]
get_video_bytes = cache(encode_video)


def assert_is_refused(video, causes=("damaged", "truncated", "unreadable")):
    with pytest.raises(VideoError) as error_info:
        read_frame_indices(video)
    assert error_info.value.cause in causes


def overwrite_bytes(data, start_fraction, end_fraction, fill="zeros"):
    start, end = round(len(data) * start_fraction), round(len(data) * end_fraction)
    filler = bytes(end - start) if fill == "zeros" else np.random.default_rng(0).bytes(end - start)
    return data[:start] + filler + data[end:]


def test_a_matroska_file_with_a_hole_is_refused_without_decoding(tmp_path):
    with pytest.raises(VideoError, match="damaged"):
        _ = save_video(tmp_path / "hole.mkv", read_example("hole.mkv")).info


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("start", "end", "fill"),
    [(0.35, 0.6, "zeros"), (0.35, 0.6, "noise"), (0.7, 1, "zeros"), (0.1, 0.35, "zeros")],
)
def test_overwritten_bytes_are_refused(tmp_path, name, start, end, fill):
    data = overwrite_bytes(get_video_bytes(name), start, end, fill)
    assert_is_refused(save_video(tmp_path / name, data))


@pytest.mark.parametrize("name", NAMES_WITH_SIZES)
def test_half_a_file_is_refused(tmp_path, name):
    data = get_video_bytes(name)
    assert_is_refused(save_video(tmp_path / name, data[: len(data) // 2]))


@pytest.mark.parametrize("extra_byte_count", [0, 50])
def test_lost_transport_stream_packets_are_refused(tmp_path, extra_byte_count):
    data = encode_video("h264.ts", muxer_options={"muxrate": "2000000"})
    third = len(data) // 188 // 3 * 188
    spliced = data[:third] + data[2 * third + extra_byte_count :]
    assert_is_refused(save_video(tmp_path / "a.ts", spliced))


@pytest.mark.parametrize("name", FORMATS)
def test_longer_audio_is_not_truncation(tmp_path, name):
    video = save_video(tmp_path / name, encode_video(name, audio_s=6))
    assert video.info.frame_count == 100
    assert len(set(read_frame_indices(video))) >= 20


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("padding_size", [0, 50_000])
def test_a_whole_file_is_accepted_with_or_without_padding(tmp_path, name, padding_size):
    video = save_video(tmp_path / name, get_video_bytes(name) + bytes(padding_size))
    assert read_frame_indices(video) == ALL_SAMPLES


@pytest.mark.parametrize("name", FORMATS)
def test_a_pause_in_an_intact_file_holds_its_frame(tmp_path, name):
    times_s = [index / FPS + 2 * (index >= 50) for index in range(100)]
    data = encode_video(name, times_s=times_s, encoder_options={"bf": "0"})
    expected = ALL_SAMPLES[:10] + [49] * 10 + ALL_SAMPLES[10:]
    assert read_frame_indices(save_video(tmp_path / name, data)) == expected


@pytest.mark.parametrize("name", FORMATS)
def test_a_glitch_in_one_frame_is_accepted(tmp_path, name):
    data = get_video_bytes(name)
    with av.open(str(save_video(tmp_path / name, data).path)) as container:
        payload = bytes(next(islice(container.demux(video=0), 45, None)))
    start = next(i for k in (40, 80) if (i := data.find(payload[-k:][:32])) >= 0)
    video = save_video(tmp_path / name, data[:start] + bytes(32) + data[start + 32 :])
    assert np.mean(np.equal(read_frame_indices(video), ALL_SAMPLES)) >= 0.9


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "h264.mkv", "mjpeg.avi", "vp8.webm"])
@pytest.mark.parametrize("index", [48, 93, 98])
def test_two_undecodable_frames_are_accepted(tmp_path, name, index):
    data = encode_video(
        name, times_s=[k / 5 for k in range(100)], encoder_options={"g": "5", "bf": "0"}
    )
    with av.open(str(save_video(tmp_path / name, data).path)) as container:
        for packet in islice(container.demux(video=0), index, index + 2):
            data = data.replace(bytes(packet), bytes(packet.size))
    indices = read_frame_indices(save_video(tmp_path / name, data))
    assert (indices[:45], indices[55:90]) == (list(range(45)), list(range(55, 90)))


@pytest.mark.parametrize(
    ("old", "new"), [(b"DURATION", b"XURATION"), (b":04.0", b":04,0"), (b":04.0", b":0x.0")]
)
def test_the_duration_tag_may_be_absent_or_malformed(tmp_path, old, new):
    original = encode_video("h264.mkv", audio_s=6, encoder_options={"bf": "0"})
    data = original.replace(old, new)
    assert data != original
    assert save_video(tmp_path / "whole.mkv", data).info.frame_count == 100
    assert_is_refused(save_video(tmp_path / "half.mkv", data[: len(data) // 2]), ["truncated"])


def test_damage_found_by_decoding_leaves_no_preview(tmp_path):
    data = overwrite_bytes(get_video_bytes("h264.mp4"), 0.75, 1, "noise")
    video = save_video(tmp_path / "a.mp4", data)
    assert video.info.frame_count == 100
    with pytest.raises(VideoError, match="damaged"), transcode_preview(video, tmp_path / "b.mp4"):
        pass
    assert list(tmp_path.iterdir()) == [video.path]


def test_a_file_that_grows_during_decoding_is_refused_before_its_last_frame(tmp_path):
    video = save_video(tmp_path / "a.ts", get_video_bytes("h264.ts"))
    frames = video.iterate_frames(FPS)
    next(frames)
    with video.path.open("ab") as file:
        file.write(get_video_bytes("h264.ts"))
    with pytest.raises(VideoError, match="changed while"):
        list(islice(frames, 99))
    assert save_video(video.path, video.path.read_bytes()).info.frame_count == 200


def test_a_recording_in_progress_is_refused_between_two_writes(tmp_path):
    path, data = tmp_path / "a.ts", get_video_bytes("h264.ts")
    path.write_bytes(data)
    writer = threading.Timer(0.4, path.write_bytes, [2 * data])
    writer.start()
    with pytest.raises(VideoError, match="changed while"):
        _ = Video(path).info
    writer.join()
