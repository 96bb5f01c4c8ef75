"""Applies the networks to batches of frames."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from substitch.motion.tracker.background import FrameBlock
from substitch.motion.tracker.crops import CropWindows
from substitch.motion.tracker.decoding import Distribution, find_peaks
from substitch.motion.tracker.network import (
    CELL_PX,
    REFERENCE_RADIUS_PX,
    Locator,
    LocatorOutput,
    Refiner,
)


class Detections(NamedTuple):
    """Estimates for every hand in every frame, visible or not, in pixels of the tracker's frame.

    Attributes:
        confidences: (frame_count, 2) probability that the tip is visible and near `tips`.
        absences: (frame_count, 2) probability that the tip is not visible.
        tips: (frame_count, 2, 2).
        errors_px: (frame_count, 2) expected error of `tips`.
        wrists: (frame_count, 2, 2).
        shaft_angles_rad: (frame_count, 2).
        radii_px: (frame_count, 2).
        jaw_opening_rad: (frame_count, 2).
    """

    confidences: NDArray[np.float32]
    absences: NDArray[np.float32]
    tips: NDArray[np.float32]
    errors_px: NDArray[np.float32]
    wrists: NDArray[np.float32]
    shaft_angles_rad: NDArray[np.float32]
    radii_px: NDArray[np.float32]
    jaw_opening_rad: NDArray[np.float32]


def locate_tips(locator: Locator, block: FrameBlock) -> LocatorOutput:
    """Run `locator` on each frame of `block`."""
    stacks = np.stack([cv2.merge([frame, block.background]) for frame in block.reduced_frames])
    return locator(torch.from_numpy(stacks).permute(0, 3, 1, 2))


def read_shafts(shaft_maps: Tensor, tips: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (batch, 2) shaft angles and radii that `shaft_maps` hold at `tips`."""
    row_count, column_count = shaft_maps.shape[3:]
    columns, rows = (tips / (2 * CELL_PX)).long().unbind(dim=2)
    cells = rows.clamp(0, row_count - 1) * column_count + columns.clamp(0, column_count - 1)
    values = shaft_maps.flatten(3).take_along_dim(cells[..., None, None], dim=3)
    x, y, log_radii = values[..., 0].unbind(dim=2)
    return y.atan2(x), REFERENCE_RADIUS_PX * log_radii.clamp(-1.3, 1.6).exp()


def refine_detections(
    refiner: Refiner, block: FrameBlock, posteriors: Distribution, shaft_maps: Tensor
) -> Detections:
    """Run `refiner` on a crop at the mode of each of the locator's `posteriors`."""
    peaks, confidences = find_peaks(posteriors)
    coarse_tips = torch.from_numpy(peaks * CELL_PX)
    shaft_angles_rad, radii_px = read_shafts(shaft_maps, coarse_tips)
    windows = CropWindows.from_tips(coarse_tips, shaft_angles_rad, radii_px)
    output = refiner(windows.warp_stacks(block.frames, block.background))
    return Detections(
        confidences=confidences,
        absences=posteriors[..., -1].copy(),
        tips=windows.convert_to_frame(output.tips).numpy(),
        errors_px=(output.log_error.exp().view(-1, 2) * windows.x_axes.norm(dim=2)).numpy(),
        wrists=windows.convert_to_frame(output.wrists).numpy(),
        shaft_angles_rad=shaft_angles_rad.numpy(),
        radii_px=radii_px.numpy(),
        jaw_opening_rad=output.jaw_opening_rad.clamp(min=0).view(-1, 2).numpy(),
    )
