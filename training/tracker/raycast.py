"""Ray casting and shading of batches of solids."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from substitch.motion.tracker.network import FRAME_SIZE, compute_cell_centres
from training.tracker.sampler import Sampler
from training.tracker.solids import GEOMETRY_FIELD_COUNT

_SUPERSAMPLING = 2
_SOLID_CAPACITY = 96
"""Scenes are padded to this many solids, so that one compiled kernel serves them all."""
_NO_HIT = 1e6


class Layer(NamedTuple):
    """Rendered solids, at `FRAME_SIZE`.

    Attributes:
        rgba: (scene_count, 4, height, width), with premultiplied alpha.
        parts: (scene_count, 1, height, width) values of `Part`.
    """

    rgba: Tensor
    parts: Tensor


def render_solids(solids: Tensor, focal_px: Tensor, ambient_colour: Tensor) -> Layer:
    """Render `solids` under random lighting.

    Args:
        solids: (scene_count, solid_count, 21).
        focal_px: (scene_count, 2) horizontal and vertical focal lengths.
        ambient_colour: (scene_count, 3) colour of the surroundings, which metal reflects.
    """
    lighting = _sample_lighting(Sampler(len(solids), solids.device), ambient_colour)
    width, height = (size * _SUPERSAMPLING for size in FRAME_SIZE)
    pixels = compute_cell_centres(width, height, solids.device) / _SUPERSAMPLING
    pixels = (pixels - pixels.mean(dim=0)).T.contiguous()
    cast_rays, chunk_size = (_cast_all_rays, 64) if solids.is_cuda else (_cast_bounded_rays, 1)
    rgba, parts = [], []
    for chunk, focal, light in zip(
        *(values.split(chunk_size) for values in (solids, focal_px, lighting)), strict=True
    ):
        image = cast_rays(chunk, pixels[0] / focal[:, :1], pixels[1] / focal[:, 1:], light)
        image = image.unflatten(2, (height, width))
        rgba.append(functional.avg_pool2d(image[:, :4], _SUPERSAMPLING))
        parts.append(image[:, 4:, ::_SUPERSAMPLING, ::_SUPERSAMPLING].byte())
    return Layer(torch.cat(rgba), torch.cat(parts))


def _cast_all_rays(solids: Tensor, ray_x: Tensor, ray_y: Tensor, lighting: Tensor) -> Tensor:
    """Test every ray against every solid in fused kernels, which suits a GPU."""
    padding = solids[:, :1].expand(-1, _SOLID_CAPACITY - solids.shape[1], -1)
    fields = torch.cat([solids, padding], dim=1).mT.contiguous()
    find_nearest, shade = _compile_kernels()
    return shade(fields, find_nearest(fields, ray_x, ray_y), ray_x, ray_y, lighting)


def _cast_bounded_rays(solids: Tensor, ray_x: Tensor, ray_y: Tensor, lighting: Tensor) -> Tensor:
    """Test each solid of one scene only within its bounding box, which suits a CPU."""
    width = FRAME_SIZE[0] * _SUPERSAMPLING
    columns, rows = ray_x[0, :width], ray_y[0, ::width].contiguous()
    depths = torch.full((len(rows), width), _NO_HIT)
    nearest = torch.zeros_like(depths, dtype=torch.long)
    bounds = _compute_bounds(solids[0])
    spans = torch.cat(
        [torch.searchsorted(columns, bounds[0]), torch.searchsorted(rows, bounds[1])], 1
    )
    for index, (left, right, top, bottom) in enumerate(spans.tolist()):
        if left < right and top < bottom:
            geometry = solids[0, index, :GEOMETRY_FIELD_COUNT].unbind()
            depth, _ = _intersect_rays(geometry, columns[left:right], rows[top:bottom, None])
            nearest[top:bottom, left:right].masked_fill_(
                depth < depths[top:bottom, left:right], index
            )
            depths[top:bottom, left:right].clamp_(max=depth)
    hits = (depths.flatten() < _NO_HIT).nonzero()[:, 0]
    image = torch.zeros(1, 5, depths.numel())
    image[..., hits] = _shade(
        solids.mT, nearest.view(1, -1)[:, hits], ray_x[:, hits], ray_y[:, hits], lighting
    )
    return image


def _compute_bounds(solids: Tensor) -> Tensor:
    """Return (2 axes, solid_count, 2) lower and upper bounds on the rays that hit each solid."""
    # Taper makes a solid up to the square root of 2 wider than its unit box.
    box = torch.cartesian_prod(*(torch.tensor([-half, half]) for half in (1.0, 1.42, 1.42)))
    corners = solids[:, :3, None] + solids[:, 3:12].unflatten(1, (3, 3)).inverse() @ box.T
    slopes = corners[:, :2] / corners[:, 2:].clamp(min=1e-3)
    bounds = torch.stack(slopes.aminmax(dim=2), dim=2).transpose(0, 1)
    is_in_front = corners[:, 2, :, None] > 0
    # A solid that passes the camera has no bounds, and one that is behind it covers nothing.
    bounds = torch.where(is_in_front.all(dim=1), bounds, torch.tensor([-_NO_HIT, _NO_HIT]))
    return (bounds * is_in_front.any(dim=1)).contiguous()


@cache
def _compile_kernels() -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return torch.compile(_find_nearest, dynamic=False), torch.compile(_shade, dynamic=False)


def _sample_lighting(sampler: Sampler, ambient_colour: Tensor) -> Tensor:
    """Return (scene_count, 24) parameters, in the order that `_shade` unpacks them."""
    direction = sampler.draw_normal(0.3, 3)
    direction[:, 2] = -1
    parameters = [
        functional.normalize(direction, dim=1),
        ambient_colour * sampler.draw_uniform(0, 0.5, 1),
        sampler.draw_normal(3.0, 3),
        sampler.draw_normal(1.0, 9) * sampler.draw_log_uniform(2, 7, 1),
        sampler.draw_uniform(0, 6.3, 2),
        sampler.draw_uniform(0.25, 0.9, 1),
        sampler.draw_log_uniform(12, 150, 1),
        sampler.draw_uniform(0.2, 1.1, 1),
        sampler.draw_uniform(0, 1, 1),
    ]
    return torch.cat(parameters, dim=1)


def _compute_dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def _normalize_vector(vector: Sequence[Tensor]) -> list[Tensor]:
    scale = (_compute_dot(vector, vector) + 1e-12).rsqrt()
    return [component * scale for component in vector]


def _intersect_rays(
    geometry: Sequence[Tensor], ray_x: Tensor, ray_y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the depth at which each ray enters each solid, and that point in solid coordinates."""
    centre_x, centre_y, centre_z, *matrix, taper, roundness = geometry
    rows = [matrix[0:3], matrix[3:6], matrix[6:9]]
    # Rays start at the solid's depth: from the camera, float32 could not resolve a thread.
    start_x, start_y = ray_x * centre_z - centre_x, ray_y * centre_z - centre_y
    x, y, z = (row[0] * start_x + row[1] * start_y for row in rows)
    dx, dy, dz = (row[0] * ray_x + row[1] * ray_y + row[2] for row in rows)
    quadratic = dy * dy + dz * dz + roundness * dx * dx + 1e-9
    half_linear = y * dy + z * dz + (roundness * x + taper / 2) * dx
    constant = y * y + z * z + (roundness * x + taper) * x - 1
    discriminant = half_linear * half_linear - quadratic * constant
    root, inverse_quadratic, inverse_dx = discriminant.abs().sqrt(), 1 / quadratic, 1 / (dx + 1e-12)
    near = torch.maximum(
        (-half_linear - root) * inverse_quadratic, -x * inverse_dx - inverse_dx.abs()
    )
    far = torch.minimum((root - half_linear) * inverse_quadratic, inverse_dx.abs() - x * inverse_dx)
    is_hit = (discriminant > 0) & (near < far) & (near + centre_z > 0.5)
    depth = torch.where(is_hit, near + centre_z, _NO_HIT)
    return depth, [x + near * dx, y + near * dy, z + near * dz]


