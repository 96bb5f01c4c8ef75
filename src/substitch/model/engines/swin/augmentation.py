"""Random affine and colour jitter, with one set of parameters for all frames of a clip."""

import torch
from torch import Tensor
from torch.nn import functional

_MAX_LOG_SCALE = 0.1
_MAX_TRANSLATION = 0.1  # in normalized coordinates, where the frame spans [-1, 1]
_MAX_ROTATION_RADIANS = 0.08
_MAX_LOG_EXPOSURE = 0.2
_MAX_LOG_CONTRAST = 0.2
_MAX_LOG_CHANNEL_GAIN = 0.05


def augment_clips(pixels: Tensor, strength: float) -> Tensor:
    """Return augmented (clips, 3, frames, height, width) `pixels` in [0, 1].

    There is no flip or time reversal, because the phase depends on which hand acts, and when.
    """
    if not strength:
        return pixels
    clip_count, _, _, height, width = pixels.shape

    def sample_uniform(bound: float, *shape: int) -> Tensor:
        return (torch.rand(clip_count, *shape, device=pixels.device) * 2 - 1) * bound * strength

    scale, angle = sample_uniform(_MAX_LOG_SCALE).exp(), sample_uniform(_MAX_ROTATION_RADIANS)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    dx, dy = sample_uniform(_MAX_TRANSLATION), sample_uniform(_MAX_TRANSLATION)
    affine = torch.stack([cos, -sin, dx, sin, cos, dy], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, [clip_count, 1, height, width], align_corners=False)
    warped = functional.grid_sample(
        pixels.flatten(1, 2), grid, padding_mode="border", align_corners=False
    ).view_as(pixels)
    mean = warped.mean(dim=(1, 2, 3, 4), keepdim=True)
    contrast = sample_uniform(_MAX_LOG_CONTRAST, 1, 1, 1, 1).exp()
    log_exposure = sample_uniform(_MAX_LOG_EXPOSURE, 1, 1, 1, 1)
    gain = (log_exposure + sample_uniform(_MAX_LOG_CHANNEL_GAIN, 3, 1, 1, 1)).exp()
    return (((warped - mean) * contrast + mean) * gain).clamp_(0, 1)
