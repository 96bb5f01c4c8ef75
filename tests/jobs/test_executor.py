import os
import signal
import subprocess
import sys
from functools import partial

import pytest

import substitch
from substitch.jobs.executor import get_worker_environments, open_executor
from substitch.jobs.job import Job


def build_shell_job(script, *arguments):
    return partial(subprocess.run, ["sh", "-c", script, "sh", *arguments], check=True)


def test_each_gpu_gets_a_separate_worker(tmp_path):
    gpus = ["4", "6"]
    assert len(get_worker_environments(is_single_threaded=False, gpus=gpus)) == 2
    # Each job waits for the other, so they finish only if they run concurrently.
    barrier = (
        'cd "$1"; touch $CUDA_VISIBLE_DEVICES; timeout 60 sh -c "until ls 4 6; do sleep .1; done"'
    )
    with open_executor(is_single_threaded=False, gpus=gpus) as run:
        run("Synchronizing", [Job(name, build_shell_job(barrier, tmp_path)) for name in "ab"])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["4", "6"]


def test_a_worker_that_is_killed_is_named(monkeypatch):
    monkeypatch.setattr("substitch.jobs.executor.get_worker_environments", lambda **_: [{}, {}])
    jobs = [Job("fold 1", int), Job("fold 2", partial(signal.raise_signal, signal.SIGKILL))]
    with (
        pytest.raises(substitch.SubstitchError, match="fold 2 was killed"),
        open_executor(is_single_threaded=True, gpus=[]) as run,
    ):
        run("Training", jobs)


@pytest.mark.parametrize("module", ["executor", "slurm", "queue"])
def test_a_module_imports_neither_higher_layers_nor_the_executor(module):
    script = f"import sys, substitch.jobs.{module}; print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {name.split(".")[1] for name in names if name.startswith("substitch.")}
    assert packages <= {"jobs", "storage", "core"}
    assert ("substitch.jobs.executor" in names) == (module == "executor")


def test_inherited_thread_counts_do_not_override_a_workers_limit(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    monkeypatch.setenv("MKL_DOMAIN_NUM_THREADS", "MKL_DOMAIN_ALL=2")
    environment = os.environ | get_worker_environments(is_single_threaded=True, gpus=[])[0]
    script = (
        "import cv2, threadpoolctl, torch; print(torch.get_num_threads(), cv2.getNumThreads(), "
        "*(pool['num_threads'] for pool in threadpoolctl.threadpool_info()))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert set(output.split()) == {"1"}
