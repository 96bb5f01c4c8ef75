"""Compares real exports of each tool with their reference values."""

import csv

import pytest

from substitch import import_jigsaws, labels
from substitch.study.load import load_study
from tests.label_examples import simplify_rows, write_video


@pytest.fixture
def reader(outside_data):
    return lambda name, **options: labels(outside_data / "formats" / name, **options)


def get_intervals(rows, fps=1):
    return [(round(r.start_s * fps, 3), round(r.end_s * fps, 3), r.phase) for r in rows]


def test_the_five_encord_layouts_agree(outside_data):
    files = sorted((outside_data / "formats/encord").glob("sdk-*.json"))
    first, *others = map(labels, files)
    assert len(others) == 4
    assert all(simplify_rows(other) == simplify_rows(first) for other in others)
    frame_ranges = [
        (30, 45),
        (45, 53),
        (53, 71),
        (71, 80),
        (90, 105),
        (105, 111),
        (111, 131),
        (131, 150),
    ]
    assert [interval[:2] for interval in get_intervals(first, 30)] == frame_ranges
    assert [r.phase for r in first] == ["positioning", "targeting", "driving", "withdrawal"] * 2
    ideal, non_ideal = "ideal", "non-ideal"
    assert [r.score for r in first] == [
        ideal,
        ideal,
        non_ideal,
        ideal,
        non_ideal,
        ideal,
        non_ideal,
        None,
    ]


def test_encord_vendor_files(reader):
    assert reader("encord/vendor_data_1.json") == reader("encord/vendor_empty_video.json") == []
    rows = reader("encord/vendor_dynamic_attributes_ui.json", tier="dynamic radio")
    assert get_intervals(rows, 25) == [(0, 1, "radio 1"), (1, 2, "radio 2")]


def test_cvat_exports(reader):
    assert get_intervals(reader("cvat/roundtrip_2026_task.xml", fps=1)) == [(5, 21, "test_object")]
    expected = [(10, 13, "II"), (10, 13, "klhg"), (10, 19, "skeleton"), (13, 16, "II")]
    assert sorted(get_intervals(reader("cvat/datumaro_for_video.xml", fps=1))) == expected


def test_label_studio_webhooks(reader):
    rows = reader("label-studio/ml_backend_webhook.json")
    assert get_intervals(rows) == [(0, 0.4, "Car"), (0.16, 0.6, "croquet_ball")]
    rows = reader("label-studio/vidstream_webhook_updated.json")
    assert get_intervals(rows) == [(0.1, 0.6, "Keep"), (1, 2, "Hand movement")]


def test_elan_file_matches_its_tsv_export(reader, outside_data):
    table = (outside_data / "formats/elan/speach_test.eaf.tsv").read_text(encoding="utf-8")
    expected = [
        (r[0], float(r[2]), float(r[3]), r[5].strip())
        for r in csv.reader(table.splitlines(), "excel-tab")
    ]
    rows = reader("elan/speach_test.eaf")
    assert sorted((r.tier, r.start_s, r.end_s, r.phase) for r in rows) == sorted(expected)


def test_boris_exports_match_the_project_file(reader, tmp_path):
    project = reader("boris/test.boris")
    first = get_intervals(row for row in project if row.rater == "observation #1")
    assert (len(first), first[0], first[-1]) == (4, (3.3, 7.75, "s"), (38.425, 46.1, "s"))
    for suffix in ("csv", "tsv"):
        assert get_intervals(reader(f"boris/test_export_events_tabular.{suffix}")) == first
    second = get_intervals(row for row in project if row.rater == "observation #2")
    assert (len(second), second[0], second[3][0]) == (10, (1.8, 8.125, "s"), 47.805)
    second_video = write_video(
        tmp_path / "video_test_25fps_360s.mp4", fps=25, duration_s=359.96, size=(16, 16)
    )
    name = "boris/test_export_aggregated_events_test_full_1.tsv"
    assert get_intervals(reader(name) + reader(name, video=second_video)) == second
    version_8 = get_intervals(reader("boris/simba_v8_tabular_first10.csv"))
    assert (len(version_8), version_8[0], version_8[-1]) == (
        5,
        (5.355, 9.626, "behavior1"),
        (16.55, 17.401, "behavior2"),
    )


@pytest.mark.parametrize("reference", ["gestures", "phases"])
def test_imported_jigsaws_equals_the_reference_study(outside_data, tmp_path, reference):
    import_jigsaws(outside_data / "jigsaws/Suturing", tmp_path, phases=reference == "phases")
    imported, expected = load_study(tmp_path), load_study(outside_data / "jigsaws" / reference)
    assert set(imported.vocabulary.phases) == set(expected.vocabulary.phases)
    assert imported.vocabulary.stitch_phase == expected.vocabulary.stitch_phase
    assert len(imported.recordings) == 39
    for a, b in zip(imported.recordings, expected.recordings, strict=True):
        assert (a.video, a.surgeon, a.task, a.level, a.rating) == (
            b.video,
            b.surgeon,
            b.task,
            b.level,
            b.rating,
        )
        assert [(s.phase, s.score) for s in a.timeline] == [(s.phase, s.score) for s in b.timeline]
        assert [s.end_s for s in a.timeline] == pytest.approx(
            [s.end_s for s in b.timeline], abs=1e-4
        )
