"""Muon for convolution kernels (Jordan et al., 2024), with AdamW for the other parameters."""

import torch
from torch import Tensor, nn

from substitch.motion.tracker.network import ConvBlock

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.05


class Optimizer:
    """Updates `network` at the rate in `learning_rate`, a tensor that the caller may change.

    `torch.optim.Muon` accepts only matrices. This one also batches all kernels into one
    orthogonalization, and can be captured in a CUDA graph.
    """

    def __init__(self, network: nn.Module, learning_rate: Tensor):
        blocks = [module for module in network.modules() if isinstance(module, ConvBlock)]
        self._kernels = [block.conv.weight for block in blocks]
        self._shapes = [(len(kernel), kernel[0].numel()) for kernel in self._kernels]
        padded_shape = [max(sizes) for sizes in zip(*self._shapes, strict=True)]
        self._momentum = learning_rate.new_zeros(len(blocks), *padded_shape)
        self._learning_rate = learning_rate
        others = [p for p in network.parameters() if all(p is not k for k in self._kernels)]
        self._adam = torch.optim.AdamW(
            others, learning_rate, (0.9, 0.98), capturable=learning_rate.is_cuda
        )

    @torch.no_grad()
    def step(self) -> None:
        """Apply the current gradients."""
        self._adam.step()
        gradients = torch.zeros_like(self._momentum)
        for index, (rows, columns) in enumerate(self._shapes):
            gradient = self._kernels[index].grad
            if gradient is not None:
                gradients[index, :rows, :columns] = gradient.flatten(1)
        self._momentum.lerp_(gradients, 1 - _MOMENTUM)
        updates = _orthogonalize(gradients.lerp(self._momentum, _MOMENTUM)) * self._learning_rate
        decay = 1 - _WEIGHT_DECAY * self._learning_rate
        for kernel, update, (rows, columns) in zip(
            self._kernels, updates, self._shapes, strict=True
        ):
            # This scale gives the update the root mean square of a typical AdamW update.
            scale = 0.2 * max(rows, columns) ** 0.5
            kernel.mul_(decay).sub_(update[:rows, :columns].reshape_as(kernel), alpha=scale)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move all singular values near 1, by Newton-Schulz iteration. Zero padding stays zero."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = 3.4445 * matrices + (2.0315 * gram @ gram - 4.775 * gram) @ matrices
    return matrices
