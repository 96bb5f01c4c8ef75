"""Settings of the paper's engine, and the presets that use it."""

from typing import Any, Literal

from pydantic import Field

from substitch.core.settings.base import StrictConfig


class SwinSettings(StrictConfig):
    """Clip sampling, architecture and training settings of the two Video Swin Transformers.

    The defaults are the paper's method. docs/settings.md describes each setting, and
    docs/paper.md says which values the paper specifies.
    """

    fps: float = Field(default=15.0, ge=1, le=60)
    clip_frames: int = Field(default=16, ge=2, le=64, multiple_of=2)
    frame_step: int = Field(default=16, ge=1, le=64)
    train_stride: int = Field(default=1, ge=1, le=1000)
    stride: int = Field(default=1, ge=1, le=1000)
    # The presets set 2. Format 1 models omit it, and were calibrated without extra clips.
    extra_clips: int = Field(default=0, ge=0, le=100)
    image_size: int = Field(default=224, ge=16, le=448, multiple_of=4)

    size: Literal["tiny", "small", "base"] = "tiny"
    pretrained: Literal["kinetics", "imagenet"] = "kinetics"
    pooling: Literal["clip", "centre"] = "clip"
    frozen_stages: int = Field(default=0, ge=0, le=4)

    epochs: float = Field(default=3.0, gt=0, le=1000)
    max_phase_clips: int | None = Field(default=None, ge=1)
    max_score_clips: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=64, ge=1, le=4096)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    backbone_rate_share: float = Field(default=0.1, gt=0, le=1)
    weight_decay: float = Field(default=0.02, ge=0, le=1)
    warm_up_share: float = Field(default=0.1, ge=0, lt=1)
    class_balance: float = Field(default=0.5, ge=0, le=1)
    augmentation: float = Field(default=1.0, ge=0, le=3)

    clips_at_once: int = Field(default=8, ge=1, le=256)
    recompute: bool = True


PAPER: dict[str, Any] = {
    "engine": "swin",
    "inner_folds": 3,
    "ensemble": False,
    "evidence_hz": 2.5,
    "rebalance": 0,
    "forest_inputs": "all",
    "swin": {"extra_clips": 2},
}
PAPER_SMALL: dict[str, Any] = PAPER | {
    "inner_folds": 2,
    "swin": {
        **PAPER["swin"],
        "pretrained": "imagenet",
        "image_size": 56,
        "stride": 32,
        "pooling": "centre",
        "frozen_stages": 2,
        "max_phase_clips": 4800,
        "max_score_clips": 1600,
        "batch_size": 8,
        "backbone_rate_share": 0.2,
        "recompute": False,
    },
}
