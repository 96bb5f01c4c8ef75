"""Fine-tuning one Video Swin Transformer, with resumable checkpoints.

All randomness is derived from the seed and the step index, so a checkpoint needs no generator
state, and a resumed run gives the same weights as an uninterrupted one.
"""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from substitch.core.errors import SubstitchError
from substitch.core.frame_scores import Arrays
from substitch.core.prefetch import prefetch_items
from substitch.core.progress import start_task
from substitch.core.settings.swin import SwinSettings
from substitch.core.timeline import (
    Timeline,
    Vocabulary,
    compute_ideal_targets,
    compute_phase_targets,
)
from substitch.model.engines.device import select_device, select_dtype
from substitch.model.engines.swin.dataset import ClassificationTask, ClipDataset
from substitch.model.engines.swin.network import Weights, initialize_network, preprocess_clips
from substitch.storage.arrays import write_arrays

logger = logging.getLogger(__name__)

TRAINING_VERSION = 1
"""Increment when the same inputs, settings and seed would train different weights."""
CHECKPOINT_INTERVAL_S = 120.0
_MAX_GRADIENT_NORM = 5.0


class Trainer:
    """Trains `network` with AdamW for `step_count` steps, in mixed precision where supported."""

    def __init__(
        self, network: nn.Module, settings: SwinSettings, step_count: int, device: torch.device
    ) -> None:
        self.network = network.to(device).train()
        self.completed_steps = 0
        self._settings, self._step_count = settings, step_count
        self._device, self._dtype = device, select_dtype(device)
        self._parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._optimizer = torch.optim.AdamW(self._build_parameter_groups(), fused=True)
        self._scaler = torch.GradScaler(device.type, enabled=self._dtype == torch.float16)

    def _build_parameter_groups(self) -> list[dict[str, object]]:
        settings = self._settings
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self._parameters.items():
            lr_scale = 1 if name.startswith("head.") else settings.backbone_rate_share
            has_decay = parameter.ndim > 1 and not name.endswith("bias_table")
            groups.setdefault((lr_scale, settings.weight_decay * has_decay), []).append(parameter)
        return [
            {"params": params, "peak_lr": settings.learning_rate * lr_scale, "weight_decay": decay}
            for (lr_scale, decay), params in groups.items()
        ]

    def run_step(self, clips: Tensor, targets: Tensor, class_weights: Tensor) -> float:
        """Run one optimizer step, accumulating gradients over micro-batches, and return the loss.

        Args:
            clips: (clips, frames, height, width, 3) uint8 RGB.
            targets: (clips,) class indices.
            class_weights: (classes,) weights in the cross-entropy.
        """
        settings, device = self._settings, self._device
        lr_factor = compute_lr_factor(self.completed_steps, self._step_count, settings)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * lr_factor
        class_weights, total_loss = class_weights.to(device), torch.zeros((), device=device)
        splits = (tensor.to(device).split(settings.clips_at_once) for tensor in (clips, targets))
        for micro_clips, micro_targets in zip(*splits, strict=True):
            pixels = preprocess_clips(micro_clips, settings.augmentation)
            with torch.autocast(device.type, self._dtype, enabled=self._dtype != torch.float32):
                logits = self.network(pixels)
            loss = nn.functional.cross_entropy(
                logits.float(), micro_targets, class_weights, reduction="sum"
            ) / len(clips)
            self._scaler.scale(loss).backward()
            total_loss += loss.detach()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._parameters.values(), _MAX_GRADIENT_NORM, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self.completed_steps += 1
        if not total_loss.isfinite():
            raise SubstitchError(
                f"Training diverged with swin.learning_rate={settings.learning_rate}. Lower it."
            )
        return float(total_loss)

    def save_checkpoint(self, path: Path) -> None:
        """Write the trainable parameters and the optimizer and scaler states, as safetensors."""
        state = {"completed_steps": torch.tensor(self.completed_steps)}
        for name, parameter in self._parameters.items():
            state[name] = parameter.detach()
            optimizer_state = self._optimizer.state.get(parameter, {})
            state |= {f"{name}/{key}": tensor for key, tensor in optimizer_state.items()}
        if scaler_state := self._scaler.state_dict():
            state["scaler"] = torch.tensor([scaler_state["scale"], scaler_state["_growth_tracker"]])
        write_arrays(path, {name: tensor.cpu().numpy() for name, tensor in state.items()})

    def load_checkpoint(self, path: Path) -> None:
        """Restore the state in `path`, unless the file is missing or corrupt."""
        try:
            state = load_file(path)
        except FileNotFoundError:
            return
        except SafetensorError:
            logger.warning("The checkpoint %s is corrupt; its network restarts at step 0.", path)
            return
        for name, parameter in self._parameters.items():
            parameter.detach().copy_(state[name])
            self._optimizer.state[parameter] = {
                key: state[f"{name}/{key}"].to(self._device, copy=True)
                for key in ("step", "exp_avg", "exp_avg_sq")
                if f"{name}/{key}" in state
            }
        if "scaler" in state:
            scale, growth_tracker = state["scaler"].tolist()
            scaler_state = {"scale": scale, "_growth_tracker": int(growth_tracker)}
            self._scaler.load_state_dict(self._scaler.state_dict() | scaler_state)
        self.completed_steps = int(state["completed_steps"])
        logger.info("Resuming a network at step %d of %d.", self.completed_steps, self._step_count)


