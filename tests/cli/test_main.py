import resource
import subprocess
import sys

import pytest

import substitch

COMMANDS = (
    "demo init check train assess evaluate serve labels import withdraw weights cache".split()
)


def run_command(*arguments, python_options=(), **options):
    command = [sys.executable, *python_options, "-m", "substitch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_help_lists_every_command_and_loads_nothing_heavy():
    result = run_command("--help", python_options=["-X", "importtime"])
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "numpy", "av", "sklearn", "pydantic", "fastapi"})
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", substitch.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(substitch, name).__doc__


def test_the_model_api_is_exported():
    assert {"Model", "load_model"} <= set(substitch.__all__)


def test_version_prints_the_release():
    assert run_command("--version").stdout == f"substitch {substitch.__version__}\n"


def test_invalid_input_exits_2_with_a_message(tmp_path):
    result = run_command("train", tmp_path / "nowhere", "--out", tmp_path / "model")
    assert (result.returncode, result.stdout) == (2, "")
    assert "nowhere" in result.stderr
    assert "Traceback" not in result.stderr


def test_assess_prints_successful_reports_and_names_the_invalid_video(
    small_model, unseen_video, tmp_path
):
    (tmp_path / "empty.mp4").touch()
    videos = (tmp_path / "empty.mp4", unseen_video[0])
    result = run_command("assess", *videos, "--model", small_model, "--out", tmp_path)
    assert (result.returncode, result.stdout) == (2, f"{tmp_path / 'attempt' / 'report.html'}\n")
    assert "empty.mp4: The file is empty." in result.stderr


@pytest.mark.parametrize("size_limit_bytes", [2_000, 500_000])
def test_a_full_disk_is_a_clear_error(
    small_model, unseen_video, tmp_path, empty_cache, size_limit_bytes
):
    command = ("assess", unseen_video[0], "--model", small_model, "--out", tmp_path / "out")
    result = run_command(
        *command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit_bytes,) * 2),
    )
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()
    assert run_command(*command).returncode == 0


def test_the_cache_can_be_measured_and_cleared(small_model, unseen_video, tmp_path, empty_cache):
    substitch.assess(unseen_video[0], small_model, tmp_path, video=False)
    assert "MB from videos" in run_command("cache").stdout
    assert "0 bytes from videos" in run_command("cache", "--clear").stdout
