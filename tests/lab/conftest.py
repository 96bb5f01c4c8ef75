import shutil

import pytest


@pytest.fixture
def study(small_study, tmp_path):
    ignore = shutil.ignore_patterns("substitch-data")
    return shutil.copytree(small_study, tmp_path / "study", ignore=ignore)
