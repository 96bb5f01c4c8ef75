import errno
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import substitch
from substitch.core.settings import resolve_settings
from substitch.model import serialization
from substitch.model.model import compute_model_id
from substitch.model.serialization import find_models_trained_on, load_model, save_model
from substitch.storage.digest import compute_file_digest


@pytest.fixture
def directory(small_model, tmp_path):
    return shutil.copytree(small_model, tmp_path / "model")


def perturb_weights(model):
    members = tuple(
        {k: np.asarray(v + 1) for k, v in member.items()} for member in model.ensemble.members
    )
    ensemble = replace(model.ensemble, members=members)
    model_id = compute_model_id(replace(model, ensemble=ensemble))
    assert model_id != model.id
    return replace(model, id=model_id, ensemble=ensemble)


def test_a_model_is_json_and_safetensors_and_names_nobody(small_model, small_study):
    assert {file.suffix for file in small_model.iterdir()} == {".json", ".safetensors"}
    text = (small_model / "model.json").read_text()
    assert not re.search(r"S0\d|\.mp4", text)
    assert small_study.name not in text


def test_provenance_recognizes_training_videos_and_no_surgeon(small_model, small_study):
    model = load_model(small_model)
    digest = compute_file_digest(small_study / "videos" / "S01_1.mp4")
    assert not model.was_trained_on_surgeon("S01")
    assert model.was_trained_on_video(digest)
    assert small_model.resolve() in find_models_trained_on([digest])
    assert find_models_trained_on(["0" * 64]) == []


def test_every_file_is_checked(directory):
    for file in directory.iterdir():
        original = file.read_bytes()
        changed = original.replace(b'"seed": 0', b'"seed": 1')
        if file.suffix == ".safetensors":
            changed = original[:-1] + bytes([original[-1] ^ 1])
        for content in (changed, original[: len(original) // 2]):
            file.write_bytes(content)
            with pytest.raises(substitch.InputError, match=f"{file.name}.*damaged"):
                load_model(directory)
        file.unlink()
        with pytest.raises(substitch.InputError, match=r"missing|not a model"):
            load_model(directory)
        file.write_bytes(original)


def test_a_newer_format_is_refused_as_newer(directory):
    (directory / "model.json").write_text('{"format_version": 4, "unknown": "key"}')
    with pytest.raises(substitch.InputError, match="Upgrade Substitch"):
        load_model(directory)


@pytest.mark.parametrize("extra_clips", [0, 2])
def test_a_model_is_saved_in_the_newest_format(directory, extra_clips):
    model = load_model(directory)
    settings = resolve_settings(changes={"swin.extra_clips": extra_clips})
    save_model(replace(model, ensemble=replace(model.ensemble, settings=settings)), directory)
    document = json.loads((directory / "model.json").read_text())
    assert (document["format_version"], document["id"]) == (3, model.id)
    assert document["feature_version"] == model.ensemble.engine.feature_version
    assert load_model(directory).settings == settings


def test_a_manifest_cannot_name_a_file_outside_its_directory(directory):
    document = json.loads((directory / "model.json").read_text())
    document["forest"]["name"] = "../" + document["forest"]["name"]
    (directory / "model.json").write_text(json.dumps(document))
    with pytest.raises(substitch.InputError, match=r"forest\.name"):
        load_model(directory)


def test_crlf_line_endings_keep_the_checksum_valid(directory, small_model):
    manifest = directory / "model.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert load_model(directory).id == load_model(small_model).id


def test_the_old_model_survives_a_full_disk_at_any_write(directory, monkeypatch):
    old, write_file = load_model(directory), serialization.write_file
    for write_count in range(len(old.ensemble.members) + 4):
        allowed = iter(range(write_count))

        def write_until_full(path, content, allowed=allowed):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            write_file(path, content)

        monkeypatch.setattr(serialization, "write_file", write_until_full)
        with pytest.raises(OSError, match="No space"):
            save_model(perturb_weights(old), directory)
        assert load_model(directory).id == old.id


def test_replacing_a_model_removes_its_files_and_no_others(directory):
    (directory / "notes.txt").write_text("mine")
    before, new = len(list(directory.iterdir())), perturb_weights(load_model(directory))
    save_model(new, directory)
    assert load_model(directory).id == new.id
    assert len(list(directory.iterdir())) == before
    assert (directory / "notes.txt").read_text() == "mine"


def test_another_programs_model_is_not_overwritten(small_study, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(substitch.InputError, match="not a Substitch model"):
        substitch.train(small_study, tmp_path)
