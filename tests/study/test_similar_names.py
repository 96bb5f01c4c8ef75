import pytest

from substitch import InputError
from substitch.study.load import load_study
from tests.label_examples import create_study

PAIRS = [
    ("Mr Smith", "Mrs Smith"),
    ("Hùng", "Hưng"),
    ("Li Na", "Na Li"),
    ("A+", "A-"),
    ("S01", "S1"),
]


def load_surgeons(directory, names, config=""):
    rows = "".join(f"{index}.mp4,{name}\n" for index, name in enumerate(names))
    create_study(directory, {"study.toml": f"{config}\n"}, roster=f"video,surgeon\n{rows}")
    return [recording.surgeon for recording in load_study(directory).recordings]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_similar_names_stop_training_until_they_are_declared(tmp_path, first, second):
    with pytest.raises(InputError, match=r"similar names.*surgeon_names.*different_surgeons"):
        load_surgeons(tmp_path, (first, second))
    different = f'different_surgeons = [["{second}", "{first}"]]'
    assert load_surgeons(tmp_path, (first, second), different) == [first, second]
    same = f'[surgeon_names]\n"{first}" = "{second}"'
    assert load_surgeons(tmp_path, (first, second), same) == [second, second]


def test_letter_case_and_spacing_need_no_declaration(tmp_path):
    assert load_surgeons(tmp_path, ("Li Na", "LI  NA", "li\u00a0na")) == ["Li Na"] * 3


def test_aliases_that_form_a_cycle_are_one_person(tmp_path):
    assert load_surgeons(tmp_path, "BCA", '[surgeon_names]\nA = "B"\nB = "C"\nC = "A"') == ["A"] * 3
