import datetime
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substitch import InputError
from substitch.core.crop import Crop
from substitch.core.timeline import Segment, Vocabulary
from substitch.study.load import load_study
from tests import label_examples as ex
from tests.label_examples import (
    EXPECTED,
    SUBSTITCHES,
    VIDEO,
    create_study,
    simplify_rows,
    write_example,
    write_video,
)


def collect_problems(directory):
    with pytest.raises(InputError) as caught:
        load_study(directory)
    return [str(problem) for problem in caught.value.problems]


def format_warnings(study):
    return "\n".join(map(str, study.warnings))


@pytest.mark.parametrize("name", ex.EXPORTS)
def test_every_export_format_loads_from_the_labels_directory(tmp_path, name):
    study = load_study(create_study(tmp_path, {f"labels/{name}": ex.EXPORTS[name]}))
    assert simplify_rows(study.recordings[0].timeline) == EXPECTED
    assert study.inputs.keys() == {"recordings.csv", f"labels/{name}"}


def test_gaps_are_background_and_the_far_ends_unlabelled(tmp_path):
    create_study(tmp_path, {"labels.csv": ex.build_table([(120, 130, "driving", None)])})
    write_video(tmp_path / VIDEO, duration_s=30)
    timeline = load_study(tmp_path).recordings[0].timeline
    phases = ["unlabelled", "background", "driving", "background", "unlabelled"]
    assert [(s.end_s, s.phase) for s in timeline] == list(
        zip([2, 12, 13, 23, 30], phases, strict=True)
    )


def test_a_study_can_be_moved_and_is_never_changed(tmp_path):
    create_study(tmp_path / "a", {"labels/x.zip": ex.EXPORTS["download.zip"]})
    inputs = load_study(tmp_path / "a").inputs
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    before = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    assert load_study(moved).inputs == inputs
    assert {path: path.stat().st_mtime_ns for path in moved.rglob("*")} == before


def test_every_problem_is_reported_at_once(tmp_path):
    roster = (
        "video,surgeon,cases\na.mp4,S01,3\nb.mp4,s-1,~50\nc.mp4,S02,5\nd.mp4,S02,500\ne.mp4,S3,\n"
    )
    rows = [
        "1,3,driving,",
        "2,4,targeting,",
        "4,9,driving,",
        "0,1,knot,",
        "x,1,driving,",
        "1,0,driving,",
    ]
    table = ex.build_table([]) + "".join(f"a.mp4,{row}\n" for row in rows) + "z.mp4,0,1,driving,\n"
    create_study(tmp_path, {"labels.csv": table, "study.toml": "phasess = []"}, roster=roster)
    (tmp_path / "b.mp4").unlink()
    write_example(tmp_path / "c.mp4", "not a video")
    shutil.copy(tmp_path / "a.mp4", tmp_path / "e.mp4")
    expected = [
        "study.toml, phasess: There is no such setting. Did you mean phases?",
        'row 3, cases (cell C3): "~50" is not an exact count',
        '"s-1" and "S01" are similar names',
        '"S02" has two levels: trainee (row 4) and proficient (row 5)',
        '"b.mp4": There is no such video',
        '"c.mp4": The file is unreadable',
        '"e.mp4" is a duplicate of "a.mp4" (row 2)',
        'row 6, start_s (cell B6): "x" is not a time',
        'row 5: "knot" is not a known phase',
        'row 4: In "a.mp4", "driving" from 0:04.0 to 0:09.0 runs past the end',
        'row 7: In "a.mp4", "driving" from 0:01.0 to 0:00.0 does not end after it starts',
        '"targeting" from 0:02.0 to 0:04.0 overlaps "driving" from 0:01.0 to 0:03.0 (row 2)',
        'row 8: There are labels for "z.mp4"',
    ]
    actual = collect_problems(tmp_path)
    assert [text for text in expected if not any(text in problem for problem in actual)] == []
    assert len(actual) == len(expected)


def test_an_overlap_of_one_frame_is_resolved(tmp_path):
    table = ex.build_table([]) + f"{VIDEO},1,2.033,driving,\n{VIDEO},2,5.1,withdrawal,\n"
    timeline = load_study(create_study(tmp_path, {"labels.csv": table})).recordings[0].timeline
    assert simplify_rows(timeline) == [(1, 2, "driving", None), (2, 5, "withdrawal", None)]


