import pytest

from substitch.core.errors import InputError
from substitch.core.settings import PRESETS, resolve_settings
from substitch.formats.csv_writer import format_csv, unescape_cell


def test_changes_override_a_preset_without_mutating_it():
    changed = resolve_settings("paper", {"swin.frame_step": "1", "inner_folds": 4}, seed=3)
    assert (changed.engine, changed.swin.frame_step, changed.inner_folds) == ("swin", 1, 4)
    assert resolve_settings("paper").swin.frame_step == 16
    assert [resolve_settings(name).preset for name in PRESETS] == list(PRESETS)


def test_all_invalid_settings_are_reported_together():
    with pytest.raises(InputError) as raised:
        resolve_settings("default", {"temporal.epoch": 3, "inner_folds": "many"})
    assert {p.location for p in raised.value.problems} == {
        "setting temporal.epoch",
        "setting inner_folds",
    }


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("swin.fps", "100", "Expected swin.fps <= 60; got 100."),
        ("inner_folds", 1, "Expected inner_folds >= 2; got 1."),
        ("evidence_hz", 0, "Expected evidence_hz > 0; got 0."),
        ("seed", 2**31, "Expected seed < 2147483648; got 2147483648."),
        ("swin.clip_frames", 7, "Expected swin.clip_frames to be a multiple of 2; got 7."),
        ("swin.size", "huge", "Expected swin.size to be 'tiny', 'small' or 'base'; got huge."),
        ("temporal.epochs", "2.5", "Expected temporal.epochs to be an integer; got 2.5."),
        ("temporal.epoch", 3, "There is no such setting. Did you mean temporal.epochs?"),
    ],
)
def test_an_invalid_setting_is_reported_with_its_limit(name, value, expected):
    with pytest.raises(InputError) as raised:
        resolve_settings("default", {name: value})
    assert str(raised.value).startswith(f"setting {name}: {expected}")


def test_the_path_of_local_weights_is_never_stored():
    assert "secret" not in resolve_settings(weights="secret/weights.safetensors").model_dump_json()


def test_csv_cells_are_escaped_against_formula_evaluation():
    assert format_csv(["a", "b", "c"], [["=1+1", -2.5, None]]) == "a,b,c\n'=1+1,-2.5,\n"
    assert [unescape_cell(text) for text in ("'=1+1", "'t Hart")] == ["=1+1", "'t Hart"]
