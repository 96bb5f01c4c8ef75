import pytest

from substitch.core.identity import compute_similarity_key, normalize_person_name


@pytest.mark.parametrize(
    "names",
    [
        ("S01", "s01", " S01\u200b", "\uff33\uff10\uff11"),
        ("José García", "Jose\u0301 Garci\u0301a", "JOSÉ\u00a0 GARCÍA"),
    ],
)
def test_identity_ignores_letter_case_spacing_and_unicode_form(names):
    assert len(set(map(normalize_person_name, names))) == 1


@pytest.mark.parametrize(
    "names",
    [
        ("Mr Smith", "Mrs Smith"),
        ("Hùng", "Hưng"),
        ("Li Na", "Na Li"),
        ("A+", "A-"),
        ("S01", "s1", "S-01"),
        ("007", "7"),
        ("Dr Éa Bo", "bo, ea"),
    ],
)
def test_similar_names_are_different_people(names):
    assert len(set(map(normalize_person_name, names))) == len(names)
    assert len(set(map(compute_similarity_key, names))) == 1


def test_distinct_codes_are_not_similar():
    names = ["S1", "S10", "S1-1", "S11", "T1", "A.B.", "B.A.", "甲", "乙", "?", "!"]
    assert len(set(map(compute_similarity_key, names))) == len(names)
