import json
import runpy

import pytest

from substitch.video.container import VideoError
from substitch.video.source import Video


@pytest.fixture(scope="module")
def edge_case_videos(outside_data, tmp_path_factory):
    generator = runpy.run_path(str(outside_data / "videos" / "make_videos.py"))
    directory = tmp_path_factory.mktemp("edge_case_videos")
    generator["write_all"](directory)
    return generator, directory, json.loads((directory / "expected.json").read_text())


def test_ordinary_files_decode_as_a_player_shows_them(edge_case_videos, subtests):
    generator, directory, expected = edge_case_videos
    for name, case in expected.items():
        if case["outcome"] != "decode":
            continue
        with subtests.test(name):
            video = Video(directory / name)
            assert video.info.duration_s == pytest.approx(case["duration_s"], abs=0.002)
            assert video.info.frame_count == case["frames"]
            for fps in (15, 5):
                frames = list(video.iterate_frames(fps))
                assert [generator["read_index"](frame) for frame in frames] == case["at_15fps"][
                    :: 15 // fps
                ]
                assert {frame.shape[1::-1] for frame in frames} == {tuple(case["display_size"])}
                assert not case["colour"] or max(map(generator["colour_error"], frames)) <= 8


def test_broken_files_are_refused_with_their_cause(edge_case_videos):
    _, directory, expected = edge_case_videos
    expected_causes = {name: case["cause"] for name, case in expected.items() if "cause" in case}
    actual_causes = {}
    for name in expected_causes:
        with pytest.raises(VideoError) as error_info:
            _ = Video(directory / name).info
        actual_causes[name] = error_info.value.cause
    assert actual_causes == expected_causes
