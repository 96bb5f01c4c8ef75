"""Rosters, directory layouts and study.toml as people really write them."""

import datetime

import pytest

from substitch import InputError, init, labels
from substitch.study.config import read_config
from substitch.study.roster import read_roster
from tests import label_examples as ex
from tests.label_examples import write_example


def propose_entries(directory, roster, *videos):
    for name in videos:
        write_example(directory / name, b"")
    write_example(directory / "roster.csv", roster)
    init(directory)
    return {entry.name: entry for entry in read_roster(directory / "recordings.csv").entries}


@pytest.mark.parametrize(
    "roster",
    [
        "Resident,Cases\nS1,3\n",
        "Trainee\nS1\n",
        "Dry lab\nFellow ID,Fellow name\nS1,A\n",
        "ID,Level\nS1,trainee\nS2,trainee\n",
        "Name,Trainee,Cases\nS1,yes,3\n",
        "Participant,Resident\nS1,A\n",
    ],
)
def test_init_finds_the_column_of_surgeons(tmp_path, roster):
    assert propose_entries(tmp_path, roster, "S1_1.mp4")["S1_1.mp4"].surgeon == "S1"


def test_init_proposes_dates_from_paths(tmp_path):
    dated = ["2026-10-01/7.mp4", "2026/10/01/7.mp4", "7_20261001_1.mp4", "1 Oct 2026/7.mp4"]
    dated.append("2026_10_01_7.mp4")
    undated = ["01-10-2026/7.mp4", "2026-13-45/7.mp4", "2026-10-01/7 2026-10-02.mp4"]
    entries = propose_entries(tmp_path, "Resident\n1\n7\n", *dated, *undated)
    assert {entry.surgeon for entry in entries.values()} == {"7"}
    assert {entries[name].date for name in dated} == {datetime.date(2026, 10, 1)}
    assert {entries[name].date for name in undated} == {None}


def test_init_never_takes_one_person_for_another(tmp_path):
    names = ["Hùng", "Hưng", "A+", "A-", "Li", "Li Na", "Na Li", "S01", "S1", "Mr Ng", "Mrs Ng"]
    roster = "\n".join(["surgeon", *names, "Tùng", "B+", "C-"])
    strangers = ["Tưng", "B-", "C+"]
    entries = propose_entries(tmp_path, roster, *(f"{name}_x.mp4" for name in names + strangers))
    assert [entries[f"{name}_x.mp4"].surgeon for name in names + strangers] == [*names, "", "", ""]


def test_roster_with_a_units_row_a_date_serial_and_a_total(tmp_path):
    content = "video,Resident,cases,date\n,,count,yyyy-mm-dd\na.mp4,Sum,3,45720\nTotal,,3,\n"
    roster = read_roster(write_example(tmp_path / "recordings.csv", content))
    (entry,) = roster.entries
    assert (entry.surgeon, entry.date) == ("Sum", datetime.date(2025, 3, 4))
    assert not (roster.problems or entry.problems)


def test_non_breaking_spaces_in_study_toml(tmp_path):
    content = 'fps\xa0=\u202f15\n[advice]\n\xa0driving\xa0= "5\xa0mm"\xa0# note\n'
    settings = read_config(write_example(tmp_path / "study.toml", content))
    assert (settings.get_frame_rate("x.xml"), settings.advice) == (15, {"driving": "5\xa0mm"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            f"phases = {[f'p{i}' for i in range(101)]}",
            "phases has 101 entries, over the limit of 100",
        ),
        (f"raters = ['{'x' * 301}']", "raters has 301 characters, over the limit of 300"),
        ("fps = 2000", "limit of 1,000"),
        ("phases = []", "phases has an empty value"),
        ("#" * 1_000_001, "size is over the limit of 1 MB"),
        ('labels = ["C:\\labels"]', "forward slashes"),
        ("fps = 29,97", "decimal point"),
    ],
    ids=range(7),
)
def test_study_toml_error_names_the_cause(tmp_path, content, message):
    (problem,) = read_config(write_example(tmp_path / "study.toml", content)).problems
    assert message in str(problem)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ex.build_encord(fps=2000), "data_fps is over the limit of 1,000"),
        (ex.build_encord(substitches=[(0, 10**9, "driving", None)]), "limit of 100,000,000"),
    ],
    ids=range(2),
)
def test_export_limit_error_names_the_limit(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        labels(write_example(tmp_path / "x.json", content))
