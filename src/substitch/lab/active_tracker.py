"""Which tracker weights a served study uses: the page's, its model's or the packaged ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from substitch.lab.active_model import ActiveModel
from substitch.model.serialization import MANIFEST_NAME, load_model
from substitch.repository.tracker import TrackerStore
from substitch.storage.file_cache import FileCache
lazy from substitch.motion.extraction import get_tracker_id


@dataclass(frozen=True)
class ActiveTracker:
    """The metadata of the fine-tuned weights on offer.

    Attributes:
        page_id: The `get_tracker_id` of the weights fine-tuned in the page, if there are any.
        model_id: Likewise of the weights in the model, which learnt from `model_videos`.
        is_built_in_selected: Whether the user has chosen the packaged weights over those.
    """

    page_id: str | None = None
    model_id: str | None = None
    model_videos: frozenset[str] = frozenset()
    is_built_in_selected: bool = False

    @property
    def source(self) -> Literal["page", "model", "built-in"]:
        """Where the weights in use are from."""
        if self.is_built_in_selected or not (self.page_id or self.model_id):
            return "built-in"
        return "page" if self.page_id else "model"

    @property
    def id(self) -> str:
        """The `get_tracker_id` of the weights in use."""
        fine_tuned_id = None if self.is_built_in_selected else self.page_id or self.model_id
        return fine_tuned_id or get_tracker_id()


class TrackerSelector:
    """Reads the `ActiveTracker`, and loads each version of a model only once."""

    def __init__(self, store: TrackerStore) -> None:
        self._store = store
        self._model_trackers = FileCache(_read_model_tracker)

    def read_active_tracker(self, model: ActiveModel | None) -> ActiveTracker:
        """Return the state of the tracker under `model`."""
        trackers, _ = self._model_trackers.read([model.directory / MANIFEST_NAME] if model else [])
        model_id, model_videos = next(iter(trackers.values()), (None, frozenset[str]()))
        run = self._store.read_weights_run()
        page_id = run.tracker_id if run else None
        return ActiveTracker(page_id, model_id, model_videos, self._store.is_built_in_selected())


def _read_model_tracker(manifest: Path) -> tuple[str | None, frozenset[str]]:
    model = load_model(manifest.parent)
    weights = model.load_tracker_weights()
    return get_tracker_id(weights) if weights else None, frozenset(model.provenance.tracker_videos)
