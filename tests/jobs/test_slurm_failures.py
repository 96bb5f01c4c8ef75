"""Failures that a one-node Slurm cannot produce, with mock `sbatch`, `squeue` and `scancel`."""

import os

import pytest

from substitch.core.errors import InputError, SubstitchError
from substitch.jobs import slurm
from substitch.jobs.job import Job, Slurm

SBATCH = """
grep -q -e --wckey "$1" && { echo "Invalid wckey specification" >&2; exit 1; }
cp "$1" script; echo >> submitted; id=$(wc -l < submitted)
[ -f log ] && cp log "$(dirname "$1")/${id}_0_log.out"
[ -f run ] && { SLURM_JOB_ID=$id bash script & } > output 2>&1
echo Submitted batch job $id
"""
WAIT_FOR_RESULT = "until [ -f cache/slurm/*/*_result.pkl ]; do sleep 0.05; done"


@pytest.fixture
def run_job(tmp_path, monkeypatch, empty_cache):
    """Return a function that runs one job, given the shell script that mocks `squeue`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_INITIAL_POLL_INTERVAL_S", 0)
    monkeypatch.setattr(slurm, "_RESULT_TIMEOUT_S", 0)

    def run_with_mocks(squeue, function=int, scancel='echo "$@" >> cancelled'):
        for name, script in {
            "sbatch": SBATCH,
            "squeue": f"id=$(wc -l < submitted); {squeue}",
            "scancel": scancel,
            "srun": "exit 1",
        }.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o700)
        slurm.run_on_slurm("Training", [Job("fold 1", function)], Slurm(cpus=3))

    return run_with_mocks


def count_submissions(directory):
    return len((directory / "submitted").read_text())


def test_a_job_needs_no_wckey_srun_or_working_squeue_to_finish(run_job, tmp_path):
    (tmp_path / "run").touch()
    run_job(f"{WAIT_FOR_RESULT}; exit 1", (tmp_path / "finished").touch)
    assert (tmp_path / "finished").exists()
    assert "#SBATCH --cpus-per-task=3" in (tmp_path / "script").read_text()
    assert not (tmp_path / "cancelled").exists()


def test_invalid_input_found_on_a_node_is_invalid_input(run_job, tmp_path):
    def reject_video():
        raise InputError("The video is truncated.", "Copy it again.", "take1.mp4")

    (tmp_path / "run").touch()
    with pytest.raises(InputError, match=r"^take1\.mp4: The video is truncated"):
        run_job(f"{WAIT_FOR_RESULT}; echo $id COMPLETED None", reject_video)


def test_a_failing_squeue_stops_the_run_and_cancels_its_jobs(run_job, tmp_path):
    with pytest.raises(SubstitchError, match="squeue failed: Unable to contact slurm controller"):
        run_job("echo Unable to contact slurm controller >&2; exit 1")
    assert count_submissions(tmp_path) == 1
    assert (tmp_path / "cancelled").read_text() == "1\n"


def test_a_hanging_squeue_times_out_and_uncancelled_jobs_are_listed(run_job, monkeypatch, caplog):
    monkeypatch.setattr("substitch.jobs.slurm_client._COMMAND_TIMEOUT_S", 0.02)
    with pytest.raises(SubstitchError, match=r"squeue failed.*timed out"):
        run_job("exec sleep 100", scancel="exit 1")
    assert "`scancel 1`" in caplog.text


def test_intermittent_squeue_failures_are_tolerated(run_job):
    squeue = """echo >> polls; n=$(wc -l < polls); [ $((n % 2)) = 0 ] || exit 1
    [ $n -lt 40 ] && echo $id RUNNING None || echo $id CANCELLED None"""
    with pytest.raises(SubstitchError, match="was cancelled"):
        run_job(squeue)


@pytest.mark.parametrize(
    ("squeue", "log", "message"),
    [
        ("echo $id OUT_OF_MEMORY OutOfMemory", None, "ran out of memory. Raise --memory-gb"),
        ("echo $id FAILED None", "Detected 1 oom_kill event", "ran out of memory"),
        ("echo $id FAILED None", "No module named submitit", "No module named submitit"),
        ("echo $id FAILED JobLaunchFailure", None, "nodes share(.|\n)*wrote no log"),
        ("true", "*** JOB 1 ON node CANCELLED AT 12:00 ***", "was cancelled"),
        ("true", None, "state unknown and no result"),
    ],
)
def test_a_failure_is_reported_and_not_retried(run_job, tmp_path, squeue, log, message):
    if log:
        (tmp_path / "log").write_text(log)
    with pytest.raises(SubstitchError, match=message):
        run_job(squeue)
    assert count_submissions(tmp_path) == 1


@pytest.mark.parametrize(
    "squeue", ["echo $id PREEMPTED None", "echo $id NODE_FAIL NodeDown", "true"]
)
def test_an_interrupted_job_is_resubmitted_up_to_a_limit(run_job, tmp_path, monkeypatch, squeue):
    monkeypatch.setattr(slurm, "_MAX_SUBMISSION_COUNT", 3)
    (tmp_path / "log").write_text("*** JOB 1 ON node CANCELLED AT 12:00 DUE TO TIME LIMIT ***")
    with pytest.raises(SubstitchError, match=r"interrupted 3 times.*--minutes"):
        run_job(squeue)
    assert count_submissions(tmp_path) == 3


def test_a_job_that_cannot_start_is_reported_once(run_job, caplog):
    squeue = """echo >> polls
    [ $(wc -l < polls) -lt 4 ] && echo $id PENDING PartitionTimeLimit || echo $id CANCELLED None"""
    with pytest.raises(SubstitchError, match="was cancelled"):
        run_job(squeue)
    assert caplog.text.count("pending with reason PartitionTimeLimit") == 1


def test_squeue_is_asked_for_hidden_partitions_and_ended_jobs(run_job):
    """The real Slurm runs the tests as root, from whom it may hide no partition."""
    with pytest.raises(SubstitchError, match="was cancelled"):
        run_job('case "$*" in *--all*--states=all*) echo $id CANCELLED None;; esac')
