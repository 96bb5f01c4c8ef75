"""The `Engine` implementation for the paper's method."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.frame_scores import Arrays, FrameScores, select_prefixed
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.model.engines.appearance import AppearanceAccumulator
from substitch.model.engines.base import LabelledVideo
from substitch.model.engines.swin.cost_estimate import estimate_training_cost
from substitch.model.engines.swin.dataset import FEATURE_VERSION, ClipDataset, cache_frames
from substitch.model.engines.swin.inference import load_network, predict_frame_probabilities
from substitch.model.engines.swin.training import TRAINING_VERSION, build_tasks, fit_network
from substitch.model.engines.swin.weights import fetch_initial_weights, load_initial_weights
from substitch.storage.digest import compute_cache_key, compute_file_digest
from substitch.video.decode import Image
from substitch.video.source import Video


class SwinEngine:
    """Two separately fine-tuned Video Swin Transformers.

    An ensemble member holds torchvision's tensor names, prefixed with "phase." for the phase
    network and, if any segment had a score, with "score." for the score network.
    """

    feature_version = FEATURE_VERSION
    is_single_threaded = False

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self._settings, self._swin, self._vocabulary = settings, settings.swin, vocabulary
        self._tasks = build_tasks(settings.swin, vocabulary)

    def compute_training_key(self) -> str:
        """Return a key over the code versions, training settings, classes and initial weights."""
        load_initial_weights(self._settings)  # reports unusable weights before any long work
        return compute_cache_key(
            ("swin", self.feature_version, TRAINING_VERSION),
            self._swin.model_dump(exclude={"stride", "extra_clips", "recompute"}),
            self._vocabulary.classes,
            compute_file_digest(fetch_initial_weights(self._settings)),
        )

    def get_pretrained_weights(self) -> Arrays:
        """Return no arrays, since each member includes its backbones."""
        return {}

    def estimate_cost(self, fits: Sequence[Sequence[LabelledVideo]]) -> str | None:
        """Return the estimated time, memory and disk space for `fits`, or None if it is empty."""
        return estimate_training_cost(fits, self._tasks, self._settings) if fits else None

    def prepare(self, video: Video) -> None:
        """Decode the frames of `video` into the cache."""
        cache_frames(video, self._swin)

    def fit(self, examples: Sequence[LabelledVideo], seed: int, scratch: Path) -> Arrays:
        """Fine-tune the phase network, then the score network on the frames that have a score."""
        backbone = load_initial_weights(self._settings)
        member: Arrays = {}
        for task in self._tasks:
            if dataset := ClipDataset(examples, task, self._swin):
                checkpoint_path = scratch / f"{task.name}.safetensors"
                weights = fit_network(task, dataset, backbone, self._swin, seed, checkpoint_path)
                member |= {f"{task.name}.{name}": array for name, array in weights.items()}
            elif task.name == "phase":
                raise InputError("No frame of these videos has a label.", "Label more of them.")
        return member

    def predict(self, members: Sequence[Arrays], video: Video) -> FrameScores:
        """Return the mean probabilities over `members`, from one decode of `video`."""
        swin = self._swin
        phase_networks, score_networks = (
            [
                load_network(swin, task.class_count, arrays)
                for member in members
                if (arrays := select_prefixed(member, f"{task.name}.")) or task.name == "phase"
            ]
            for task in self._tasks
        )
        accumulator = AppearanceAccumulator(swin.fps)

        def iterate_frames() -> Iterator[Image]:
            for frame in video.iterate_frames(swin.fps, (swin.image_size,) * 2):
                accumulator.add_frame(frame)
                yield frame

        phase, ideal = predict_frame_probabilities(
            phase_networks, score_networks, iterate_frames(), video.count_samples(swin.fps), swin
        )
        appearance = accumulator.compute_descriptor()
        return FrameScores(swin.fps, video.info.duration_s, phase, ideal, appearance)
