"""Training one member of the default engine."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from substitch.core.progress import track_progress
from substitch.core.settings.temporal import TemporalSettings
from substitch.core.timeline import IGNORE_INDEX
from substitch.model.engines.device import select_device
from substitch.model.engines.temporal.dataset import Batch, TrainingSequence, WindowSampler
from substitch.model.engines.temporal.network import TemporalNetwork

_LEARNING_RATE = 4e-3
_WARMUP_FRACTION = 0.08
_MIN_STEPS = 150


def fit_network(
    sequences: Sequence[TrainingSequence], class_count: int, settings: TemporalSettings, seed: int
) -> TemporalNetwork:
    """Train for a fixed number of steps. There is no validation set and no early stopping."""
    device, rng = select_device(), np.random.default_rng(seed)
    sampler = WindowSampler(sequences, device)
    requested_steps = round(settings.epochs * sampler.batches_per_epoch)
    step_count = min(max(requested_steps, _MIN_STEPS), settings.max_steps)
    torch.manual_seed(seed)
    network = TemporalNetwork(class_count).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    for step in track_progress(range(step_count), "Training a network"):
        progress = (step + 0.5) / step_count
        lr_factor = min(progress / _WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * lr_factor
        optimizer.zero_grad()
        _compute_loss(network, sampler.sample_batch(rng)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    return network


def _compute_loss(network: TemporalNetwork, batch: Batch) -> Tensor:
    embeddings, frame_logits = network.embed_frames(batch.maps.flatten(0, 1))
    output = network(embeddings.unflatten(0, batch.mask.shape), batch.mask)
    phase, neighbours, ideal = batch.classes[..., 0], batch.classes[..., 1:3], batch.classes[..., 3]
    position_loss = (output.position - batch.position).square() * (phase != IGNORE_INDEX)[..., None]
    ideal_loss = functional.binary_cross_entropy_with_logits(
        output.ideal, ideal.clamp(min=0).float(), (ideal != IGNORE_INDEX).float()
    )
    return (
        _compute_cross_entropy(output.phase, phase)
        + 0.5 * _compute_cross_entropy(frame_logits, phase)
        + 0.6 * _compute_cross_entropy(output.neighbours, neighbours)
        + 2 * position_loss[..., 0].mean()
        + position_loss[..., 1:].mean()
        + 0.3 * ideal_loss
    )


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cross-entropy over the `targets` that are not ignored, or 0 if all are."""
    total = functional.cross_entropy(
        logits.flatten(0, -2),
        targets.flatten(),
        ignore_index=IGNORE_INDEX,
        reduction="sum",
        label_smoothing=0.05,
    )
    return total / (targets != IGNORE_INDEX).sum().clamp(min=1)
