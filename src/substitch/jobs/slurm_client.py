"""Slurm's client commands, isolated from the environment variables that alter their behaviour."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from substitch.core.errors import InputError, SubstitchError
from substitch.jobs.job import Slurm
from substitch.jobs.threads import build_thread_environment

logger = logging.getLogger(__name__)

_COMMAND_TIMEOUT_S = 60
_IGNORED_VARIABLES = (
    "SBATCH_ARRAY_INX",
    "SBATCH_ERROR",
    "SBATCH_EXPORT",
    "SBATCH_JOB_NAME",
    "SBATCH_OUTPUT",
    "SBATCH_TIMELIMIT",
    "SBATCH_WAIT",
    # submitit would take the id of an enclosing array job for the new job's.
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
)


@dataclass(frozen=True)
class JobStatus:
    """A job's `state` and the `reason` for it, as `squeue` prints them."""

    state: str
    reason: str


def submit_job[Result](
    function: Callable[[], Result], slurm: Slurm, log_directory: Path
) -> submitit.Job[Result]:
    """Submit `function` with the resources in `slurm`. Its files go to `log_directory`."""
    # -P keeps the current directory off `sys.path`.
    executor = submitit.SlurmExecutor(log_directory, python=f"{shlex.quote(sys.executable)} -P")
    thread_limits = build_thread_environment(slurm.cpus)
    executor.update_parameters(
        job_name="substitch",
        partition=slurm.partition,
        time=slurm.minutes,
        gres=f"gpu:{slurm.gpus}" if slurm.gpus else None,
        cpus_per_task=slurm.cpus,
        mem=f"{slurm.memory_gb}G" if slurm.memory_gb else None,
        stderr_to_stdout=True,
        setup=[f"export {name}={value}" for name, value in thread_limits.items()],
        wckey=None,  # some clusters refuse submitit's default
        # From Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task. Without srun, submitit's
        # time-limit signal is not delivered either, so the job's state gives the cause of its end.
        use_srun=False,
    )
    removed = {name: os.environ.pop(name) for name in _find_overriding_variables(slurm)}
    try:
        return executor.submit(function)
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(
            f"Slurm refused the job: {error}".strip().removesuffix(".") + ".",
            "Check --partition, --gpus, --cpus, --memory-gb and --minutes. Set an account, QOS or "
            "wckey with SBATCH_ACCOUNT, SBATCH_QOS or SBATCH_WCKEY.",
        ) from error
    finally:
        os.environ.update(removed)


def _find_overriding_variables(slurm: Slurm) -> set[str]:
    """Return the inherited variables that `sbatch` would prefer to the batch script's options."""
    names = {*_IGNORED_VARIABLES, "SBATCH_GRES"}
    if slurm.partition:
        names.add("SBATCH_PARTITION")
    if slurm.memory_gb:
        names |= {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"}
    return names & os.environ.keys()


def query_job_statuses() -> dict[str, JobStatus]:
    """Return the user's jobs by id, including recently ended ones. Raises if `squeue` fails."""
    # submitit queries `sacct`, which returns nothing on a cluster with no accounting database.
    output = _run_command(
        "squeue", "--all", "--states=all", f"--user={os.getuid()}", "-h", "-o", "%i %T %r"
    )
    statuses = {}
    for line in output.splitlines():
        job_id, _, status = line.strip().partition(" ")
        state, _, reason = status.partition(" ")
        statuses[job_id] = JobStatus(state, reason)
    return statuses


def cancel_jobs(job_ids: Collection[str]) -> None:
    """Cancel the jobs, or log a warning that lists them."""
    if not job_ids:
        return
    try:
        _run_command("scancel", *job_ids)
    except SubstitchError as error:
        logger.warning("%s. Cancel the jobs with `scancel %s`.", error, " ".join(job_ids))


def _run_command(*command: str) -> str:
    """Return the output of `command`, run without the user's default filters."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    if clusters := environment.get("SBATCH_CLUSTERS"):
        environment["SLURM_CLUSTERS"] = clusters
    try:
        result = subprocess.run(
            command,
            capture_output=True,
            env=environment,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SubstitchError(f"{command[0]} failed: {error}") from error
    if result.returncode:
        cause = result.stderr.strip().removesuffix(".") or f"exit status {result.returncode}"
        raise SubstitchError(f"{command[0]} failed: {cause}")
    return result.stdout
