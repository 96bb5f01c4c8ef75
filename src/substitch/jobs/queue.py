"""The queue of background jobs. Each is a JSON file, so unfinished jobs resume after a restart."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from traceback import format_exception
from typing import Literal

from pydantic import BaseModel, Field

from substitch.core.errors import InputError, SubstitchError
from substitch.jobs.worker import Event, ProgressEvent, WorkerProcess
from substitch.storage.atomic import write_file
from substitch.storage.versioned import read_versioned

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_POLL_INTERVAL_S = 2
_IDLE_TIMEOUT_S = 60  # an idle worker may hold gigabytes of memory, and a GPU
_CRASH_MESSAGE = "The job ended unexpectedly. See the terminal that runs `substitch serve`."


class ObsoleteJobError(Exception):
    """Raised by a queue's `resolve` to drop a job, such as one whose video was removed."""


class JobRecord(BaseModel):
    """The state of one job. A successful job is retained only if it has no `video`.

    Attributes:
        video: The `Attempt.id` that the job processes, if any.
        bulk: Whether it has lower priority than interactive jobs.
        changed: The Unix time at which it was submitted or, if it has ended, at which it ended.
        description: The current task, of which the fraction `progress` is complete.
        status_message: The last message that it logged below warning level.
    """

    format_version: int = FORMAT_VERSION
    kind: str
    video: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}(-[0-9]+-([0-9]+|end))?$")
    bulk: bool = False
    changed: float = Field(default_factory=time.time)
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    warnings: list[str] = []
    problems: tuple[str, ...] = ()
    description: str = Field(default="", exclude=True)
    progress: float = Field(default=0.0, exclude=True)
    status_message: str = Field(default="", exclude=True)

    @property
    def id(self) -> str:
        """The key of the job, and the stem of its file."""
        return _get_job_id(self.kind, self.video)

    @property
    def is_active(self) -> bool:
        """Whether it is waiting or running."""
        return self.state in ("waiting", "running")

    def apply_event(self, event: Event) -> None:
        """Record progress or a log message from the running job."""
        if isinstance(event, ProgressEvent):
            self.description, self.progress = event.description, event.progress
        elif event.level >= logging.WARNING:
            self.warnings.append(event.message)
        else:
            self.status_message = event.message


def _get_job_id(kind: str, video: str | None) -> str:
    return f"{kind}-{video}" if video else kind


