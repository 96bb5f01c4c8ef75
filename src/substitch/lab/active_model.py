"""Which model a served study uses: the one given with `--model`, or the one that it trained."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from substitch.core.assessment import ModelCard
from substitch.core.crop import Crop
from substitch.core.errors import InputError, Problem
from substitch.model.serialization import MANIFEST_NAME, load_model
from substitch.repository.models import ModelSelection, ModelStore
from substitch.storage.digest import compute_file_digest
from substitch.storage.file_cache import FileCache

ModelSource = Literal["option", "page"]
"""Whether a model was given with `--model`, or trained in the page."""


@dataclass(frozen=True)
class ActiveModel:
    """The metadata of the model in use. Only worker processes hold its weights."""

    directory: Path
    id: str
    card: ModelCard
    crop: Crop
    training_digests: frozenset[str]
    saved: datetime.datetime


class ModelSelector:
    """Applies the newer decision: training in the page, or giving a different `--model`.

    Repeating the same `--model` at a restart is not a new decision.
    """

    def __init__(self, store: ModelStore, option_directory: Path | None) -> None:
        self._store = store
        self._option_directory = option_directory
        self._models = FileCache(_read_model_metadata)
        if option_directory:
            store.add_used_directory(option_directory)

    def list_directories(self) -> dict[ModelSource, Path]:
        """Return the directory of each source that has a model."""
        directories: dict[ModelSource, Path] = {}
        if page_directories := self._store.list_models():
            directories["page"] = page_directories[-1]
        if self._option_directory:
            directories["option"] = self._option_directory
        return directories

    def read_active_model(self) -> tuple[ActiveModel | None, list[Problem]]:
        """Return the model in use if there is one, and the problems of an unreadable one."""
        directories = self.list_directories()
        directory = directories.get(self._resolve_source(directories))
        models, problems = self._models.read([directory / MANIFEST_NAME] if directory else [])
        return next(iter(models.values()), None), problems

    def select_source(self, source: ModelSource) -> None:
        """Use the model of `source` until the next decision."""
        directories = self.list_directories()
        if (digest := _compute_manifest_digest(directories.get(source))) is None:
            raise InputError("That model is no longer there.", "Reload the page.")
        if source == "page":
            self._store.select_page_model()
        else:
            page_digest = _compute_manifest_digest(directories.get("page"))
            self._store.write_selection(
                ModelSelection(option_digest=digest, page_digest=page_digest)
            )

    def _resolve_source(self, directories: dict[ModelSource, Path]) -> ModelSource:
        if "option" not in directories:
            return "page"
        option_digest = _compute_manifest_digest(directories["option"])
        selection = self._store.read_selection()
        if option_digest and not (selection and selection.option_digest == option_digest):
            self.select_source("option")
            return "option"
        page_digest = _compute_manifest_digest(directories.get("page"))
        if selection and page_digest:
            is_page_newer = selection.is_superseded or selection.page_digest != page_digest
            return "page" if is_page_newer else "option"
        return "option"


def _compute_manifest_digest(directory: Path | None) -> str | None:
    try:
        return compute_file_digest(directory / MANIFEST_NAME) if directory else None
    except OSError:
        return None


def _read_model_metadata(manifest: Path) -> ActiveModel:
    model = load_model(manifest.parent)
    saved = datetime.datetime.fromtimestamp(manifest.stat().st_mtime).astimezone()
    digests = frozenset(model.provenance.videos)
    return ActiveModel(manifest.parent, model.id, model.card, model.crop, digests, saved)
