"""Jobs on a real Slurm, which `.ci/with-slurm` starts."""

import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

import substitch
from substitch.cli.main import build_app
from substitch.jobs.job import Job
from substitch.jobs.slurm import run_on_slurm
from substitch.simulator.cohort import write_study
from tests.jobs.test_executor import build_shell_job

TINY_SETTINGS = {"temporal.max_steps": 12, "temporal.fps": 2, "inner_folds": 2}


class Unimportable:
    """A job function that raises `ModuleNotFoundError` when it is unpickled."""

    def __reduce__(self):
        return __import__, ("absent_module",)


@pytest.fixture
def slurm():
    partition = os.environ.get("SUBSTITCH_TEST_SLURM")
    if not partition or not shutil.which("sbatch"):
        pytest.skip("SUBSTITCH_TEST_SLURM names no partition; see .ci/with-slurm")
    return substitch.Slurm(partition, gpus=0, minutes=10, cpus=1)


def run_script(slurm, script, record_path):
    """Run `script` as a job. Each submission appends its partition to `record_path`."""
    function = build_shell_job(f'echo $SLURM_JOB_PARTITION >> "$1"; {script}', record_path)
    run_on_slurm("Training", [Job("fold 1", function)], slurm)


def test_evaluate_predicts_the_same_as_a_local_run(slurm, tmp_path, monkeypatch):
    study = write_study(
        tmp_path / "study",
        surgeon_count=4,
        recordings_per_surgeon=1,
        stitch_count=2,
        size=(160, 120),
        fps=4,
    )
    monkeypatch.setattr("substitch.jobs.executor.get_worker_environments", lambda **_: [{}])
    monkeypatch.setattr("substitch.jobs.slurm._MAX_BATCH_COUNT", 2)  # each Slurm job imports torch
    options = ["--folds=2", *(f"--set={name}={value}" for name, value in TINY_SETTINGS.items())]
    slurm_options = ["--slurm", f"--partition={slurm.partition}", "--gpus=0", "--cpus=1"]
    for name, extra_options in {"cluster": slurm_options, "local": []}.items():
        monkeypatch.setenv("SUBSTITCH_CACHE", str(tmp_path / f"{name}-cache"))
        arguments = ["evaluate", str(study), f"--out={tmp_path / name}", *options, *extra_options]
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert (tmp_path / "cluster-cache/slurm").is_dir()
    for name in ("segments.csv", "substitches.csv", "recordings.csv"):
        expected = (tmp_path / "local" / name).read_text()
        assert (tmp_path / "cluster" / name).read_text() == expected


def test_a_job_runs_once_in_a_hidden_partition_whatever_the_environment(
    slurm, tmp_path, monkeypatch
):
    for name, value in {
        "SQUEUE_STATES": "PENDING",
        "SQUEUE_PARTITION": slurm.partition,
        "SQUEUE_ACCOUNT": "other",
        "SQUEUE_FORMAT2": "name",
        "SBATCH_PARTITION": slurm.partition,
        "SBATCH_JOB_NAME": "other",
        "SBATCH_EXPORT": "NONE",
        "MKL_NUM_THREADS": "9",
        "SUBSTITCH_FLOAT32": "inherited",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("substitch.jobs.slurm._RESULT_TIMEOUT_S", 0)
    script = 'sleep 1; echo $SLURM_CPUS_PER_TASK $MKL_NUM_THREADS $SUBSTITCH_FLOAT32 >> "$1"'
    run_script(replace(slurm, partition="hidden"), script, tmp_path / "record")
    assert (tmp_path / "record").read_text() == "hidden\n1 1 inherited\n"


def test_a_job_that_reaches_its_time_limit_resumes(slurm, tmp_path, caplog):
    caplog.set_level("INFO", "substitch")
    expire = "scontrol update JobId=$SLURM_JOB_ID EndTime=now+2; sleep 100"
    run_script(slurm, f'[ $(wc -l < "$1") = 2 ] || {{ {expire}; }}', tmp_path / "record")
    assert len((tmp_path / "record").read_text().split()) == 2
    assert "ended with TIMEOUT; resubmitting" in caplog.text


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("scancel $SLURM_JOB_ID; sleep 100", "fold 1 was cancelled"),
        ("kill -KILL $PPID", "fold 1 was killed.*--memory-gb"),
    ],
)
def test_a_cancelled_or_killed_job_is_not_resubmitted(slurm, tmp_path, script, message):
    with pytest.raises(substitch.SubstitchError, match=message):
        run_script(slurm, script, tmp_path / "record")
    assert len((tmp_path / "record").read_text().split()) == 1


def test_an_import_error_is_reported_and_not_retried(slurm, empty_cache):
    with pytest.raises(substitch.SubstitchError, match="No module named 'absent_module'"):
        run_on_slurm("Training", [Job("fold 1", Unimportable())], slurm)
    assert len(list(empty_cache.rglob("*_submission.sh"))) == 1


def test_a_failed_job_is_named_with_its_log_and_the_others_are_cancelled(slurm, monkeypatch):
    monkeypatch.setenv("SCANCEL_NAME", "other")
    jobs = [Job("fold 1", partial(int, "ten")), Job("fold 2", build_shell_job("sleep 100"))]
    with pytest.raises(substitch.SubstitchError, match="fold 1 failed") as failure:
        run_on_slurm("Training", jobs, slurm)
    log_path = Path(str(failure.value).split("Its log is ")[1])
    assert "ValueError" in log_path.read_text()
    assert not list(log_path.parent.glob("*_submitted.pkl"))
    job_ids = [path.name.split("_")[0] for path in log_path.parent.glob("*_submission.sh")]
    command = ["squeue", "-h", "--states=PENDING,RUNNING", f"--jobs={max(job_ids, key=int)}"]
    assert subprocess.check_output(command) == b""


def test_a_partition_that_does_not_exist_is_invalid_input(slurm):
    with pytest.raises(substitch.InputError, match="--partition"):
        run_on_slurm("Training", [Job("fold 1", int)], replace(slurm, partition="absent"))
