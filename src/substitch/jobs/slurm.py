"""Running jobs on a Slurm cluster. Only jobs that the cluster interrupted are resubmitted."""

import logging
import re
import shutil
import signal
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import submitit
from submitit.core.utils import pickle_load

from substitch.core.errors import InputError, SubstitchError
from substitch.core.progress import start_task
from substitch.jobs.job import Job, Slurm
from substitch.jobs.slurm_client import JobStatus, cancel_jobs, query_job_statuses, submit_job
from substitch.storage import cache
from substitch.storage.atomic import delete_path

logger = logging.getLogger(__name__)

_MAX_BATCH_COUNT = 64
_MAX_SUBMISSION_COUNT = 20
_MAX_QUERY_FAILURE_COUNT = 15
_INITIAL_POLL_INTERVAL_S = 0.5
_MAX_POLL_INTERVAL_S = 30
_RESULT_TIMEOUT_S = 20
"""How long a result file may take to appear on a network file system after its job has ended."""

_INTERRUPTED_STATES = {"TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_FAILED_STATES = {"CANCELLED", "OUT_OF_MEMORY", "FAILED", "DEADLINE"}
_LOGGED_STATES = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "CANCELLED AT": "CANCELLED",
    "oom-kill": "OUT_OF_MEMORY",
    "oom_kill": "OUT_OF_MEMORY",
}
"""Messages that slurmstepd appends to a job's log, in order of precedence."""
_UNSATISFIABLE_REASON = re.compile(r"Partition(Config|\w+Limit)|PerJob|BadConstraints|held")


@dataclass
class _Batch:
    """Jobs that run sequentially in one Slurm job."""

    jobs: Sequence[Job]
    handle: submitit.Job[SubstitchError | None]
    submission_count: int = 1
    result_deadline_s: float | None = None


def run_on_slurm(description: str, jobs: Sequence[Job], slurm: Slurm) -> None:
    """Run `jobs` on the cluster and wait. On any error, cancel those that have not finished."""
    if not jobs:
        return
    if missing := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
        raise InputError(
            f"--slurm requires the {missing[0]} command, which is not on PATH.",
            "Run this on the cluster's login node, or omit --slurm.",
        )
    with cache.use_slurm_directory() as log_directory:
        submission = _Submission(slurm, log_directory)
        try:
            for index in range(min(len(jobs), _MAX_BATCH_COUNT)):
                submission.submit_batch(jobs[index::_MAX_BATCH_COUNT])
            submission.wait_for_batches(description)
        finally:
            cancel_jobs([batch.handle.job_id for batch in submission.pending])
            for pickle_path in log_directory.glob("*.pkl"):  # they hold labels and file names
                delete_path(pickle_path)


def _run_jobs(jobs: Sequence[Job]) -> SubstitchError | None:
    """Run `jobs` on a node, and return the first failure."""
    # submitit ignores SIGTERM, so a cancelled job would keep its node until SIGKILL.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for job in jobs:
        try:
            job.function()
        except InputError as error:
            return error
        except Exception as error:
            traceback.print_exc()
            return SubstitchError(f"{job.name} failed: {str(error) or type(error).__name__}")
    return None


