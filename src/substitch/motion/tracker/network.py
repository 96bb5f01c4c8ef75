"""The tracker's two networks: one locates tips in a frame, and one refines each in a crop.

Both take stacks: (batch, 6, height, width) RGB values from 0 to 255, of an image and then of its
background. Points are (x, y) in pixels of a `FRAME_SIZE` frame, with the origin at its top left
corner. Hands are ordered left, right.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

FRAME_SIZE = (320, 240)
"""Width and height of the tracker's input. A frame of any aspect ratio is scaled to fill it."""
LOCATOR_SIZE = (160, 120)
GRID_SIZE = (40, 30)
"""Columns and rows of the locator's heatmaps and masks."""
CELL_PX = FRAME_SIZE[0] // GRID_SIZE[0]
CROP_PX = 64
CROP_GRID = 16
REFERENCE_RADIUS_PX = 12.0
"""The shaft radius that the networks' log-radius outputs are relative to."""


class ConvBlock(nn.Module):
    """Convolution and ReLU, with a residual connection where the shapes allow one."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, kernel: int = 3):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding=1)
        # Training puts batch normalization here, and folds it into `conv` on export.
        self.norm: nn.Module = nn.Identity()
        self.is_residual = in_channels == out_channels and stride == 1

    def forward(self, features: Tensor) -> Tensor:
        """Apply the block."""
        output = self.norm(self.conv(features))
        return (output.add_(features) if self.is_residual else output).relu_()


class Stem(ConvBlock):
    """The first block, which sees each image and its difference from the background."""

    def __init__(self, out_channels: int, stride: int):
        super().__init__(6, out_channels, stride, kernel=stride + 2)

    def forward(self, features: Tensor) -> Tensor:
        """Convolve a batch of stacks, at a standard exposure."""
        # The square root expands the shadows, where a dark shaft differs little from a dark bench.
        stacks = features.to(torch.float32, copy=True, memory_format=torch.channels_last).sqrt_()
        # Averaging over rows first keeps the large reduction contiguous.
        levels = stacks.permute(0, 2, 3, 1).mean(dim=1)[..., :3].mean(dim=(1, 2))
        stacks.mul_(2 / (levels[:, None, None, None] + 1.6)).sub_(1.6)
        # The difference is linear, so it is cheaper to take in the kernel than in the images.
        image_kernel, difference_kernel = self.conv.weight.chunk(2, dim=1)
        kernel = torch.cat([image_kernel - 2 * difference_kernel, 2 * difference_kernel], dim=1)
        output = functional.conv2d(stacks, kernel, self.conv.bias, self.conv.stride, padding=1)
        return self.norm(output).relu_()


class UNet(nn.Module):
    """A U-Net whose levels halve the resolution and have `widths` channels and `depths` blocks."""

    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], stem_stride: int, output_level: int
    ):
        super().__init__()
        entries: list[ConvBlock] = [Stem(widths[0], stem_stride)]
        entries += [ConvBlock(fine, coarse, stride=2) for fine, coarse in pairwise(widths)]
        self.encoder = nn.ModuleList(
            nn.Sequential(entry, *(ConvBlock(width, width) for _ in range(depth)))
            for entry, width, depth in zip(entries, widths, depths, strict=True)
        )
        steps = list(pairwise(reversed(widths[output_level:])))
        self.projections = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in steps)
        self.decoder = nn.ModuleList(ConvBlock(fine, fine) for _, fine in steps)

    def forward(self, stacks: Tensor) -> list[Tensor]:
        """Return the decoder's feature maps, from the coarsest to the finest."""
        features, skips = stacks, []
        for level in self.encoder:
            features = level(features)
            skips.append(features)
        pyramid = [skips.pop()]
        for projection, block in zip(self.projections, self.decoder, strict=True):
            skip = skips.pop()
            upsampled = functional.interpolate(projection(pyramid[-1]), skip.shape[2:])
            pyramid.append(block(upsampled.to(skip.dtype).add_(skip)))
        return pyramid


class LocatorOutput(NamedTuple):
    """The locator's predictions for a batch of frames.

    Attributes:
        tip_logits: (batch, 2, cell_count + 1), over the grid's cells in row-major order, and
            lastly the state "not visible".
        mask_logits: (batch, 2, rows, columns).
        shaft_maps: (batch, 2, 3, rows / 2, columns / 2). For a tip in each cell, the shaft's
            direction toward it (x, y) and the log of its radius over `REFERENCE_RADIUS_PX`.
    """

    tip_logits: Tensor
    mask_logits: Tensor
    shaft_maps: Tensor


