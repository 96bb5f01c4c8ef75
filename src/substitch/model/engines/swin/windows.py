"""The partition of a token grid into shifted attention windows, cached for each input shape.

torchvision rolls the grid, partitions it, and masks the token pairs that wrapped around. Splitting
the unrolled grid at the same boundaries gives the same pairs with no roll and no mask: the windows
at the edges are smaller.
"""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

type Shape = tuple[int, ...]
"""(time, height, width), in tokens."""


@dataclass(frozen=True)
class WindowPartition:
    """A permutation of a batch's tokens that makes each group of same-shaped windows contiguous.

    Attributes:
        padded_grid: The grid, padded to a multiple of the window size.
        order: (token_count,) indices into the flattened, padded batch.
        inverse: (token_count,) the inverse permutation of `order`.
        group_sizes: The number of tokens in each group.
        window_positions: For each group, (window_length,) flat indices into a full window.
    """

    padded_grid: Shape
    order: Tensor
    inverse: Tensor
    group_sizes: list[int]
    window_positions: list[Tensor]


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # a partition cached during inference may be reused in training
def partition_windows(
    clip_count: int, grid: Shape, window: Shape, shift: Shape, device: torch.device
) -> WindowPartition:
    """Partition a batch. On axes where `grid` <= `window`, windows are clipped and unshifted."""
    shift = tuple(s if g > w else 0 for g, w, s in zip(grid, window, shift, strict=True))
    window = tuple(map(min, grid, window, strict=True))
    padded_grid = tuple(g + -g % w for g, w in zip(grid, window, strict=True))
    token_indices = torch.arange(clip_count * math.prod(padded_grid)).view(-1, *padded_grid)
    window_indices = torch.arange(math.prod(window)).view(window)
    groups, positions = [], []
    for ranges in itertools.product(*map(_split_axis, padded_grid, window, shift, strict=True)):
        grid_slices, window_slices = zip(*ranges, strict=True)
        t, h, w = window_indices[window_slices].shape
        windows = token_indices[:, *grid_slices].unfold(1, t, t).unfold(2, h, h).unfold(3, w, w)
        groups.append(windows.flatten())
        positions.append(window_indices[window_slices].flatten().to(device))
    order = torch.cat(groups).to(device)
    return WindowPartition(padded_grid, order, order.argsort(), list(map(len, groups)), positions)


def _split_axis(length: int, window: int, shift: int) -> list[tuple[slice, slice]]:
    """Return (slice of the axis, slice of a full window) for each run of equal-sized windows."""
    if not shift:
        return [(slice(None), slice(None))]
    remainder = window - shift
    return [
        (slice(0, shift), slice(remainder, None)),
        (slice(shift, length - remainder), slice(None)),
        (slice(length - remainder, None), slice(0, remainder)),
    ]
