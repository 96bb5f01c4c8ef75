"""An attempt, and what a study records about it."""

import datetime
from dataclasses import dataclass
from pathlib import Path

from substitch.core.timeline import Level, Timeline


@dataclass(frozen=True)
class Attempt:
    """One performance of a task: a half-open interval of a video.

    Attributes:
        digest: The SHA-256 of the video file.
        end_s: None if the attempt lasts to the end of the video.
    """

    digest: str
    start_s: float = 0.0
    end_s: float | None = None

    @property
    def id(self) -> str:
        """A key for file names and URLs: the digest, plus any interval in milliseconds."""
        if not self.start_s and self.end_s is None:
            return self.digest
        end_ms = "end" if self.end_s is None else round(self.end_s * 1000)
        return f"{self.digest}-{round(self.start_s * 1000)}-{end_ms}"


@dataclass(frozen=True, kw_only=True)
class AttemptRecord(Attempt):
    """An attempt in a study, from recordings.csv or from an upload.

    Attributes:
        name: The video's file name, for display.
        level: The faculty's judgement, never a model's. Likewise `rating`.
        labels: The gap-filled training labels as of the last load. Empty if there are none.
    """

    path: Path
    name: str
    surgeon: str
    task: str | None = None
    date: datetime.date | None = None
    level: Level | None = None
    rating: float | None = None
    labels: Timeline = ()
    is_upload: bool = False
