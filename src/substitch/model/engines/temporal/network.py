"""A small CNN on each frame's feature maps, then a dilated temporal convolutional network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from substitch.model.engines.temporal.features import CHANNEL_COUNT, GRID_SIZE

_WIDTH = 64
_DILATIONS = (1, 2, 4, 8, 16, 32)
_DROPOUT = 0.2
_MASK_COUNT = 32


class NetworkOutput(NamedTuple):
    """(batch, frame, ...) outputs. `position` and `neighbours` are auxiliary training tasks.

    Attributes:
        phase: (..., class_count) logits.
        ideal: The logit that the sub-stitch is ideal.
        position: (..., 3) the frame's progress through its segment, and proximity to each end.
        neighbours: (..., 2, class_count) logits of the previous and the next phase.
    """

    phase: Tensor
    ideal: Tensor
    position: Tensor
    neighbours: Tensor


def _build_block(in_channels: int, out_channels: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]


class TemporalNetwork(nn.Module):
    """One ensemble member of the default engine."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.frame_encoder = nn.Sequential(
            *_build_block(CHANNEL_COUNT, 16, 2), *_build_block(16, 32, 2), *_build_block(32, 32, 1)
        )
        feature_count = 32 * (GRID_SIZE[0] // 4) * (GRID_SIZE[1] // 4)
        self.norm = nn.BatchNorm1d(feature_count)
        self.projection = nn.Linear(feature_count, _WIDTH + class_count)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation),
                nn.ReLU(),
                nn.Conv1d(_WIDTH, _WIDTH, 1),
                nn.Dropout(_DROPOUT),
            )
            for dilation in _DILATIONS
        )
        self.head = nn.Linear(_WIDTH, 4 + 3 * class_count)

    def embed_frames(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return embeddings and single-frame logits of (frame, row, column, channel) `maps`."""
        encoded = self.frame_encoder(maps.permute(0, 3, 1, 2).float())
        features = self.norm(encoded.permute(0, 2, 3, 1).flatten(1))
        if self.training:  # dropout from a small pool of masks, to save on random numbers
            masks = functional.dropout(features.new_ones(_MASK_COUNT, features.shape[1]), _DROPOUT)
            indices = torch.randint(_MASK_COUNT, (len(features),), device=features.device)
            features = features * masks[indices]
        projected = self.projection(features)
        return projected[:, :_WIDTH], projected[:, _WIDTH:]

    def forward(self, embeddings: Tensor, mask: Tensor) -> NetworkOutput:
        """Classify (batch, frame, width) `embeddings`; (batch, frame) `mask` is 0 for padding."""
        mask = mask[:, None]
        x = embeddings.transpose(1, 2) * mask
        for layer in self.layers:
            x = (x + layer(x)) * mask
        out = self.head(x.transpose(1, 2))
        logits = out[..., 4:].unflatten(-1, (3, -1))
        return NetworkOutput(logits[..., 0, :], out[..., 0], out[..., 1:4], logits[..., 1:, :])
