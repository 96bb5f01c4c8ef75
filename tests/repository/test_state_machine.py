"""Random sequences of a lab's actions, checked against a simple model of what must hold."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import substitch
from substitch.core.timeline import Vocabulary
from substitch.lab import uploads
from substitch.lab.handlers import TrainingOptions
from substitch.lab.lab import Lab
from substitch.lab.upload_details import SimilarNameError, UploadDetails
from substitch.repository.labels import DraftSegment
from substitch.storage.digest import compute_file_digest
from substitch.study.annotation import AnnotationSession, ConflictError
from substitch.study.load import load_study
from tests.label_examples import write_video

# Each row is one person's spellings. People in neighbouring rows have similar names.
PEOPLE = [
    ("Mr Smith", "mr  smith"),
    ("Mrs Smith", "MRS SMITH"),
    ("Hùng", "Hu\u0300ng"),
    ("Hưng", "hưng"),
]
PERSON_OF = {" ".join(name.split()): index for index, row in enumerate(PEOPLE) for name in row}
VIDEO_COUNT = 4
names = st.sampled_from([name for row in PEOPLE for name in row])
video_indices = st.integers(0, VIDEO_COUNT - 1)
editors = st.tuples(st.integers(0, 1), st.sampled_from(["R1", "R2"]), st.booleans())
has_attempts = precondition(lambda machine: machine.attempts)


def answer_different(action, details):
    try:
        return action(details)
    except SimilarNameError:
        return action(details.model_copy(update={"is_different": True}))


class LabMachine(RuleBasedStateMachine):
    def __init__(self, videos, root, monkeypatch):
        super().__init__()
        self.videos, self.study = videos, Path(tempfile.mkdtemp(dir=root))
        monkeypatch.setenv("SUBSTITCH_CACHE", tempfile.mkdtemp(dir=root))
        self.owners = {}  # digest: person
        self.withdrawn = set()
        self.histories = {}  # digest: the first end_s of each finished version, which identifies it
        self.drafts = {}  # (digest, rater, blind): the same, of the draft
        self.tabs = {}  # (digest, rater, blind): the state that an open editor holds
        self.edit_count = 0
        self.restart()

    @property
    def attempts(self):
        return self.lab.watcher.get_snapshot().attempts

    def select_attempt(self, index):
        return list(self.attempts.values())[index % len(self.attempts)]

    def open_editor(self, editor):
        attempt, rater, blind = self.select_attempt(editor[0]), *editor[1:]
        session = AnnotationSession(self.lab.repository, Vocabulary(), attempt, rater, blind)
        key = (attempt.digest, rater, blind)
        return session, key, self.tabs.pop(key, None) or session.load_state()

    def edit_state(self, state):
        self.edit_count += 1
        mark = DraftSegment(start_s=0, end_s=1 + self.edit_count / 1000, phase="driving")
        return state.model_copy(update={"marks": (mark,)}), mark.end_s

    @initialize(name=names)
    def upload_first(self, name):
        self.upload(0, name)

    @rule()
    def restart(self):
        self.lab = Lab(self.study, None, TrainingOptions())

    @rule(index=video_indices, name=names)
    def upload(self, index, name):
        digest, details = compute_file_digest(self.videos[index]), uploads.NewUpload(surgeon=name)
        person = PERSON_OF[details.surgeon]
        with self.lab.repository.uploads.stage_upload() as path:
            shutil.copy(self.videos[index], path)
            if digest in self.owners or person in self.withdrawn:
                with pytest.raises(substitch.InputError, match=r"already has|withdrawn"):
                    answer_different(lambda d: uploads.admit_upload(self.lab, path, d), details)
            else:
                answer_different(lambda d: uploads.admit_upload(self.lab, path, d), details)
                self.owners[digest] = person

    @has_attempts
    @rule(index=video_indices, name=names)
    def rename(self, index, name):
        attempt, details = self.select_attempt(index), UploadDetails(surgeon=name)
        if (person := PERSON_OF[details.surgeon]) in self.withdrawn:
            with pytest.raises(substitch.InputError, match="withdrawn"):
                answer_different(lambda d: uploads.update_upload(self.lab, attempt, d), details)
        else:
            answer_different(lambda d: uploads.update_upload(self.lab, attempt, d), details)
            self.owners[attempt.digest] = person

    @has_attempts
    @rule(editor=editors)
    def save_draft(self, editor):
        session, key, state = self.open_editor(editor)
        state, end_s = self.edit_state(state)
        with suppress(ConflictError):
            self.tabs[key], self.drafts[key] = session.save_draft(state), end_s

    @has_attempts
    @rule(editor=editors)
    def finish(self, editor):
        session, key, state = self.open_editor(editor)
        state, end_s = self.edit_state(state)
        with suppress(ConflictError):
            self.tabs[key] = session.finish_labels(state)
            self.histories.setdefault(key[0], []).append(end_s)
            self.drafts.pop(key, None)

    @precondition(lambda machine: machine.histories.keys() & machine.attempts.keys())
    @rule(editor=editors, index=st.integers(0, 9))
    def restore(self, editor, index):
        session, key, state = self.open_editor((*editor[:2], False))
        if history := self.histories.get(key[0]):
            with suppress(ConflictError):
                session.restore_version(index % len(history) + 1, state)
                history.append(history[index % len(history)])

    @precondition(lambda machine: len(machine.attempts) > 1)
    @rule(index=video_indices, spelling=st.integers(0, 1))
    def withdraw(self, index, spelling):
        person = self.owners[self.select_attempt(index).digest]
        substitch.withdraw(self.study, PEOPLE[person][spelling])
        self.withdrawn.add(person)
        self.drafts = {k: v for k, v in self.drafts.items() if self.owners[k[0]] != person}

    @invariant()
    def check_no_labels_are_lost(self):
        store = self.lab.repository.labels
        for digest, expected in self.histories.items():
            assert [v.segments[0].end_s for v in store.read_versions(digest)] == expected
        for key, end_s in self.drafts.items():
            assert store.read_draft(*key).marks[0].end_s == end_s

    @invariant()
    def check_people_are_distinct_and_the_withdrawn_stay_out(self):
        expected = {d: person for d, person in self.owners.items() if person not in self.withdrawn}
        surgeons = {digest: attempt.surgeon for digest, attempt in self.attempts.items()}
        assert {digest: PERSON_OF[name] for digest, name in surgeons.items()} == expected
        assert len(set(surgeons.values())) == len(set(expected.values()))
        recordings = load_study(self.study, allow_empty=True).recordings
        assert {r.video.digest: r.surgeon for r in recordings} == {
            digest: surgeons[digest] for digest in self.histories.keys() & expected.keys()
        }


def test_no_labels_are_lost_no_people_merged_and_nobody_withdrawn_returns(tmp_path, monkeypatch):
    videos = [write_video(tmp_path / f"{n}.mp4", duration_s=2 + n) for n in range(VIDEO_COUNT)]
    run_state_machine_as_test(
        lambda: LabMachine(videos, tmp_path, monkeypatch),
        settings=settings(max_examples=40, stateful_step_count=40),
    )
