import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from substitch.core.errors import InputError
from substitch.model.serialization import load_model, save_model
from substitch.storage.assessments import read_assessment
from substitch.storage.migrations import migrate_model_manifest

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
LEGACY_NAMES = (
    r"\b(judge|familiarity|panels|spans|follows|favour|palettes|reach|least_\w+|sharpness|norms"
    r"|picture|squeeze|mixture)\b"
)
LEFT_OUT = {
    "score": "The technical score was left out: it needs sub-stitches labelled ideal and others "
    "labelled non-ideal, from at least two surgeons if the study has several.",
    "calibration": "Calibration, the proficiency verdict and the rating were left out: they need "
    "labelled videos of at least two surgeons.",
    "level": "The proficiency verdict was left out: it needs at least 2 surgeons at each level, "
    "and there are 0 proficient and 3 trainee.",
    "rating": "The rating was left out: it needs at least 3 surgeons with ratings, and "
    "there are 0.",
}


@pytest.fixture
def manifest():
    return json.loads((FORMAT_1 / "model/model.json").read_bytes())


def test_a_migrated_model_keeps_its_id_and_values_when_saved_again(tmp_path):
    migrated = load_model(FORMAT_1 / "model")
    save_model(migrated, tmp_path)
    saved = load_model(tmp_path)
    assert saved.id == migrated.id == read_assessment(FORMAT_1 / "assessment.json").model_id
    assert (saved.settings, saved.card) == (migrated.settings, migrated.card)
    assert saved.postprocessor.parameters == migrated.postprocessor.parameters
    np.testing.assert_equal(saved.ensemble.members, migrated.ensemble.members)
    document = json.loads((tmp_path / "model.json").read_bytes())
    assert (document["format_version"], document["feature_version"]) == (3, 2)
    tensor_names = [*saved.ensemble.members[0], *saved.ensemble.pretrained]
    assert not re.findall(LEGACY_NAMES, json.dumps([document["postprocessor"], tensor_names]))


def test_no_parameter_falls_back_to_its_default(manifest):
    def list_values(value):
        if isinstance(value, dict):
            return [leaf for child in value.values() for leaf in list_values(child)]
        return [value]

    parameters = load_model(FORMAT_1 / "model").postprocessor.parameters
    values = parameters.model_dump(mode="json")
    assert values.pop("stitch_rule") == 1
    assert list_values(values) == list_values(manifest["judge"])


def test_format_1_has_no_extra_clips_and_format_2_keeps_them(manifest):
    assert migrate_model_manifest(manifest)["settings"]["swin"]["extra_clips"] == 0
    manifest["format_version"], manifest["settings"]["engine"] = 2, "swin"
    manifest["settings"]["swin"]["extra_clips"] = 2
    migrated = migrate_model_manifest(manifest)
    assert (migrated["settings"]["swin"]["extra_clips"], migrated["feature_version"]) == (2, 1)


@pytest.mark.parametrize("stages", [[], ["score", "calibration"], ["score", "level", "rating"]])
def test_left_out_stages_are_derived_from_stored_sentences(manifest, tmp_path, stages):
    sentences = [LEFT_OUT[stage] for stage in stages]
    assessment = json.loads((FORMAT_1 / "assessment.json").read_bytes())
    manifest["card"]["left_out"] = assessment["model"]["left_out"] = sentences
    (tmp_path / "assessment.json").write_text(json.dumps(assessment))
    card = read_assessment(tmp_path / "assessment.json").model
    assert (card.left_out, card.left_out_stages) == (tuple(sentences), tuple(stages))
    assert migrate_model_manifest(manifest)["card"]["left_out_stages"] == stages


@pytest.mark.parametrize(
    "change", [{"judge": None}, {"judge": {}}, {"card": 3}, {"substitch_version": "edited"}]
)
def test_an_edited_legacy_manifest_is_refused_as_damaged(manifest, tmp_path, change):
    directory = shutil.copytree(FORMAT_1 / "model", tmp_path / "model")
    (directory / "model.json").write_text(json.dumps(manifest | change))
    with pytest.raises(InputError, match=r"model\.json.*damaged"):
        load_model(directory)
