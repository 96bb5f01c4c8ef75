import pytest

from substitch.analysis.assessment import build_assessment
from substitch.analysis.metrics import compute_attempt_metrics
from substitch.analysis.stitches import compute_time_per_stitch, number_stitches
from substitch.core.timeline import Segment, Vocabulary, fill_gaps
from substitch.storage.assessments import read_assessment

LABELS = (
    Segment(2, 4, "positioning", "ideal"),
    Segment(4, 8, "driving", "ideal"),
    Segment(8, 9, "withdrawal"),
    Segment(14, 20, "driving", "non-ideal"),
    Segment(20, 22, "withdrawal"),
)


def test_human_labels_give_a_whole_assessment_with_no_model(tmp_path):
    assessment = build_assessment(fill_gaps(LABELS, 25), Vocabulary(), "a.mp4", "0" * 64, 25)
    assert assessment.n_stitches == 2
    assert [s.stitch for s in assessment.segments if s.is_action] == [1, 1, 1, 2, 2]
    _, targeting, driving, withdrawal = assessment.phases
    assert (driving.count, driving.time_s.value, driving.ideal_rate.value) == (2, 5, 0.5)
    assert (targeting.count, withdrawal.ideal_rate, driving.path) == (0, None, None)
    assert (assessment.model, assessment.model_id, assessment.proficiency) == (None, None, None)
    (tmp_path / "assessment.json").write_text(assessment.model_dump_json())
    assert read_assessment(tmp_path / "assessment.json") == assessment


def test_an_unlabelled_video_has_no_stitches():
    assessment = build_assessment(fill_gaps([], 25), Vocabulary(), "a.mp4", "0" * 64, 25)
    assert (assessment.n_stitches, {phase.count for phase in assessment.phases}) == (0, {0})


@pytest.mark.parametrize(("labels", "expected_s"), [(LABELS, 10), (LABELS[:3], 7)])
def test_time_per_stitch_has_one_definition_which_includes_pauses(labels, expected_s):
    assert compute_time_per_stitch(number_stitches(labels, Vocabulary())) == expected_s
    assert compute_attempt_metrics(labels, Vocabulary())["time_s"].value == expected_s


def test_with_no_stitch_the_forests_read_the_total_working_time():
    assert compute_attempt_metrics(LABELS[:1], Vocabulary())["time_s"].value == 2
