from functools import partial

import pytest

from substitch.core.errors import InputError
from substitch.simulator.cohort import write_recording, write_study
from substitch.storage.assessments import read_assessment
from substitch.workflows import demo as demo_module
from substitch.workflows import train
from substitch.workflows.demo import demo
from tests.sizes import BRIEF_TRAINING

TINY_VIDEO = {"size": (160, 120), "stitch_count": 1}


def test_the_demo_reports_on_a_new_operator_and_can_be_run_again(tmp_path, monkeypatch):
    write_small_study = partial(
        write_study, surgeon_count=2, recordings_per_surgeon=1, fps=5, **TINY_VIDEO
    )
    monkeypatch.setattr(demo_module, "write_study", lambda path, **_: write_small_study(path))
    monkeypatch.setattr(
        demo_module, "write_recording", lambda path, **_: write_recording(path, **TINY_VIDEO)
    )
    monkeypatch.setattr(train, "train", partial(train.train, changes=BRIEF_TRAINING))
    monkeypatch.chdir(tmp_path)

    report = demo()
    assert report == tmp_path / "substitch-demo/results/new-operator/report.html"
    assessment = read_assessment(report.with_name("assessment.json"))
    assert assessment.model.simulated
    assert assessment.seen_in_training is None

    settings = tmp_path / "substitch-demo/study/study.toml"
    settings.write_text('simulated = true\n[advice]\ndriving = "My own words."\n')
    assert demo("substitch-demo") == report
    advice = read_assessment(report.with_name("assessment.json")).model.advice
    assert advice == {"driving": "My own words."}


@pytest.mark.parametrize("target", ["", "labels.csv"])
def test_an_existing_directory_or_file_is_refused_and_unchanged(tmp_path, target):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(InputError, match="the demo did not make it"):
        demo(tmp_path / target)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("labels.csv", "mine")
    ]
