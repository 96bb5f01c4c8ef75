"""Videos that were added through the web page. They never modify recordings.csv."""

import datetime
import math
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import AwareDatetime, Field

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError, Problem
from substitch.core.identity import normalize_task_name
from substitch.core.record import Record
from substitch.core.timeline import Level
from substitch.repository.directory import DataDirectory
from substitch.storage.atomic import delete_path, write_atomically, write_file
from substitch.storage.file_cache import FileCache, get_file_signatures
from substitch.storage.versioned import read_versioned

FORMAT_VERSION = 1
_RESCAN_INTERVAL_S = 5
"""Editing a file in place does not change its directory, so the list is rescanned this often."""


class UploadMetadata(Record):
    """What the user entered about an uploaded video.

    Attributes:
        name: The original file name. It is only displayed, never used as a path.
        suffix: The extension of the stored video, whose stem is its digest.
        level: The faculty's judgement, to train on, never a model's. Likewise `rating`.
    """

    format_version: int = FORMAT_VERSION
    name: str
    suffix: str = Field(pattern=r"^\.[a-z0-9]{2,4}$")
    surgeon: str
    task: str | None = None
    date: datetime.date
    added: AwareDatetime
    level: Level | None = None
    rating: float | None = None


class UploadStore:
    """The `uploads/` directory: each video under its digest, beside its metadata.

    The list is held in memory and updated by this object's own writes, so that adding a video
    does not rescan the others. It is rescanned when another process changes the directory.
    """

    def __init__(self, data: DataDirectory) -> None:
        self._data = data
        self._files = FileCache(_read_upload)
        self._lock = threading.RLock()
        self._uploads: list[AttemptRecord] = []
        self._problems: list[Problem] = []
        self._signatures: object = None
        self._scan_time_s = -math.inf
        self._revision = 0

    @property
    def revision(self) -> int:
        """A number that changes whenever the result of `read_uploads` does."""
        with self._lock:
            self._scan_if_changed()
            return self._revision

    def read_uploads(self) -> tuple[list[AttemptRecord], list[Problem]]:
        """Return the uploads, oldest first, and the problems of unreadable metadata files."""
        with self._lock:
            self._scan_if_changed()
            return list(self._uploads), list(self._problems)

    def _get_signatures(self) -> object:
        return get_file_signatures(self._data.glob("uploads"))

    def _scan_if_changed(self) -> None:
        signatures, now_s = self._get_signatures(), time.monotonic()
        if signatures == self._signatures and now_s - self._scan_time_s < _RESCAN_INTERVAL_S:
            return
        files, problems = self._files.read(self._data.glob("uploads/[0-9a-f]*.json"))
        uploads = [record for _, record in sorted(files.values(), key=lambda pair: pair[0])]
        self._revision += (uploads, problems) != (self._uploads, self._problems)
        self._uploads, self._problems = uploads, problems
        self._signatures, self._scan_time_s = signatures, now_s

    @contextmanager
    def stage_upload(self) -> Iterator[Path]:
        """Yield a temporary path for receiving a video, which `add_upload` can rename."""
        path = self._data.writable / "incoming" / f".{secrets.token_hex(6)}.part"
        self._data.create()
        path.parent.mkdir(exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def delete_staged_uploads(self) -> None:
        """Delete the partial uploads that a killed server left."""
        for name in ("incoming", "uploads"):
            for path in self._data.writable.glob(f"{name}/.*.part"):
                path.unlink()

    def add_upload(self, staged_path: Path, digest: str, metadata: UploadMetadata) -> None:
        """Store a staged video under its digest. The metadata file commits the upload."""
        metadata_path = self._data.writable / "uploads" / f"{digest}.json"
        with self._lock:
            self._scan_if_changed()
            is_new = not metadata_path.exists()
            with write_atomically(metadata_path.with_suffix(metadata.suffix)) as temporary_path:
                staged_path.replace(temporary_path)
            write_file(metadata_path, metadata.model_dump_json(indent=1))
            self._uploads.append(_read_upload(metadata_path)[1])
            self._signatures = self._get_signatures() if is_new else None
            self._revision += 1

    def update_upload(self, upload: AttemptRecord, changes: Mapping[str, object]) -> None:
        """Change fields of an upload's `UploadMetadata`."""
        path = upload.path.with_suffix(".json")
        with self._lock:
            metadata = _read_metadata(path).model_copy(update=changes)
            write_file(path, metadata.model_dump_json(indent=1))
            self._signatures = None

    def delete_upload(self, upload: AttemptRecord) -> None:
        """Delete an upload's metadata and video. Its finished labels are kept."""
        with self._lock:
            upload.path.with_suffix(".json").unlink()
            self._signatures = None
            if delete_path(upload.path):
                remedy = "Close any program that has it open, and delete it."
                raise InputError("The video is removed, but its file remains.", remedy, upload.path)


def _read_metadata(path: Path) -> UploadMetadata:
    remedy = "Delete this file, and add the video again."
    return read_versioned(path, UploadMetadata, FORMAT_VERSION, remedy=remedy)


def _read_upload(metadata_path: Path) -> tuple[datetime.datetime, AttemptRecord]:
    metadata = _read_metadata(metadata_path)
    return metadata.added, AttemptRecord(
        metadata_path.stem,
        path=metadata_path.with_suffix(metadata.suffix),
        task=normalize_task_name(metadata.task or "") or None,
        is_upload=True,
        **metadata.model_dump(include={"name", "surgeon", "date", "level", "rating"}),
    )
