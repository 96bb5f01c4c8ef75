import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substitch import InputError, labels
from substitch.core.timeline import Segment
from substitch.formats.cells import DateParser, InvalidCellError, NumberParser, parse_count
from substitch.formats.labels_csv import format_labels
from substitch.formats.video_names import VideoIndex
from substitch.formats.webvtt import format_webvtt
from tests.label_examples import build_workbook, simplify_rows, write_example

CANONICAL = "video,start_s,end_s,phase,score\nlab/é.mp4,1.5,83.5,driving,non-ideal\n"
HEADER = ["Video", "Start (s)", "End (s)", "Phase", "Score"]
VARIANTS = {
    "semicolons": "video;start_s;end_s;phase;score\nlab/é.mp4;1,500;83,5;driving;non-ideal\n",
    "separator line": "sep=;\n" + CANONICAL.replace(",", ";"),
    "byte-order mark": CANONICAL.encode("utf-8-sig"),
    "Windows-1252": CANONICAL.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": CANONICAL.replace(",", "\t").encode("utf-16"),
    "title": "[Draft] labels; March,,\n\n" + CANONICAL.replace("\n", "\n,,,,\n"),
    "typed": " VIDEO, Start,End ,Phase,SCORE\nlab\\é.mp4,0:01.5,1:23.5,Needle Driving,Non Ideal",
    "workbook": build_workbook(
        [["Notes"]],
        [
            ["Labels"],
            [],
            HEADER,
            ["lab/é.mp4", 1.5, datetime.time(0, 1, 23, 500_000), "Driving", "Non-ideal"],
        ],
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_variants_give_the_same_rows(tmp_path, variant):
    rows = labels(write_example(tmp_path / "x.csv", VARIANTS[variant]))
    assert (rows[0].video, simplify_rows(rows)) == (
        "lab/é.mp4",
        [(1.5, 83.5, "driving", "non-ideal")],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL.replace("1.5", "1,5"), "row 2: The row has more cells"),
        (CANONICAL.replace("83.5", '"1,234"'), r"cell C2.*is ambiguous"),
        (CANONICAL.replace("1.5", "nan"), r"cell B2.*not a time"),
        (CANONICAL.replace("non-", '"non-') + "a,1,2,driving,\n", "quotation mark is left open"),
        (CANONICAL.replace("score", "phase"), "Columns D and E"),
        (build_workbook([HEADER, ["a", "#REF!", 2, "driving"]]), r"cell B2.*#REF!"),
    ],
    ids=range(6),
)
def test_invalid_table_error_gives_the_location(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        labels(write_example(tmp_path / "x.csv", content))


def test_a_vertically_merged_cell_applies_to_each_row(tmp_path):
    rows = [HEADER, ["a.mp4", 1, 2, "driving"], [None, 2, 3, "withdrawal"]]
    label_rows = labels(write_example(tmp_path / "x.xlsx", build_workbook(rows, merge="A2:A3")))
    assert [row.video for row in label_rows] == ["a.mp4", "a.mp4"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1:02:03", 3723), ("1:23,5", 83.5), ("90:00", 5400), ("1,200.5", 1200.5), ("2.5 s", 2.5)],
)
def test_parse_seconds(text, seconds):
    assert NumberParser([text], is_comma_separated=True).parse_seconds(text) == seconds


def test_counts_are_exact():
    assert [parse_count(text) for text in ("50", "50.0", "1,200", "007")] == [50, 50, 1200, 7]
    for text in ("~50", "50+", "40-60", "-3", "12.5", "1.000"):
        with pytest.raises(InvalidCellError):
            parse_count(text)


@pytest.mark.parametrize(
    "column",
    [
        ["2026-03-04 10:15"],
        ["20260304"],
        ["4.3.2026"],
        ["04/03/2026", "25/03/2026"],
        ["3/4/26", "3/25/26"],
        ["4 March 2026"],
        ["Mar 4, 2026"],
        ["04-Mar-26"],
    ],
)
def test_parse_date(column):
    assert DateParser(column).parse_date(column[0]) == datetime.date(2026, 3, 4)


@pytest.mark.parametrize("column", [["03/04/2026"], ["03/04/2026", "25/03/2026", "03/25/2026"]])
def test_an_ambiguous_date_is_rejected(column):
    with pytest.raises(InvalidCellError, match="is ambiguous"):
        DateParser(column).parse_date(column[0])


@given(st.text("0123456789 .,:/-+eE'TMar\u0663\u00b2", max_size=14))
def test_any_cell_gives_a_value_or_a_message(text):
    parser = NumberParser([text], is_comma_separated=False)
    for parse in (
        parser.parse_number,
        parser.parse_seconds,
        parse_count,
        DateParser([text]).parse_date,
    ):
        try:
            assert isinstance(parse(text), int | float | datetime.date)
        except InvalidCellError as error:
            assert len(error.args) == 2


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-2+3", '+"a",b'])
def test_formula_prefix_is_escaped_and_round_trips(tmp_path, name):
    text = format_labels([(name, Segment(0, 1, name))])
    assert text.splitlines()[1].lstrip('"').startswith("'")
    (row,) = labels(write_example(tmp_path / "x.csv", text))
    assert (row.video, row.phase) == (name, name)


def test_subtitles_escape_markup_and_omit_background():
    timeline = (Segment(0, 1, "background"), Segment(59.9996, 3723.5, "<b>\n\nx", "ideal", 1, 2))
    cue = "00:01:00.000 --> 01:02:03.500\nStitch 2: &lt;b&gt; x (ideal)\n"
    assert format_webvtt(timeline) == f"WEBVTT\n\n{cue}"


def test_video_index_matches_the_longest_path_suffix():
    index = VideoIndex(["day1/a.mp4", "day2/a.mp4", "My Clip.mov"])
    assert index.find_paths("C:/lab/DAY2/A.MP4") == ["day2/a.mp4"]
    assert index.find_paths("My_Clip.mp4") == index.find_paths("my clip") == ["My Clip.mov"]
    assert len(index.find_paths("a.mp4")) == 2
    assert index.find_paths("day3/a.mp4", match_directories=True) == []
