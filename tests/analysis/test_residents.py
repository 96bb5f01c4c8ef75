from dataclasses import replace
from pathlib import Path

import pytest

from substitch.analysis.residents import AssessmentSummary, compute_resident_progress
from substitch.core.assessment import MetricValue, PhaseSummary, ReferenceRange
from substitch.core.attempt import AttemptRecord
from tests.report.examples import build_assessment, build_substitches

BASE = AssessmentSummary.from_assessment(build_assessment())


def compute_progress(*changes, tasks=None):
    tasks = tasks or ["backhand"] * len(changes)
    attempts = [
        AttemptRecord("0", path=Path("a.mp4"), name="a.mp4", surgeon="S01", task=task)
        for task in tasks
    ]
    results = [None if change is None else replace(BASE, **change) for change in changes]
    return compute_resident_progress("S01", list(zip(attempts, results, strict=True)))


def build_phase(name, ideal=None, reference_ideal=0.8, time_s=2.0):
    reference = ReferenceRange(low=reference_ideal - 0.1, high=reference_ideal + 0.1)
    return PhaseSummary(
        phase=name,
        count=2,
        time_s=MetricValue(value=time_s, proficient=ReferenceRange(low=1, high=3)),
        ideal_rate=None if ideal is None else MetricValue(value=ideal, proficient=reference),
    )


@pytest.mark.parametrize(
    ("levels", "status"),
    [
        (["trainee", "proficient"], "on track"),
        (["proficient", "trainee", "trainee"], "needs practice"),
        (["trainee", "proficient", "trainee"], "needs a human look"),
        (["proficient", "unsure"], "needs a human look"),
        ([None], "needs a human look"),
    ],
)
def test_the_status_follows_the_latest_verdict(levels, status):
    assert compute_progress(*({"level": level} for level in levels)).status == status


def test_a_new_task_is_no_regression_and_a_waiting_video_changes_nothing():
    changes = ({"level": "proficient"}, {"level": "trainee"}, None)
    assert (
        compute_progress(*changes, tasks=["backhand", "railroad", "backhand"]).status
        == "needs practice"
    )
    assert compute_progress(None).status == "not assessed"


def test_a_video_with_no_verdict_needs_a_look_and_gives_no_metrics():
    withheld = AssessmentSummary.from_assessment(
        build_assessment(proficiency=None, withheld="The screen is blank.")
    )
    assert (withheld.ideal_rate, withheld.time_per_stitch_s, withheld.phases) == (None, None, ())
    assert compute_progress({"level": "proficient"}, vars(withheld)).status == "needs a human look"


@pytest.mark.parametrize(
    ("probabilities", "trend"),
    [
        ([0.1, 0.9], None),
        ([0.2, 0.3, 0.5], "improving"),
        ([0.3, 0.32, 0.29, 0.31, 0.95], "steady"),
        ([0.0, 0.0, 0.0, 0.8, 0.7, 0.6, 0.6, 0.5], "declining"),
    ],
)
def test_the_trend_is_recent_and_ignores_one_outlier(probabilities, trend):
    assert (
        compute_progress(*({"p_proficient": probability} for probability in probabilities)).trend
        == trend
    )


def test_the_weakest_phase_is_judged_against_the_proficient_group():
    hard_for_all, behind = (
        build_phase("withdrawal", 0.3, reference_ideal=0.35),
        build_phase("driving", 0.5),
    )
    assert compute_progress({"phases": (hard_for_all, behind)}).weakest_phase == "driving"
    assert compute_progress({"phases": (build_phase("driving", 0.95),)}).weakest_phase is None
    unscored = (build_phase("driving"), build_phase("targeting", time_s=5))
    assert compute_progress({"phases": unscored}).weakest_phase == "targeting"


def test_time_per_stitch_includes_pauses_as_the_report_does():
    substitches = build_substitches(2)  # 8 s each
    delayed = [replace(s, start_s=s.start_s + 6, end_s=s.end_s + 6) for s in substitches[4:]]
    summary = AssessmentSummary.from_assessment(build_assessment([*substitches[:4], *delayed]))
    assert summary.time_per_stitch_s == 11
