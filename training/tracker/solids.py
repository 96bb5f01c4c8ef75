"""The renderer's only primitive: a convex solid of revolution, scaled along three axes.

In its own coordinates a solid is |x| <= 1 and y^2 + z^2 <= 1 - taper * x - roundness * x^2,
which covers cylinders, discs, tapered jaws and ellipsoids. A batch of solids is a tensor of shape
(scene_count, solid_count, 21): centre (3), world-to-solid matrix (9), taper, roundness, material.

The camera is at the origin and looks along z, with y down. The unit is one shaft radius.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

Scalar = Tensor | float
Vector = tuple[Scalar, Scalar, Scalar]
GEOMETRY_FIELD_COUNT = 14


class Part(IntEnum):
    """What a pixel shows."""

    NOTHING = 0
    LEFT_SHAFT = 1
    LEFT_HEAD = 2
    RIGHT_SHAFT = 3
    RIGHT_HEAD = 4
    OTHER = 5


def stack_scalars(reference: Tensor, *values: Scalar) -> Tensor:
    """Stack `values` on a new last axis, broadcasting numbers to the shape of `reference`."""
    columns = [
        value.expand_as(reference)
        if isinstance(value, Tensor)
        else torch.full_like(reference, value)
        for value in values
    ]
    return torch.stack(columns, dim=-1)


def create_material(
    colour: Tensor, metalness: Scalar, gloss: Scalar, roughness: Scalar, part: Part = Part.OTHER
) -> Tensor:
    """Return (..., 7) material fields for an RGB `colour` of shape (..., 3)."""
    properties = stack_scalars(colour[..., 0], metalness, gloss, roughness, float(part))
    return torch.cat([colour, properties], dim=-1)


@dataclass(frozen=True)
class Pose:
    """Coordinate frames: `origin` is (..., 3), and the rows of `axes` (..., 3, 3) are x, y, z."""

    origin: Tensor
    axes: Tensor

    @classmethod
    def from_direction(cls, origin: Tensor, direction: Tensor) -> Self:
        """Return frames whose x axis is along `direction`, with a random roll."""
        x_axis = functional.normalize(direction, dim=-1)
        y_axis = functional.normalize(x_axis.cross(torch.randn_like(x_axis), dim=-1), dim=-1)
        return cls(origin, torch.stack([x_axis, y_axis, x_axis.cross(y_axis, dim=-1)], dim=-2))

    def translate(self, x: Scalar = 0.0, y: Scalar = 0.0, z: Scalar = 0.0) -> Self:
        """Move the frames along their own axes."""
        offset = stack_scalars(self.origin[..., 0], x, y, z)
        return replace(self, origin=self.origin + (offset[..., None] * self.axes).sum(dim=-2))

    def rotate(self, axis: int, angle_rad: Tensor) -> Self:
        """Rotate the frames about one of their own axes."""
        rows = list(self.axes.unbind(dim=-2))
        first, second = (axis + 1) % 3, (axis + 2) % 3
        cosine, sine = angle_rad.cos()[..., None], angle_rad.sin()[..., None]
        rows[first], rows[second] = (
            cosine * rows[first] + sine * rows[second],
            cosine * rows[second] - sine * rows[first],
        )
        return replace(self, axes=torch.stack(rows, dim=-2))

    def create_solid(
        self,
        half_size: Vector,
        material: Tensor,
        axis: int = 0,
        taper: Scalar = 0.0,
        roundness: Scalar = 0.0,
    ) -> Tensor:
        """Return (scene_count, solid_count, 21) solids at the origins, revolved about `axis`."""
        reference = self.origin[..., 0]
        matrix = self.axes / stack_scalars(reference, *half_size)[..., None]
        fields = [
            self.origin,
            matrix.roll(-axis, dims=-2).flatten(-2),
            stack_scalars(reference, taper, roundness),
            material.expand(*reference.shape, -1),
        ]
        solids = torch.cat(fields, dim=-1)
        return solids.reshape(len(solids), -1, solids.shape[-1])


def create_tube(points: Tensor, radius: Tensor, material: Tensor) -> Tensor:
    """Return cylinders that join (scene_count, point_count, 3) `points`."""
    steps = points.diff(dim=1)
    pose = Pose.from_direction(points[:, :-1] + steps / 2, steps)
    half_size = (steps.norm(dim=-1) / 2 + 0.3 * radius[:, None], radius[:, None], radius[:, None])
    return pose.create_solid(half_size, material[:, None])


def select_solids(solids: Tensor, is_present: Tensor) -> Tensor:
    """Move solids behind the camera where `is_present` (scene_count, 1 or solid_count) is false."""
    solids = solids.clone()
    solids[..., 2] = torch.where(is_present, solids[..., 2], -2000.0)
    return solids
