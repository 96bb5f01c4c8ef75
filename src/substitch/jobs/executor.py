"""Running a batch of jobs to completion: in this process, in worker processes or on Slurm."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import SimpleQueue

lazy from joblib import cpu_count

from substitch.core.errors import SubstitchError
from substitch.core.progress import start_task, track_progress
from substitch.jobs.job import Job, Slurm
from substitch.jobs.threads import build_thread_environment
from substitch.jobs.worker import WorkerProcess
lazy from substitch.jobs.slurm import run_on_slurm

_MAX_WORKER_COUNT = 8
"""Each worker loads PyTorch, which takes about 0.5 GB."""
_MALLOC_OPTIONS = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""Stops glibc from releasing, after each training step, the memory that the next one allocates."""

type Runner = Callable[[str, Sequence[Job]], None]
"""Takes a progress description and jobs, and returns when all the jobs have finished."""


@contextmanager
def open_executor(
    *, is_single_threaded: bool, gpus: Sequence[str], slurm: Slurm | None = None
) -> Iterator[Runner]:
    """Yield a runner that uses `slurm`, or else a local worker for each core or each of `gpus`."""
    if slurm:
        yield partial(run_on_slurm, slurm=slurm)
        return
    environments = get_worker_environments(is_single_threaded=is_single_threaded, gpus=gpus)
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(WorkerProcess(env))) for env in environments]
        yield partial(_run_locally, workers)


def get_worker_environments(
    *, is_single_threaded: bool, gpus: Sequence[str]
) -> list[dict[str, str]]:
    """Return the environment variables of each local worker."""
    worker_count = max(min(cpu_count(), _MAX_WORKER_COUNT) if is_single_threaded else 1, len(gpus))
    thread_count = 1 if is_single_threaded else max(cpu_count() // worker_count, 1)
    common = _MALLOC_OPTIONS | build_thread_environment(thread_count)
    return [
        common | {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)] if gpus else ""}
        for index in range(worker_count)
    ]


def _run_locally(workers: Sequence[WorkerProcess], description: str, jobs: Sequence[Job]) -> None:
    if min(len(jobs), len(workers)) < 2:
        for job in track_progress(jobs, description):
            job.function()
        return
    idle_workers: SimpleQueue[WorkerProcess] = SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def run_job(job: Job) -> None:
        worker = idle_workers.get()
        try:
            worker.run(job.function)
        except BrokenExecutor as error:
            raise SubstitchError(
                f"The worker process for {job.name} was killed, possibly because memory ran out. "
                "Run the same command again to resume."
            ) from error
        finally:
            idle_workers.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        with start_task(description, len(jobs)) as advance:
            for future in as_completed([threads.submit(run_job, job) for job in jobs]):
                future.result()
                advance(1)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
