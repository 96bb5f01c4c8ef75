"""Positions of instrument tips that a user has marked."""

from dataclasses import dataclass

from substitch.core.crop import Crop

type Point = tuple[float, float]
"""(x, y) fractions of a frame's width and height, from its top left corner."""


@dataclass(frozen=True)
class TipMarks:
    """Both tips of the frame at `time_s`, in the upright, uncropped frame. None is not in view."""

    time_s: float
    left: Point | None
    right: Point | None


def convert_to_cropped(point: Point | None, crop: Crop) -> Point | None:
    """Return an uncropped `point` as fractions of `crop`, or None if it is outside that."""
    if point is None:
        return None
    x, y = (point[0] - crop.left) / crop.width, (point[1] - crop.top) / crop.height
    return (x, y) if 0 <= x <= 1 and 0 <= y <= 1 else None


def convert_to_uncropped(point: Point | None, crop: Crop) -> Point | None:
    """Invert `convert_to_cropped`."""
    return point and (crop.left + point[0] * crop.width, crop.top + point[1] * crop.height)
