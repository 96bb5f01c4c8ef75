"""The value types of a loaded, validated study."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import Problem
from substitch.core.timeline import UNLABELLED, Level, Timeline, Vocabulary
from substitch.formats.names import NameMapping
from substitch.video.source import Video


@dataclass(frozen=True)
class Recording:
    """One row of recordings.csv, with its labels.

    Attributes:
        name: The video as recordings.csv names it, with forward slashes.
        video: The file, with the study's crop.
        timeline: The training labels, with gaps filled. All unlabelled if there are none.
        level: As stated, or else from the case count.
        raters: Each rater's independent timeline, with gaps filled, for measuring agreement.
            Corrections of other labels or of a prediction are not independent.
        training_rater: Who made `timeline`.
        imported_timeline: The labels that train unless a version from the page replaces them,
            with gaps filled. Empty if no label file covers the video.
    """

    name: str
    video: Video
    surgeon: str
    timeline: Timeline
    task: str | None = None
    level: Level | None = None
    rating: float | None = None
    date: datetime.date | None = None
    raters: Mapping[str, Timeline] = field(default_factory=dict)
    training_rater: str | None = None
    imported_timeline: Timeline = ()

    @property
    def is_labelled(self) -> bool:
        """Whether any of the video has labels."""
        return any(segment.phase != UNLABELLED for segment in self.timeline)


@dataclass(frozen=True)
class Study:
    """A validated study, without its withdrawn participants.

    Attributes:
        advice: The faculty's text for each phase.
        simulated: Whether the videos are simulated, so that derived outputs are marked as such.
        warnings: Problems that do not stop training.
        source_paths: Every file that was read or expected, videos included.
        inputs: The SHA-256 of each table, export and settings file, by its relative path.
        names: The mapping of other phase names to the study's, from study.toml.
    """

    directory: Path
    recordings: tuple[Recording, ...]
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    crop: Crop = FULL_FRAME
    advice: Mapping[str, str] = field(default_factory=dict)
    simulated: bool = False
    warnings: tuple[Problem, ...] = ()
    source_paths: tuple[Path, ...] = field(default=(), repr=False)
    inputs: Mapping[str, str] = field(default_factory=dict)
    names: NameMapping | None = field(default=None, repr=False)
