"""Batches of random values, drawn from PyTorch's global generator."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Sampler:
    """Draws tensors of shape (count, *shape) on `device`."""

    count: int
    device: torch.device

    def draw_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Draw from a uniform distribution."""
        return torch.empty(self.count, *shape, device=self.device).uniform_(low, high)

    def draw_log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Draw values whose logarithm is uniform."""
        return self.draw_uniform(math.log(low), math.log(high), *shape).exp()

    def draw_normal(self, sigma: float, *shape: int) -> Tensor:
        """Draw from a normal distribution with zero mean."""
        return torch.empty(self.count, *shape, device=self.device).normal_(0, sigma)

    def draw_flags(self, probability: float, *shape: int) -> Tensor:
        """Draw booleans that are true with `probability`."""
        return self.draw_uniform(0, 1, *shape) < probability

    def draw_mixture(self, probability: float, rare: Tensor, usual: Tensor | float) -> Tensor:
        """Take each sample from `rare` with `probability`, and otherwise from `usual`."""
        return torch.where(self.draw_flags(probability, *[1] * (rare.ndim - 1)), rare, usual)

    def draw_directions(self, *shape: int) -> Tensor:
        """Draw 3D unit vectors."""
        return functional.normalize(self.draw_normal(1, *shape, 3), dim=-1)

    def draw_noise(self, cell_count: int, size: tuple[int, int], channel_count: int = 1) -> Tensor:
        """Draw smooth noise images of `size` (width, height), with `cell_count` cells a side."""
        cells = self.draw_normal(1, channel_count, cell_count, cell_count)
        cells = functional.interpolate(cells, scale_factor=2, mode="bilinear")
        cells = functional.avg_pool2d(cells, 2, stride=1)
        return 1.6 * functional.interpolate(cells, size[::-1], mode="bilinear")