def test_the_suggested_mapping_line_fixes_an_unknown_name(tmp_path):
    substitches = [(0, 10, 'Drivng "in"', "Good"), (10, 20, "withdrawal", "Ideal")]
    create_study(tmp_path, {"labels/x.json": ex.build_encord(substitches=substitches)})
    lines = {
        p.split("under ")[1].replace(", add a line such as ", "\n")
        for p in collect_problems(tmp_path)
    }
    write_example(tmp_path / "study.toml", "\n".join(lines))
    assert simplify_rows(load_study(tmp_path).recordings[0].timeline)[0] == (
        0,
        1,
        "driving",
        "ideal",
    )


def test_an_export_with_only_unknown_names_is_an_error(tmp_path):
    create_study(
        tmp_path, {"labels/x.eaf": ex.build_elan({("Moves", ""): [(0, 10, "Stich", None)]})}
    )
    assert '"Stich" is not a known phase' in collect_problems(tmp_path)[0]


def test_every_config_table_is_applied(tmp_path):
    settings = """
        phases = ["Pierce", "Needle Withdrawal"]
        stitch_phase = "pierce"
        simulated = true
        labels = "elsewhere/x.json"
        [phase_names]
        driving = "Pierce"
        positioning = "background"
        targeting = "ignore"
        [video_names]
        "copy.mp4" = "S01_backhand_1.mp4"
        [fps]
        "*.json" = 25
        "elsewhere/x.json" = 10
        [crop]
        eye = "Right"
        cut_left = "10%"
        cut_bottom = "8px"
        [advice]
        withdrawal = "Follow the curve."
    """
    export = [ex.build_label_studio(link="copy.mp4", fps=None)]
    study = load_study(create_study(tmp_path, {"study.toml": settings, "elsewhere/x.json": export}))
    assert study.vocabulary == Vocabulary(("Pierce", "Needle Withdrawal"), "Pierce")
    assert simplify_rows(study.recordings[0].timeline) == [
        (2, 3, "Pierce", "non-ideal"),
        (3.5, 4, "Needle Withdrawal", None),
    ]
    assert study.crop == study.recordings[0].video.crop == Crop(0.55, 0, 1, 0.75)
    assert (study.advice, study.simulated) == ({"Needle Withdrawal": "Follow the curve."}, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("phases = [", "not valid TOML"),
        ('phases = ["a", "b"]', 'stitch_phase = "a"'),
        ('phases = ["driving", "Background"]', "reserved"),
        ('phases = ["driving", "Needle driving"]', "listed twice"),
        ('[advice]\nknot = "x"', "not one of the phases"),
        ("[advice]\nsimulated = true", "move it above the first"),
        ("[crop]\ncut_top = 8", "with its unit"),
        ('[crop]\ncut_top = "60%"\ncut_bottom = "60%"', "almost nothing"),
        ("fps = 0", "Write a frame rate"),
        ('tiers = ["Stepp"]', 'a tier named "Stepp"'),
        ("format_version = 2", "newer Substitch"),
    ],
)
def test_invalid_config_is_reported(tmp_path, settings, message):
    create_study(tmp_path, {"study.toml": settings, "labels/x.json": ex.build_encord()})
    assert message in collect_problems(tmp_path)[0]


def test_a_roster_from_excel_on_windows(tmp_path):
    rows = [
        ["Roster"],
        ["File name", "Surgeon ID", "Task", "Robotic cases", "Level", "GEARS", "Date"],
        ["C:\\lab\\Videos\\A.MP4", "007", "Backhand", 50, None, 21.5, datetime.date(2026, 3, 4)],
        ["videos\\b.mp4", 12, None, 49, None, "n/a", None],
        ["c", "S3", None, 200, "Trainee", None, None],
    ]
    for name in "abc":
        write_video(tmp_path / f"videos/{name}.mp4")
    write_example(tmp_path / "Recordings.xlsx", ex.build_workbook(rows))
    actual = load_study(tmp_path).recordings
    assert [(r.video.path.name, r.surgeon, r.task, r.level, r.rating, r.date) for r in actual] == [
        ("a.mp4", "007", "backhand", "proficient", 21.5, datetime.date(2026, 3, 4)),
        ("b.mp4", "12", None, "trainee", None, None),
        ("c.mp4", "S3", None, "trainee", None, None),
    ]


