from dataclasses import replace

import pytest
from markupsafe import Markup

from substitch.analysis.stitches import compute_time_per_stitch
from substitch.core.assessment import (
    FeatureContribution,
    MetricValue,
    PhaseSummary,
    Proficiency,
    ReferenceRange,
    TrainingSetSize,
    ValidationMetrics,
)
from substitch.report import formatting
from substitch.report.assessment import build_view, render_assessment
from substitch.report.palette import build_phase_legend
from tests.report.examples import GESTURES, build_assessment, build_card, build_substitches


def render_text(assessment):
    body = render_assessment(assessment, None).partition("<body>")[2].partition("<script")[0]
    return Markup(body).striptags().replace("\xa0", " ")


def test_the_verdict_has_probability_reasons_validation_and_disclaimer():
    text = render_text(build_assessment())
    for expected in (
        "Trainee level",
        "18% chance of proficient",
        "Time for each stitch 8.0 s 4.0\N{EN DASH}6.0 s trainee",
        "Predicted rating 14.2",
        "right for 31 of 39 recordings",
        "for practice, not credentialing",
        "proficient attempts at backhand",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("verdict", "headline"),
    [
        (Proficiency(level="proficient", p_proficient=1, rating=None), "Over 99% chance"),
        (Proficiency(level="unsure", p_proficient=0.52, rating=None), "Too close to call"),
        (Proficiency(level=None, p_proficient=None, rating=21.04), "Rated about 21"),
        (None, "not trained to give a verdict"),
    ],
)
def test_every_kind_of_verdict_has_a_headline(verdict, headline):
    text = render_text(build_assessment(proficiency=verdict))
    assert headline in text
    assert "None" not in text
    assert "not credentialing" in text


def test_missing_validation_metrics_are_reported():
    assert "has not been measured" in render_text(build_assessment(model=build_card(figures=None)))


def test_a_withheld_verdict_gives_its_reason_once_and_no_feedback():
    reason = "Nothing moves in this video."
    text = render_text(
        build_assessment(proficiency=None, withheld=reason, warnings=[reason, "Other."])
    )
    assert "No verdict" in text
    assert (text.count(reason), text.count("Other.")) == (1, 1)
    assert not any(part in text for part in ("To work on", "Done well", "By phase", "deal"))


def test_a_video_with_no_substitches_has_no_empty_sections():
    text = render_text(build_assessment([], proficiency=None, withheld="No stitch was found."))
    assert "0 stitches" in text
    assert "Stitch by stitch" not in text


def test_advice_is_given_once_and_only_for_phases_of_weak_moments():
    text = render_text(build_assessment())
    counts = [text.count(f"Advice on {phase}.") for phase in build_card().phases]
    assert counts == [0, 1, 1, 0]
    assert "faculty" not in render_text(build_assessment(model=build_card(advice={})))


def test_a_model_without_scores_shows_no_scores():
    text = render_text(
        build_assessment(
            build_substitches(has_scores=False), phases=[], model=build_card(figures=None)
        )
    )
    assert "does not score technique" in text
    assert "ideal" not in text.casefold()


def build_assessment_without_model(actions):
    ideal_rate = MetricValue(value=0.5) if actions[0].score else None
    phases = [
        PhaseSummary(phase=phase, count=2, time_s=MetricValue(value=2), ideal_rate=ideal_rate)
        for phase in build_card().phases
    ]
    assessment = build_assessment(actions, phases=phases, proficiency=None, certainty=None)
    return assessment.model_copy(update={"model": None, "model_id": None})


def test_scored_labels_are_reported_without_a_model():
    actions = [replace(s, p_ideal=None) for s in build_substitches() if s.score != "unsure"]
    text = render_text(build_assessment_without_model(actions))
    for expected in (
        "2 stitches labelled",
        "These moves were not scored ideal. Targeting, stitch 1 Non-ideal",
        "Done well",
        "Stitch by stitch",
        "the share of scored moves that were ideal",
    ):
        assert expected in text
    assert text.count("model") == text.count("A verdict needs a trained model") == 1
    assert not any(word in text for word in ("None", "chance", "Simulated"))


