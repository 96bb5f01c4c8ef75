"""A served study: its repository, its current snapshot and its job queue."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from filelock import Timeout

from substitch.analysis.residents import AssessmentSummary
from substitch.core.attempt import AttemptRecord
from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import InputError
from substitch.jobs.queue import JobQueue, JobRecord, ObsoleteJobError
from substitch.lab import handlers, tip_jobs
from substitch.lab.snapshot import LabSnapshot
from substitch.lab.watcher import StudyWatcher
from substitch.repository.repository import Repository
from substitch.storage import cache
from substitch.video.source import Video

PreviewKind = Literal["footage", "detail"]
"""The size-limited preview for reports, or the full-quality one for labelling."""
JobKind = Literal[
    "assess", "footage", "detail", "check", "train", "evaluate", "propose", "fine-tune"
]
PendingScope = Literal["new", "old"]
"""The attempts with no result, or those with a stale one."""
VIDEO_JOB_KINDS: tuple[JobKind, ...] = ("assess", "footage", "detail")
STUDY_JOB_KINDS: tuple[JobKind, ...] = ("check", "evaluate", "train")
TRACKER_JOB_KINDS: tuple[JobKind, ...] = ("propose", "fine-tune")
_LANES = (("assess",), ("footage", "detail"), STUDY_JOB_KINDS, TRACKER_JOB_KINDS)
"""Lanes run concurrently, so hours of training never delay a resident's report."""
_WAITING_SNAPSHOT_AGE_S = 1


