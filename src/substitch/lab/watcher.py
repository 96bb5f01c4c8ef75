"""Keeping a `LabSnapshot` current, rebuilding only the parts that have changed."""

import datetime
import math
import threading
import time
from dataclasses import replace
from pathlib import Path

from substitch.core.attempt import AttemptRecord
from substitch.lab.active_model import ModelSelector
from substitch.lab.active_tracker import TrackerSelector
from substitch.lab.roster import RosterCache
from substitch.lab.snapshot import LabSnapshot
from substitch.repository.merge import merge_uploads
from substitch.repository.repository import Repository


class StudyWatcher:
    """Produces snapshots of one study. `option_model` is the directory given with `--model`."""

    def __init__(self, repository: Repository, option_model: Path | None) -> None:
        self._repository = repository
        self.models = ModelSelector(repository.models, option_model)
        self._trackers = TrackerSelector(repository.tracker)
        self._roster = RosterCache(repository)
        self._lock = threading.Lock()
        self._snapshot = self._merged_roster = self._roster.snapshot
        self._snapshot_time_s = -math.inf
        self._state: object = None
        self._uploads: list[AttemptRecord] = []
        self._merged_uploads: list[AttemptRecord] = []

    def get_snapshot(self, *, max_age_s: float = 0, reload_labels: bool = False) -> LabSnapshot:
        """Return the state of the study.

        Args:
            max_age_s: No file is checked if the last snapshot is more recent than this.
            reload_labels: Whether `LabSnapshot.study` must reflect the page's newest labels.
        """
        if time.monotonic() - self._snapshot_time_s < max_age_s:
            return self._snapshot
        with self._lock:
            uploads, upload_problems = self._repository.uploads.read_uploads()
            self._roster.refresh(uploads, reload_labels=reload_labels)
            roster = self._roster.snapshot
            versions, label_problems = self._repository.labels.read_latest_versions()
            model, model_problems = self.models.read_active_model()
            record, record_problems = self._repository.models.find_record(model.id if model else "")
            problems = (*upload_problems, *label_problems, *model_problems, *record_problems)
            tracker = self._trackers.read_active_tracker(model)
            state = (uploads, versions, model, record, tracker, problems)
            if roster is not self._merged_roster or state != self._state:
                self._snapshot = replace(
                    roster,
                    model=model,
                    training_record=record,
                    tracker=tracker,
                    problems=tuple(dict.fromkeys((*roster.problems, *problems))),
                    attempts=self._merge_attempts(roster, uploads),
                    latest_versions=versions,
                )
                self._state = state
            self._snapshot_time_s = time.monotonic()
            return self._snapshot

    def invalidate(self) -> None:
        """Force the next snapshot to reload the study."""
        with self._lock:
            self._roster.invalidate()

    def _merge_attempts(
        self, roster: LabSnapshot, uploads: list[AttemptRecord]
    ) -> dict[str, AttemptRecord]:
        """Return every attempt by date, with ties in roster order and then upload order.

        If uploads were only appended since the last call, only those are merged.
        """
        if roster is not self._merged_roster or uploads[: len(self._uploads)] != self._uploads:
            self._uploads, self._merged_uploads = [], []
        attempts = [*roster.attempts.values(), *self._merged_uploads]
        if self._roster.has_participants:
            self._merged_uploads += merge_uploads(
                uploads[len(self._uploads) :],
                roster.participants,
                dict.fromkeys(attempt.surgeon for attempt in attempts),
                {attempt.digest for attempt in roster.attempts.values()},
            )
        self._merged_roster, self._uploads = roster, list(uploads)
        attempts = [*roster.attempts.values(), *self._merged_uploads]
        attempts.sort(key=lambda attempt: attempt.date or datetime.date.min)
        return {attempt.id: attempt for attempt in attempts}
