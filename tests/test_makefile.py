"""`make` checks the interpreter before it installs anything."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def run_make_dry(directory):
    command = ["make", "--dry-run", "--no-print-directory", f"PYTHON={sys.executable}", "demo"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def test_an_older_interpreter_is_refused_with_the_required_version(clone):
    (clone / ".python-version").write_text("3.99\n")
    result = run_make_dry(clone)
    assert result.returncode
    assert "needs Python 3.99" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(("version", "is_rebuilt"), [((3, 11), True), (sys.version_info, False)])
def test_only_an_environment_of_another_version_is_rebuilt(clone, version, is_rebuilt):
    interpreter = clone / ".venv/bin/python"
    interpreter.parent.mkdir(parents=True)
    interpreter.write_text(f"#!/bin/sh\necho '{version[:2]}'\n")
    interpreter.chmod(0o755)
    for name in ("pyvenv.cfg", ".installed"):
        (clone / ".venv" / name).touch()
    commands = run_make_dry(clone).stdout
    assert ("venv --clear" in commands) == is_rebuilt
    assert ("pip install --only-binary :all:" in commands) == is_rebuilt
