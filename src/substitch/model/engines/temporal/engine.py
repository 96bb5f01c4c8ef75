"""The default engine."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from substitch.core.frame_scores import Arrays, FrameScores
from substitch.core.settings import Settings
from substitch.core.timeline import Vocabulary
from substitch.model.engines.base import FEATURE_VERSIONS, LabelledVideo
from substitch.model.engines.device import select_device, use_single_thread
from substitch.model.engines.pretrained import RESNET18, fetch_weights_file
from substitch.model.engines.temporal.dataset import build_training_sequence
from substitch.model.engines.temporal.features import compute_features_key, extract_features
from substitch.model.engines.temporal.network import TemporalNetwork
from substitch.model.engines.temporal.stem import read_stem
from substitch.model.engines.temporal.training import fit_network
from substitch.storage.digest import compute_cache_key
from substitch.video.source import Video

_CHUNK_FRAMES = 64


class TemporalEngine:
    """Encodes each sampled frame once, and classifies the sequence with temporal networks."""

    feature_version = FEATURE_VERSIONS["temporal"]
    is_single_threaded = True

    def __init__(
        self, settings: Settings, vocabulary: Vocabulary, pretrained: Arrays | None = None
    ) -> None:
        self._settings, self._fps = settings.temporal, settings.temporal.fps
        self._vocabulary, self._pretrained = vocabulary, pretrained
        self._weights_path = settings.weights

    @cached_property
    def _stem(self) -> Arrays:
        return self._pretrained or read_stem(fetch_weights_file(RESNET18, self._weights_path))

    def compute_training_key(self) -> str:
        """Return a key of the settings, the feature version and the pretrained weights."""
        return compute_cache_key(self._settings, compute_features_key(self._fps, self._stem))

    def get_pretrained_weights(self) -> Arrays:
        """Return the pretrained layer."""
        return self._stem

    def estimate_cost(self, fits: Sequence[Sequence[LabelledVideo]]) -> str | None:
        """Return None, since training takes only minutes."""
        return None

    def prepare(self, video: Video) -> None:
        """Cache a video's features."""
        extract_features(video, self._fps, self._stem)

    def fit(self, examples: Sequence[LabelledVideo], seed: int, scratch: Path) -> Arrays:
        """Train one member. It is too short to need checkpoints."""
        sequences, vocabulary, fps = [], self._vocabulary, self._fps
        for example in examples:
            features = extract_features(example.video, fps, self._stem)
            sequences.append(build_training_sequence(features, example.timeline, vocabulary, fps))
        with use_single_thread():
            network = fit_network(sequences, len(vocabulary.classes), self._settings, seed)
        return {name: value.cpu().numpy() for name, value in network.state_dict().items()}

    def predict(self, members: Sequence[Arrays], video: Video) -> FrameScores:
        """Return probabilities from the mean logits of `members`."""
        features = extract_features(video, self._fps, self._stem)
        workers = torch.get_num_threads()
        networks = [self._load_network(member) for member in members]
        embed_chunk = partial(_embed_chunk, networks, features.maps)
        with (
            use_single_thread(),
            ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool,
        ):
            chunks = list(pool.map(embed_chunk, range(0, len(features.maps), _CHUNK_FRAMES)))
            logits = pool.map(_compute_logits, networks, torch.cat(chunks, dim=1))
            phase, ideal = (torch.stack(part).mean(dim=0) for part in zip(*logits, strict=True))
        return FrameScores(
            fps=self._fps,
            duration_s=video.info.duration_s,
            phase=phase.softmax(dim=1).numpy(),
            ideal=ideal.sigmoid().numpy(),
            appearance=features.appearance,
            signals={"motion": features.speed},
        )

    def _load_network(self, member: Arrays) -> TemporalNetwork:
        network = TemporalNetwork(len(self._vocabulary.classes))
        network.load_state_dict({name: torch.tensor(value) for name, value in member.items()})
        return network.to(select_device()).eval()


@torch.no_grad()
def _embed_chunk(
    networks: Sequence[TemporalNetwork], maps: NDArray[np.float16], start: int
) -> Tensor:
    """Return (network, frame, width) embeddings of the chunk of `maps` at index `start`."""
    inputs = torch.tensor(maps[start : start + _CHUNK_FRAMES]).to(select_device(), torch.float32)
    return torch.stack([network.embed_frames(inputs)[0] for network in networks])


@torch.no_grad()
def _compute_logits(network: TemporalNetwork, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    output = network(embeddings[None], embeddings.new_ones(1, len(embeddings)))
    return output.phase[0].cpu(), output.ideal[0].cpu()
