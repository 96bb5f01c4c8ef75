"""Trains the locator and the refiner on rendered examples."""

import logging
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from substitch.motion.tracker import losses
from substitch.motion.tracker.network import (
    CELL_PX,
    FRAME_SIZE,
    GRID_SIZE,
    REFERENCE_RADIUS_PX,
    ConvBlock,
    TrackerNetwork,
    compute_cell_centres,
    stack_frames,
)
from training.tracker.optimizer import Optimizer
from training.tracker.renderer import Examples, Renderer

logger = logging.getLogger(__name__)

_PEAK_LEARNING_RATE = 5e-3
_WARMUP_STEP_COUNT = 100


def render_dataset(renderer: Renderer, batch_count: int, batch_size: int) -> Examples:
    """Render `batch_count` batches into one set of tensors on the renderer's device."""
    first = renderer.render_examples(batch_size)
    dataset = Examples(*(values.repeat(batch_count, *[1] * (values.ndim - 1)) for values in first))
    for index in range(1, batch_count):
        for target, values in zip(dataset, renderer.render_examples(batch_size), strict=True):
            target[index * batch_size : (index + 1) * batch_size] = values
    return dataset


class Trainer:
    """Trains `network` in place, one step at a time, on random batches of `dataset`."""

    def __init__(self, network: TrackerNetwork, dataset: Examples, batch_size: int):
        self._device = dataset.frames.device
        for block in _find_blocks(network):
            block.norm = nn.BatchNorm2d(block.conv.out_channels)
        self._network = network.to(self._device).to(memory_format=torch.channels_last).train()
        self._dataset, self._batch_size = dataset, batch_size
        self._learning_rate = torch.zeros((), device=self._device)
        self._optimizer = Optimizer(network, self._learning_rate)
        self.mean_losses = torch.zeros(6, device=self._device)
        """Moving averages of the terms that `compute_losses` returns."""
        self._step = _capture_graph(self._update) if self._device.type == "cuda" else self._update

    def run_step(self, step_index: int, step_count: int) -> None:
        """Take one step of a schedule that warms up, stays level, and decays linearly."""
        warmup = (step_index + 1) / _WARMUP_STEP_COUNT
        decay = (1 - step_index / step_count) / 0.7
        self._learning_rate.fill_(_PEAK_LEARNING_RATE * min(warmup, decay, 1))
        self._step()
        if step_index % 2000 == 0 or step_index == step_count - 1:
            terms = " ".join(f"{term:.3f}" for term in self.mean_losses.tolist())
            logger.info("Step %d of %d: losses %s", step_index + 1, step_count, terms)

    def export_network(self) -> TrackerNetwork:
        """Fold batch normalization into the convolutions, which ends training."""
        for block in _find_blocks(self._network.eval()):
            if isinstance(block.norm, nn.BatchNorm2d):
                block.conv, block.norm = fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()
        return self._network.cpu()

    def _update(self) -> None:
        indices = torch.randint(len(self._dataset.frames), (self._batch_size,), device=self._device)
        batch = _flip_examples(Examples(*(values[indices] for values in self._dataset)))
        self._network.zero_grad()
        terms = compute_losses(self._network, batch)
        terms.sum().backward()
        self._optimizer.step()
        self.mean_losses.lerp_(terms.detach(), 0.02)


def _find_blocks(network: nn.Module) -> list[ConvBlock]:
    return [module for module in network.modules() if isinstance(module, ConvBlock)]


def _capture_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Record `function` as a CUDA graph: kernel launches would take longer than the kernels."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay


def _flip_examples(batch: Examples) -> Examples:
    """Flip the first half of `batch` horizontally, and the middle half vertically, in place."""
    quarter = len(batch.frames) // 4
    for axis, start in ((0, 0), (1, quarter)):
        part = Examples(*(values[start : start + 2 * quarter] for values in batch))
        for images in (part.frames, part.backgrounds, part.masks):
            images.copy_(images.flip(3 - axis))
        for points in (part.tips, part.wrists):
            points[..., axis] = FRAME_SIZE[axis] - points[..., axis]
        part.shaft_angles_rad.neg_()
        if axis == 0:
            part.shaft_angles_rad.add_(math.pi)
            for labels in part[2:]:
                labels.copy_(labels.flip(1))
    return batch


def compute_losses(network: TrackerNetwork, batch: Examples) -> Tensor:
    """Return the losses of heatmaps, masks, shafts, refined tips, wrists and jaw openings."""
    frames, backgrounds = batch.frames.float(), batch.backgrounds.float()
    windows = losses.sample_crop_windows(batch.tips, batch.shaft_angles_rad, batch.radii_px)
    with torch.autocast("cuda", torch.bfloat16, enabled=frames.is_cuda, cache_enabled=False):
        located = network.locator(stack_frames(frames, backgrounds))
        refined = network.refiner(windows.sample_stacks(frames, backgrounds))

    def average_visible(values: Tensor) -> Tensor:
        return torch.where(batch.is_visible, values.view_as(batch.is_visible), 0).mean()

    tips = windows.convert_to_crop(batch.tips).flatten(0, 1)
    wrists = windows.convert_to_crop(batch.wrists).flatten(0, 1).clamp(-4, 4)
    heatmap_loss = losses.compute_locator_loss(
        located.tip_logits, batch.tips, batch.radii_px, batch.is_visible
    )
    terms = [
        heatmap_loss.mean(),
        6 * functional.binary_cross_entropy_with_logits(located.mask_logits, batch.masks / 255),
        average_visible(_compute_shaft_loss(located.shaft_maps, batch)),
        average_visible(losses.compute_refiner_loss(refined, tips)),
        0.7 * average_visible((refined.wrists - wrists).abs().sum(dim=1)),
        1.5 * average_visible((refined.jaw_opening_rad - batch.jaw_opening_rad.flatten()).abs()),
    ]
    return torch.stack(terms)


def _compute_shaft_loss(shaft_maps: Tensor, batch: Examples) -> Tensor:
    """Return the (batch, 2) error in the shaft's direction and radius, in cells near each tip."""
    column_count, row_count = (size // 2 for size in GRID_SIZE)
    centres = compute_cell_centres(column_count, row_count, shaft_maps.device) * (2 * CELL_PX)
    weights = losses.compute_gaussian_targets(batch.tips, centres, 1.5 * CELL_PX)
    angles_rad, log_radii = batch.shaft_angles_rad, (batch.radii_px / REFERENCE_RADIUS_PX).log()
    targets = torch.stack([angles_rad.cos(), angles_rad.sin(), log_radii], dim=2)
    errors = (shaft_maps.flatten(3) - targets[..., None]).abs()
    return ((errors.sum(dim=2) + errors[:, :, 2]) * weights).sum(dim=2)
