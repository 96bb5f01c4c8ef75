"""The entry point to everything that Substitch stores in a study."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from substitch.core.identity import normalize_person_name
from substitch.repository.directory import DataDirectory
from substitch.repository.labels import LabelStore
from substitch.repository.models import ModelStore
from substitch.repository.participants import ParticipantStore
from substitch.repository.results import ResultStore
from substitch.repository.tracker import TrackerStore
from substitch.repository.uploads import UploadStore
from substitch.storage.atomic import delete_path


class Repository:
    """The stores of one study. docs/web.md describes their files."""

    def __init__(self, study_directory: Path) -> None:
        self.study_directory = study_directory
        self._data = data = DataDirectory(study_directory)
        self.is_read_only, self.create_lock = data.is_read_only, data.create_lock
        self.jobs_directory = data.writable / "jobs"
        self.participants = ParticipantStore(data)
        self.uploads = UploadStore(data)
        self.labels = LabelStore(data)
        self.results = ResultStore(data)
        self.models = ModelStore(data)
        self.tracker = TrackerStore(data)

    def find_derived_files(self, digest: str) -> list[Path]:
        """Return the files of a video's results, drafts, jobs, proposed frames and tracker."""
        patterns = (f"results/{digest}*", f"drafts/{digest}-*.json", f"jobs/*-{digest}*.json")
        paths = [*self._data.glob(pattern) for pattern in patterns]
        return [*paths, *self.tracker.find_derived_files(digest)]

    def delete_derived_files(self, digest: str) -> list[Path]:
        """Delete what `find_derived_files` finds, and return the paths that were deleted."""
        return _delete_files(self.find_derived_files(digest))

    def delete_job_messages(self, names: Iterable[str]) -> list[Path]:
        """Delete the ended jobs whose messages contain any of `names`, and return their paths."""
        paths = _find_mentions(self._data.glob("jobs/*.json"), names, ("warnings", "problems"))
        return _delete_files(paths)

    def find_records(self, names: Iterable[str]) -> list[Path]:
        """Return the training records and name declarations that contain any of `names`."""
        paths = [*self._data.glob("trainings/*.json"), *self._data.glob("participants.json")]
        return _find_mentions(paths, names, ("surgeons", "same", "different"))


def _find_mentions(paths: Iterable[Path], names: Iterable[str], keys: Sequence[str]) -> list[Path]:
    """Return the JSON files in which the value of one of `keys` contains one of `names`."""
    escaped_names = [
        normalize_person_name(json.dumps(name, ensure_ascii=False)[1:-1]) for name in names
    ]
    pattern = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, escaped_names))})(?![^\W_])")
    matches = []
    for path in paths:
        with suppress(OSError, ValueError):
            document = json.loads(path.read_bytes())
            text = json.dumps([document.get(key) for key in keys], ensure_ascii=False)
            if pattern.search(normalize_person_name(text)):
                matches.append(path)
    return matches


def _delete_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if not delete_path(path)]
