"""The page's fine-tuned tracker, and the frames that it has proposed for marking."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import AwareDatetime, Field

from substitch.core.crop import Crop
from substitch.core.errors import InputError
from substitch.core.record import Record
from substitch.core.tip_marks import Point
from substitch.repository.directory import DataDirectory
from substitch.repository.participants import ParticipantStore
from substitch.storage.atomic import write_file
from substitch.storage.digest import compute_file_digest
from substitch.storage.file_cache import FileCache
from substitch.storage.versioned import read_versioned
lazy from substitch.motion import tracker

FORMAT_VERSION = 1
_LAST_RUN, _WEIGHTS_RUN = "tracker/last-run.json", "tracker/weights.json"
_WEIGHTS, _SELECTION = "tracker/weights.safetensors", "tracker-selection.json"


class FineTuningRun(Record):
    """One fine-tuning. The errors and `mark_count` are those of `FineTuningResult`.

    Attributes:
        videos: The SHA-256 of each video that it learnt from.
        marks_key: The `compute_marks_key` of its marks.
        base_digest: The `TrackerWeights.digest` of the packaged weights that it started from.
        tracker_id: Identifies its result, whose file has the SHA-256 `weights_sha256`.
    """

    format_version: int = FORMAT_VERSION
    finished: AwareDatetime
    videos: tuple[str, ...]
    marks_key: str
    mark_count: int
    error_before: float
    error_after: float
    base_digest: str
    tracker_id: str
    weights_sha256: str

    @property
    def is_improved(self) -> bool:
        """Whether it reduced the held-out error."""
        return self.error_after < self.error_before


class ProposedFrame(Record):
    """A frame that the page offers for marking.

    Attributes:
        digest: The SHA-256 of its video.
        crop: The part of the frame that its image shows.
        order: Its index among all proposed frames.
        draft: The tip of one hand, None if it is not in view, until the other is marked too.
    """

    format_version: int = FORMAT_VERSION
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")
    time_s: float = Field(ge=0)
    crop: Crop
    order: int
    draft: dict[str, Point | None] = {}

    @property
    def id(self) -> str:
        """A key for file names and URLs."""
        return f"{self.digest}-{round(self.time_s * 1000)}"


class _Selection(Record):
    format_version: int = FORMAT_VERSION
    is_built_in: bool


def _create_file_cache[Schema: Record](schema: type[Schema]) -> FileCache[Schema]:
    return FileCache(lambda path: read_versioned(path, schema, FORMAT_VERSION, remedy=""))


class TrackerStore:
    """The `tracker/` directory, and the marks that cannot be saved in the study's own tips.csv."""

    def __init__(self, data: DataDirectory) -> None:
        self._data = data
        self.fallback_marks_path = data.writable / "tips.csv"
        self._runs = _create_file_cache(FineTuningRun)
        self._frames = _create_file_cache(ProposedFrame)
        self._selections = _create_file_cache(_Selection)

    def list_mark_files(self) -> list[Path]:
        """Return the tables of marks in the data directory, with the one that prevails last."""
        return self._data.glob(self.fallback_marks_path.name)

    def read_weights(self) -> tracker.TrackerWeights | None:
        """Return the weights that the page tracks with, or None for the model's default."""
        if self.is_built_in_selected():
            return tracker.load_packaged_weights()
        path = (run := self.read_weights_run()) and self._find_weights_path(run)
        return tracker.TrackerWeights(path.read_bytes()) if path else None

    def read_weights_run(self) -> FineTuningRun | None:
        """Return the run whose weights are stored, unless they are damaged or obsolete."""
        run = self._read_run(_WEIGHTS_RUN)
        return run if run and self._find_weights_path(run) else None

    def read_last_run(self) -> FineTuningRun | None:
        """Return the last run, whether or not it improved the tracker."""
        return self._read_run(_LAST_RUN)

    def _read_all_runs(self) -> dict[Path, FineTuningRun]:
        return self._runs.read(self._data.glob("tracker/*.json"))[0]

    def _read_run(self, name: str) -> FineTuningRun | None:
        """Return a run, unless it has a withdrawn video or started from other packaged weights."""
        paths = self._data.glob(name)
        if not paths or (run := self._read_all_runs().get(paths[-1])) is None:
            return None
        try:
            withdrawals = ParticipantStore(self._data).read_withdrawals()
        except InputError:  # any of its videos could be withdrawn; loading the study reports it
            return None
        if any(withdrawals.excludes(digest=digest) for digest in run.videos):
            return None
        return run if run.base_digest == tracker.load_packaged_weights().digest else None

    def _find_weights_path(self, run: FineTuningRun) -> Path | None:
        paths = self._data.glob(_WEIGHTS)
        return next((p for p in paths if compute_file_digest(p) == run.weights_sha256), None)

    def write_run(self, run: FineTuningRun, weights: bytes) -> None:
        """Record a run. If it improved the tracker, its `weights` replace the stored ones."""
        self._data.create()
        if run.is_improved:
            # In this order, weights never exist without the list of videos that they learnt from.
            (self._data.writable / _WEIGHTS).unlink(missing_ok=True)
            write_file(self._data.writable / _WEIGHTS_RUN, run.model_dump_json())
            write_file(self._data.writable / _WEIGHTS, weights)
            self.write_selection(is_built_in=False)
        write_file(self._data.writable / _LAST_RUN, run.model_dump_json())

    def is_built_in_selected(self) -> bool:
        """Return whether the user has gone back to the packaged weights."""
        selections, _ = self._selections.read(self._data.glob(_SELECTION)[-1:])
        return any(selection.is_built_in for selection in selections.values())

    def write_selection(self, *, is_built_in: bool) -> None:
        """Choose the packaged weights or the fine-tuned ones, until a run improves the tracker."""
        self._data.create()
        selection = _Selection(is_built_in=is_built_in)
        write_file(self._data.writable / _SELECTION, selection.model_dump_json())

    def read_frames(self) -> list[ProposedFrame]:
        """Return the readable proposed frames, in order."""
        frames, _ = self._frames.read(self._data.glob("tracker/frames/*.json"))
        return sorted({f.id: f for f in frames.values()}.values(), key=lambda frame: frame.order)

    def add_frames(self, frames: Iterable[tuple[ProposedFrame, bytes]]) -> None:
        """Store proposed frames, each with its JPEG image."""
        self._data.create()
        for frame, image in frames:
            write_file(self._data.writable / f"tracker/frames/{frame.id}.jpg", image)
            self.write_frame(frame)

    def write_frame(self, frame: ProposedFrame) -> None:
        """Replace the record of a proposed frame."""
        write_file(self._data.writable / f"tracker/frames/{frame.id}.json", frame.model_dump_json())

    def find_image(self, frame: ProposedFrame) -> Path | None:
        """Return the path of a proposed frame's image."""
        return next(reversed(self._data.glob(f"tracker/frames/{frame.id}.jpg")), None)

    def find_derived_files(self, digest: str) -> list[Path]:
        """Return a video's proposed frames, and the runs and weights that may derive from it."""
        unrelated = {p for p, run in self._read_all_runs().items() if digest not in run.videos}
        # Weights precede their record, so that an interrupted deletion can be repeated.
        paths = [*self._data.glob(_WEIGHTS), *self._data.glob("tracker/*.json")]
        paths = [path for path in paths if path.with_suffix(".json") not in unrelated]
        return [*paths, *self._data.glob(f"tracker/frames/{digest}-*")]
