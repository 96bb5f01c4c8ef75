"""Where the two instruments are in each sampled frame of a video."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

HANDS = ("left", "right")
"""The order of the hand axis. A hand is named for the side from which its shaft enters."""
MASK_SIZE = (40, 30)
"""Columns and rows of an instrument mask, which covers the whole frame."""


class TipState(IntEnum):
    """Whether a tip has a position, and if not, why."""

    TRACKED = 0
    OUT_OF_VIEW = 1
    """Not visible, and it disappeared or reappeared at the edge of the image."""
    LOST = 2
    """Hidden, not found, or absent for a reason that the video does not show."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """Instrument tracks, where frame `index` is at `index / sample_rate_hz` seconds.

    Points are (x, y) fractions of the frame's width and height, from its top left corner. Float
    arrays are NaN wherever the state is not `TipState.TRACKED`.

    Attributes:
        sample_rate_hz: Frames per second.
        aspect_ratio: The frame's width divided by its height.
        states: (frame_count, 2) values of `TipState`.
        tips: (frame_count, 2, 2) midpoint of each instrument's jaw tips.
        wrists: (frame_count, 2, 2) joint at the end of each shaft. It may be outside the frame.
        shaft_angles_rad: (frame_count, 2) direction of each shaft toward its wrist, on screen:
            0 is rightward and pi / 2 is downward.
        shaft_widths: (frame_count, 2) diameter at the wrist, as a fraction of the frame's width.
        jaw_opening_rad: (frame_count, 2) angle between the jaws.
        packed_masks: (frame_count, 2, rows, columns / 8) bits; see `unpack_masks`.
    """

    sample_rate_hz: float
    aspect_ratio: float
    states: NDArray[np.uint8]
    tips: NDArray[np.float32]
    wrists: NDArray[np.float32]
    shaft_angles_rad: NDArray[np.float32]
    shaft_widths: NDArray[np.float32]
    jaw_opening_rad: NDArray[np.float32]
    packed_masks: NDArray[np.uint8]

    def __post_init__(self) -> None:
        if not (self.sample_rate_hz > 0 and self.aspect_ratio > 0):
            raise ValueError(
                "Expected positive sample_rate_hz and aspect_ratio; "
                f"got {self.sample_rate_hz} and {self.aspect_ratio}."
            )
        for name, hand_shape in _ARRAY_SHAPES.items():
            shape, expected = getattr(self, name).shape, (len(self.tips), len(HANDS), *hand_shape)
            if shape != expected:
                raise ValueError(f"Expected {name} of shape {expected}; got {shape}.")

    @classmethod
    def from_tips(cls, tips: ArrayLike, sample_rate_hz: float, aspect_ratio: float) -> Self:
        """Return tracks that hold only `tips`. A tip that is NaN is `TipState.LOST`."""
        points = np.array(tips, np.float32)
        is_lost = np.isnan(points).any(axis=-1)
        points[is_lost] = np.nan
        return cls(
            sample_rate_hz,
            aspect_ratio,
            states=np.where(is_lost, TipState.LOST, TipState.TRACKED).astype(np.uint8),
            tips=points,
            wrists=np.full_like(points, np.nan),
            shaft_angles_rad=np.full(is_lost.shape, np.nan, np.float32),
            shaft_widths=np.full(is_lost.shape, np.nan, np.float32),
            jaw_opening_rad=np.full(is_lost.shape, np.nan, np.float32),
            packed_masks=np.zeros((*is_lost.shape, *_ARRAY_SHAPES["packed_masks"]), np.uint8),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Invert `to_arrays`."""
        return cls(
            arrays["sample_rate_hz"].item(),
            arrays["aspect_ratio"].item(),
            **{name: arrays[name] for name in _ARRAY_SHAPES},
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return each field as a contiguous array, for `numpy.savez` or safetensors."""
        return {
            field.name: np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)
        }

    @property
    def frame_count(self) -> int:
        """The number of sampled frames."""
        return len(self.tips)

    @property
    def times_s(self) -> NDArray[np.float64]:
        """(frame_count,) time of each frame."""
        return np.arange(self.frame_count) / self.sample_rate_hz

    @property
    def is_tracked(self) -> NDArray[np.bool_]:
        """(frame_count, 2) whether each tip has a position."""
        return self.states == TipState.TRACKED

    @property
    def has_instruments(self) -> bool:
        """Whether any tip was tracked."""
        return bool(self.is_tracked.any())

    @property
    def tips_in_widths(self) -> NDArray[np.float64]:
        """`tips` with both axes in frame widths, so that distances are the same along each."""
        return self.tips / np.array([1, self.aspect_ratio])

    def unpack_masks(self, frame_index: int) -> NDArray[np.bool_]:
        """Return (2, rows, columns) masks of the cells that each instrument covers.

        A mask is also given for a shaft whose tip is out of view.
        """
        return np.unpackbits(self.packed_masks[frame_index], axis=-1).astype(bool)

    def select_interval(self, start_s: float, end_s: float) -> Self:
        """Return the frames from `start_s` up to `end_s`, timed from the first of them."""
        start, end = (
            math.ceil(np.clip(time_s * self.sample_rate_hz - 1e-6, 0, self.frame_count))
            for time_s in (start_s, end_s)
        )
        return replace(self, **{name: getattr(self, name)[start:end] for name in _ARRAY_SHAPES})


_ARRAY_SHAPES: dict[str, tuple[int, ...]] = {
    "states": (),
    "tips": (2,),
    "wrists": (2,),
    "shaft_angles_rad": (),
    "shaft_widths": (),
    "jaw_opening_rad": (),
    "packed_masks": (MASK_SIZE[1], MASK_SIZE[0] // 8),
}


def find_runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the half-open index range of each run of true values in one-dimensional `flags`."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
