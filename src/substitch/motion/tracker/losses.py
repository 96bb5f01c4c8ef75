"""Losses on tip positions, shared by training on rendered frames and by fine-tuning."""

import torch
from torch import Tensor

from substitch.motion.tracker.crops import CropWindows
from substitch.motion.tracker.network import (
    CELL_PX,
    CROP_GRID,
    GRID_SIZE,
    RefinerOutput,
    compute_cell_centres,
    compute_crop_cell_centres,
)


def compute_gaussian_targets(points: Tensor, cell_centres: Tensor, sigma: Tensor | float) -> Tensor:
    """Return a distribution over `cell_centres` (cell_count, 2) around each of `points`."""
    squared_distances = (points[..., None, :] - cell_centres).square().sum(dim=-1)
    return (squared_distances / (-2 * sigma**2)).softmax(dim=-1)


def compute_locator_loss(
    tip_logits: Tensor, tips: Tensor, radii_px: Tensor, is_visible: Tensor
) -> Tensor:
    """Return the (batch, 2) cross-entropy of `tip_logits` against a Gaussian at each tip."""
    cell_centres = compute_cell_centres(*GRID_SIZE, tips.device) * CELL_PX
    sigma = (0.3 * radii_px[..., None]).clamp(min=0.6 * CELL_PX)
    visibility = is_visible[..., None].float()
    heatmaps = compute_gaussian_targets(tips, cell_centres, sigma)
    targets = torch.cat([heatmaps * visibility, 1 - visibility], dim=-1)
    return -(targets * tip_logits.log_softmax(dim=-1)).sum(dim=-1)


def compute_refiner_loss(output: RefinerOutput, tips: Tensor) -> Tensor:
    """Return the (batch,) loss of the refiner's heatmap, tip and error estimate.

    Args:
        output: The refiner's predictions.
        tips: (batch, 2) true tips, in crop coordinates.
    """
    targets = compute_gaussian_targets(tips, compute_crop_cell_centres(tips.device), 1 / CROP_GRID)
    cross_entropy = -(targets * output.tip_logits.log_softmax(dim=-1)).sum(dim=-1)
    errors = ((output.tips - tips).square().sum(dim=-1) + 1e-5).sqrt()
    # The negative log-likelihood of an exponential distribution, whose optimum is the mean error.
    calibration = errors.detach() * (-output.log_error).exp() + output.log_error
    return 0.5 * cross_entropy + 6 * errors + 0.2 * calibration


def sample_crop_windows(tips: Tensor, shaft_angles_rad: Tensor, radii_px: Tensor) -> CropWindows:
    """Return windows around `tips`, perturbed by errors like those that the locator makes."""
    spread_px = radii_px * (0.25 + 0.9 * torch.rand_like(radii_px).square())
    return CropWindows.from_tips(
        tips + spread_px[..., None] * torch.randn_like(tips).clamp(-2, 2),
        shaft_angles_rad + 0.2 * torch.randn_like(radii_px),
        radii_px * (0.17 * torch.randn_like(radii_px)).exp(),
    )
