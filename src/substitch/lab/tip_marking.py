"""The proposed frames of a served study with their marks, and saving changes to those."""

from collections.abc import Mapping
from dataclasses import dataclass

from substitch.core.attempt import AttemptRecord
from substitch.core.tip_marks import Point, TipMarks, convert_to_cropped, convert_to_uncropped
from substitch.core.tracks import HANDS
from substitch.lab.snapshot import LabSnapshot
from substitch.repository.repository import Repository
from substitch.repository.tracker import ProposedFrame
from substitch.study.tips import StudyTips, save_marks

type HandMarks = Mapping[str, Point | None]
"""Tips by hand, in the cropped frame. None is not in view, and an unmarked hand has no key."""


@dataclass(frozen=True)
class MarkableFrame:
    """A proposed frame of a video that is still in the study."""

    proposal: ProposedFrame
    attempt: AttemptRecord

    def get_marks(self, tips: StudyTips) -> HandMarks:
        """Return the frame's row in `tips`, or else its draft."""
        if (marks := tips.marks.get(self.attempt.path, {}).get(self.proposal.time_s)) is None:
            return self.proposal.draft
        return {
            hand: convert_to_cropped(getattr(marks, hand), self.proposal.crop) for hand in HANDS
        }

    def save_marks(self, repository: Repository, marks: HandMarks) -> None:
        """Save both hands as a row of tips.csv, and fewer as a draft.

        A row with one hand would teach the tracker that the other is out of view.
        """
        proposal, row, draft = self.proposal, None, dict(marks)
        if marks.keys() == set(HANDS):
            points = (convert_to_uncropped(marks[hand], proposal.crop) for hand in HANDS)
            row, draft = TipMarks(proposal.time_s, *points), {}
        save_marks(repository, self.attempt.path, proposal.time_s, row)
        repository.tracker.write_frame(proposal.model_copy(update={"draft": draft}))


def list_markable_frames(repository: Repository, snapshot: LabSnapshot) -> list[MarkableFrame]:
    """Return the proposed frames, in order."""
    attempts = {attempt.digest: attempt for attempt in snapshot.attempts.values()}
    return [
        MarkableFrame(frame, attempts[frame.digest])
        for frame in repository.tracker.read_frames()
        if frame.digest in attempts
    ]
