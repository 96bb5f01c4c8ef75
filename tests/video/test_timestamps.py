import io

import av
import numpy as np
import pytest

from substitch.video.container import VideoError
from tests.video.examples import (
    FPS,
    encode_video,
    read_example,
    read_frame_indices,
    save_video,
)

MPEG_NAMES = ["h264.ts", "hevc.ts", "mpeg2.ts", "h264.m2ts", "mpeg2.mpg"]
WRAP_S = 2**33 // 90_000


def assert_frames_are_consecutive(video, frame_count):
    assert video.info.frame_count == frame_count
    assert video.info.duration_s == pytest.approx(frame_count / FPS)
    assert read_frame_indices(video, FPS) == list(range(frame_count))
    assert read_frame_indices(video, 5) == list(range(0, frame_count, 5))


def test_two_concatenated_recordings_last_as_long_as_both(tmp_path):
    video = save_video(tmp_path / "joined.ts", read_example("joined.ts"))
    assert (video.info.duration_s, video.info.frame_count) == (pytest.approx(12), 120)
    assert len({frame.tobytes() for frame in list(video.iterate_frames(5))[30:]}) == 30


@pytest.mark.parametrize("name", MPEG_NAMES)
@pytest.mark.parametrize("starts_s", [(1, 1, 1), (1, 500, 30), (600, 539, 1)])
def test_timestamps_may_restart_or_jump_at_a_join(tmp_path, name, starts_s):
    parts = [
        encode_video(name, range(50 * index, 50 * index + 50), start_s=start_s)
        for index, start_s in enumerate(starts_s)
    ]
    assert_frames_are_consecutive(save_video(tmp_path / name, b"".join(parts)), 150)


@pytest.mark.parametrize("name", ["h264.mkv", "live.mkv", "vp8.webm", "mpeg4.avi"])
def test_concatenated_files_with_headers_are_read_whole(tmp_path, name):
    data = encode_video(name, range(50)) + encode_video(name, range(50, 100))
    assert_frames_are_consecutive(save_video(tmp_path / name, data), 100)


@pytest.mark.parametrize("name", MPEG_NAMES)
def test_the_resolution_may_change_at_a_join(tmp_path, name):
    data = encode_video(name, range(50)) + encode_video(name, range(50, 100), size=(128, 96))
    video = save_video(tmp_path / name, data)
    assert video.size == (64, 48)
    assert_frames_are_consecutive(video, 100)


@pytest.mark.parametrize("name", MPEG_NAMES)
def test_the_33_bit_clock_may_wrap(tmp_path, name):
    video = save_video(tmp_path / name, encode_video(name, start_s=WRAP_S - 2))
    assert_frames_are_consecutive(video, 100)


def test_the_clock_may_jump_between_keyframes(tmp_path):
    times_s = [index / FPS + 3600 * (index >= 37) for index in range(100)]
    data = encode_video("h264.ts", times_s=times_s, encoder_options={"bf": "0"})
    assert_frames_are_consecutive(save_video(tmp_path / "a.ts", data), 100)


def test_a_recording_that_ends_inside_a_packet_may_be_followed_by_another(tmp_path):
    data = encode_video("h264.ts", range(50))[:-100] + encode_video("h264.ts", range(50, 100))
    assert read_frame_indices(save_video(tmp_path / "a.ts", data)) == list(range(0, 100, 5))


@pytest.mark.parametrize(
    ("name", "muxer_options"),
    [
        ("h264.ts", {"mpegts_start_pid": "300"}),
        ("mpeg2.ts", {}),
        ("h264.mp4", {}),
        ("fragmented.mp4", {}),
        ("wmv2.wmv", {}),
    ],
)
def test_a_join_whose_second_part_cannot_be_read_is_refused(tmp_path, name, muxer_options):
    first_name = name.replace("mpeg2", "h264")
    data = encode_video(first_name) + encode_video(name, muxer_options=muxer_options)
    with pytest.raises(VideoError):
        read_frame_indices(save_video(tmp_path / name, data))


def remux_video(data, muxer, offset_ticks=0):
    buffer = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(buffer, "w", muxer) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.pts, packet.dts = packet.pts + offset_ticks, packet.dts + offset_ticks
                packet.stream = stream
                output.mux(packet)
    return buffer.getvalue()


@pytest.mark.parametrize("muxer", [None, "mp4", "matroska", "vob"])
def test_two_field_packets_are_one_frame(tmp_path, muxer):
    data = read_example("fields.ts")
    video = save_video(tmp_path / "fields", remux_video(data, muxer) if muxer else data)
    assert (video.info.frame_count, video.info.fps) == (181, pytest.approx(29.97, abs=0.01))
    lumas = [round(frame.mean() * 219 / 255 + 16) for frame in video.iterate_frames(5)]
    expected = 30 + np.floor((np.arange(31) / 5 + video.info.time_tolerance_s) * 30000 / 1001)
    np.testing.assert_allclose(lumas, expected, atol=1)


@pytest.mark.parametrize("offset_ticks", [0, 3 * 90_000])
def test_field_coded_video_may_follow_progressive_video(tmp_path, offset_ticks):
    fields = remux_video(read_example("fields.ts"), "mpegts", offset_ticks)
    data = encode_video("h264.ts", range(50), start_s=1) + fields
    video = save_video(tmp_path / "a.ts", data)
    assert video.info.frame_count == 50 + 181
    assert len({frame.mean() for frame in list(video.iterate_frames(5))[11:41]}) == 30


@pytest.mark.parametrize("name", ["h264.ts", "h264.mp4", "h264.mkv", "mpeg2.ts", "mpeg2.mpg"])
def test_interlaced_frames_coded_whole_keep_their_rate(tmp_path, name):
    data = encode_video(name, size=(64, 64), encoder_options={"flags": "+ildct+ilme"})
    assert_frames_are_consecutive(save_video(tmp_path / name, data), 100)
