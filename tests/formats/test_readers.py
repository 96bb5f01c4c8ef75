import base64
import json
from types import SimpleNamespace

import pytest

from substitch import InputError, labels
from substitch.formats import registry
from substitch.formats.label_set import LabelSet, RawAnnotation, TierValue, Timebase
from substitch.formats.tables import TableSchema
from tests import label_examples as ex
from tests.label_examples import EXPECTED, SUBSTITCHES, VIDEO, simplify_rows, write_example


@pytest.fixture
def reader(tmp_path):
    return lambda name, content, **options: labels(
        write_example(tmp_path / name, content), **options
    )


@pytest.mark.parametrize("name", ex.EXPORTS)
def test_every_format_gives_the_same_timeline(reader, name):
    rows = reader(name, ex.EXPORTS[name], fps=10)
    assert simplify_rows(rows) == EXPECTED
    assert {row.video for row in rows} == {VIDEO}


def build_label_set(file, start, end, phase):
    annotation = RawAnnotation(start, end, (TierValue("step", phase),), "item 1")
    return LabelSet(file, VIDEO, timebase=Timebase("ticks", 10), annotations=[annotation])


def test_a_registered_document_reader_is_used(reader, monkeypatch):
    module = SimpleNamespace(
        is_supported=lambda document: "interval" in document,
        read_labels=lambda document, file: [build_label_set(file, *document["interval"])],
    )
    monkeypatch.setattr(registry, "JSON_READERS", (*registry.JSON_READERS, module))
    rows = reader("x.json", {"interval": [10, 20, "Driving (ideal)"]})
    assert simplify_rows(rows) == [(1, 2, "driving", "ideal")]


def test_a_registered_table_reader_is_used(reader, monkeypatch):
    module = SimpleNamespace(
        SCHEMAS=[TableSchema({"tick": (), "step": ()}, ("tick", "step"))],
        read_table=lambda table, _get_duration: [
            build_label_set(table.file, 0, int(row["tick"]), row["step"]) for row in table.rows
        ],
    )
    monkeypatch.setattr(registry, "TABLE_READERS", (*registry.TABLE_READERS, module))
    assert simplify_rows(reader("x.csv", "tick,step\n20,Driving\n")) == [(0, 2, "driving", None)]


def test_encord_branches_are_raters_and_addresses_are_redacted(reader):
    rows = reader(
        "x.json",
        [ex.build_encord(), ex.build_encord(substitches=SUBSTITCHES[:1], branch="a.b@example.org")],
    )
    assert [row.rater == "main" for row in rows] == [True] * 4 + [False]
    assert "example.org" not in repr(rows)
    assert "bucket" not in repr(reader("y.json", ex.build_encord(video="s3://bucket/a.mp4?key=1")))


def test_encord_does_not_merge_adjacent_instances_and_splits_disjoint_ranges(reader):
    row = ex.build_encord(substitches=[(0, 10, "driving", "Ideal"), (10, 20, "driving", "Ideal")])
    row["classification_answers"]["c1"]["range"] += [[20, 24], [30, 39]]
    assert [(r.start_s, r.end_s) for r in reader("x.json", row)] == [(0, 1), (1, 2.5), (3, 4)]


def test_encord_skips_unreferenced_answers_and_deleted_rows(reader, caplog):
    row = ex.build_encord("frames")
    row["classification_answers"]["whole"] = row["classification_answers"]["c0"]
    row["data_units"]["u"]["labels"]["2"] = {"classifications": [{"classificationHash": "lost"}]}
    assert (
        simplify_rows(reader("x.json", [row, {**ex.build_encord(), "data_type": "deleted"}]))
        == EXPECTED
    )
    assert "from frame 2, have a classification with no answer" in caplog.text


def test_encord_object_takes_its_frames_from_where_it_is_drawn(reader):
    row = ex.build_encord(substitches=[])
    frame_object = {"objectHash": "o", "name": "Needle driving"}
    row["data_units"]["u"]["labels"] = {
        str(frame): {"objects": [{**frame_object, "isDeleted": frame == 11}]}
        for frame in (9, 10, 8, 11)
    }
    score = {"name": "How", "answers": [{"name": "Non-ideal"}]}
    row["object_answers"] = {"o": {"classifications": [score]}}
    assert simplify_rows(reader("x.json", row)) == [(0.8, 1.1, "driving", "non-ideal")]


