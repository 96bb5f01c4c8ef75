"""Cached feature maps of each sampled frame: optical flow, intensity and edges.

The maps keep their spatial layout, so that training can apply affine augmentation. Any change to
their values needs a new entry in `FEATURE_VERSIONS`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from substitch.core.frame_scores import Arrays
from substitch.model.engines.appearance import AppearanceAccumulator
from substitch.model.engines.base import FEATURE_VERSIONS
from substitch.model.engines.device import use_single_thread
from substitch.model.engines.temporal.stem import EDGE_CHANNEL_COUNT, STRIDE, compute_edge_maps
from substitch.motion.flow import FlowEstimator, estimate_instrument_speed, normalize_flow
from substitch.storage import cache
from substitch.storage.digest import compute_cache_key
from substitch.video.decode import Image
from substitch.video.source import Video

FRAME_SIZE = (160, 120)
GRID_SIZE = (32, 24)
CHANNEL_COUNT = 4 + EDGE_CHANNEL_COUNT
_BATCH_SIZE = 8
_BACKGROUND_S = 300
"""The background is estimated again at least this often, since the camera can be moved."""


@dataclass(frozen=True)
class Features:
    """A cache entry. Its arrays are read from disk on access."""

    directory: Path

    @property
    def maps(self) -> NDArray[np.float16]:
        """(frame, row, column, channel) maps: flow x, flow y, intensity, foreground and edges."""
        values = np.memmap(self.directory / "maps", np.float16, "r")
        return values.reshape(-1, GRID_SIZE[1], GRID_SIZE[0], CHANNEL_COUNT)

    @property
    def speed(self) -> NDArray[np.float32]:
        """(frame_count,) instrument speed, in frame widths per second."""
        return np.load(self.directory / "speed.npy")

    @property
    def appearance(self) -> NDArray[np.float32]:
        """The descriptor from `AppearanceAccumulator`."""
        return np.load(self.directory / "appearance.npy")


def compute_features_key(fps: float, stem: Arrays) -> str:
    """Return a key of everything that the features depend on, besides the video and its crop."""
    weights = {name: stem[name].tobytes().hex() for name in sorted(stem)}
    return compute_cache_key(FEATURE_VERSIONS["temporal"], fps, weights)


def extract_features(video: Video, fps: float, stem: Arrays) -> Features:
    """Return a video's features, decoding it only if they are not in the cache."""

    def write_features(directory: Path) -> None:
        frame_count, appearance, speeds = video.count_samples(fps), AppearanceAccumulator(fps), []
        chunks = np.array_split(range(frame_count), -(-frame_count // round(_BACKGROUND_S * fps)))
        frames, flow = video.iterate_frames(fps, FRAME_SIZE), FlowEstimator(fps, GRID_SIZE)
        with use_single_thread(), (directory / "maps").open("wb") as file:
            for chunk in chunks:
                batches = _iterate_raw_maps(frames, len(chunk), flow, appearance, stem)
                maps = np.concatenate(list(batches))
                speeds.append(estimate_instrument_speed(maps[..., :2]))
                file.write(torch.from_numpy(_subtract_background(maps)).half().numpy().data)
        next(frames, None)  # exhausts the decoder, so that any frame callback finishes
        np.save(directory / "speed.npy", np.concatenate(speeds))
        np.save(directory / "appearance.npy", appearance.compute_descriptor())

    name = f"features-{compute_cache_key(compute_features_key(fps, stem), video.crop)}"
    return Features(cache.get_or_build(cache.get_video_entry(video.digest, name), write_features))


def _iterate_raw_maps(
    frames: Iterator[Image],
    frame_count: int,
    flow: FlowEstimator,
    appearance: AppearanceAccumulator,
    stem: Arrays,
) -> Iterator[NDArray[np.float32]]:
    """Yield maps of the next `frame_count` frames, in batches that fit the CPU cache."""
    stem_size = (GRID_SIZE[0] * STRIDE, GRID_SIZE[1] * STRIDE)
    for start in range(0, frame_count, _BATCH_SIZE):
        flows, greys, stem_inputs = [], [], []
        for frame in islice(frames, min(_BATCH_SIZE, frame_count - start)):
            appearance.add_frame(frame)
            grey = np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), np.uint8)
            flows.append(flow(grey))
            greys.append(cv2.resize(grey, GRID_SIZE, interpolation=cv2.INTER_AREA)[..., None])
            stem_inputs.append(cv2.resize(frame, stem_size))
        edges = compute_edge_maps(stem, np.array(stem_inputs))
        channels = [normalize_flow(np.array(flows)), np.array(greys), np.array(greys), edges]
        yield np.concatenate(channels, axis=-1, dtype=np.float32)


def _subtract_background(maps: NDArray[np.float32]) -> NDArray[np.float32]:
    """Subtract the temporal median from `maps` and normalize contrast, in place."""
    sample = maps[:: max(len(maps) // 100, 1)]
    background = np.median(sample, axis=0)
    background[..., :2] = 0
    background[..., 2] = sample[..., 2].mean()  # this channel keeps the background and wound
    contrast = sample[..., 2].std() + 1
    edges = (sample - background)[..., 4:].std(axis=(0, 1, 2)) + 1e-2
    gains = [1, 1, 1 / contrast, 1.5 / contrast, *(0.7 / edges)]
    maps -= background
    maps *= np.full(background.shape, gains, np.float32)
    return maps
