"""An immutable view of a served study, and the rules for what in it is out of date."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from substitch.analysis.residents import AssessmentInputs, AssessmentSummary
from substitch.core.attempt import AttemptRecord
from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import Problem
from substitch.lab.active_model import ActiveModel
from substitch.lab.active_tracker import ActiveTracker
from substitch.repository.labels import LabelVersion
from substitch.repository.models import TrainingRecord, compute_label_key
from substitch.repository.participants import Participants
from substitch.storage.digest import compute_cache_key
from substitch.study.records import Study

_UPLOAD_PATH = re.compile(r"(?:[^\s\"'“]*uploads[/\\]+)?\b([0-9a-f]{64})\.(?!json)[a-z0-9]{2,4}\b")


@dataclass(frozen=True)
class LabSnapshot:
    """A study with its uploads, label versions and model, at one instant.

    Attributes:
        study: None if it has errors, which are then in `problems`.
        training_record: What `model` was trained on, if it was trained on this study.
        attempts: By `Attempt.id`, oldest first. Withdrawn participants have none. If the study
            has errors, these are the attempts whose videos can be read.
        latest_versions: The newest finished labels of each video, by digest.
    """

    directory: Path
    study: Study | None = None
    model: ActiveModel | None = None
    training_record: TrainingRecord | None = None
    problems: tuple[Problem, ...] = ()
    attempts: Mapping[str, AttemptRecord] = field(default_factory=dict)
    latest_versions: Mapping[str, LabelVersion] = field(default_factory=dict)
    participants: Participants = field(default_factory=Participants)
    tracker: ActiveTracker = field(default_factory=ActiveTracker)

    @property
    def report_crop(self) -> Crop:
        """The crop of reports and of their tracks: the model's, or else the study's."""
        source = self.model or self.study
        return source.crop if source else FULL_FRAME

    @cached_property
    def surgeons(self) -> dict[str, str]:
        """Each surgeon's display name, by `Participants.get_key`."""
        names = dict.fromkeys(attempt.surgeon for attempt in self.attempts.values())
        return {self.participants.get_key(name): name for name in names}

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks of the attempts and of the model."""
        names = {attempt.task for attempt in self.attempts.values() if attempt.task}
        return sorted(names.union(self.model.card.tasks if self.model else ()))

    @property
    def labelled_count(self) -> int:
        """The number of attempts with imported labels or a label version."""
        return sum(
            a.digest in self.latest_versions or bool(a.labels) for a in self.attempts.values()
        )

    @property
    def current_versions(self) -> list[LabelVersion]:
        """The newest label version of each attempt that has one."""
        return [v for a in self.attempts.values() if (v := self.latest_versions.get(a.digest))]

    @property
    def untrained_video_count(self) -> int:
        """The number of videos whose labels differ from those that the model was trained on.

        It needs a snapshot taken with `reload_labels`. Without a training record, it counts the
        label versions that are newer than the model.
        """
        if not (self.model and self.study):
            return 0
        if self.training_record is None:
            return sum(version.saved > self.model.saved for version in self.current_versions)
        trained_keys = self.training_record.labels
        return sum(
            trained_keys.get(r.video.digest)
            != compute_label_key(r.timeline, r.task, r.level, r.rating)
            for r in self.study.recordings
            if r.is_labelled or r.video.digest in trained_keys
        )

    @property
    def model_includes_withdrawn(self) -> bool:
        """Whether the model was trained on a participant who has since withdrawn."""
        digests = self.model.training_digests if self.model else frozenset()
        digests |= self.tracker.model_videos
        if not self._seen_surgeon_keys.isdisjoint(self.participants.withdrawn_names):
            return True
        return any(digests.intersection(entry.videos) for entry in self.participants.withdrawals)

    @cached_property
    def _seen_surgeon_keys(self) -> set[str]:
        """The surgeons in the training record, and those whose videos were trained on."""
        digests = self.model.training_digests if self.model else frozenset()
        names = {a.surgeon for a in self.attempts.values() if a.digest in digests}
        names.update(self.training_record.surgeons if self.training_record else ())
        return set(map(self.participants.get_key, names))

    def list_attempts(self, surgeon: str | None = None) -> list[AttemptRecord]:
        """Return the attempts of `surgeon`, or else of everybody, oldest first."""
        if surgeon is None:
            return list(self.attempts.values())
        get_key = self.participants.get_key
        return [a for a in self.attempts.values() if get_key(a.surgeon) == get_key(surgeon)]

    def build_inputs(self, attempt: AttemptRecord) -> AssessmentInputs:
        """Return the details that an assessment of `attempt` would now be computed from."""
        key = self.participants.get_key(attempt.surgeon)
        return AssessmentInputs(
            task=attempt.task,
            operator_key=compute_cache_key(attempt.id, key),
            is_operator_seen=key in self._seen_surgeon_keys,
        )

    def get_stale_reason(
        self, attempt: AttemptRecord, result: AssessmentSummary | None
    ) -> Literal["model", "details", "tracker"] | None:
        """Return what has changed since `attempt` got `result`, if anything has."""
        if result is None:
            return None
        if self.model and result.model_id != self.model.id:
            return "model"
        if result.inputs and self._have_inputs_changed(attempt, result.inputs):
            return "details"
        if self.model and result.tracker_id and result.tracker_id != self.tracker.id:
            return "tracker"
        return None

    def _have_inputs_changed(self, attempt: AttemptRecord, earlier: AssessmentInputs) -> bool:
        inputs = self.build_inputs(attempt)
        return (
            earlier.task != inputs.task
            or earlier.operator_key != inputs.operator_key
            or (self.model is not None and earlier.is_operator_seen != inputs.is_operator_seen)
        )

    def replace_upload_paths(self, message: str) -> str:
        """Return `message` with the stored path of each upload replaced by the video's name."""
        for digest in _UPLOAD_PATH.findall(message):
            if upload := self.attempts.get(digest):  # its directory may contain spaces
                message = message.replace(str(upload.path), upload.path.name)
        return _UPLOAD_PATH.sub(
            lambda match: a.name if (a := self.attempts.get(match[1])) else "A removed video",
            message,
        )

    def rank_for_labelling(self, results: Mapping[str, AssessmentSummary]) -> list[AttemptRecord]:
        """Return the attempts by ascending certainty, with those labelled in the page last."""

        def get_sort_key(attempt: AttemptRecord) -> tuple[bool, float]:
            certainty = result.certainty if (result := results.get(attempt.id)) else None
            return attempt.digest in self.latest_versions, certainty or math.inf

        return sorted(self.attempts.values(), key=get_sort_key)