class _Submission:
    """The Slurm jobs of one `run_on_slurm` call. `pending` holds those that have not succeeded."""

    def __init__(self, slurm: Slurm, log_directory: Path) -> None:
        self.pending: list[_Batch] = []
        self._slurm, self._log_directory = slurm, log_directory
        self._query_failure_count = 0
        self._reported_reasons: set[str] = set()

    def submit_batch(self, jobs: Sequence[Job], submission_count: int = 1) -> None:
        """Submit one Slurm job that runs `jobs`."""
        handle = submit_job(partial(_run_jobs, jobs), self._slurm, self._log_directory)
        self.pending.append(_Batch(jobs, handle, submission_count))

    def wait_for_batches(self, description: str) -> None:
        """Poll until every batch has succeeded. Raises at the first failure."""
        interval_s = _INITIAL_POLL_INTERVAL_S
        with start_task(description, len(self.pending)) as advance:
            while self.pending:
                time.sleep(interval_s)
                interval_s = min(interval_s * 1.2, _MAX_POLL_INTERVAL_S)
                # Query first: a job that is listed as ended has already written any result.
                statuses = self._query_statuses()
                # Opening the directory also revalidates an NFS client's cache of it.
                files = set(self._log_directory.iterdir())
                for batch in list(self.pending):
                    if batch.handle.paths.result_pickle in files:
                        _check_result(batch)
                        self.pending.remove(batch)
                        advance(1)
                    elif statuses is not None:
                        self._handle_status(batch, statuses.get(batch.handle.job_id))

    def _query_statuses(self) -> dict[str, JobStatus] | None:
        """Return None if `squeue` fails, and raise once it has failed too many times in a row."""
        try:
            statuses = query_job_statuses()
        except SubstitchError as error:
            self._query_failure_count += 1
            if self._query_failure_count == 1:
                logger.warning("%s. Retrying.", error)
            if self._query_failure_count < _MAX_QUERY_FAILURE_COUNT:
                return None
            raise SubstitchError(
                f"{error} ({_MAX_QUERY_FAILURE_COUNT} times in a row). "
                "When Slurm responds, run the same command again to resume."
            ) from error
        self._query_failure_count = 0
        return statuses

    def _handle_status(self, batch: _Batch, status: JobStatus | None) -> None:
        """Resubmit, raise or keep waiting for a `batch` that has no result."""
        # Slurm lists an ended job only for MinJobAge, which a site may set to seconds.
        state = status.state if status else _find_logged_state(_read_log(batch))
        if state in _INTERRUPTED_STATES and batch.submission_count < _MAX_SUBMISSION_COUNT:
            logger.info("Slurm job %s ended with %s; resubmitting.", batch.handle.job_id, state)
            self.pending.remove(batch)
            self.submit_batch(batch.jobs, batch.submission_count + 1)
        elif state in _INTERRUPTED_STATES | _FAILED_STATES:
            raise _build_error(batch, self._describe_failure(batch, state))
        elif status and state != "COMPLETED":
            batch.result_deadline_s = None
            self._report_reason(batch, status.reason)
        elif batch.result_deadline_s is None:
            batch.result_deadline_s = time.monotonic() + _RESULT_TIMEOUT_S
        elif time.monotonic() > batch.result_deadline_s:
            raise _build_error(batch, self._describe_failure(batch, state))

    def _report_reason(self, batch: _Batch, reason: str) -> None:
        if _UNSATISFIABLE_REASON.search(reason) and reason not in self._reported_reasons:
            self._reported_reasons.add(reason)
            logger.warning(
                "Slurm job %s is pending with reason %s, and may never start. Press Ctrl-C, and "
                "check --partition, --minutes, --gpus, --cpus and --memory-gb.",
                batch.handle.job_id,
                reason,
            )

    def _describe_failure(self, batch: _Batch, state: str | None) -> str:
        name, log = ", ".join(job.name for job in batch.jobs), _read_log(batch)
        if state in _INTERRUPTED_STATES:
            return (
                f"{name} was interrupted {batch.submission_count} times, last with state {state}. "
                f"Raise --minutes from {self._slurm.minutes}, or choose another --partition."
            )
        if state == "CANCELLED":
            return f"{name} was cancelled. Run the same command again to resume."
        if "OUT_OF_MEMORY" in (state, _find_logged_state(log)):
            return f"{name} ran out of memory. Raise --memory-gb."
        if re.search(r"\bKilled\b", log):  # bash's report of a SIGKILL
            return f"{name} was killed, possibly because memory ran out. Raise --memory-gb."
        return (
            f"{name} ended with state {state or 'unknown'} and no result. Check that the nodes "
            f"share the Python environment and the cache.\n{_get_last_line(log)}".rstrip()
        )


def _check_result(batch: _Batch) -> None:
    """Raise the failure that `batch` recorded in its result file, if any."""
    outcome, result = pickle_load(batch.handle.paths.result_pickle)
    if outcome == "error":  # raised outside `_run_jobs`, so `result` is submitit's traceback
        raise _build_error(batch, f"{batch.jobs[0].name} failed to load: {_get_last_line(result)}")
    if result is not None:
        raise result if isinstance(result, InputError) else _build_error(batch, str(result))


def _build_error(batch: _Batch, message: str) -> SubstitchError:
    log_path = batch.handle.paths.stdout
    location = f"Its log is {log_path}" if log_path.exists() else f"It wrote no log to {log_path}"
    return SubstitchError(f"In Slurm job {batch.handle.job_id}, {message}\n{location}")


def _read_log(batch: _Batch) -> str:
    path = batch.handle.paths.stdout
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _find_logged_state(log: str) -> str | None:
    return next((state for message, state in _LOGGED_STATES.items() if message in log), None)


def _get_last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
