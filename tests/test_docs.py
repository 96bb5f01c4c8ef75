"""The docs' links resolve, their commands exist, and the tutorial runs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from substitch.cli.main import build_app
from substitch.core.settings import PRESETS, resolve_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_page(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_commands(page):
    return [
        shlex.split(line) for line in re.findall(r"^substitch (.+)", read_page(page), re.MULTILINE)
    ]


@parametrize_pages
def test_links_resolve_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)


@parametrize_pages
def test_commands_and_their_options_exist(page):
    for arguments in find_commands(page):
        command = get_command(build_app()).commands[arguments[0]]
        command = command.commands[arguments[1]] if hasattr(command, "commands") else command
        known_options = {name for parameter in command.params for name in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", " ".join(arguments))) <= known_options


def test_every_setting_is_listed_with_its_value_in_each_preset():
    rows = re.findall(r"^\| `([a-z_.]+)` \|(.+)\|.+\|$", read_page(ROOT / "docs/settings.md"), re.M)
    documented = {name: [cell.strip(" `") for cell in cells.split("|")] for name, cells in rows}
    expected = {}
    for preset in PRESETS:
        settings = resolve_settings(preset).model_dump(exclude={"preset", "seed"})
        unused, used = ("swin", "temporal") if preset == "default" else ("temporal", "swin")
        del settings[unused]
        settings |= {f"{used}.{name}": value for name, value in settings.pop(used).items()}
        for name, value in settings.items():
            expected.setdefault(name, []).append(str(value).lower().removesuffix(".0"))
    assert {
        name: [cell or cells[0] for cell in cells] for name, cells in documented.items()
    } == expected


def test_the_tutorial_runs(small_study, unseen_video, tmp_path, monkeypatch, capsys):
    """`demo` and `serve` are tested separately."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(small_study, "substitch-demo/study")
    shutil.copy(unseen_video[0], "substitch-demo/new-operator.mp4")
    tutorial = ROOT / "docs/tutorial.md"
    for arguments in find_commands(tutorial):
        if arguments[0] not in ("demo", "serve"):
            overrides = (
                ["--set=temporal.max_steps=3"] if arguments[0] in ("train", "evaluate") else []
            )
            result = CliRunner().invoke(build_app(), arguments + overrides, catch_exceptions=False)
            assert result.exit_code == 0, result.output
    [program] = re.findall(r"```python\n(.+?)```", read_page(tutorial), re.DOTALL)
    exec(program)
    assert "new-operator" in capsys.readouterr().out
    assessment = json.loads(Path("results/new-operator/assessment.json").read_bytes())
    assert assessment["model"]["figures"] is not None