def test_encord_group_reads_videos_from_spaces(reader):
    row = ex.build_encord()
    for answer in row["classification_answers"].values():
        answer["spaces"] = {"left": {"range": answer.pop("range")}}
    space = {"space_type": "video", "data_fps": 10, "child_info": {"file_name": "left.mp4"}}
    rows = reader(
        "x.json", {**row, "data_type": "group", "spaces": {"left": space, "right": space}}
    )
    assert (simplify_rows(rows), rows[0].video) == (EXPECTED, "left.mp4")


def test_questions_named_after_unknown_phases_are_not_dropped(reader):
    substitches = [(0, 10, "Needle driving", "Ideal"), (10, 20, "Knot", "Non-ideal")]
    assert [r.phase for r in reader("x.json", ex.build_encord("questions", substitches))] == [
        "driving",
        "Knot",
    ]


def build_row_with_separate_scores(*scores):
    row = ex.build_encord(substitches=[(0, 20, "driving", None), (20, 40, "withdrawal", None)])
    for n, (first, last, score) in enumerate(scores):
        attributes = [{"name": "How", "answers": [{"name": score}]}]
        row["classification_answers"][f"s{n}"] = {
            "classifications": attributes,
            "range": [[first, last]],
        }
    return row


def test_a_phase_takes_the_score_it_overlaps_most_and_the_conflict_is_reported(reader, caplog):
    rows = reader("x.json", build_row_with_separate_scores((0, 6, "Ideal"), (7, 39, "Non-ideal")))
    assert [row.score for row in rows] == ["non-ideal", "non-ideal"]
    assert caplog.text.count("scored both ideal and non-ideal") == 1


def test_a_small_overlap_does_not_score_the_next_phase(reader):
    assert [
        r.score for r in reader("x.json", build_row_with_separate_scores((0, 21, "Ideal")))
    ] == ["ideal", None]


@pytest.mark.parametrize(
    "text", ["Driving - Non-ideal", "non_ideal driving", "Driving (not ideal)"]
)
def test_a_score_may_be_part_of_the_label(reader, text):
    task = ex.build_label_studio([(0, 10, text, None)])
    assert simplify_rows(reader("x.json", [task])) == [(0, 1, "driving", "non-ideal")]


def test_label_studio_reads_choices_and_skips_what_is_not_ground_truth(reader):
    task = ex.build_label_studio([(0, 10, "driving", None)])
    submitted = task["annotations"][0]
    submitted["result"].append({"id": "steps0", "type": "choices", "value": {"choices": ["Ideal"]}})
    other = ex.build_label_studio()["annotations"][0]
    task["annotations"].append({**other, "was_cancelled": True})
    task["predictions"] = task["drafts"] = [other]
    assert simplify_rows(reader("x.json", [task])) == [(0, 1, "driving", "ideal")]


def test_label_studio_json_min(reader):
    region = {"ranges": [{"start": 31, "end": 60}], "timelinelabels": ["Driving"]}
    rows = reader("x.json", [{"clip": "/data/a.mp4", "steps": [region]}], fps=30)
    assert (simplify_rows(rows), rows[0].video) == ([(1, 2, "driving", None)], "a.mp4")


@pytest.mark.parametrize(
    "link",
    [
        "/data/local-files/?d=lab/my%20video.mp4",
        "https://store.example.org/lab/my%20video.mp4?signature=secret",
        "/tasks/1/resolve/?fileuri=" + base64.urlsafe_b64encode(b"s3://b/my video.mp4").decode(),
    ],
)
def test_label_studio_links_give_the_file_name(reader, link):
    assert reader("x.json", [ex.build_label_studio(link=link)])[0].video == "my video.mp4"


@pytest.mark.parametrize(
    ("tag", "fps"), [("", 24), ('frameRate="20"', 20), ('frameRate="$fps"', 10)]
)
def test_label_studio_takes_its_rate_from_the_configuration(reader, tag, fps):
    task = ex.build_label_studio()
    project = {"label_config": f'<View><Video name="v" value="$video" {tag}/></View>'}
    webhook = {"annotation": task.pop("annotations")[0], "task": task, "project": project}
    assert reader("x.json", webhook)[0].start_s == 10 / fps


def build_cvat_with_tracks(tracks, meta=""):
    return ex.build_cvat([], meta=meta).replace("</annotations>", f"{tracks}</annotations>")


def build_box(frame, outside=0, **attributes):
    children = "".join(f'<attribute name="{k}">{v}</attribute>' for k, v in attributes.items())
    return f'<box frame="{frame}" outside="{outside}">{children}</box>'


