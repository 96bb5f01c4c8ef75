"""A faster equivalent of torchvision's Video Swin block, with the same parameters and outputs."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torchvision.models.swin_transformer import SwinTransformerBlock
from torchvision.models.video.swin_transformer import ShiftedWindowAttention3d

from substitch.model.engines.device import select_dtype
from substitch.model.engines.swin.windows import WindowPartition, partition_windows

_MAX_CHUNK_SCORE_COUNT = 2**20
"""About the number of attention scores that fit in a CPU cache."""


class FastAttention(ShiftedWindowAttention3d):  # type: ignore[misc]
    """Shifted-window attention with one gather in each direction, no mask, and fused kernels."""

    _bias_cache: tuple[object, list[Tensor]] | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Attend within windows. Input and output are (clips, time, height, width, channels)."""
        clip_count, t, h, w, channels = x.shape
        window, shift = tuple(self.window_size), tuple(self.shift_size)
        partition = partition_windows(clip_count, (t, h, w), window, shift, x.device)
        padded_t, padded_h, padded_w = partition.padded_grid
        if partition.padded_grid != (t, h, w):
            x = functional.pad(x, (0, 0, 0, padded_w - w, 0, padded_h - h, 0, padded_t - t))
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))  # halves the bytes to gather
        tokens = _PermuteRows.apply(x.reshape(-1, channels), partition.order, partition.inverse)
        groups = _apply_linear(self.qkv, tokens).split(partition.group_sizes)
        biases = self._gather_biases(partition, groups[0].dtype, (t, h, w))
        outputs = list(map(_compute_attention, groups, biases, strict=True))
        tokens = _apply_linear(self.proj, torch.cat(outputs) if len(outputs) > 1 else outputs[0])
        x = _PermuteRows.apply(tokens, partition.inverse, partition.order)
        return x.view(clip_count, *partition.padded_grid, channels)[:, :t, :h, :w]

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, and clear the cache of position biases."""
        self._bias_cache = None
        return super().train(mode)

    def _gather_biases(
        self, partition: WindowPartition, dtype: torch.dtype, grid: object
    ) -> list[Tensor]:
        """Return a (heads, length, length) position bias per window shape, cached in inference."""
        table = self.relative_position_bias_table
        is_inference = not self.training and not torch.is_grad_enabled()
        key = (grid, dtype, table.data_ptr(), table._version)
        if is_inference and self._bias_cache and self._bias_cache[0] == key:
            return self._bias_cache[1]
        biases = []
        for positions in partition.window_positions:
            index = self.relative_position_index[positions[:, None], positions]
            bias = table.T.contiguous().index_select(1, index.flatten())
            biases.append(bias.to(dtype).view(-1, *index.shape))
        self._bias_cache = (key, biases) if is_inference else None
        return biases


class FastBlock(SwinTransformerBlock):  # type: ignore[misc]
    """A Swin block with `FastAttention` and optional gradient checkpointing."""

    use_gradient_checkpointing = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"attn_layer": FastAttention})

    def forward(self, x: Tensor) -> Tensor:
        """Apply the block. Input and output are (clips, time, height, width, channels)."""
        if self.use_gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(self._apply_layers, x, use_reentrant=False)
        return self._apply_layers(x)

    def _apply_layers(self, x: Tensor) -> Tensor:
        x = x + self.stochastic_depth(self.attn(self.norm1(x)))
        hidden = _apply_linear(self.mlp[0], self.norm2(x), gelu=True)
        return x + self.stochastic_depth(_apply_linear(self.mlp[3], hidden))


class _PermuteRows(torch.autograd.Function):
    """A row permutation whose backward pass is a gather, instead of autograd's slower scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return rows.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0].index_select(0, ctx.inverse), None, None


def _compute_attention(qkv: Tensor, bias: Tensor) -> Tensor:
    """Map (tokens, 3 * channels) `qkv` to (tokens, channels), for windows of one shape."""
    head_count, length, _ = bias.shape
    windows = qkv.view(len(qkv) // length, length, 3, head_count, -1)
    # The fused CPU kernel is no faster in bfloat16, and has no gradient for `bias`.
    if qkv.is_cpu and (qkv.dtype != torch.float32 or torch.is_grad_enabled()):
        chunks = windows.split(max(_MAX_CHUNK_SCORE_COUNT // bias.numel(), 1))
        return torch.cat([_compute_unfused_attention(c, bias) for c in chunks]).view(len(qkv), -1)
    query, key, value = (projection.transpose(1, 2) for projection in windows.unbind(2))
    # The fused kernels require a 4D bias.
    output = functional.scaled_dot_product_attention(query, key, value, bias[None])
    return output.transpose(1, 2).reshape(len(qkv), -1)


def _compute_unfused_attention(windows: Tensor, bias: Tensor) -> Tensor:
    query, key, value = windows.permute(2, 0, 3, 1, 4).contiguous()
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return (scores.add_(bias).softmax(dim=-1) @ value).transpose(1, 2)


def _apply_linear(layer: nn.Linear, x: Tensor, *, gelu: bool = False) -> Tensor:
    """Apply `layer` to `x`, followed by GELU if `gelu` is true.

    oneDNN fuses the two, and doubles float32 throughput on AMD CPUs, but has no backward pass.
    """
    if (
        x.is_cpu
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and x.dtype in (torch.float32, select_dtype(x.device))
        and torch.backends.mkldnn.is_available()
    ):
        activation, approximation = ("gelu", "none") if gelu else ("none", "")
        fused_linear = torch.ops.mkldnn._linear_pointwise
        return fused_linear(x, layer.weight, layer.bias, activation, [], approximation)
    return functional.gelu(layer(x)) if gelu else layer(x)
