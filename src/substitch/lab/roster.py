"""The recordings in the user's own files, reloaded when one of those files changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from substitch.core.attempt import AttemptRecord
from substitch.core.errors import InputError
from substitch.core.progress import track_progress
from substitch.lab.snapshot import LabSnapshot
from substitch.repository.repository import Repository
from substitch.storage.file_cache import get_file_signatures
from substitch.study.config import CONFIG_FILE_NAME, read_config
from substitch.study.entries import load_participants
from substitch.study.files import find_entries, iterate_files
from substitch.study.load import load_partial_study
from substitch.study.records import Recording, Study


class RosterCache:
    """The last load of a study. Not thread-safe.

    Attributes:
        snapshot: The study, its participants and its problems, and the roster's attempts alone.
        has_participants: False if the withdrawals cannot be read, so nobody may be shown.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.snapshot = LabSnapshot(repository.study_directory)
        self.has_participants = False
        self._source_paths: set[Path] = set()
        self._label_roots: list[Path] = []
        self._signatures: object = None
        self._label_state: object = None
        self._labelled_digests: set[str] = set()

    def invalidate(self) -> None:
        """Force the next `refresh` to load the study."""
        self._signatures = None

    def refresh(self, uploads: Collection[AttemptRecord], *, reload_labels: bool) -> None:
        """Load the study if the user's files have changed, or a label history was deleted.

        Loading a large study takes seconds, so other changes to the page's labels and uploads
        cause a load only with `reload_labels`, or if they could resolve a problem.
        """
        labelled_digests = self._repository.labels.list_labelled_digests()
        paths = self._list_watched_paths()
        signatures = get_file_signatures(paths)
        is_current = signatures == self._signatures and self._labelled_digests <= labelled_digests
        if is_current and not (reload_labels or self.snapshot.problems):
            return
        labelled_uploads = [upload for upload in uploads if upload.digest in labelled_digests]
        histories = map(self._repository.labels.get_history_path, labelled_digests)
        videos = (upload.path for upload in labelled_uploads)
        label_state = labelled_uploads, get_file_signatures([*histories, *videos])
        if is_current and label_state == self._label_state:
            return
        self._load_study({upload.path for upload in uploads})
        # Signatures from before the load are kept, so that a write during it causes another.
        watched = self._list_watched_paths()
        retained = {path: value for path, value in signatures.items() if path in watched}
        self._signatures = retained | get_file_signatures(watched - paths)
        self._label_state, self._labelled_digests = label_state, labelled_digests

    def _list_watched_paths(self) -> set[Path]:
        directory = self._repository.study_directory
        paths = {*self._source_paths, *self._repository.participants.paths}
        paths.update(path for path in directory.iterdir() if path.is_file())
        # A missing video is searched for by name, so it may return to any subdirectory.
        roots = [directory] if self.snapshot.problems else []
        for root in (*roots, *find_entries(directory, "labels"), *self._label_roots):
            with suppress(InputError):  # too many files, which the load reports
                paths.update(iterate_files(root) if root.is_dir() else [root])
        return paths

    def _load_study(self, upload_paths: set[Path]) -> None:
        snapshot, has_participants = LabSnapshot(self._repository.study_directory), False
        try:
            snapshot = replace(snapshot, participants=load_participants(self._repository))
            has_participants = True
            study, problems = load_partial_study(snapshot.directory, allow_empty=True)
        except InputError as error:
            snapshot = replace(snapshot, problems=error.problems)
        else:
            self._update_watched_sources(study, upload_paths)
            recordings = [r for r in study.recordings if r.video.path not in upload_paths]
            snapshot = replace(
                snapshot,
                study=None if problems else study,
                problems=tuple(problems),
                attempts={attempt.id: attempt for attempt in _build_attempts(recordings)},
            )
        self.snapshot, self.has_participants = snapshot, has_participants

    def _update_watched_sources(self, study: Study, upload_paths: Iterable[Path]) -> None:
        labels = self._repository.labels
        histories = map(labels.get_history_path, labels.list_labelled_digests())
        self._source_paths = set(study.source_paths).difference(histories, upload_paths)
        self._label_roots = [
            study.directory / name.replace("\\", "/")
            for path in find_entries(study.directory, CONFIG_FILE_NAME)
            for name in read_config(path).config.labels
        ]


def _build_attempts(recordings: Collection[Recording]) -> Iterator[AttemptRecord]:
    """Yield an attempt for each video, unless an error in the roster leaves its surgeon unknown."""
    by_digest = defaultdict(list)
    for recording in track_progress(recordings, "Reading videos"):
        by_digest[recording.video.digest].append(recording)
    for digest, (recording, *duplicates) in by_digest.items():
        if recording.surgeon and all(other.surgeon == recording.surgeon for other in duplicates):
            yield AttemptRecord(
                digest,
                path=recording.video.path,
                name=recording.video.path.name,
                surgeon=recording.surgeon,
                task=recording.task,
                date=recording.date,
                level=recording.level,
                rating=recording.rating,
                labels=recording.timeline if recording.is_labelled else (),
            )