@pytest.mark.parametrize(
    ("first", "second", "allowed"),
    [
        ("45,,", "55,,", True),
        ("5,,2024-01-01", "300,,2026-01-01", True),
        (",trainee,2024-01-01", ",proficient,2026-01-01", True),
        ("45,,2026-01-01", "55,,2024-01-01", False),
        (",trainee,", ",proficient,", False),
    ],
)
def test_a_surgeon_may_become_proficient_but_not_have_two_levels(tmp_path, first, second, allowed):
    create_study(
        tmp_path, roster=f"video,surgeon,cases,level,date\na.mp4,S,{first}\nb.mp4,S,{second}\n"
    )
    if allowed:
        assert [r.level for r in load_study(tmp_path).recordings] == ["trainee", "proficient"]
    else:
        assert "two levels" in collect_problems(tmp_path)[0]


def test_warnings_do_not_stop_a_study(tmp_path):
    roster = "video,surgeon,level\n" + "".join(
        f"{n}.mp4,S{n},{'trainee' if n < 3 else 'proficient'}\n" for n in range(5)
    )
    table = ex.build_table(video="0.mp4") + "1.mp4,0,1,withdrawal,ideal\n"
    create_study(tmp_path, {"labels.csv": table}, roster=roster)
    assert "is confounded" not in format_warnings(load_study(tmp_path))
    for n in range(3):
        write_video(tmp_path / f"{n}.mp4", size=(16, 16), fps=20)
    text = format_warnings(load_study(tmp_path))
    assert "0.mp4: There is no score for withdrawal at 0:03.5" in text
    assert 'no labels for 3 videos: "2.mp4"' in text
    assert "proficient has too few surgeons (2)" in text and "trainee has too few" not in text
    assert "resolution is confounded" in text and "frame rate is confounded" in text


def test_labels_for_other_videos_matter_only_while_some_recording_has_none(tmp_path):
    create_study(tmp_path, {"labels/x.json": ex.build_encord(video="other.mp4")})
    assert "not among the recordings" in collect_problems(tmp_path)[0]
    write_example(tmp_path / "labels.csv", ex.build_table())
    assert "not among the recordings" in format_warnings(load_study(tmp_path))


def test_a_file_name_that_matches_two_recordings_is_refused(tmp_path):
    create_study(
        tmp_path,
        {"labels.csv": ex.build_table()},
        roster=f"video,surgeon\na/{VIDEO},A\nb/{VIDEO},B\n",
    )
    assert "could be for" in collect_problems(tmp_path)[0]


def test_an_empty_study_loads_only_when_allowed(tmp_path):
    assert load_study(tmp_path, allow_empty=True).recordings == ()
    assert "substitch init" in collect_problems(tmp_path)[0]


def test_a_missing_frame_rate_is_reported_once_for_each_file(tmp_path):
    tasks = [ex.build_label_studio(SUBSTITCHES, link=name, fps=None) for name in ("a.mp4", "b.mp4")]
    create_study(tmp_path, {"labels/x.json": tasks}, roster="video,surgeon\na.mp4,A\nb.mp4,B\n")
    (problem,) = collect_problems(tmp_path)
    assert 'under [fps], with a line "x.json" = RATE' in problem


VALID_FILES = {
    "recordings.csv": f"video,surgeon,cases,rating,date\n{VIDEO},S01,12,1.5,2026-03-04\n",
    "study.toml": 'phases = ["driving"]\nfps = 10\nlabels = []\n[crop]\ncut_top = "8px"\n',
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_damaged_files_give_a_study_or_a_message(tmp_path, name):
    create_study(tmp_path, VALID_FILES)

    @given(st.integers(0, len(VALID_FILES[name])), st.integers(0, 6), st.text(max_size=4))
    def check_mutation(offset, deleted_count, inserted):
        write_example(
            tmp_path / name,
            VALID_FILES[name][:offset] + inserted + VALID_FILES[name][offset + deleted_count :],
        )
        try:
            assert load_study(tmp_path).recordings[0].timeline == (Segment(0, 5, "unlabelled"),)
        except InputError as error:
            assert all(problem.file and problem.remedy for problem in error.problems)

    check_mutation()
