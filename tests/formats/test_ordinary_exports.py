"""Exports as people really make them are read correctly, or refused with the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
from itertools import pairwise

import pytest

from substitch import InputError, labels
from substitch.study.load import load_study
from tests import label_examples as ex
from tests.label_examples import EXPECTED, VIDEO, simplify_rows, write_example, write_video

HEADER = "video,start_s,end_s,phase,score\n"


@pytest.fixture
def read_rows(tmp_path):
    return lambda name, content, **options: simplify_rows(
        labels(write_example(tmp_path / name, content), **options)
    )


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / VIDEO, fps=30, duration_s=20)


def load_recording(directory, video, files):
    roster = {"recordings.csv": f"video,surgeon\n{VIDEO},S01\n", VIDEO: video.read_bytes()}
    for name, content in (roster | files).items():
        write_example(directory / name, content)
    return load_study(directory).recordings[0]


def build_frame_rows(fps, decimals, *, start_s=2, end_s=10, label="driving,ideal"):
    times = [f"{i / fps:.{decimals}f}" for i in range(round(start_s * fps), round(end_s * fps) + 1)]
    return "".join(f"{VIDEO},{start},{end},{label}\n" for start, end in pairwise(times))


@pytest.mark.parametrize(("fps", "decimals"), [(30, 4), (30, 2), (60, 3), (5, 1), (2, 1), (1, 0)])
def test_a_row_for_each_frame_is_one_substitch(read_rows, fps, decimals):
    content = HEADER + build_frame_rows(fps, decimals)
    assert read_rows("x.csv", content) == [(2, 10, "driving", "ideal")]


def test_frame_rows_split_at_a_gap_and_at_a_change_of_score_in_a_study(tmp_path, video):
    spans = [(2, 4, "driving,ideal"), (4, 6, "driving,non-ideal"), (7, 8, "driving,non-ideal")]
    rows = "".join(build_frame_rows(30, 3, start_s=a, end_s=b, label=x) for a, b, x in spans)
    recording = load_recording(tmp_path, video, {"labels.csv": HEADER + rows})
    assert simplify_rows(recording.timeline) == [(a, b, *x.split(",")) for a, b, x in spans]


def test_frame_rows_may_end_where_they_start(read_rows):
    rows = "".join(f"{VIDEO},{i / 25},{i / 25},driving,ideal\n" for i in range(50, 250))
    assert read_rows("x.csv", HEADER + rows) == [(2, 10, "driving", "ideal")]


def test_a_score_on_the_first_frame_applies_to_the_substitch(read_rows):
    rows = build_frame_rows(30, 4, label="driving,").replace(",\n", ",ideal\n", 1)
    assert read_rows("x.csv", HEADER + rows) == [(2, 10, "driving", "ideal")]


FRAMES = [(i, i + 1, *label) for start, end, *label in ex.SUBSTITCHES for i in range(start, end)]
BUILDERS = {
    "encord.json": lambda substitches: ex.build_encord(substitches=substitches),
    "studio.json": lambda substitches: [ex.build_label_studio(substitches)],
    "tags.xml": lambda substitches: ex.build_cvat(substitches, tags=True),
    "steps.eaf": lambda substitches: ex.build_elan({("Steps", ""): substitches}),
    "boris.csv": ex.build_boris_table,
    "table.csv": ex.build_table,
}


@pytest.mark.parametrize("name", BUILDERS)
def test_an_annotation_for_each_frame_is_joined_in_every_format(read_rows, name):
    assert read_rows(name, BUILDERS[name](FRAMES), fps=10) == EXPECTED


@pytest.mark.parametrize("name", BUILDERS)
def test_markers_of_starts_are_refused_in_every_format(read_rows, name):
    markers = [(start, start + 1, *label) for start, _, *label in ex.SUBSTITCHES]
    with pytest.raises(
        InputError, match=r"4 of 4 labels cover a single frame.*where a phase starts"
    ):
        read_rows(name, BUILDERS[name](markers), fps=10)


def test_cvat_markers_are_refused_at_any_frame_step(read_rows):
    markers = [(60, 61, "targeting", None), (150, 151, "driving", None)]
    content = ex.build_cvat(markers, tags=True, meta="<frame_filter>step=30</frame_filter>")
    with pytest.raises(InputError, match="where a phase starts"):
        read_rows("x.xml", content, fps=30)


def test_cvat_tags_on_every_fifth_frame_are_joined(read_rows):
    tags = [(i, i + 1, "targeting" if i < 120 else "driving", None) for i in range(60, 181, 5)]
    assert read_rows("x.xml", ex.build_cvat(tags, tags=True), fps=30) == [
        (2, 4, "targeting", None),
        (4, 6.033, "driving", None),
    ]


JOBS = (
    "<segments><segment><start>0</start></segment><segment><start>{}</start></segment></segments>"
)


@pytest.mark.parametrize(
    ("meta", "second", "expected"),
    [
        ("<overlap>5</overlap>", (295, "driving"), [(8, 12)]),
        ("<overlap>5</overlap>" + JOBS.format(295), (297, "driving"), [(8, 12)]),
        ("<overlap>0</overlap>" + JOBS.format(300), (300, "driving"), [(8, 12)]),
        ("<overlap>5</overlap>", (297, "withdrawal"), [(8, 9.9), (9.9, 12)]),
        ("<overlap>5</overlap>", (300, "driving"), [(8, 10), (10, 12)]),
    ],
    ids=range(5),
)
def test_cvat_tracks_are_joined_across_jobs(tmp_path, video, meta, second, expected):
    tracks = [(240, 300, "driving", None), (second[0], 360, second[1], None)]
    files = {"labels/x.xml": ex.build_cvat(tracks, frame_count=600, meta=meta)}
    rows = simplify_rows(load_recording(tmp_path, video, files).timeline)
    assert [row[:2] for row in rows] == expected


def test_a_cvat_job_with_fewer_frames_than_the_video_needs_a_rate(read_rows, video):
    tracks = [(60, 120, "targeting", None), (120, 270, "driving", None)]
    content = ex.build_cvat(tracks, frame_count=300).replace("task>", "job>")
    with pytest.raises(InputError, match="State the rate"):
        read_rows("x.xml", content, video=video)
    assert [r[:2] for r in read_rows("x.xml", content, video=video, fps=15)] == [(4, 8), (8, 18)]
    with pytest.raises(InputError, match=r"lasts 0:21\.4 at 14 fps"):
        read_rows("x.xml", content, video=video, fps=14)


def build_task(*results, video=VIDEO):
    return {"data": {"video": video}, "annotations": [{"completed_by": 1, "result": results}]}


def build_csv_export(regions, separator=","):
    buffer = io.StringIO()
    header = ["annotation_id", "annotator", "id", "phase", "video"]
    row = [1, 1, 1, json.dumps(regions), f"/data/upload/3/0a1b2c3d-{VIDEO}"]
    csv.writer(buffer, delimiter=separator).writerows([header, row])
    return buffer.getvalue()


AUDIO_REGIONS = [
    {"start": 2, "end": 4.5, "labels": ["targeting"]},
    {"start": 4.5, "end": 9.0, "labels": ["driving"]},
]
AUDIO_TASK = build_task(
    *({"type": "labels", "value": value, "original_length": 20} for value in AUDIO_REGIONS)
)
TIMELINE = {"ranges": [{"start": 49, "end": 96}], "timelinelabels": ["driving"]}
RANGE = {"type": "timelinelabels", "value": TIMELINE}
BOX = {"type": "videorectangle", "value": {"framesCount": 480, "duration": 20.0, "sequence": []}}
DRIVING = [(2, 4, "driving", None)]


@pytest.mark.parametrize(
    "content",
    [[AUDIO_TASK], [{"video": VIDEO, "phase": AUDIO_REGIONS}], build_csv_export(AUDIO_REGIONS)],
    ids=["JSON", "JSON-MIN", "CSV"],
)
def test_label_studio_labels_in_seconds(read_rows, content):
    assert read_rows("export", content) == [(2, 4.5, "targeting", None), (4.5, 9, "driving", None)]


def test_label_studio_duration_reveals_a_trimmed_copy(read_rows, tmp_path):
    with pytest.raises(InputError, match="trimmed"):
        read_rows("x.json", [AUDIO_TASK], video=write_video(tmp_path / VIDEO, duration_s=12))


def test_an_export_with_no_readable_labels_is_named(read_rows, tmp_path):
    with pytest.raises(InputError, match="videorectangle were not read"):
        read_rows("boxes.json", [build_task(BOX)])
    study = load_study(ex.create_study(tmp_path, {"labels/empty.json": [build_task()]}))
    assert any("empty.json: No labels were read" in str(warning) for warning in study.warnings)


def test_label_studio_rate_is_measured_from_any_task(read_rows, caplog):
    tasks = [build_task(RANGE, BOX), build_task(RANGE, video="other.mp4")]
    assert read_rows("x.json", tasks) == read_rows("x.json", tasks, fps=30) == DRIVING * 2
    assert "frame count and duration give 24 fps, and 30 was stated" in caplog.text


@pytest.mark.parametrize("separator", [",", "\t"])
def test_label_studio_csv_with_a_long_cell(read_rows, separator):
    content = build_csv_export([TIMELINE | {"note": "x" * 200_000}], separator)
    assert read_rows("x.csv", content, fps=24) == DRIVING


def test_label_studio_rate_under_one_is_the_duration_of_a_frame(read_rows):
    task = ex.build_label_studio(fps=None)
    assert read_rows("x.json", [ex.build_label_studio(fps=0.1)]) == EXPECTED
    assert read_rows("x.json", [task], fps=0.1) == EXPECTED
    task["project"] = {"label_config": '<Video value="$video" frameRate="0.1"/>'}
    assert read_rows("x.json", [task]) == EXPECTED


def test_label_studio_warns_of_a_video_that_starts_late(read_rows, tmp_path, caplog):
    video = write_video(tmp_path / "S01_backhand_1.mkv", times_ms=range(2000, 7000, 100))
    assert read_rows("x.json", [ex.build_label_studio()], video=video) == EXPECTED
    assert "start at 2.0 s" in caplog.text


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_export_is_read(read_rows, tmp_path, suffix, module):
    data = module.compress(json.dumps(ex.build_boris_project()).encode())
    study = load_study(ex.create_study(tmp_path, {f"labels/project.boris.{suffix}": data}))
    assert simplify_rows(study.recordings[0].timeline) == EXPECTED
    with pytest.raises(InputError, match="compressed file is damaged"):
        read_rows(f"x.boris.{suffix}", data[:-20])


@pytest.mark.parametrize("attributes", [[], [{"name": "Step", "answers": []}]])
def test_encord_frames_with_no_answer_are_unlabelled(tmp_path, caplog, attributes):
    row = ex.build_encord(substitches=[(60, 120, "driving", None)], fps=30, duration_s=20)
    row["classification_answers"]["a"] = {"range": [[30, 89]], "classifications": attributes}
    rows = labels(write_example(tmp_path / "x.json", row))
    assert [(r.start_s, r.end_s, r.phase) for r in rows] == [
        (1, 2, "unlabelled"),
        (2, 4, "driving"),
    ]
    assert "from frame 30, have a classification with no answer" in caplog.text


def test_boris_creation_date_is_subtracted_or_reported(read_rows):
    project, created_s = ex.build_boris_project(), 1_750_000_000
    observation = project["observations"]["one"]
    observation["file"]["1"].insert(0, "first.mp4")
    observation["media_creation_date_as_offset"] = True
    observation["media_info"]["length"]["first.mp4"] = 7
    observation["media_info"]["media_creation_time"] = {"first.mp4": 1.7e9, VIDEO: created_s}
    for event in observation["events"]:
        event[0] += created_s + 7
    assert read_rows("x.boris", project) == EXPECTED
    export = ex.build_boris_table([(1.75e10, 1.75e10 + 10, "driving", None)])
    with pytest.raises(InputError, match=r"creation date.*\.boris project"):
        read_rows("x.csv", export)


def test_boris_offset_is_measured_from_frame_indices(read_rows):
    content = (
        "Observation id,FPS,Behavior,Behavior type,Time,Media file name,Image index\n"
        "one,30,driving,START,5,a.mp4,60\none,30,driving,STOP,7,a.mp4,120\n"
    )
    assert read_rows("x.csv", content) == DRIVING


def test_boris_score_among_several_modifiers(tmp_path, video):
    project = ex.build_boris_project([(10, 20, "driving", "non-ideal,regrasp")])
    project["observations"]["one"]["media_info"]["length"][VIDEO] = 20
    recording = load_recording(tmp_path, video, {"labels/x.boris": project})
    assert simplify_rows(recording.timeline) == [(1, 2, "driving", "non-ideal")]


@pytest.mark.parametrize(
    ("path", "observation", "variable", "raters", "expected"),
    [
        ("{video}", "obs {video}", "", ["AB"], {"observer"}),
        ("{video}{rater}", "{video} {rater}", "", ["AB", "CD"], {"AB", "CD"}),
        ("{rater}/{video}", "{video}{rater}", "", ["AB", "CD"], {"AB", "CD"}),
        ("{video}{rater}", "{video}{rater}", "Observer", ["AB", "CD"], {"AB", "CD"}),
    ],
    ids=["one rater", "by observation", "by directory", "by variable"],
)
def test_boris_observations_are_not_raters(tmp_path, path, observation, variable, raters, expected):
    files = {}
    for names in ({"video": v, "rater": r} for v in ("S1", "S2", "S3") for r in raters):
        files[f"labels/{path.format(**names)}.csv"] = (
            f"Observation id,{variable},Media file name,Behavior,Start (s),Stop (s)\n"
            f"{observation.format(**names)},{names['rater']},{names['video']}.mp4,driving,1,2\n"
        )
    roster = "video,surgeon\nS1.mp4,S1\nS2.mp4,S2\nS3.mp4,S3\n"
    study = load_study(ex.create_study(tmp_path, files, roster=roster))
    assert [set(recording.raters) for recording in study.recordings] == [expected] * 3


@pytest.mark.parametrize(
    "rows",
    [
        ",s,s,,\na,2,4,driving,\n",
        ",-,-,,\na,2,4,driving,\n",
        "file name,(seconds),(seconds),step,ideal/non-ideal\na,2,4,driving,\n",
        ",[ms],[ms],,\na,2000,4000,driving,\n",
        "a,2,4,driving,\nTotal,2,4,,\n",
        "a,2,4,driving,\n,,,Grand total:,1\n",
    ],
)
def test_units_and_total_rows(read_rows, rows):
    assert read_rows("x.csv", HEADER + rows) == DRIVING


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (",frames,frames,,\na,60,120,driving,\n", r'cell B2\): "frames" is not a supported unit'),
        ("a,01:23:00,01:30:00,driving,\n", "takes a typed 1:23 for hours and minutes"),
        ("a,1750000000,1750000004,driving,\n", "more than a day into the video"),
    ],
)
def test_times_in_another_unit_are_refused(read_rows, rows, message):
    with pytest.raises(InputError, match=message):
        read_rows("x.csv", HEADER + rows)


def test_spacing_and_case_do_not_make_two_raters(tmp_path):
    names = ["Dr Ng", "Dr\xa0Ng", "dr  ng\u200b"]
    rows = "".join(f"a,{2 * i},{2 * i + 1},driving,{name}\n" for i, name in enumerate(names))
    file = write_example(tmp_path / "x.csv", "video,start_s,end_s,phase,rater\n" + rows)
    assert {row.rater for row in labels(file)} == {"Dr Ng"}