class Locator(nn.Module):
    """Finds each hand's tip, mask and shaft in a whole frame of `LOCATOR_SIZE`."""

    def __init__(
        self, widths: Sequence[int] = (16, 32, 64, 80), depths: Sequence[int] = (0, 2, 1, 2)
    ):
        super().__init__()
        self.body = UNet(widths, depths, stem_stride=4, output_level=0)
        self.map_head = nn.Conv2d(widths[0], 4, 1)
        self.shaft_head = nn.Conv2d(widths[1], 6, 1)
        self.absence_head = nn.Linear(widths[-1], 2)

    def forward(self, stacks: Tensor) -> LocatorOutput:
        """Predict from `stacks` of whole frames."""
        pyramid = self.body(stacks)
        heatmaps, masks = self.map_head(pyramid[-1]).float().chunk(2, dim=1)
        absence = self.absence_head(pyramid[0].mean((2, 3))).float()
        return LocatorOutput(
            tip_logits=torch.cat([heatmaps.flatten(2), absence[..., None]], dim=2),
            mask_logits=masks,
            shaft_maps=self.shaft_head(pyramid[-2]).float().unflatten(1, (2, 3)),
        )


class RefinerOutput(NamedTuple):
    """The refiner's predictions, in crop coordinates, which run from -1 to 1.

    Attributes:
        tip_logits: (batch, cell_count), over the crop's grid.
        tips: (batch, 2).
        wrists: (batch, 2), the joint at the end of the shaft. It may lie outside the crop.
        jaw_opening_rad: (batch,).
        log_error: (batch,), the log of the expected distance between `tips` and the true tips.
    """

    tip_logits: Tensor
    tips: Tensor
    wrists: Tensor
    jaw_opening_rad: Tensor
    log_error: Tensor


class Refiner(nn.Module):
    """Measures one instrument in a crop that is aligned with its shaft."""

    def __init__(
        self, widths: Sequence[int] = (16, 24, 48, 64), depths: Sequence[int] = (0, 0, 1, 1)
    ):
        super().__init__()
        self.body = UNet(widths, depths, stem_stride=2, output_level=1)
        self.map_head = nn.Conv2d(widths[1], 3, 1)
        self.pose_head = nn.Linear(widths[1] + widths[-1], 4)

    def forward(self, stacks: Tensor) -> RefinerOutput:
        """Predict from `stacks` of crops."""
        pyramid = self.body(stacks)
        maps = self.map_head(pyramid[-1]).float().flatten(2)
        tip_logits, offsets = maps[:, 0], maps[:, 1:] / CROP_GRID
        weights = tip_logits.softmax(dim=1)[:, None]
        tips = (weights * (offsets + compute_crop_cell_centres(stacks.device).T)).sum(dim=2)
        tip_features = (weights.detach() * pyramid[-1].flatten(2)).sum(dim=2)
        pose = self.pose_head(torch.cat([tip_features, pyramid[0].mean((2, 3))], dim=1)).float()
        return RefinerOutput(tip_logits, tips, tips.detach() + pose[:, :2], pose[:, 2], pose[:, 3])


class TrackerNetwork(nn.Module):
    """The locator and the refiner, which are stored together."""

    def __init__(self) -> None:
        super().__init__()
        self.locator = Locator()
        self.refiner = Refiner()


def stack_frames(frames: Tensor, backgrounds: Tensor) -> Tensor:
    """Return the locator's input for float `frames` of `FRAME_SIZE`."""
    return torch.cat([functional.avg_pool2d(frames, 2), backgrounds], dim=1)


def compute_cell_centres(column_count: int, row_count: int, device: torch.device) -> Tensor:
    """Return the (x, y) centre of each cell of a grid, in cells and in row-major order."""
    rows, columns = torch.meshgrid(
        torch.arange(row_count, device=device),
        torch.arange(column_count, device=device),
        indexing="ij",
    )
    return torch.stack([columns, rows], dim=2).flatten(0, 1) + 0.5


def compute_crop_cell_centres(device: torch.device) -> Tensor:
    """Return the centres of the refiner's cells, in crop coordinates."""
    return compute_cell_centres(CROP_GRID, CROP_GRID, device) * (2 / CROP_GRID) - 1
