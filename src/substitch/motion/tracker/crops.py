"""Square crops around tips, rotated and scaled so that every instrument looks alike."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from substitch.motion.tracker.network import CROP_PX, FRAME_SIZE, compute_cell_centres

_HALF_SIDE_RADII = 3.2
_SHAFT_OFFSET_RADII = 0.6
"""The crop's centre is this far behind the tip, so that it contains more of the wrist."""


@dataclass(frozen=True)
class CropWindows:
    """Similarity transforms from crop coordinates (-1 to 1) to frame pixels.

    Attributes:
        centres: (batch, window_count, 2).
        x_axes: (batch, window_count, 2), from each centre to the middle of the crop's right side.
    """

    centres: Tensor
    x_axes: Tensor

    @classmethod
    def from_tips(cls, tips: Tensor, shaft_angles_rad: Tensor, radii_px: Tensor) -> Self:
        """Return the windows in which each shaft points right and has a standard width."""
        directions = torch.stack([shaft_angles_rad.cos(), shaft_angles_rad.sin()], dim=-1)
        steps = directions * radii_px[..., None]
        return cls(tips - _SHAFT_OFFSET_RADII * steps, _HALF_SIDE_RADII * steps)

    @property
    def y_axes(self) -> Tensor:
        """`x_axes`, rotated by a right angle."""
        return torch.stack([-self.x_axes[..., 1], self.x_axes[..., 0]], dim=-1)

    def convert_to_frame(self, points: Tensor) -> Tensor:
        """Convert one point for each window from crop coordinates to frame pixels."""
        points = points.reshape(self.centres.shape)
        return self.centres + points[..., :1] * self.x_axes + points[..., 1:] * self.y_axes

    def convert_to_crop(self, points: Tensor) -> Tensor:
        """Convert one point for each window from frame pixels to crop coordinates."""
        offsets = points - self.centres
        projections = [(offsets * axes).sum(dim=-1) for axes in (self.x_axes, self.y_axes)]
        return torch.stack(projections, dim=-1) / self.x_axes.square().sum(dim=-1, keepdim=True)

    def sample_stacks(self, frames: Tensor, backgrounds: Tensor) -> Tensor:
        """Return the refiner's input for each window, from batches of float images on any device.

        The images may have any resolution. Crops are black outside them.
        """
        pixels = compute_cell_centres(CROP_PX, CROP_PX, self.centres.device) * (2 / CROP_PX) - 1
        coordinates = [
            self.centres[..., axis, None] * (2 / size)
            - 1
            + self.x_axes[..., axis, None] * (2 / size) * pixels[:, 0]
            + self.y_axes[..., axis, None] * (2 / size) * pixels[:, 1]
            for axis, size in enumerate(FRAME_SIZE)
        ]
        grid = torch.stack(coordinates, dim=-1)
        crops = [
            functional.grid_sample(images, grid, align_corners=False)
            for images in (frames, backgrounds)
        ]
        return torch.cat(crops, dim=1).transpose(1, 2).reshape(-1, 6, CROP_PX, CROP_PX)

    def warp_stacks(self, frames: NDArray[np.uint8], background: NDArray[np.uint8]) -> Tensor:
        """Do as `sample_stacks` does, faster, from uint8 `frames` that share a `background`."""
        origins = self.centres - (self.x_axes + self.y_axes) * (1 - 1 / CROP_PX)
        columns = [self.x_axes * (2 / CROP_PX), self.y_axes * (2 / CROP_PX), origins]
        stacks = [
            cv2.merge([_warp_crop(frame, matrix), _warp_crop(background, matrix)])
            for frame, matrices in zip(frames, torch.stack(columns, dim=-1).numpy(), strict=True)
            for matrix in matrices
        ]
        return torch.from_numpy(np.stack(stacks)).permute(0, 3, 1, 2)


def _warp_crop(image: NDArray[np.uint8], matrix: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Sample `image`, of any resolution, where `matrix` maps crop indices to frame pixels."""
    matrix = matrix * (image.shape[1] / FRAME_SIZE[0])
    # OpenCV puts pixel centres at integers.
    matrix[:, 2] -= 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, matrix, (CROP_PX, CROP_PX), flags=flags), np.uint8)
