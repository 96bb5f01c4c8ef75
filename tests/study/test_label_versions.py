"""Label versions: conflicts, restoring, and which of them train or measure agreement."""

import datetime
import unicodedata
from dataclasses import replace

import pytest

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.core.timeline import Segment
from substitch.repository.labels import Draft, DraftSegment, LabelVersion, select_training_version
from substitch.repository.repository import Repository
from substitch.study.annotation import AnnotationSession, ConflictError
from substitch.study.annotation_summary import fill_unmarked_gaps, summarize_labels
from substitch.study.load import load_study
from tests import label_examples as ex
from tests.study.test_label_selection import PREDICTED, build_branch_files

PAST = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)


def open_session(directory, files=None):
    study = load_study(ex.create_study(directory, files))
    [recording] = study.recordings
    video = recording.video
    attempt = AttemptRecord(video.digest, path=video.path, name=video.path.name, surgeon="S01")
    return AnnotationSession(
        Repository(directory),
        study.vocabulary,
        attempt,
        "R1",
        False,
        recording.imported_timeline,
        study.names,
    )


@pytest.fixture
def session(tmp_path):
    return open_session(tmp_path, {"labels.csv": ex.build_table()})


def build_marks(count, phase="driving"):
    return tuple(DraftSegment(start_s=i / 2, end_s=(i + 1) / 2, phase=phase) for i in range(count))


def edit_state(session, marks, **changes):
    return session.load_state().model_copy(update={"marks": marks, **changes})


def finish_marks(session, rater, count, *, blind=False, **changes):
    session = replace(session, rater=rater, blind=blind)
    return session.finish_labels(edit_state(session, build_marks(count), **changes))


def load_recording(session):
    return load_study(session.repository.study_directory).recordings[0]


def count_actions(timeline):
    return sum(segment.is_action for segment in timeline)


def test_a_draft_that_predates_another_raters_labels_saves_but_cannot_replace_them(session):
    state = session.save_draft(edit_state(session, build_marks(1)))
    finish_marks(session, "R2", 2)
    state = session.save_draft(state.model_copy(update={"marks": build_marks(3)}))
    assert state == session.load_state()
    assert (len(state.marks), "R2" in state.conflict) == (3, True)
    for write in (session.finish_labels, lambda stale: session.restore_version(0, stale)):
        with pytest.raises(ConflictError, match="R2"):
            write(state)
    saved = session.load_state(seen_revision=state.revision)
    assert (len(saved.marks), saved.conflict, len(session.read_draft().marks)) == (2, None, 3)
    session.finish_labels(saved.model_copy(update={"marks": state.marks}))
    assert count_actions(load_recording(session).timeline) == 3


def test_a_draft_with_no_base_key_is_found_by_any_spelling_and_compared_by_time(session):
    draft = Draft(
        rater="José", blind=False, saved=PAST, from_prediction=False, marks=build_marks(1)
    )
    session.repository.labels.write_draft(session.attempt.digest, draft)
    session = replace(session, rater=unicodedata.normalize("NFD", "JOSÉ"))
    assert (session.load_state().marks, session.load_state().conflict) == (draft.marks, None)
    assert replace(session, rater="Jose").read_draft() is None
    finish_marks(session, "R2", 2)
    assert "R2" in session.save_draft(session.load_state()).conflict


def test_a_blind_pass_neither_displaces_labels_nor_conflicts_with_a_draft(session):
    imported = load_recording(session).timeline
    session.save_draft(edit_state(session, build_marks(1)))
    finish_marks(session, "R2", 1, blind=True)
    finish_marks(session, "R3", 9, blind=True)
    assert load_recording(session).timeline == imported
    assert session.load_state().conflict is None


@pytest.mark.parametrize("phase", ["unlabelled", "background"])
def test_labels_with_no_substitch_are_refused_and_stored_ones_never_train(session, phase):
    imported = load_recording(session).timeline
    with pytest.raises(InputError, match="No sub-stitch"):
        session.finish_labels(edit_state(session, build_marks(1, phase)))
    version = LabelVersion(rater="R1", saved=PAST, segments=(Segment(0, 5, phase),))
    session.repository.labels.add_version(session.attempt.digest, version)
    assert load_recording(session).timeline == imported


@pytest.mark.parametrize(
    ("history", "expected_index"),
    [
        ([("A", 8, True), ("B", 2, True)], 0),
        ([("A", 8, True), ("B", 9, True)], 0),
        ([("A", 2, True), ("B", 8, True)], 1),
        ([("A", 8, True), ("B", 8, True), ("a", 7, True)], 2),
        ([("A", 8, True), ("A", 2, True)], 0),
        ([("A", 4, False), ("B", 8, True)], 0),
        ([("A", 8, True), ("B", 7, False), ("C", 8, True)], 1),
    ],
)
def test_a_blind_version_trains_only_as_the_first_complete_labels(history, expected_index):
    versions = [
        LabelVersion(
            rater=rater,
            saved=PAST,
            segments=tuple(Segment(i, i + 1, "driving") for i in range(count)),
            blind=blind,
        )
        for rater, count, blind in history
    ]
    assert select_training_version(versions) is versions[expected_index]