def test_unscored_labels_are_reported_without_a_model():
    text = render_text(build_assessment_without_model(build_substitches(has_scores=False)))
    assert "The labels have no scores. No move was much slower" in text
    assert text.count("model") == 1
    assert "ideal" not in text.casefold()


def test_the_timeline_has_the_intervals_that_define_time_per_stitch():
    actions = build_substitches()
    del actions[3]  # leaves a pause from 7 s to 9 s, which belongs to the first stitch
    assessment = build_assessment(actions)
    assert build_view(assessment).timeline_data["stitch_intervals"] == [(1, 9), (9, 17)]
    assert compute_time_per_stitch(assessment.segments) == 8


def test_only_a_simulated_model_is_marked():
    assert "Simulated" in render_text(build_assessment(model=build_card(simulated=True)))
    assert "imulated" not in render_text(build_assessment())


def test_the_grid_keeps_repeated_phases_and_substitches_outside_any_stitch():
    actions = build_substitches(2, ("driving", "targeting", "driving"))
    actions[0] = replace(actions[0], stitch=None)
    rows = build_view(build_assessment(actions)).rows
    assert [(number, len(segments)) for number, segments in rows] == [(None, 1), (1, 2), (2, 3)]
    assert render_assessment(build_assessment(actions), None).count('" data-start="') == 6


def test_the_preview_is_embedded_only_when_given(tmp_path):
    (tmp_path / "clip.mp4").write_bytes(b"film")
    assert "data:video/mp4;base64,ZmlsbQ==" in render_assessment(
        build_assessment(), tmp_path / "clip.mp4"
    )
    html = render_assessment(build_assessment(), None)
    assert not any(tag in html for tag in ("<video", "<canvas", "<img", "<button"))


@pytest.mark.parametrize(
    ("phases", "codes"),
    [
        (("positioning", "driving"), ["P", "D"]),
        (("pull", "push"), ["1", "2"]),
        (GESTURES, list(GESTURES)),
    ],
)
def test_phases_are_distinguishable_without_colour(phases, codes):
    entries = build_phase_legend(phases).values()
    assert [entry["code"] for entry in entries] == codes
    assert len({entry["fill"] for entry in entries}) == len(phases)


def test_numbers_are_formatted_for_display():
    assert [formatting.format_value(value) for value in (4.0, 4.26, 0.613, 123.4)] == [
        "4",
        "4.3",
        "0.61",
        "123",
    ]
    assert formatting.format_range(ReferenceRange(low=0.999, high=1), "share") == "100%"
    assert [formatting.format_probability(p) for p in (0, 0.5, 0.996)] == [
        "under 1%",
        "50%",
        "over 99%",
    ]
    assert formatting.format_duration(119.7) == "2 min 0 s"


def test_the_validation_sentence_counts_unsure_verdicts():
    figures = ValidationMetrics(
        n_folds=3,
        verdicts_right=14,
        verdicts_total=18,
        verdicts_right_when_sure=6,
        verdicts_unsure=11,
        verdicts_withheld=0,
    )
    text = render_text(build_assessment(model=build_card(figures=figures)))
    assert "right for 6, wrong for 1 and unsure for 11 of 18 recordings" in text
    assert "counting any unsure or withheld verdict" in render_text(build_assessment())


def test_a_mean_probability_is_not_presented_as_a_count():
    reason = FeatureContribution(label="Moves that were ideal", unit="share", effect=-1, value=0.47)
    verdict = Proficiency(level="trainee", p_proficient=0.1, rating=None, reasons=[reason])
    text = render_text(build_assessment(proficiency=verdict))
    assert "Average chance that a move was ideal 47%" in text
    assert "Ideal rate" not in text


def test_the_training_set_is_given_for_each_stage_where_they_differ():
    small, large = (TrainingSetSize(n_recordings=r, n_surgeons=s) for r, s in ((4, 2), (39, 8)))
    card = build_card(training_sets={"phase": small, "score": small, "level": large})
    assert (
        "trained on 4 recordings by 2 surgeons for the phases and the scores; "
        "39 recordings by 8 surgeons for the verdict."
    ) in render_text(build_assessment(model=card))
