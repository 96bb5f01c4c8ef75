"""One recording's ground truth, paired with a model's predictions."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from substitch.analysis.stitches import STITCH_RULE, StitchRule
from substitch.core.assessment import Proficiency
from substitch.core.frame_scores import FrameScores
from substitch.core.timeline import Level, Segment, Timeline, remove_scores
from substitch.evaluation.schema import TrainingOverlap


@dataclass(frozen=True)
class HeldOutPrediction:
    """The evaluation's inputs for one recording.

    Attributes:
        fold: Its surgeon's fold, from 1.
        truth: The labels, with gaps filled.
        predicted: The decoded segments and scores.
        rescored: The segments of `truth`, with the model's scores instead of the raters'.
        proficiency: The verdict, even if an assessment would reject the video.
        withheld: The reason for that rejection.
        seen: Its overlap with a frozen model's training set.
        stitch_rule: The model's version of stitch numbering.
    """

    video: str
    surgeon: str
    fold: int
    truth: Timeline
    scores: FrameScores
    predicted: Timeline
    rescored: Timeline
    task: str | None = None
    level: Level | None = None
    rating: float | None = None
    raters: Mapping[str, Timeline] = field(default_factory=dict)
    proficiency: Proficiency | None = None
    withheld: str | None = None
    seen: TrainingOverlap | None = None
    stitch_rule: StitchRule = STITCH_RULE

    @property
    def duration_s(self) -> float:
        """The video's duration."""
        return self.scores.duration_s

    @property
    def scored_pairs(self) -> list[tuple[Segment, Segment]]:
        """Each scored segment of `truth`, with the same segment of `rescored`."""
        return [pair for pair in zip(self.truth, self.rescored, strict=True) if pair[0].is_scored]

    def exclude_scores(self, phases: Container[str]) -> Self:
        """Return a copy whose labels have no scores for `phases`, so that no metric counts them."""
        raters = {name: remove_scores(timeline, phases) for name, timeline in self.raters.items()}
        return replace(self, truth=remove_scores(self.truth, phases), raters=raters)