def test_restoring_appends_a_copy_and_keeps_the_draft(session):
    imported = load_recording(session).timeline
    finish_marks(session, "R2", 2, blind=True)
    finish_marks(session, "R3", 3)
    history = session.repository.labels.read_versions(session.attempt.digest)
    session.restore_version(0, session.load_state())
    assert load_recording(session).timeline == imported
    session.restore_version(1, session.save_draft(edit_state(session, build_marks(5))))
    assert count_actions(load_recording(session).timeline) == 2
    assert session.read_draft().marks == build_marks(5)
    assert session.repository.labels.read_versions(session.attempt.digest)[:2] == history
    assert [
        (v.rater, v.blind, v.restored_index, v.is_current) for v in session.list_versions()
    ] == [
        ("R1", False, 1, True),
        ("R1", False, 0, False),
        ("R3", False, None, False),
        ("R2", True, None, False),
        ("", False, None, False),
    ]


def test_a_version_saved_before_a_phase_was_renamed_can_be_restored(tmp_path):
    session = open_session(tmp_path, {"study.toml": '[phase_names]\npush = "driving"'})
    version = LabelVersion(rater="R2", saved=PAST, segments=(Segment(0, 0.5, "push"),))
    session.repository.labels.add_version(session.attempt.digest, version)
    finish_marks(session, "R3", 3)
    assert session.restore_version(1, session.load_state()).marks == build_marks(1)


def test_a_blind_rater_lists_and_restores_only_their_own_blind_versions(session):
    for rater, count, blind in (
        ("R2", 1, True),
        ("R1", 2, True),
        ("r1", 3, True),
        ("R3", 4, False),
    ):
        finish_marks(session, rater, count, blind=blind)
    blind = replace(session, blind=True)
    assert [(v.index, v.substitch_count) for v in blind.list_versions()] == [(2, 3), (1, 2)]
    for index in (-1, 0, 3):
        with pytest.raises(InputError, match="no version"):
            blind.restore_version(index, blind.load_state())
    assert blind.restore_version(1, blind.load_state()).marks == build_marks(2)
    assert load_recording(session).training_rater == "R3"


def test_agreement_uses_each_raters_independent_labels(tmp_path):
    session = open_session(tmp_path)
    finish_marks(session, "First", 1)
    finish_marks(session, "R1", 2, blind=True)
    finish_marks(session, "R2", 9, blind=True)
    finish_marks(session, "r2", 3, blind=True)
    finish_marks(session, "R1", 4)
    finish_marks(session, "R1", 5, blind=True)
    finish_marks(session, "Reviewer", 6)
    finish_marks(session, "First", 7)
    recording = load_recording(session)
    counts = {name: count_actions(timeline) for name, timeline in recording.raters.items()}
    assert counts == {"First": 1, "R1": 2, "r2": 3}
    assert count_actions(recording.timeline) == 7


def test_check_says_which_of_several_blind_raters_trains(tmp_path):
    session = open_session(tmp_path)
    for rater in ("Zoe", "Amy"):
        finish_marks(session, rater, 3, blind=True)
    study = load_study(tmp_path)
    assert study.recordings[0].training_rater == "Zoe"
    assert "first complete" in str(study.warnings)


def test_a_corrected_prediction_is_no_rater_and_keeps_its_authors_own_labels(tmp_path):
    files = {"labels/segments.csv": PREDICTED.replace("0.9,1,", "0.9,1,R1")}
    session = open_session(tmp_path / "a", files | build_branch_files(R1=ex.SUBSTITCHES))
    recording = load_recording(session)
    assert ex.simplify_rows(recording.raters["R1"]) == ex.EXPECTED
    assert count_actions(recording.timeline) == 2
    finish_marks(session := open_session(tmp_path / "b"), "R1", 2, from_prediction=True)
    assert load_recording(session).raters == {}


def test_a_consensus_branch_trains_but_is_no_independent_rater(tmp_path):
    files = build_branch_files(consensus=ex.SUBSTITCHES, a=ex.SUBSTITCHES, b=ex.SUBSTITCHES[:3])
    recording = load_recording(open_session(tmp_path, files))
    assert (recording.training_rater, list(recording.raters)) == ("consensus", ["a", "b"])


@pytest.mark.parametrize(
    ("second_rows", "criterion"),
    [
        ([(20, 25, "targeting", "Ideal")], "checksum"),
        ([(20, 25, "targeting", None)], "scored more"),
        ([(20, 25, "targeting", None), (25, 35, "unlabelled", None)], "labelled more"),
    ],
)
def test_a_tie_does_not_depend_on_names_and_its_rule_is_reported(tmp_path, second_rows, criterion):
    first_rows = [(20, 25, "driving", "Ideal")]
    timelines = set()
    for index, files in enumerate(
        (
            build_branch_files(a=first_rows, b=second_rows),
            build_branch_files(a=second_rows, b=first_rows),
        )
    ):
        study = load_study(ex.create_study(tmp_path / str(index), files))
        timelines.add(study.recordings[0].timeline)
        assert criterion in str(study.warnings)
        assert "agrees most" not in str(study.warnings)
    assert len(timelines) == 1


def test_the_finish_summary_names_the_time_that_stays_unlabelled():
    segments = (Segment(5, 6, "driving"), Segment(8, 9, "unlabelled"), Segment(60, 61, "driving"))
    summary = summarize_labels(segments, 100, replaced=(), replaced_name="")
    assert summary.unmarked_intervals == "0:19.0 to 0:50.0 and 1:11.0 to 1:40.0"
    assert "Marked as unlabelled: 0:08.0 to 0:09.0." in summary.lines
    added = set(fill_unmarked_gaps(segments, 100)) - set(segments)
    assert added == {Segment(9, 60, "background"), Segment(61, 100, "background")}
