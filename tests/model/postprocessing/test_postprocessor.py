from dataclasses import replace

import pytest

from substitch.core.settings import Settings
from substitch.core.timeline import Segment, Vocabulary
from substitch.model.postprocessing.postprocessor import (
    PostProcessor,
    PostProcessorParameters,
    fit_postprocessor,
)
from tests.model.postprocessing.examples import build_cohort, build_scores, build_timeline


@pytest.fixture(scope="module")
def postprocessor():
    fitted, skipped_stages = fit_postprocessor(build_cohort(), Vocabulary(), Settings())
    assert skipped_stages == {}
    return fitted


def predict_proficiency(postprocessor, labels, task=None):
    return postprocessor.predict(build_scores(labels), task).proficiency


def test_scores_follow_the_engine_and_never_the_given_labels(postprocessor):
    labels = build_timeline(seed=99)
    unscored = tuple(replace(segment, score=None) for segment in labels)
    scored = postprocessor.score_segments(build_scores(labels), unscored)
    assert [s.score for s in scored] == [s.score for s in labels]
    assert postprocessor.score_segments(build_scores(labels), labels) == scored


@pytest.mark.parametrize("stitch_count", [3, 9])
def test_the_verdict_is_for_each_stitch_not_for_the_length_of_the_video(
    postprocessor, stitch_count
):
    good = predict_proficiency(postprocessor, build_timeline(stitch_count, 1.0, 0.8, seed=99))
    poor = predict_proficiency(postprocessor, build_timeline(stitch_count, 1.6, 0.3, seed=99))
    assert (good.level, poor.level) == ("proficient", "trainee")
    assert good.rating > poor.rating
    assert poor.reasons[0].effect < 0 < good.reasons[0].effect


def test_a_slow_task_is_normalized_by_its_own_medians():
    samples = build_cohort(paces=(("backhand", 1.0), ("railroad", 1.6)))
    unscored = [replace(c, labels=tuple(replace(s, score=None) for s in c.labels)) for c in samples]
    postprocessor, _ = fit_postprocessor(unscored, Vocabulary(), Settings())
    attempt = build_timeline(3, 1.6, seed=99)
    assert predict_proficiency(postprocessor, attempt, "railroad").level == "proficient"
    assert predict_proficiency(postprocessor, attempt, "backhand").level == "trainee"


def test_a_stage_with_too_few_surgeons_is_skipped_with_a_message():
    postprocessor, skipped_stages = fit_postprocessor(
        build_cohort(surgeon_count=3), Vocabulary(), Settings()
    )
    result = predict_proficiency(postprocessor, build_timeline())
    assert (result.level, result.p_proficient) == (None, None)
    assert result.rating is not None
    assert "2 proficient and 1 trainee" in skipped_stages["level"]


def test_one_proficient_surgeon_is_never_shown_as_a_range():
    postprocessor, _ = fit_postprocessor(build_cohort(surgeon_count=2), Vocabulary(), Settings())
    assert postprocessor.parameters.reference_ranges == {}


@pytest.mark.parametrize(
    ("labels", "changes", "reason"),
    [
        (build_timeline(seed=99), {}, None),
        (build_timeline(), {"contrast": 0.001}, "blank"),
        (build_timeline(), {"colour": 9}, "another bench"),
        (build_timeline(), {"change": 0}, "Nothing moves"),
        ((Segment(0, 30, "background"),), {}, "No stitch"),
        (build_timeline(), {"confidence": 0.6}, "could not follow"),
    ],
)
def test_an_out_of_distribution_video_is_rejected(postprocessor, labels, changes, reason):
    actual = postprocessor.predict(build_scores(labels, **changes)).rejection_reason
    assert reason in actual if reason else actual is None


def test_a_stored_postprocessor_predicts_the_same(postprocessor):
    parameters = PostProcessorParameters.model_validate_json(
        postprocessor.parameters.model_dump_json()
    )
    stored = PostProcessor.from_arrays(parameters, postprocessor.to_arrays())
    assert predict_proficiency(stored, build_timeline(pace=1.3)) == predict_proficiency(
        postprocessor, build_timeline(pace=1.3)
    )


def test_the_probability_floor_limits_confidence_with_few_surgeons(postprocessor):
    assert (
        0.05
        < predict_proficiency(postprocessor, build_timeline(3, 5.0, 0.0, seed=99)).p_proficient
        < 0.2
    )