def build_tasks(settings: SwinSettings, vocabulary: Vocabulary) -> list[ClassificationTask]:
    """Return the phase task and the score task, in that order."""

    def compute_targets(timeline: Timeline, times_s: NDArray[np.float64]) -> NDArray[np.int64]:
        return compute_phase_targets(timeline, vocabulary, times_s)

    class_count = len(vocabulary.classes)
    return [
        ClassificationTask("phase", class_count, compute_targets, settings.max_phase_clips),
        ClassificationTask("score", 2, compute_ideal_targets, settings.max_score_clips),
    ]


def fit_network(
    task: ClassificationTask,
    dataset: ClipDataset,
    backbone: Weights,
    settings: SwinSettings,
    seed: int,
    checkpoint_path: Path,
) -> Arrays:
    """Return fine-tuned weights. Resumes from `checkpoint_path`, and leaves the last step there."""
    device, step_count = select_device(), dataset.step_count
    network = initialize_network(settings, task.class_count, backbone)
    trainer = Trainer(network, settings, step_count, device)
    trainer.load_checkpoint(checkpoint_path)
    class_weights = compute_class_weights(dataset.targets, task.class_count, settings.class_balance)
    dataset.prepare_frames()
    sampler = sample_batches(len(dataset), settings.batch_size, seed)
    batches = (
        (torch.from_numpy(dataset.read_clips(indices)), torch.from_numpy(dataset.targets[indices]))
        for indices in itertools.islice(sampler, trainer.completed_steps, step_count)
    )
    saved_at_s = time.monotonic()
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        start_task(f"Training the {task.name} network", step_count) as advance,
    ):
        advance(trainer.completed_steps)
        for step, batch in enumerate(prefetch_items(batches, 1), trainer.completed_steps):
            torch.manual_seed(np.random.default_rng([seed, step]).integers(2**62))
            loss = trainer.run_step(*batch, class_weights)
            logger.debug("The %s network's loss at step %d: %.3f", task.name, step + 1, loss)
            if step + 1 == step_count or time.monotonic() - saved_at_s >= CHECKPOINT_INTERVAL_S:
                trainer.save_checkpoint(checkpoint_path)
                saved_at_s = time.monotonic()
            advance(1)
    return {name: p.detach().cpu().numpy() for name, p in network.named_parameters()}


def compute_lr_factor(step: int, step_count: int, settings: SwinSettings) -> float:
    """Return the multiplier of the peak learning rate: linear warm-up, then cosine decay."""
    warm_up_steps = int(step_count * settings.warm_up_share)
    if step < warm_up_steps:
        return (step + 1) / warm_up_steps
    return (1 + math.cos(math.pi * (step - warm_up_steps) / (step_count - warm_up_steps))) / 2


def compute_class_weights(targets: NDArray[np.int64], class_count: int, balance: float) -> Tensor:
    """Return loss weights proportional to frequency ** -`balance`, with mean 1 over `targets`."""
    weights = np.bincount(targets, minlength=class_count).clip(min=1) ** -float(balance)
    return torch.tensor(weights / weights[targets].mean(), dtype=torch.float32)


def sample_batches(clip_count: int, batch_size: int, seed: int) -> Iterator[NDArray[np.int64]]:
    """Return an infinite iterator over batches of clip indices, reshuffled in each epoch."""
    rng = np.random.default_rng(seed)
    indices = itertools.chain.from_iterable(map(rng.permutation, itertools.repeat(clip_count)))
    return map(np.array, itertools.batched(indices, batch_size, strict=True))
