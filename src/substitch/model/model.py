"""A trained model, in memory."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import lru_cache

from substitch.core.assessment import ModelCard
from substitch.core.crop import Crop
from substitch.core.errors import InputError
from substitch.core.frame_scores import FrameScores
from substitch.core.record import Record
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.model.ensemble import Ensemble
from substitch.model.postprocessing.postprocessor import PostProcessor
from substitch.storage.digest import compute_cache_key
from substitch.video.source import Video
lazy from substitch.motion.tracker import TrackerWeights


class Provenance(Record):
    """What a model was trained on.

    Attributes:
        videos: The SHA-256 of every video that any stage but the tracker was trained on.
        tracker_videos: The SHA-256 of every video that its tracker was fine-tuned on.
        surgeons: With `salt`, the scrypt hash of each name, in models of formats 1 and 2 only. A
            hash confirms a guessed name, so the study records the surgeons of later models.
    """

    videos: tuple[str, ...]
    tracker_videos: tuple[str, ...] = ()
    surgeons: tuple[str, ...] = ()
    salt: str = ""

    @property
    def all_videos(self) -> frozenset[str]:
        """The SHA-256 of every video that the model holds data derived from."""
        return frozenset((*self.videos, *self.tracker_videos))


@lru_cache(maxsize=4096)
def _hash_name(name: str, salt: str) -> str:
    normalized = " ".join(name.casefold().split()).encode()
    return hashlib.scrypt(normalized, salt=salt.encode(), n=2**12, r=8, p=1, dklen=16).hex()


def compute_model_id(model: Model) -> str:
    """Return the id of a newly trained model. It is stored, and never computed again.

    It covers all the contents but `card.figures`. Those measure the settings on the study and
    change no prediction, so attaching them must not make a model's assessments stale.
    """
    forests = hashlib.sha256()
    for name, array in sorted(model.postprocessor.to_arrays().items()):
        forests.update(name.encode() + array.tobytes())
    return compute_cache_key(
        model.ensemble.digest,
        forests.hexdigest(),
        model.postprocessor.parameters,
        model.settings,
        model.crop,
        model.card.model_dump(exclude={"figures"}),
        model.provenance,
        model.tracker_data and hashlib.sha256(model.tracker_data).hexdigest(),
    )[:12]


@dataclass(frozen=True)
class Model:
    """Everything that is needed to assess a video.

    Attributes:
        tracker_data: The safetensors file of a fine-tuned tracker; None for the packaged one.
    """

    id: str
    card: ModelCard
    ensemble: Ensemble
    postprocessor: PostProcessor
    crop: Crop
    provenance: Provenance
    tracker_data: bytes | None = field(default=None, repr=False)

    @property
    def settings(self) -> Settings:
        """The training settings."""
        return self.ensemble.settings

    @property
    def vocabulary(self) -> Vocabulary:
        """The phases that it predicts."""
        return self.ensemble.vocabulary

    def load_tracker_weights(self) -> TrackerWeights | None:
        """Return the fine-tuned tracker's weights, or None if it uses the packaged ones."""
        if self.tracker_data is None:
            return None
        weights = TrackerWeights(self.tracker_data)
        try:
            weights.build_network()
        except ValueError as error:
            message = "The model's tracker weights do not fit this release's tracker."
            raise InputError(message, "Train the model again.") from error
        return weights

    def predict_frame_scores(self, video: Video) -> FrameScores:
        """Return the cached frame scores of `video`, with the model's `crop` applied."""
        return self.ensemble.predict_frame_scores(replace(video, crop=self.crop))

    def match_task(self, task: str | None) -> str | None:
        """Return the model's spelling of `task`, or None if it was not trained on that task."""
        spellings = {name.casefold(): name for name in self.card.tasks}
        return spellings.get((task or "").strip().casefold())

    def was_trained_on_video(self, digest: str) -> bool:
        """Return whether the video with this SHA-256 was in the training set."""
        return digest in self.provenance.videos

    def was_trained_on_surgeon(self, name: str) -> bool:
        """Return whether `provenance.surgeons` has this name, in any letter case.

        This is False for a newly trained model: see `ModelStore.list_surgeons`.
        """
        hashes = self.provenance.surgeons
        return bool(hashes) and _hash_name(name, self.provenance.salt) in hashes
