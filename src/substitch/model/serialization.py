"""A model as a directory of JSON and safetensors, which loads without executing code.

Weight files are named by checksum and `model.json` is written last, so saving is atomic. The
checksums also show which files are ours and unchanged, so a model needs no `OutputRecord`.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from substitch.core.assessment import ModelCard
from substitch.core.crop import Crop
from substitch.core.errors import InputError
from substitch.core.frame_scores import Arrays
from substitch.core.record import Record
from substitch.core.settings import Settings
from substitch.core.version import __version__
from substitch.model.engines.base import FEATURE_VERSIONS
from substitch.model.ensemble import Ensemble
from substitch.model.model import Model, Provenance
from substitch.model.postprocessing.postprocessor import PostProcessor, PostProcessorParameters
from substitch.storage import cache
from substitch.storage.arrays import serialize_arrays
from substitch.storage.atomic import TEMPORARY_FILE_PATTERN, delete_path, write_file
from substitch.storage.digest import compute_cache_key, compute_file_digest
from substitch.storage.migrations import Document, migrate_model_manifest, migrate_model_weights
from substitch.storage.output import lock_directory, rename_to_backup
from substitch.storage.versioned import read_versioned

FORMAT_VERSION = 3
MANIFEST_NAME = "model.json"
_WEIGHT_FILE_PATTERN = r"^(network|encoder|forest|tracker)-[0-9a-f]{12}\.safetensors$"
_REMEDY = "Copy the model's whole directory again, or train it again."


class _WeightFile(Record):
    name: Annotated[str, StringConstraints(pattern=_WEIGHT_FILE_PATTERN)]
    sha256: str


class _Manifest(Record):
    format_version: int = FORMAT_VERSION
    substitch_version: str = __version__
    id: str
    feature_version: int
    card: ModelCard
    settings: Settings
    crop: Crop
    postprocessor: PostProcessorParameters
    provenance: Provenance
    networks: tuple[_WeightFile, ...]
    encoder: _WeightFile
    forest: _WeightFile
    tracker: _WeightFile | None = None


def _compute_checksum(document: Document) -> str:
    """Return the SHA-256 of a manifest's values, independent of whitespace and key order."""
    values = {name: value for name, value in document.items() if name != "sha256"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _list_weight_files(directory: Path) -> set[str]:
    return {file.name for file in directory.iterdir() if re.match(_WEIGHT_FILE_PATTERN, file.name)}


def _is_unchanged(path: Path) -> bool:
    """Return whether a manifest or a weight file matches its own checksum."""
    with suppress(OSError, ValueError, AttributeError):
        if path.name != MANIFEST_NAME:
            return path.stem.endswith(compute_file_digest(path)[:12])
        document = json.loads(path.read_bytes())
        return bool(document.get("sha256") == _compute_checksum(document))
    return False


def save_model(model: Model, directory: Path) -> None:
    """Write `model`, atomically replacing any model in `directory`. A changed file is kept."""

    def write_arrays(kind: str, arrays: Arrays) -> _WeightFile:
        return write_weights(kind, serialize_arrays(arrays))

    def write_weights(kind: str, content: bytes) -> _WeightFile:
        digest = hashlib.sha256(content).hexdigest()
        name = f"{kind}-{digest[:12]}.safetensors"
        if (directory / name).exists() and not _is_unchanged(directory / name):
            rename_to_backup(directory / name)
        write_file(directory / name, content)
        return _WeightFile(name=name, sha256=digest)

    encoded_path = os.fsencode(directory.resolve())
    key = compute_cache_key(encoded_path.decode(errors="backslashreplace"))
    with lock_directory(directory):
        manifest = _Manifest(
            id=model.id,
            feature_version=FEATURE_VERSIONS[model.settings.engine],
            card=model.card,
            settings=model.settings,
            crop=model.crop,
            postprocessor=model.postprocessor.parameters,
            provenance=model.provenance,
            networks=tuple(write_arrays("network", member) for member in model.ensemble.members),
            encoder=write_arrays("encoder", model.ensemble.pretrained),
            forest=write_arrays("forest", model.postprocessor.to_arrays()),
            tracker=write_weights("tracker", model.tracker_data) if model.tracker_data else None,
        )
        write_file(cache.get_area_directory("models") / key, encoded_path)
        document = manifest.model_dump(mode="json")
        document["sha256"] = _compute_checksum(document)
        if (path := directory / MANIFEST_NAME).exists() and not _is_unchanged(path):
            rename_to_backup(path)
        write_file(path, json.dumps(document, indent=1))
        files = (*manifest.networks, manifest.encoder, manifest.forest, manifest.tracker)
        referenced = {file.name for file in files if file}
        obsolete = (directory / name for name in _list_weight_files(directory) - referenced)
        for path in (*filter(_is_unchanged, obsolete), *directory.glob(TEMPORARY_FILE_PATTERN)):
            delete_path(path)


def check_model_directory(directory: Path) -> None:
    """Raise `InputError` if saving in `directory` would overwrite another program's model.json."""
    if (directory / MANIFEST_NAME).exists() and not _list_weight_files(directory):
        message = f"This directory holds a {MANIFEST_NAME} that is not a Substitch model."
        raise InputError(message, "Choose another directory for --out.", directory)


def _read_manifest(directory: Path) -> tuple[_Manifest, Document]:
    """Return the migrated manifest, and the document as stored, which the checksum covers."""
    if not (path := directory / MANIFEST_NAME).is_file():
        message = f"This is not a model directory: it has no {MANIFEST_NAME}."
        raise InputError(message, "Give the directory that `substitch train` wrote.", directory)
    manifest = read_versioned(
        path, _Manifest, FORMAT_VERSION, remedy=_REMEDY, migrate=migrate_model_manifest
    )
    document = json.loads(path.read_bytes())
    if document.get("sha256") != _compute_checksum(document):
        raise InputError("The file is damaged (its checksum is wrong).", _REMEDY, path)
    return manifest, document


def load_model(directory: Path | str) -> Model:
    """Read a model, refusing one that is damaged, newer or of another feature version."""
    root = Path(directory)
    manifest, document = _read_manifest(root)
    if manifest.feature_version != (supported := FEATURE_VERSIONS[manifest.settings.engine]):
        raise InputError(
            f"The model has feature_version {manifest.feature_version}, but this release computes "
            f"version {supported} for the {manifest.settings.engine} engine.",
            f"Train it again, or use Substitch {manifest.substitch_version}, which saved it.",
            root / MANIFEST_NAME,
        )

    def read_weights(file: _WeightFile) -> bytes:
        if not (path := root / file.name).is_file():
            raise InputError("The model is damaged: this file is missing.", _REMEDY, path)
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise InputError("The file is damaged (its checksum is wrong).", _REMEDY, path)
        return content

    def read_arrays(file: _WeightFile) -> Arrays:
        return safetensors.load(read_weights(file))

    try:
        model_id, members, pretrained = migrate_model_weights(
            document, list(map(read_arrays, manifest.networks)), read_arrays(manifest.encoder)
        )
        parameters = manifest.postprocessor
        postprocessor = PostProcessor.from_arrays(parameters, read_arrays(manifest.forest))
    except (SafetensorError, ValueError, KeyError) as error:
        raise InputError(f"The model is damaged ({error}).", _REMEDY, root) from error
    ensemble = Ensemble(manifest.settings, parameters.vocabulary, members, pretrained)
    card, crop, provenance = manifest.card, manifest.crop, manifest.provenance
    tracker_data = read_weights(manifest.tracker) if manifest.tracker else None
    return Model(model_id, card, ensemble, postprocessor, crop, provenance, tracker_data)


def find_models_trained_on(video_digests: Iterable[str]) -> list[Path]:
    """Return the directories of models saved on this machine that trained on any such video."""
    digests, directories = set(video_digests), []
    for index_entry in cache.get_area_directory("models").glob(cache.KEY_PATTERN):
        directory = Path(os.fsdecode(index_entry.read_bytes()))
        with suppress(InputError):  # moved or deleted since
            if digests.intersection(_read_manifest(directory)[0].provenance.all_videos):
                directories.append(directory)
    return sorted(directories)
