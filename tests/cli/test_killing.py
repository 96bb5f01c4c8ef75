"""Each command is killed at successive stages, and must resume after each kill."""

import json
import subprocess
import sys
import time

import pytest

from substitch.model.serialization import load_model
from substitch.storage.assessments import read_assessment
from tests.sizes import BRIEF_OPTIONS


@pytest.fixture
def runner(tmp_path, empty_cache):
    def run_until(arguments, pattern=None, match_count=1):
        """Send SIGKILL once `match_count` paths match `pattern`. With no `pattern`, only wait."""
        process = subprocess.Popen([sys.executable, "-m", "substitch", *map(str, arguments)])
        while pattern and process.poll() is None:
            try:
                if len(list(tmp_path.glob(pattern))) >= match_count:
                    process.kill()
            except FileNotFoundError:
                continue
            time.sleep(0.002)
        assert process.wait() in ((0, -9) if pattern else (0,))
        return process.returncode

    return run_until


def get_manifest_mtimes(cache):
    return {path: path.stat().st_mtime_ns for path in cache.glob("*/*/*/seal.json")}


def test_train_resumes_to_the_same_model(runner, small_study, small_model, tmp_path, empty_cache):
    train = ["train", small_study, "--out", tmp_path / "model", *BRIEF_OPTIONS]
    assert runner(train, "cache/videos/*/*/maps", 4) == -9
    assert runner(train, "cache/fits/*/member/seal.json") == -9
    mtimes = get_manifest_mtimes(empty_cache)
    runner(train, "model/*.safetensors")
    runner(train)
    assert load_model(tmp_path / "model").id == load_model(small_model).id
    assert mtimes.items() < get_manifest_mtimes(empty_cache).items()


def test_assess_resumes_to_the_same_result(runner, small_model, unseen_video, tmp_path):
    assess = ["assess", unseen_video[0], "--model", small_model, "--out"]
    assert runner([*assess, tmp_path / "killed"], "cache/videos/*/*/maps") == -9
    runner([*assess, tmp_path / "killed"], "killed/attempt/*")
    runner([*assess, tmp_path / "killed"])
    subprocess.run([sys.executable, "-m", "substitch", "cache", "--clear"], check=True)
    runner([*assess, tmp_path / "uninterrupted"])
    killed, uninterrupted = (tmp_path / name / "attempt" for name in ("killed", "uninterrupted"))
    assert read_assessment(killed / "assessment.json") == read_assessment(
        uninterrupted / "assessment.json"
    )
    assert (killed / "report.html").read_bytes() == (uninterrupted / "report.html").read_bytes()


def test_evaluate_resumes_while_another_run_shares_the_cache(runner, small_study, tmp_path):
    options = ["--folds=2", "--set=temporal.max_steps=5", "--out"]
    evaluate = ["evaluate", small_study, *options]
    assert runner([*evaluate, tmp_path / "a"], "cache/fits/*/member/seal.json") == -9
    command = [sys.executable, "-m", "substitch", *evaluate, tmp_path / "b"]
    with subprocess.Popen(command) as other_process:
        runner([*evaluate, tmp_path / "a"], "a/*.csv")
        runner([*evaluate, tmp_path / "a"])
    assert other_process.returncode == 0
    first, second = (json.loads((tmp_path / n / "evaluation.json").read_text()) for n in "ab")
    assert first == second
