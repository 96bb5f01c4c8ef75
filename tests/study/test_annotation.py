import shutil
from dataclasses import replace

import pytest

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.core.timeline import Segment, fill_gaps
from substitch.repository.labels import DraftSegment
from substitch.repository.repository import Repository
from substitch.study.annotation import (
    AnnotationSession,
    ConflictError,
    build_suggestions,
)
from substitch.study.load import load_study

DRIVING = DraftSegment(start_s=1, end_s=3, phase="driving", score="ideal")
TARGETING = DraftSegment(start_s=3, end_s=4, phase="targeting")


@pytest.fixture
def session(small_study, tmp_path):
    study = load_study(shutil.copytree(small_study, tmp_path / "study"))
    recording = study.recordings[0]
    video = recording.video
    attempt = AttemptRecord(
        video.digest,
        path=video.path,
        name=video.path.name,
        surgeon="S01",
        labels=recording.timeline,
    )
    return AnnotationSession(Repository(study.directory), study.vocabulary, attempt, "R1")


def edit_state(session, *marks, **changes):
    return session.load_state().model_copy(update={"marks": marks, **changes})


def load_training_labels(session):
    return load_study(session.repository.study_directory).recordings[0].timeline


def test_a_draft_is_kept_but_never_trains(session):
    imported = load_training_labels(session)
    session.save_draft(edit_state(session, DRIVING))
    assert replace(session, rater="r1").load_state().marks == (DRIVING,)
    assert len(replace(session, rater="R2").load_state().marks) == 8
    assert load_training_labels(session) == imported
    assert len(session.discard_draft(session.load_state()).marks) == 8


def test_finished_labels_train_and_earlier_versions_are_kept(session):
    session.finish_labels(session.save_draft(edit_state(session, DRIVING, from_prediction=True)))
    second = replace(session, rater="R2")
    second.finish_labels(edit_state(second, DRIVING, TARGETING))
    versions = session.repository.labels.read_versions(session.attempt.digest)
    assert [(v.rater, len(v.segments), v.from_prediction) for v in versions] == [
        ("R1", 1, True),
        ("R2", 2, True),
    ]
    assert [s.phase for s in load_training_labels(session) if s.is_action] == [
        "driving",
        "targeting",
    ]


def test_finishing_without_an_edit_changes_no_frames_label(session):
    duration_s = session.attempt.labels[-1].end_s
    labels = [Segment(1, 2, "driving"), Segment(3, 4, "unlabelled"), Segment(5, 6, "background")]
    timeline = fill_gaps(labels, duration_s)
    session = replace(session, attempt=replace(session.attempt, labels=timeline))
    session.finish_labels(session.load_state())
    assert load_training_labels(session) == timeline


@pytest.mark.parametrize("first", ["save_draft", "finish_labels"])
@pytest.mark.parametrize("second", ["save_draft", "finish_labels", "discard_draft"])
def test_a_stale_state_is_refused(session, first, second):
    stale = edit_state(session, TARGETING)
    getattr(session, first)(edit_state(session, DRIVING))
    with pytest.raises(ConflictError):
        getattr(session, second)(stale)
    assert session.load_state().marks == (DRIVING,)


def test_blind_raters_see_nothing_of_others_and_never_collide(session):
    one, two = (replace(session, rater=name, blind=True) for name in ("R1", "R2"))
    opened = edit_state(two, TARGETING)
    session.finish_labels(edit_state(session, DRIVING, TARGETING))
    assert one.load_state().marks == ()
    one.finish_labels(edit_state(one, DRIVING))
    two.finish_labels(opened)
    assert (one.load_state().marks, two.load_state().marks) == ((DRIVING,), (TARGETING,))


def test_an_unreviewed_prediction_cannot_be_finished(session):
    marks = build_suggestions(
        (Segment(0, 1, "background"), Segment(1, 2, "driving", "unsure", 0.5))
    )
    assert marks == (DraftSegment(start_s=1, end_s=2, phase="driving", suggested=True),)
    with pytest.raises(InputError, match="not reviewed"):
        session.finish_labels(session.save_draft(edit_state(session, *marks)))
    assert not session.repository.labels.list_labelled_digests()


def test_every_problem_of_a_state_is_listed(session):
    marks = (
        TARGETING,
        DRIVING,
        DraftSegment(start_s=5, end_s=5, phase="x"),
        DraftSegment(start_s=6, end_s=999, phase="driving"),
    )
    with pytest.raises(InputError) as error:
        session.save_draft(edit_state(session, *marks))
    locations = [problem.location for problem in error.value.problems]
    assert locations == ["0:01.0", "0:05.0", "0:05.0", "0:06.0"]


@pytest.mark.parametrize("text", ["{", '{"format_version": 99}'])
def test_unreadable_labels_stop_training_and_are_never_overwritten(session, text):
    state = session.finish_labels(edit_state(session, DRIVING))
    path = session.repository.labels.get_history_path(session.attempt.digest)
    path.write_text(text)
    for action in (
        lambda: load_study(session.repository.study_directory),
        lambda: session.finish_labels(state),
    ):
        with pytest.raises(InputError, match=path.name):
            action()
    assert path.read_text() == text