def test_cvat_track_splits_where_its_score_changes_and_may_reappear(reader):
    shapes = [build_box(0, how="ideal", hand="L"), build_box(2, how="ideal", hand="R")]
    shapes += [
        build_box(5, how="non-ideal"),
        build_box(8, 1, how="ideal"),
        build_box(20, how="ideal"),
    ]
    rows = reader(
        "x.xml", build_cvat_with_tracks(f'<track label="driving">{"".join(shapes)}</track>'), fps=10
    )
    expected = [(0, 0.5, "ideal"), (0.5, 0.8, "non-ideal"), (2, 2.1, "ideal")]
    assert [(r.start_s, r.end_s, r.score) for r in rows] == expected


def test_cvat_merges_untracked_shapes_across_a_frame_step(reader):
    tracks = "".join(
        f'<track label="driving">{build_box(f)}{build_box(f + 3, 1)}</track>' for f in (3, 6, 9)
    )
    rows = reader(
        "x.xml", build_cvat_with_tracks(tracks, "<frame_filter>step=3</frame_filter>"), fps=10
    )
    assert simplify_rows(rows) == [(0.3, 1.2, "driving", None)]


def test_cvat_warns_of_a_default_that_is_a_score(reader, caplog):
    default = "<attribute><name>score</name><default_value>Ideal</default_value></attribute>"
    meta = f"<labels><label><attributes>{default}</attributes></label></labels>"
    reader("x.xml", ex.build_cvat(meta=meta), fps=10)
    assert "nobody scored looks scored" in caplog.text


def test_elan_annotators_are_raters_and_a_tier_can_be_chosen(reader):
    document = ex.build_elan({("A", "R1"): SUBSTITCHES, ("B", "R2"): SUBSTITCHES[:2]})
    assert [row.rater for row in reader("x.eaf", document)] == ["R1"] * 4 + ["R2"] * 2
    assert simplify_rows(reader("x.eaf", document, tier="b")) == EXPECTED[:2]


def test_boris_splits_a_state_that_crosses_from_one_video_to_the_next(reader):
    rows = reader("x.csv", ex.build_boris_table([(-10, 10, "driving", "ideal")], preceding_s=8))
    assert [(r.video, r.start_s, r.end_s) for r in rows] == [("first.mp4", 7, 8), (VIDEO, 0, 1)]


BORIS_7 = (
    "Observation id\tMedia file\tTotal length\tBehavior\tBehavior type\tStart (s)\tStop (s)\n"
    "one\ta.mp4\t13\tdriving\tSTATE\t1\t2\none\tb.mp4\t13\tdriving\tSTATE\t9\t10\n"
)


def test_boris_7_reads_a_later_video_only_if_a_duration_is_known(reader, tmp_path, caplog):
    assert [row.video for row in reader("x.tsv", BORIS_7)] == ["a.mp4"]
    assert '"b.mp4" cannot be used' in caplog.text
    rows = reader("x.tsv", BORIS_7, video=ex.write_video(tmp_path / "b.mp4"))
    assert simplify_rows(rows) == [(1, 2, "driving", None)]


def test_jigsaws_frames_count_from_one(reader):
    assert simplify_rows(reader("T_B001.txt", "1 30 G1 \r\n31 45 G11 \r\n")) == [
        (0, 1, "G1", None),
        (1, 1.5, "G11", None),
    ]


PROJECT = "<annotations><meta><project><tasks><task/><task/></tasks></project></meta></annotations>"
UNPAIRED = "".join(ex.build_boris_table(tabular=True).splitlines(keepends=True)[:-1])
REVERSED_RANGE = json.dumps(ex.build_encord()).replace("[10, 14]", "[14, 10]")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.xml", ex.build_cvat([]), "CVAT for images"),
        ("x.xml", PROJECT, "Export each task by itself"),
        ("x.eaf", ex.build_elan().replace("milliseconds", "PAL-frames"), "only milliseconds"),
        ("x.eaf", ex.build_elan().replace('TIME_VALUE="1000"', ""), "no times of its own"),
        ("x.eaf", ex.build_elan().replace('REF="a0x0"', 'REF="r0x0"'), "refers to itself"),
        ("x.csv", UNPAIRED, 'row 8: "withdrawal" starts at 0:03.5, and never stops'),
        ("x.json", REVERSED_RANGE, "label row 1.*ends before it starts"),
        ("x.json", {"objects": [], "classifications": []}, "ontology"),
        ("x.txt", "1 30 G1\n31 G2\n", "line 2"),
        ("x.csv", "video,start_s,phase\n", "no column named end_s"),
        (
            "x.csv",
            ex.build_table().replace("Non Ideal", "so-so"),
            'row 4: "so-so" is not a known score',
        ),
    ],
    ids=range(11),
)
def test_error_message_names_the_cause(reader, name, content, message):
    with pytest.raises(InputError, match=message):
        reader(name, content, fps=10)
