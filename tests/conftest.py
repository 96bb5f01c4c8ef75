import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import substitch
from tests.browser import browser, page  # noqa: F401
from tests.sizes import BRIEF_TRAINING, SMALL_VIDEO
lazy from substitch.simulator.cohort import write_recording, write_study

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Isolate every test from the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("cache")
        patch.setenv("SUBSTITCH_CACHE", str(directory))
        yield directory


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBSTITCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def outside_data():
    """The directory of third-party files, which are not part of the project."""
    directory = os.environ.get("SUBSTITCH_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("SUBSTITCH_TEST_DATA does not name a directory of third-party test data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """A simulated study of four surgeons. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("study")
    return write_study(
        directory, surgeon_count=4, recordings_per_surgeon=2, stitch_count=2, **SMALL_VIDEO
    )


@pytest.fixture(scope="session")
def small_model(small_study, tmp_path_factory):
    """The directory of a model trained briefly on `small_study`. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("model")
    substitch.train(
        shutil.copytree(small_study, tmp_path_factory.mktemp("trained") / "study"),
        directory,
        changes=BRIEF_TRAINING,
    )
    return directory


@pytest.fixture(scope="session")
def unseen_video(tmp_path_factory):
    """A simulated video of a surgeon absent from `small_study`, and its true sub-stitches."""
    path = tmp_path_factory.mktemp("unseen") / "attempt.mp4"
    return path, write_recording(path, stitch_count=3, seed=77, **SMALL_VIDEO)
