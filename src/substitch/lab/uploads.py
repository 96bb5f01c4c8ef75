"""Adding, editing and removing an uploaded video."""

import datetime
import threading
from pathlib import Path, PureWindowsPath

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.lab.lab import VIDEO_JOB_KINDS, Lab
from substitch.lab.upload_details import DetailsResolver, Name, UploadDetails
from substitch.repository.participants import check_not_withdrawn
from substitch.repository.uploads import UploadMetadata
from substitch.storage import cache
from substitch.storage.digest import compute_file_digest
from substitch.video.container import VIDEO_SUFFIXES, VideoError
from substitch.video.probe import probe_video

_write_lock = threading.Lock()


class NewUpload(UploadDetails):
    """The details of a new upload, with its original file name."""

    name: Name = "video"


class DuplicateVideoError(InputError):
    """The study already has the video, as `existing`.

    Attributes:
        can_update: Whether `existing` is an upload whose details differ from the new ones.
    """

    def __init__(self, metadata: UploadMetadata, existing: AttemptRecord) -> None:
        old, new = ((a.surgeon, a.task, a.date) for a in (existing, metadata))
        self.existing, self.can_update = existing, existing.is_upload and old != new
        details = ", ".join(str(value) for value in old[1:] if value)
        message = f"Not added. The study already has this video, as {existing.name} by "
        message += f"{existing.surgeon} ({details})." if details else f"{existing.surgeon}."
        remedy = "" if existing.is_upload or old == new else "Change its details in recordings.csv."
        super().__init__(message, remedy, metadata.name)


def admit_upload(lab: Lab, staged_path: Path, upload: NewUpload) -> str:
    """Add a received video to the study, queue its assessment, and return its digest."""
    name = Path(PureWindowsPath(upload.name).name or "video")
    try:
        probe_video(staged_path)
    except VideoError as error:
        raise VideoError(name, error.cause) from error
    digest = compute_file_digest(staged_path)
    with _write_lock:
        snapshot = lab.watcher.get_snapshot()
        resolver = DetailsResolver(lab.repository, snapshot, upload)
        metadata = UploadMetadata.model_validate(
            {
                "name": name.name,
                "suffix": name.suffix.lower() if name.suffix.lower() in VIDEO_SUFFIXES else ".mp4",
                "added": datetime.datetime.now().astimezone(),
                **resolver.fields,
            }
        )
        if lab.repository.participants.read_withdrawals().excludes(digest=digest):
            raise InputError("This video's operator has withdrawn.", file=name)
        check_not_withdrawn(digest, name)
        if existing := snapshot.attempts.get(digest):
            raise DuplicateVideoError(metadata, existing)
        resolver.save_declarations()
        lab.repository.uploads.add_upload(staged_path, digest, metadata)
    lab.queue.submit("assess", digest)
    return digest


def update_upload(lab: Lab, upload: AttemptRecord, details: UploadDetails) -> None:
    """Edit an upload. A new surgeon or task changes its report, so it is assessed again."""
    _require_upload(upload)
    with _write_lock:
        resolver = DetailsResolver(lab.repository, lab.watcher.get_snapshot(), details, upload)
        resolver.save_declarations()
        lab.repository.uploads.update_upload(upload, resolver.fields)
    if (resolver.fields["surgeon"], resolver.fields["task"]) != (upload.surgeon, upload.task):
        lab.queue.cancel("assess", upload.id)
        lab.queue.submit("assess", upload.id)


def remove_upload(lab: Lab, upload: AttemptRecord) -> None:
    """Delete an upload and the data derived from it. Its finished labels are kept."""
    _require_upload(upload)
    for kind in VIDEO_JOB_KINDS:
        lab.queue.cancel(kind, upload.id)
    lab.repository.uploads.delete_upload(upload)
    lab.repository.delete_derived_files(upload.digest)
    cache.evict_videos([upload.digest])


def _require_upload(attempt: AttemptRecord) -> None:
    if not attempt.is_upload:
        raise InputError("This video is listed in recordings.csv.", "Change it there.")
