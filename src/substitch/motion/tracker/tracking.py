"""The streaming tracker: background, locator, temporal decoding, refiner, optical flow."""

from collections import deque
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from substitch.core.tracks import Tracks
from substitch.motion.tracker.assembly import assemble_tracks
from substitch.motion.tracker.background import BackgroundEstimator, Frame, FrameBlock
from substitch.motion.tracker.decoding import TipDecoder
from substitch.motion.tracker.flow import HeadFlow, HeadFlowEstimator
from substitch.motion.tracker.inference import Detections, locate_tips, refine_detections
from substitch.motion.tracker.weights import TrackerWeights, load_packaged_weights

SAMPLE_RATE_HZ = 5.0
"""The frame rate that the tracker's model of motion assumes."""


class TipTracker:
    """Tracks one video in a single pass, holding at most 150 frames at a time.

    Args:
        aspect_ratio: The width over the height of the video, before scaling to `FRAME_SIZE`.
        weights: By default, the packaged weights.
    """

    def __init__(self, aspect_ratio: float, weights: TrackerWeights | None = None):
        self._aspect_ratio = aspect_ratio
        self._network = (weights or load_packaged_weights()).build_network()
        self._background_estimator = BackgroundEstimator()
        self._decoder = TipDecoder()
        self._flow_estimator = HeadFlowEstimator()
        self._located_blocks: deque[tuple[FrameBlock, Tensor]] = deque()
        self._detections: list[Detections] = []
        self._flows: list[HeadFlow] = []
        self._packed_masks: list[NDArray[np.uint8]] = []

    def add_frame(self, frame: Frame) -> None:
        """Take the next sample at `SAMPLE_RATE_HZ`: upright uint8 RGB, scaled to `FRAME_SIZE`.

        Raises:
            ValueError: If `frame` has another shape or dtype.
        """
        for block in self._background_estimator.add_frame(frame):
            self._add_block(block)

    def finish(self) -> Tracks:
        """Return the tracks of all frames added. Add no more frames afterwards."""
        for block in self._background_estimator.finish():
            self._add_block(block)
        while self._located_blocks:
            self._refine_oldest_block()
        if not self._detections:
            return Tracks.from_tips(np.empty((0, 2, 2)), SAMPLE_RATE_HZ, self._aspect_ratio)
        detections = Detections(*map(np.concatenate, zip(*self._detections, strict=True)))
        flow = HeadFlow(*map(np.concatenate, zip(*self._flows, strict=True)))
        packed_masks = np.concatenate(self._packed_masks)
        return assemble_tracks(detections, flow, packed_masks, SAMPLE_RATE_HZ, self._aspect_ratio)

    @torch.inference_mode()
    def _add_block(self, block: FrameBlock) -> None:
        output = locate_tips(self._network.locator, block)
        self._decoder.add_frames(output.tip_logits.softmax(dim=2).numpy())
        self._packed_masks.append(np.packbits(output.mask_logits.numpy() > 0, axis=-1))
        self._located_blocks.append((block, output.shaft_maps))
        # The newest block is the decoder's look-ahead for the one before it.
        if len(self._located_blocks) > 1:
            self._refine_oldest_block()

    @torch.inference_mode()
    def _refine_oldest_block(self) -> None:
        block, shaft_maps = self._located_blocks.popleft()
        posteriors = self._decoder.pop_posteriors(len(block.frames))
        views = refine_detections(self._network.refiner, block, posteriors, shaft_maps)
        # Retaining small tensors fragments the heap, by about 1 GB for each hour of video.
        detections = Detections(*map(np.array, views))
        self._detections.append(detections)
        self._flows.append(
            self._flow_estimator.add_frames(
                block.reduced_frames, detections.tips, detections.wrists
            )
        )


def track_frames(
    frames: Iterable[Frame], aspect_ratio: float, weights: TrackerWeights | None = None
) -> Tracks:
    """Pass all `frames` through a `TipTracker`."""
    tracker = TipTracker(aspect_ratio, weights)
    for frame in frames:
        tracker.add_frame(frame)
    return tracker.finish()
