"""Inflating 2D Swin Transformer weights to a Video Swin Transformer."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

PATCH_FRAME_COUNT = 2
_WINDOW_DEPTH = 8
"""The temporal size of an attention window, in patches."""
_TEMPORAL_BIAS_SLOPE = 4.0
_DEEP_STAGE_LAGS = (0, 1, 0, -1)


def inflate_swin(image_weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return timm's image weights in the names and shapes of torchvision's video network.

    On a static clip, the 3D network then computes the 2D network's features. The classification
    head and the derived buffers (position indices and attention masks) are omitted.
    """
    inflated = {}
    for name, tensor in image_weights.items():
        if name.startswith("head.") or name.endswith(("attn_mask", "relative_position_index")):
            continue
        if name == "patch_embed.proj.weight":
            tensor = torch.stack([tensor / PATCH_FRAME_COUNT] * PATCH_FRAME_COUNT, dim=2)
        elif name.endswith("relative_position_bias_table"):
            is_deep_stage = name.startswith(("layers.2", "layers.3"))
            temporal_bias = _compute_temporal_bias(tensor.shape[1], is_deep_stage)
            tensor = (tensor + temporal_bias[:, None]).flatten(0, 1)
        inflated[_convert_tensor_name(name)] = tensor
    return inflated


def _compute_temporal_bias(head_count: int, is_deep_stage: bool) -> Tensor:
    """Return the (temporal offsets, heads) initial attention bias, which peaks at each head's lag.

    The usual constant bias makes the network invariant to frame order, and short fine-tuning does
    not remove that invariance. Here the lag is 0, except that half of the heads in the last two
    stages have a lag of +1 or -1. The bias has no effect on a static clip.
    """
    lags = torch.tensor(_DEEP_STAGE_LAGS if is_deep_stage else (0,)).repeat(head_count)[:head_count]
    offsets = torch.arange(1 - _WINDOW_DEPTH, _WINDOW_DEPTH)
    return -_TEMPORAL_BIAS_SLOPE * (offsets[:, None] - lags).abs()


def _convert_tensor_name(name: str) -> str:
    # timm merges patches at the start of a stage; torchvision lists the merges between stages.
    name = re.sub(r"^layers\.(\d)\.downsample", lambda m: f"features.{2 * int(m[1]) - 1}", name)
    name = re.sub(r"^layers\.(\d)\.blocks", lambda m: f"features.{2 * int(m[1])}", name)
    return name.replace("mlp.fc1", "mlp.0").replace("mlp.fc2", "mlp.3")