class Lab:
    """The state behind the web page. `model` is the directory given with `--model`."""

    def __init__(
        self, directory: Path, model: Path | None, options: handlers.TrainingOptions
    ) -> None:
        self.repository = Repository(directory)
        self.watcher = StudyWatcher(self.repository, model)
        self.queue = JobQueue(self.repository.jobs_directory, _LANES, self.resolve_job)
        self._options = options

    @contextmanager
    def run_jobs(self) -> Iterator[None]:
        """Process the queue inside the block, under a lock that excludes a second server."""
        lock = self.repository.create_lock("serve")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                "Another `substitch serve` has this study open.",
                "Use the address that it printed, or stop it first.",
                self.repository.study_directory,
            ) from None
        with ExitStack() as cleanup:
            cleanup.callback(lock.release)
            self.repository.uploads.delete_staged_uploads()
            # The first load of a large study is slow, so it is done with progress in the terminal.
            self._record_missing_inputs(self.watcher.get_snapshot())
            self.queue.start()
            cleanup.callback(self.queue.stop)
            yield

    def _record_missing_inputs(self, snapshot: LabSnapshot) -> None:
        """Infer the inputs of results stored without any, so that corrections are detected."""
        for attempt_id, result in self.repository.results.read_summaries().items():
            if result.inputs is None and (attempt := snapshot.attempts.get(attempt_id)):
                inputs = snapshot.build_inputs(attempt)
                if snapshot.model and result.model_id == snapshot.model.id:
                    is_seen = inputs.is_operator_seen and bool(result.seen_in_training)
                    task = result.reference_task or inputs.task
                    inputs = inputs.model_copy(update={"task": task, "is_operator_seen": is_seen})
                self.repository.results.write_inputs(attempt, inputs)

    def resolve_job(self, kind: str, attempt_id: str | None) -> Callable[[], object] | None:
        """Return the picklable function for a job, or None if the job cannot run yet."""
        # The queue polls every waiting job, so those that wait for a model share one snapshot.
        recent = self.watcher.get_snapshot(max_age_s=_WAITING_SNAPSHOT_AGE_S)
        if kind == "assess" and recent.model is None and attempt_id in recent.attempts:
            return None
        snapshot = self.watcher.get_snapshot()
        attempt = snapshot.attempts.get(attempt_id or "")
        if attempt_id and attempt is None:
            if snapshot.problems:
                return None
            raise ObsoleteJobError  # the attempt was removed, or its surgeon withdrew
        if kind == "propose":
            proposed = self.repository.tracker.read_frames()
            plan = tip_jobs.plan_batch(snapshot.list_attempts(), proposed, attempt)
            handler = partial(tip_jobs.propose_batch, plan, snapshot.report_crop)
        elif kind == "fine-tune":
            handler = partial(tip_jobs.fine_tune_tracker, snapshot.report_crop)
        elif attempt is None:
            handler = partial(handlers.run_study_command, kind, self._options)
        elif kind != "assess":
            video, limit_size = Video(attempt.path, _get_crop(snapshot, kind)), kind == "footage"
            path = handlers.get_preview_path(attempt.digest, video.crop, limit_size=limit_size)
            handler = partial(handlers.build_preview, video, path, limit_size)
        elif snapshot.model:
            inputs = snapshot.build_inputs(attempt)
            handler = partial(handlers.assess_attempt, attempt, inputs, snapshot.model.directory)
        else:
            return None
        return partial(handlers.execute_job, snapshot.directory, handler)

    def submit_job(self, kind: JobKind, attempt: AttemptRecord | None) -> None:
        """Queue a job on one attempt, or on the whole study. "propose" takes either."""
        if kind != "propose" and (kind in VIDEO_JOB_KINDS) != (attempt is not None):
            raise InputError(f"A job of kind {kind!r} takes {'no' if attempt else 'a'} video.")
        if kind == "check":
            self.watcher.invalidate()
        if kind in TRACKER_JOB_KINDS:
            self._prepare_tracker_job(kind)
        self.queue.submit(kind, attempt.id if attempt else None)

    def _prepare_tracker_job(self, kind: JobKind) -> None:
        """Reject a job whose crop is unknown, and delete the ended jobs of its kind."""
        snapshot = self.watcher.get_snapshot()
        if not (snapshot.model or snapshot.study):
            raise InputError("The study has problems.", "Mend them first: see the Study page.")
        for job in self.queue.list_jobs():
            if job.kind == kind and not job.is_active:
                self.queue.cancel(kind, job.video)

    def find_tracker_job(self, snapshot: LabSnapshot, kind: JobKind) -> JobRecord | None:
        """Return `get_job` for the newest job of `kind`, whichever video it is on."""
        videos = [job.video for job in self.queue.list_jobs() if job.kind == kind]
        attempt = snapshot.attempts.get(videos[-1] or "") if videos else None
        return self.get_job(snapshot, kind, attempt)

    def get_job(
        self, snapshot: LabSnapshot, kind: JobKind, attempt: AttemptRecord | None = None
    ) -> JobRecord | None:
        """Return a copy of a job for display, whose messages name uploads as the user does."""
        if (job := self.queue.get_job(kind, attempt.id if attempt else None)) is None:
            return None
        rewrite = snapshot.replace_upload_paths
        return job.model_copy(
            update={
                "problems": tuple(map(rewrite, job.problems)),
                "warnings": list(map(rewrite, job.warnings)),
                "description": rewrite(job.description),
                "status_message": rewrite(job.status_message),
            }
        )

    def assess_pending(
        self, snapshot: LabSnapshot, scope: PendingScope, surgeon: str | None = None
    ) -> None:
        """Queue the attempts of `list_pending` at low priority, newest first."""
        if snapshot.model is None:
            raise InputError("There is no model yet.", "Train one on the Study page.")
        results = self.repository.results.read_summaries()
        for attempt_id in reversed(list_pending(snapshot, results, scope, surgeon)):
            self.queue.submit("assess", attempt_id, bulk=True)

    def find_preview(
        self, snapshot: LabSnapshot, attempt: AttemptRecord, kind: PreviewKind
    ) -> Path | None:
        """Return an attempt's preview, if it is in the cache."""
        crop = _get_crop(snapshot, kind)
        path = handlers.get_preview_path(attempt.digest, crop, limit_size=kind == "footage")
        return path if cache.is_complete(path.parent) else None

    def request_preview(
        self, snapshot: LabSnapshot, attempt: AttemptRecord, kind: PreviewKind
    ) -> JobRecord | None:
        """Return the job that builds a preview, submitting it if needed. None if it is ready."""
        if self.find_preview(snapshot, attempt, kind):
            return None
        return self.get_job(snapshot, kind, attempt) or self.queue.submit(kind, attempt.id)


def list_pending(
    snapshot: LabSnapshot,
    results: Mapping[str, AssessmentSummary],
    scope: PendingScope,
    surgeon: str | None = None,
) -> list[str]:
    """Return the ids of the attempts in `scope`: those of `surgeon`, or else everybody's."""
    attempts = snapshot.list_attempts(surgeon)
    if scope == "new":
        return [attempt.id for attempt in attempts if attempt.id not in results]
    return [a.id for a in attempts if snapshot.get_stale_reason(a, results.get(a.id))]


def _get_crop(snapshot: LabSnapshot, kind: str) -> Crop:
    """Return the study's crop for labelling, and the model's for reports."""
    if kind != "detail":
        return snapshot.report_crop
    return snapshot.study.crop if snapshot.study else FULL_FRAME
