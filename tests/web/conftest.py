import shutil

import pytest
from playwright.sync_api import expect

from tests.lab_examples import serve_study

expect.set_options(timeout=60_000)


@pytest.fixture
def study(small_study, tmp_path):
    return shutil.copytree(small_study, tmp_path / "study")


@pytest.fixture
def lab(study):
    """The small study, served with no model."""
    with serve_study(study) as client:
        yield client
