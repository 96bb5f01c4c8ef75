import csv
import random
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import pytest

from substitch.analysis.metrics import compute_attempt_metrics
from substitch.analysis.stitches import count_stitches, number_stitches
from substitch.core.timeline import Segment, Vocabulary, fill_gaps

VOCABULARY = Vocabulary()
NAMES = {name[0]: name for name in (*VOCABULARY.classes, "unlabelled")}


def parse_timeline(letters, p_ideal=None):
    """Return one 10 s segment for each letter. An upper-case letter is non-ideal."""
    return tuple(
        Segment(
            10 * i, 10 * i + 10, NAMES[c.lower()], "non-ideal" if c.isupper() else None, p_ideal
        )
        for i, c in enumerate(letters)
    )


def format_numbers(timeline, *rule):
    return "".join(str(s.stitch or "-") for s in number_stitches(timeline, VOCABULARY, *rule))


@pytest.mark.parametrize("missed_index", range(12))
@pytest.mark.parametrize("filler", ["", "b"])
def test_one_missed_sub_stitch_changes_no_stitch_number(missed_index, filler):
    letters, expected = list("ptdw" * 3), list("111122223333")
    letters[missed_index], expected[missed_index] = filler, filler and "-"
    assert format_numbers(parse_timeline("".join(letters))) == "".join(expected)


@pytest.mark.parametrize("letters", ["ptddw", "ptdbdw", "ptdtdw", "ptdpdw", "ptDptdw", "ptwdw"])
def test_a_retry_stays_in_its_stitch(letters):
    assert count_stitches(number_stitches(parse_timeline(letters), VOCABULARY)) == 1


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("ptDbptdw", "111-2222"),  # the gap has room for the withdrawal
        ("ptdptwptd", "111222333"),
        ("ptdutdw", "111-222"),
        ("ptdwpwptdw", "1111222222"),
        ("ptdpt", "11111"),
    ],
)
def test_boundaries_follow_the_order_of_phases(letters, expected):
    assert format_numbers(parse_timeline(letters)) == expected


def test_a_predicted_score_is_no_evidence_of_a_retry():
    assert format_numbers(parse_timeline("ptDptdw", p_ideal=0.1)) == "1112222"


def test_rule_1_needs_the_stitch_phase_and_a_later_phase():
    assert format_numbers(parse_timeline("ptdptdwptwptdwptw"), 1) == "11111112222222---"


def test_unlabelled_time_is_not_working_time():
    metrics = compute_attempt_metrics(parse_timeline("ptdwuuuptdw"), VOCABULARY)
    assert (metrics["time_s"].value, metrics["share/driving"].value) == (40, 0.25)


def drop_segments(timeline, rate, rng, *, is_predicted):
    """Drop sub-stitches. A rater leaves a gap; a model extends the previous segment."""
    kept = []
    for segment in timeline:
        if not segment.is_action or rng.random() >= rate:
            kept.append(replace(segment, score=None) if is_predicted else segment)
        elif is_predicted and kept:
            kept[-1] = replace(kept[-1], end_s=segment.end_s)
    return fill_gaps(kept, timeline[-1].end_s)


@pytest.mark.parametrize("is_predicted", [False, True])
def test_rule_2_counts_jigsaws_stitches_better(outside_data, is_predicted):
    """Every JIGSAWS suturing trial has four stitches. `pytest -s` prints the errors."""
    timelines = defaultdict(list)
    with (outside_data / "jigsaws/phases/labels.csv").open() as file:
        for row in csv.DictReader(file):
            interval = float(row["start_s"]), float(row["end_s"])
            timelines[row["video"]].append(Segment(*interval, row["phase"], row["score"] or None))
    rng = random.Random(0)
    for rate in (0, 0.05, 0.1, 0.2):
        samples = [
            drop_segments(timeline, rate, rng, is_predicted=is_predicted)
            for timeline in [*timelines.values()] * 20
        ]
        old, new = (
            fmean(abs(count_stitches(number_stitches(s, VOCABULARY, rule)) - 4) for s in samples)
            for rule in (1, 2)
        )
        print(f"{is_predicted=}, {rate:.0%} dropped: rule 1 {old:.2f}, rule 2 {new:.2f}")  # noqa: T201
        assert new < (old if rate else 0.2)
