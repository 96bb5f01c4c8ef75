"""Sliding-window inference over a video, with a bounded frame buffer."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from substitch.core.errors import InputError
from substitch.core.frame_scores import Arrays
from substitch.core.settings.swin import SwinSettings
from substitch.model.engines.device import select_device, select_dtype
from substitch.model.engines.swin import sampling
from substitch.model.engines.swin.network import build_network, find_mismatches, preprocess_clips
from substitch.model.engines.swin.sampling import Centres, ClipLogits
from substitch.video.clips import ClipReader, ClipSpec
from substitch.video.decode import Image

_CPU_BATCH_PIXEL_COUNT = 16 * 224 * 224


def load_network(settings: SwinSettings, class_count: int, arrays: Arrays) -> nn.Module:
    """Return a trained network in eval mode, on the selected device and in its fastest dtype."""
    device = select_device()
    weights = {name: torch.tensor(array) for name, array in arrays.items()}
    if mismatches := find_mismatches(settings, class_count, weights):
        raise InputError(
            f"The model's tensor {mismatches[0]} does not match its settings.",
            "Copy the model again, or train it again.",
        )
    return build_network(settings, class_count, weights).to(device, select_dtype(device)).eval()


def select_batch_size(settings: SwinSettings) -> int:
    """Return the inference batch size. A CPU is fastest when the batch fits in its cache."""
    if select_device().type == "cuda":
        return settings.clips_at_once
    return max(_CPU_BATCH_PIXEL_COUNT // (settings.clip_frames * settings.image_size**2), 1)


@torch.no_grad()
def compute_clip_logits(networks: Sequence[nn.Module], clips: Tensor) -> Tensor:
    """Return (clips, networks, classes) logits for (clips, frames, height, width, 3) uint8 RGB."""
    parameter = next(networks[0].parameters())
    pixels = preprocess_clips(clips.to(parameter.device)).to(parameter.dtype)
    return torch.stack([network(pixels) for network in networks], dim=1).float()


def predict_frame_probabilities(
    phase_networks: Sequence[nn.Module],
    score_networks: Sequence[nn.Module],
    frames: Iterator[Image],
    sample_count: int,
    settings: SwinSettings,
) -> tuple[NDArray[np.float32], NDArray[np.float32] | None]:
    """Return (sample_count, classes) phase probabilities, and (sample_count,) P(ideal) or None.

    Only the phase networks get extra clips: a score is averaged over a segment, so it needs few.
    """
    spec = ClipSpec(settings.clip_frames, settings.frame_step)
    max_lookback = max(sampling.CHUNK_FRAME_COUNT, settings.stride)
    reader = ClipReader(frames, sample_count, spec, max_lookback)
    batch_size = select_batch_size(settings)

    def predict_logits(networks: Sequence[nn.Module], centres: Centres) -> ClipLogits:
        centre_batches = np.split(centres, range(batch_size, len(centres), batch_size))
        batches = (np.stack(list(map(reader.read_clip, batch))) for batch in centre_batches)
        logits = [compute_clip_logits(networks, torch.from_numpy(batch)) for batch in batches]
        return ClipLogits(centres, torch.cat(logits).cpu().numpy())

    predict_phases = partial(predict_logits, phase_networks)
    phases: list[ClipLogits] = []
    scores: list[ClipLogits] = []
    for centres in sampling.split_centres(sample_count, settings.stride):
        chunk = predict_phases(centres)
        if phases:  # the interval after the previous chunk's last clip is refined with this chunk
            last_clip = ClipLogits(phases[-1].centres[-1:], phases[-1].logits[-1:])
            chunk = ClipLogits.from_parts([last_clip, chunk])
        extra_clip_count = settings.extra_clips * (len(chunk.centres) - 1)
        phases.append(sampling.refine_logits(chunk, predict_phases, extra_clip_count))
        if score_networks:
            scores.append(predict_logits(score_networks, centres))
    deque(frames, maxlen=0)  # exhausts `frames`, so that frame callbacks receive the whole video
    ideal = ClipLogits.from_parts(scores).interpolate_probabilities()[:, 1] if scores else None
    return ClipLogits.from_parts(phases).interpolate_probabilities(), ideal
