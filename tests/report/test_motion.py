"""The report's motion metrics and packed tracks, without a browser."""

import base64

import numpy as np
import pytest

from substitch.analysis.motion_summary import list_tracking_warnings
from substitch.core.assessment import HandMotion, MetricValue, ReferenceRange
from substitch.core.tracks import TipState, Tracks
from substitch.report.assessment import build_view, render_assessment
from substitch.report.formatting import format_range, format_value
from tests.report.examples import (
    add_motion,
    build_assessment,
    build_motion_assessment,
    build_tracks,
)
from tests.report.test_assessment import render_text

METRIC_NAMES = (*HandMotion.model_fields.keys() - {"tracked_fraction"}, "bimanual_coordination")


def replace_motion(assessment, **changes):
    return assessment.model_copy(update={"motion": assessment.motion.model_copy(update=changes)})


def build_with_left_hand(validated_metrics=METRIC_NAMES, **metrics):
    assessment = build_motion_assessment()
    left = HandMotion(tracked_fraction=1, **metrics)
    attempt = assessment.motion.attempt.model_copy(update={"left": left})
    return replace_motion(assessment, attempt=attempt, validated_metrics=validated_metrics)


def test_a_metric_has_its_meaning_unit_and_reference_range():
    metric = MetricValue(value=3.21, proficient=ReferenceRange(low=1.5, high=2.5))
    text = render_text(build_with_left_hand(path_length_widths=metric))
    assert "Path length How far the tip travelled, in widths of the picture. 3.2 widths" in text
    assert "1.5\N{EN DASH}2.5 widths" in text


def test_every_metric_of_the_schema_can_be_shown():
    assessment = build_with_left_hand(unseen_path_length_widths=MetricValue(value=0.4))
    assert {row.spec.name for row in build_view(assessment).motion.attempt} == set(METRIC_NAMES)


def test_the_estimated_part_of_a_path_is_stated_only_if_a_tip_left_the_view():
    tracks = build_tracks()
    assert "Of which estimated" in render_text(build_motion_assessment(tracks))
    tracks.states[tracks.states == TipState.OUT_OF_VIEW] = TipState.LOST
    assert "Of which estimated" not in render_text(build_motion_assessment(tracks))


def test_only_validated_metrics_are_shown():
    assessment = replace_motion(add_motion(build_assessment()), validated_metrics=("idle_time_s",))
    text = render_text(assessment)
    assert text.count("Idle time") == 3  # the attempt, the stitches and the phases
    for title in ("Path length", "Movements", "Out of view", "Smoothness", "Coordination"):
        assert title not in text


@pytest.mark.parametrize(
    ("metric", "expected"), [(None, "Not measured"), (MetricValue(value=0), "0.0 s")]
)
def test_an_empty_metric_differs_from_zero(metric, expected):
    text = render_text(build_with_left_hand(("idle_time_s",), idle_time_s=metric))
    assert f"How long the tip was at rest. {expected}" in text


def test_negative_values_and_counts_are_formatted():
    assert format_range(ReferenceRange(low=-14.21, high=-0.5)) == (
        "\N{MINUS SIGN}14.2 to \N{MINUS SIGN}0.50"
    )
    assert format_value(-0.001) == "0.00"
    assert format_range(ReferenceRange(low=7.7, high=11.4), "count") == "8\N{EN DASH}11"


def test_a_gauge_spans_negative_values_and_ranges():
    metric = MetricValue(value=-30, proficient=ReferenceRange(low=-20, high=-2))
    assessment = build_with_left_hand(("log_dimensionless_jerk",), log_dimensionless_jerk=metric)
    low, high = build_view(assessment).motion.attempt[0].axis
    assert low < -30
    assert high > -2


def test_a_withheld_verdict_hides_only_the_motion_that_depends_on_the_model():
    motion = build_view(add_motion(build_assessment(withheld="Another bench."))).motion
    assert (motion.has_ranges, motion.stitches, motion.phases) == (False, {}, {})
    assert any(metric for row in motion.attempt for metric in row.metrics)


def test_a_model_without_motion_ranges_says_so():
    message = "The model has no proficient range for these."
    assert message in render_text(add_motion(build_assessment(), has_ranges=False))
    assert message not in render_text(add_motion(build_assessment()))


def test_a_report_without_a_timeline_mentions_no_stitch():
    text = render_text(build_motion_assessment())
    assert "How your hands moved" in text
    assert "stitch" not in text.lower().replace("substitch", "")


def test_a_video_without_instruments_says_so_once():
    tracks = build_tracks(has_instruments=False)
    assessment = build_motion_assessment(tracks)
    warnings = ("Another warning.", *list_tracking_warnings(assessment.motion))
    text = render_text(assessment.model_copy(update={"warnings": warnings}))
    assert text.count("No instruments") == text.count("Another warning.") == 1
    assert "Not measured" not in text
    assert build_view(assessment, tracks).tracks is None
    assert "No instruments were found" in render_text(add_motion(build_assessment(), tracks))


def test_an_assessment_without_motion_has_no_motion_markup():
    body = render_assessment(build_assessment(), None).partition("<body>")[2]
    assert not any(text in body for text in ("Hand motion", 'class="tracks-data"', "class HandT"))


def test_tracks_without_a_preview_add_no_footage_and_no_style_attribute():
    html = render_assessment(add_motion(build_assessment()), None, build_tracks())
    assert 'class="tracks-data"' in html
    assert not any(text in html for text in ("<video", "<canvas", "<img", ";base64,", " style="))


def test_samples_are_quantized_and_clipped_to_the_frame():
    tips = np.tile([[0.25, 0.75], [1.2, -0.1]], (10, 1, 1))
    view = build_view(build_motion_assessment(), Tracks.from_tips(tips, 5, 1))
    left, right = (
        np.frombuffer(base64.b64decode(text), "<u4")
        for text in view.tracks.data["samples"].values()
    )
    assert left.tolist() == [512 | 1535 << 11] * 10
    assert right.tolist() == [2047] * 10


def test_two_hours_of_tracks_add_under_400_kilobytes():
    assessment = build_motion_assessment()
    long_assessment = assessment.model_copy(update={"duration_s": 7200})
    size = len(render_assessment(long_assessment, None, build_tracks(7200)))
    assert size - len(render_assessment(assessment, None)) < 400_000
