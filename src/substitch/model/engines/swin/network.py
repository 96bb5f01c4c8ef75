"""Building torchvision's Video Swin Transformer from settings, and preprocessing its input."""

import torch
from torch import Tensor, nn
from torchvision.models.video import SwinTransformer3d, swin3d_b, swin3d_s, swin3d_t

from substitch.core.settings.swin import SwinSettings
from substitch.model.engines.pretrained import IMAGENET_MEAN, IMAGENET_STD
from substitch.model.engines.swin.augmentation import augment_clips
from substitch.model.engines.swin.block import FastBlock
from substitch.model.engines.swin.inflate import PATCH_FRAME_COUNT

type Weights = dict[str, Tensor]

BUILDERS = {"tiny": swin3d_t, "small": swin3d_s, "base": swin3d_b}
_PATCH_SIZE_PX = 4


class _CentrePool(nn.Module):
    """Spatial average pooling at the clip's centre, in place of spatiotemporal pooling."""

    def __init__(self, clip_frame_count: int) -> None:
        super().__init__()
        self._time_index = clip_frame_count // 2 // PATCH_FRAME_COUNT

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, self._time_index].mean(dim=(2, 3))


def _build_meta_network(settings: SwinSettings, class_count: int) -> SwinTransformer3d:
    with torch.device("meta"):
        return BUILDERS[settings.size](num_classes=class_count, block=FastBlock)


def build_network(settings: SwinSettings, class_count: int, weights: Weights) -> SwinTransformer3d:
    """Return a network whose parameters share memory with `weights`.

    It maps the output of `preprocess_clips` to (clips, class_count) logits.
    """
    network = _build_meta_network(settings, class_count)
    grid_side = settings.image_size // _PATCH_SIZE_PX
    for stage in network.features[::2]:
        index = _compute_relative_position_index(stage[0].attn.window_size, grid_side)
        for block in stage:
            block.attn.relative_position_index = index
            block.use_gradient_checkpointing = settings.recompute
        grid_side = (grid_side + 1) // 2
    network.load_state_dict({**network.state_dict(), **weights}, assign=True)
    if settings.pooling == "centre":
        network.avgpool = _CentrePool(settings.clip_frames)
    if settings.frozen_stages:
        network.patch_embed.requires_grad_(False)
        network.features[: 2 * settings.frozen_stages - 1].requires_grad_(False)
    return network


def initialize_network(settings: SwinSettings, class_count: int, backbone: Weights) -> nn.Module:
    """Return a network with a copy of `backbone` and a zero-initialized classification head."""
    weights = {name: tensor.clone() for name, tensor in backbone.items()}
    weights["head.weight"] = torch.zeros(class_count, len(backbone["norm.weight"]))
    weights["head.bias"] = torch.zeros(class_count)
    return build_network(settings, class_count, weights)


def find_mismatches(settings: SwinSettings, class_count: int, weights: Weights) -> list[str]:
    """Return the tensor names that are missing from `weights`, unexpected, or wrongly shaped."""
    parameters = _build_meta_network(settings, class_count).named_parameters()
    expected = {(name, parameter.shape) for name, parameter in parameters}
    actual = {(name, tensor.shape) for name, tensor in weights.items()}
    return sorted({name for name, _ in expected ^ actual})


def _compute_relative_position_index(window: list[int], grid_side: int) -> Tensor:
    """Return the row of the relative position bias table for each pair of tokens in a window.

    When `grid_side` clips the window, torchvision slices the top-left block of the full window's
    index, which gives token pairs the wrong offsets. This writes the correct ones to that block.
    At 224 pixels and above, the result equals torchvision's index.
    """
    depth, height, width = window
    clipped_window = (depth, min(height, grid_side), min(width, grid_side))
    t, h, w = torch.cartesian_prod(*map(torch.arange, clipped_window)).T
    positions = (t * (2 * height - 1) + h) * (2 * width - 1) + w
    zero_offset_row = (2 * depth - 1) * (2 * height - 1) * (2 * width - 1) // 2
    index = positions[:, None] - positions + zero_offset_row
    return nn.functional.pad(index, (0, depth * height * width - len(positions)) * 2)


def preprocess_clips(clips: Tensor, augmentation_strength: float = 0) -> Tensor:
    """Map (clips, frames, height, width, 3) uint8 RGB to normalized, channels-first float32."""
    pixels = augment_clips(clips.permute(0, 4, 1, 2, 3).contiguous() / 255, augmentation_strength)
    # The Kinetics-400 weights use ImageNet's statistics too.
    mean, std = pixels.new_tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1, 1)
    return (pixels - mean) / std