def _find_nearest(fields: Tensor, ray_x: Tensor, ray_y: Tensor) -> Tensor:
    """Return the (scene_count, ray_count) index of the first solid that each ray hits."""
    geometry = fields[:, :GEOMETRY_FIELD_COUNT, None].unbind(dim=1)
    return _intersect_rays(geometry, ray_x[..., None], ray_y[..., None])[0].argmin(dim=2)


def _shade(
    fields: Tensor, nearest: Tensor, ray_x: Tensor, ray_y: Tensor, lighting: Tensor
) -> Tensor:
    """Return (scene_count, 5, ray_count): premultiplied RGB, alpha and `Part`."""
    values = [field.gather(1, nearest) for field in fields.unbind(dim=1)]
    geometry = values[:GEOMETRY_FIELD_COUNT]
    *colour, metalness, gloss, roughness, part = values[GEOMETRY_FIELD_COUNT:]
    light = lighting[..., None].unbind(dim=1)
    direction, ambient_colour, band_axis, waves = light[0:3], light[3:6], light[6:9], light[9:18]
    band_phase, wave_phase, ambient, shininess, sheen, staining = light[18:]

    depth, point = _intersect_rays(geometry, ray_x, ray_y)
    position = [ray_x * depth, ray_y * depth, depth]
    ripples = [(_compute_dot(waves[i : i + 3], position) + wave_phase).sin() for i in (0, 3, 6)]
    normal = _compute_normal(geometry, point)
    normal = _normalize_vector(
        [normal[i] + roughness * ripples[i] * ripples[i - 1] for i in range(3)]
    )
    facing = _compute_dot(normal, direction).clamp(1e-4, 1)
    bands = 0.5 + 0.5 * (_compute_dot(normal, band_axis) + band_phase).sin()
    matte = ambient + (1 - ambient) * facing
    polished = 0.15 + 0.6 * bands * bands + sheen * facing**6
    stains = 1 + staining * roughness * (ripples[0] + ripples[1] * ripples[2])
    brightness = (matte + metalness * (polished - matte)) * stains
    highlight = gloss * facing**shininess
    reflectance = (0.1 + metalness) * (1 - facing)
    channels = [
        (albedo * brightness + highlight + reflectance * surroundings).clamp(0, 1.6)
        for albedo, surroundings in zip(colour, ambient_colour, strict=True)
    ]
    outputs = [*channels, torch.ones_like(depth), part]
    is_hit = depth < _NO_HIT
    return torch.stack([torch.where(is_hit, value, 0.0) for value in outputs], 1)


def _compute_normal(geometry: Sequence[Tensor], point: Sequence[Tensor]) -> list[Tensor]:
    """Return the unit normal, in camera coordinates, at a `point` in solid coordinates."""
    *matrix, taper, roundness = geometry[3:]
    x, y, z = point
    is_cap = x.abs() > 0.999
    gradient = [
        torch.where(is_cap, x, roundness * x + taper / 2),
        torch.where(is_cap, 0.0, y),
        torch.where(is_cap, 0.0, z),
    ]
    return _normalize_vector([_compute_dot(matrix[axis::3], gradient) for axis in range(3)])