class JobQueue:
    """Persistent jobs, which run in worker processes between `start` and `stop`.

    Args:
        directory: The directory of the job files.
        lanes: Groups of job kinds. Each group runs one job at a time, independently of the others.
        resolve: Maps a job's kind and video to the picklable function to run. It returns None if
            the job cannot run yet, and raises `ObsoleteJobError` to drop the job.
    """

    def __init__(
        self,
        directory: Path,
        lanes: Sequence[Sequence[str]],
        resolve: Callable[[str, str | None], Callable[[], object] | None],
    ) -> None:
        self._directory, self._resolve = directory, resolve
        self._jobs: dict[str, JobRecord] = {}
        self._running: dict[str, WorkerProcess] = {}
        self._condition = threading.Condition()
        self._is_stopping = False
        self._threads = [
            threading.Thread(target=self._run_lane, args=(kinds,), daemon=True) for kinds in lanes
        ]
        for path in directory.glob("*.json"):
            try:
                job = read_versioned(path, JobRecord, FORMAT_VERSION, remedy="Start the job again.")
                if any(job.kind in kinds for kinds in lanes):
                    self._jobs[job.id] = job
            except InputError as error:
                logger.warning("%s", error)

    def start(self) -> None:
        """Start running jobs."""
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Kill all workers. The files of unfinished jobs remain, for the next queue to resume."""
        with self._condition:
            self._is_stopping = True
            for worker in self._running.values():
                worker.close()
            self._condition.notify_all()
        for thread in self._threads:
            thread.join()

    def get_job(self, kind: str, video: str | None = None) -> JobRecord | None:
        """Return a job, or None if the queue has no record of it."""
        job = self._jobs.get(_get_job_id(kind, video))
        return job if job and self._is_retained(job) else None

    def list_jobs(self) -> list[JobRecord]:
        """Return all jobs, in priority order."""
        with self._condition:
            jobs = filter(self._is_retained, self._jobs.values())
            return sorted(jobs, key=lambda job: (job.bulk, job.changed))

    def submit(self, kind: str, video: str | None = None, *, bulk: bool = False) -> JobRecord:
        """Add a job. Submitting an active job again can only raise its priority."""
        with self._condition:
            job = self.get_job(kind, video)
            if job and job.is_active:
                job.bulk &= bulk
                return job
            job = JobRecord(kind=kind, video=video, bulk=bulk)
            self._jobs[job.id] = job
            self._save_job(job)
            self._condition.notify_all()
            return job

    def cancel(self, kind: str, video: str | None = None) -> None:
        """Delete a job, and kill its processes if it is running."""
        job_id = _get_job_id(kind, video)
        with self._condition:
            self._jobs.pop(job_id, None)
            if worker := self._running.pop(job_id, None):
                worker.close()
            (self._directory / f"{job_id}.json").unlink(missing_ok=True)

    def _is_retained(self, job: JobRecord) -> bool:
        """Return False for an ended job whose file was deleted, as a withdrawal does."""
        return job.is_active or (self._directory / f"{job.id}.json").exists()

    def _save_job(self, job: JobRecord) -> None:
        write_file(self._directory / f"{job.id}.json", job.model_dump_json())

    def _run_lane(self, kinds: Sequence[str]) -> None:
        while not self._is_stopping:
            with closing(WorkerProcess(idle_timeout_s=_IDLE_TIMEOUT_S, new_session=True)) as worker:
                while not (self._is_stopping or worker.is_closed):
                    jobs = self._list_waiting_jobs(kinds)
                    if any(self._try_job(job, worker) for job in jobs):
                        continue
                    with self._condition:
                        if not self._is_stopping and jobs == self._list_waiting_jobs(kinds):
                            self._condition.wait(_POLL_INTERVAL_S)

    def _list_waiting_jobs(self, kinds: Sequence[str]) -> list[JobRecord]:
        return [job for job in self.list_jobs() if job.kind in kinds and job.state == "waiting"]

    def _try_job(self, job: JobRecord, worker: WorkerProcess) -> bool:
        """Run `job` if it resolves to a function, and return whether it did."""
        function = None
        try:
            try:
                if function := self._resolve(job.kind, job.video):
                    self._run_job(job, function, worker)
            except ObsoleteJobError:
                self.cancel(job.kind, job.video)
        except Exception as error:  # it may be transient, as a full or unmounted disk is
            logger.warning("The %s job is delayed by %r.", job.kind, error)
        return function is not None

    def _is_current(self, job: JobRecord) -> bool:
        return not self._is_stopping and self._jobs.get(job.id) is job

    def _run_job(
        self, job: JobRecord, function: Callable[[], object], worker: WorkerProcess
    ) -> None:
        with self._condition:
            if not self._is_current(job):
                return
            job.state, self._running[job.id] = "running", worker
        problems: tuple[str, ...] = ()
        try:
            worker.run(function, job.apply_event)
        except InputError as error:
            problems = tuple(map(str, error.problems))
        except (SubstitchError, OSError) as error:
            problems = (str(error),)
        except BaseException as error:  # includes a SystemExit that `function` raised
            problems = (_CRASH_MESSAGE,)
            if self._is_current(job):
                logger.error("The %s job failed:\n%s", job.kind, "".join(format_exception(error)))
        with self._condition:
            if not self._is_current(job):
                return
            del self._running[job.id]
            job.problems, job.changed = problems, time.time()
            job.state = "failed" if problems else "done"
            if job.video and not problems:
                self.cancel(job.kind, job.video)
            else:
                self._save_job(job)
