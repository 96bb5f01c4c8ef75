"""init, check, labels and import, through the command line and the Python API."""

import csv
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from substitch import InputError, check, import_jigsaws, init
from substitch.cli.main import build_app
from substitch.study.conversion import convert_export
from substitch.study.jigsaws import convert_task, find_meta_file
from tests import label_examples as ex
from tests.label_examples import EXPECTED, VIDEO, simplify_rows, write_example, write_video


def run_cli(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def read_proposed_columns(directory, *columns):
    rows = csv.DictReader((directory / "recordings.csv").read_text("utf-8-sig").splitlines())
    return [tuple(row[column] for column in columns) for row in rows]


def create_lab_directory(directory, roster, *videos):
    for name in videos:
        write_video(directory / name)
    write_example(directory / "roster.csv", roster)
    return directory


def test_init_turns_a_directory_of_downloads_into_a_valid_study(tmp_path):
    names = [VIDEO, "S01_railroad_1.mp4", "S10 backhand 2.mp4"]
    for name in names:
        write_video(tmp_path / "Videos" / name, fps=20)
    write_example(
        tmp_path / "Encord.zip", ex.build_zip({"x.json": [ex.build_encord(video=n) for n in names]})
    )
    rows = [
        ["Dry lab"],
        ["Participant", "E-mail", "Robotic cases"],
        ["S01", "a@b.org", 120],
        ["S10", "", 3],
    ]
    write_example(tmp_path / "People.xlsx", ex.build_workbook(rows))
    assert "Left for you" not in run_cli("init", tmp_path).stdout
    study = check(tmp_path)
    assert [(r.surgeon, r.task, r.level) for r in study.recordings] == [
        ("S01", "backhand", "proficient"),
        ("S01", "railroad", "proficient"),
        ("S10", "backhand", "trainee"),
    ]
    assert all(simplify_rows(recording.timeline) == EXPECTED for recording in study.recordings)
    summary = run_cli("check", tmp_path).stdout
    assert "2 surgeons: 1 proficient and 1 trainee" in summary
    assert ["driving", "3", "0.1", "0", "3", "0"] in [line.split() for line in summary.splitlines()]


def test_init_leaves_ambiguous_cells_blank_and_reports_them(tmp_path):
    create_lab_directory(
        tmp_path,
        "surgeon,cases\nS1,~50\nS2,3\nS3,4\n",
        "S1_with_S2.mp4",
        "a/S1.mp4",
        "b/S1.mp4",
        "x.mp4",
    )
    write_example(
        tmp_path / "x.json",
        [ex.build_label_studio([(0, 9, "Knot", None)], link="S1.mp4", fps=None)],
    )
    notes = "\n".join(map(str, init(tmp_path).notes))
    assert read_proposed_columns(tmp_path, "surgeon", "cases") == [
        ("", ""),
        ("", ""),
        ("S1", "~50"),
        ("S1", "~50"),
    ]
    for text in (
        'could be "S1" or "S2"',
        '"x.mp4"',
        'for "S3"',
        "cell B2",
        'for "a/S1.mp4" or "b/',
    ):
        assert text in notes
    settings = (tmp_path / "study.toml").read_text()
    assert '# "Knot" = "?"' in settings and '# "x.json" = ?' in settings


def test_init_does_not_match_a_repetition_index_as_a_surgeon_code(tmp_path):
    init(
        create_lab_directory(
            tmp_path, "ID,cases\n1,5\n7,60\n", "007_backhand_1.mp4", "009_backhand_1.mp4"
        )
    )
    assert read_proposed_columns(tmp_path, "surgeon") == [("7",), ("",)]


def test_init_matches_a_roster_by_video_or_by_task(tmp_path):
    roster = "video,surgeon,task,rating\nC:\\x\\A.mp4,S2,,9\n,S1,Backhand,10\n,S1,Railroad,20\n"
    init(create_lab_directory(tmp_path, roster, "S1_railroad.mp4", "v/a.mp4"))
    assert read_proposed_columns(tmp_path, "surgeon", "rating") == [("S1", "20.0"), ("S2", "9.0")]


def test_init_reports_several_rosters_and_never_overwrites(tmp_path):
    create_lab_directory(tmp_path, "surgeon,cases\nS1,5\n", "S1.mp4")
    other = write_example(tmp_path / "old.csv", "surgeon,cases\nS1,70\n")
    assert "could each be the roster" in str(init(tmp_path).notes)
    assert init(tmp_path, roster=other).written == ()
    assert read_proposed_columns(tmp_path, "surgeon") == [("",)]
    (tmp_path / "recordings.csv").unlink()
    init(tmp_path, roster=other)
    assert read_proposed_columns(tmp_path, "cases") == [("70",)]


def test_labels_prints_a_table_that_a_study_reads_and_loads_no_torch(tmp_path):
    export = write_example(tmp_path / "x.json", [ex.build_encord(), ex.build_encord(branch="b")])
    command = [sys.executable, "-X", "importtime", "-m", "substitch", "labels", export]
    process = subprocess.run(command, capture_output=True, check=True)
    assert b"torch" not in process.stderr
    study = check(ex.create_study(tmp_path / "study", {"labels.csv": process.stdout}))
    assert [simplify_rows(timeline) for timeline in study.recordings[0].raters.values()] == [
        EXPECTED
    ] * 2


def write_jigsaws_task(directory, task, lines):
    write_example(
        directory / task / f"meta_file_{task}.txt", f"{task}_B001\t\tI\t13\t\t3\t2\t1\t2\t2\t3\r\n"
    )
    write_example(directory / task / f"transcriptions/{task}_B001.txt", lines)
    for eye in (1, 2):
        write_video(directory / task / f"video/{task}_B001_capture{eye}.avi", fps=30, duration_s=2)


def test_importing_one_of_several_jigsaws_tasks(tmp_path):
    write_jigsaws_task(tmp_path, "Knot_Tying", "4 30 G13 \n31 45 G15 \n")
    write_jigsaws_task(tmp_path, "Needle_Passing", "1 30 G3 \n31 60 G6 \n")
    write_example(
        tmp_path / "errors/e.csv", ",files,label_err1_nor0\n0,/a/Needle_Passing_B001_31_60.avi,1\n"
    )
    with pytest.raises(InputError, match="--task"):
        import_jigsaws(tmp_path, tmp_path / "knots")
    run_cli("import", "jigsaws", tmp_path, "--out", tmp_path / "knots", "--task", "knot tying")
    study = check(tmp_path / "knots")
    (knots,) = study.recordings
    assert [s.phase for s in knots.timeline] == ["unlabelled", "G13", "G15", "unlabelled"]
    assert (knots.surgeon, knots.level, knots.rating) == ("B", "proficient", 13)
    assert (knots.video.path.stem[-8:], study.vocabulary.stitch_phase) == ("capture2", "G15")
    source, errors = tmp_path / "Needle_Passing", tmp_path / "errors"
    passing = check(import_jigsaws(source, tmp_path / "passing", errors=errors)).recordings[0]
    assert simplify_rows(passing.timeline) == [(0, 1, "G3", None), (1, 2, "G6", "non-ideal")]
    with pytest.raises(InputError, match="would change"):
        import_jigsaws(source, tmp_path / "knots")
    assert check(tmp_path / "knots").inputs == study.inputs


def test_convert_task_returns_the_study_files_without_writing_them(tmp_path):
    write_jigsaws_task(tmp_path, "Suturing", "1 30 G3 \n31 60 G1 \n")
    study_directory = tmp_path / "study"
    files = convert_task(find_meta_file(tmp_path, None), None, study_directory, map_phases=True)
    assert files.keys() == {"labels.csv", "study.toml", "recordings.csv"}
    assert "../Suturing/video/Suturing_B001_capture2.avi,B,suturing" in files["recordings.csv"]
    phases = [row["phase"] for row in csv.DictReader(files["labels.csv"].splitlines())]
    assert phases == ["driving", "background"]
    assert not study_directory.exists()


def test_convert_export_keeps_directories_only_for_equal_file_names(tmp_path):
    names = ["a/x.mp4", "b/x.mp4", "c/y.mp4"]
    export = write_example(tmp_path / "x.json", [ex.build_encord(video=name) for name in names])
    rows = convert_export(export, video=None, fps=None, tier=None)
    assert {row.video for row in rows} == {"a/x.mp4", "b/x.mp4", "y.mp4"}
