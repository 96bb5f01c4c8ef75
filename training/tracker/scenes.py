"""Random 3D arrangements: a camera, two hands with a needle and threads, and static clutter."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from substitch.motion.tracker.network import FRAME_SIZE
from training.tracker.instruments import Instrument, build_instrument, sample_finish
from training.tracker.sampler import Sampler
from training.tracker.solids import Part, Pose, create_material, create_tube, select_solids

_HAND_PARTS = ((Part.LEFT_SHAFT, Part.LEFT_HEAD), (Part.RIGHT_SHAFT, Part.RIGHT_HEAD))


@dataclass(frozen=True)
class Camera:
    """A pinhole camera.

    Attributes:
        focal_px: (scene_count, 2). They differ where a wide frame is scaled to `FRAME_SIZE`.
        distance: (scene_count,) depth of the workspace, in shaft radii.
    """

    focal_px: Tensor
    distance: Tensor

    def project_points(self, points: Tensor) -> Tensor:
        """Convert (scene_count, 3) `points` to frame pixels."""
        centre = points.new_tensor(FRAME_SIZE) / 2
        return centre + self.focal_px * points[:, :2] / points[:, 2:].clamp(min=0.5)

    def unproject_points(self, fractions: Tensor, depth: Tensor) -> Tensor:
        """Return the 3D points at `depth` that appear at `fractions` of the frame."""
        pixels = (fractions - 0.5) * fractions.new_tensor(FRAME_SIZE)
        return torch.cat([pixels / self.focal_px * depth[:, None], depth[:, None]], dim=1)


@dataclass(frozen=True)
class Foreground:
    """Everything that moves: `solids` includes those of both `hands`."""

    solids: Tensor
    hands: list[Instrument]


def sample_camera(sampler: Sampler) -> Camera:
    """Draw a field of view, an aspect ratio, and a zoom from a wide view to a close-up."""
    radius_px = FRAME_SIZE[0] * sampler.draw_mixture(
        0.3, sampler.draw_log_uniform(0.015, 0.14), 0.038 * sampler.draw_normal(0.27).exp()
    )
    focal_px = FRAME_SIZE[0] * sampler.draw_uniform(0.75, 1.6)
    stretch = sampler.draw_mixture(0.35, sampler.draw_uniform(0.85, 1.45), 1.0).sqrt()
    return Camera(torch.stack([focal_px / stretch, focal_px * stretch], 1), focal_px / radius_px)


def sample_foreground(sampler: Sampler, camera: Camera) -> Foreground:
    """Draw two instruments, either of which may be absent, and the things that they handle."""
    finish = sample_finish(sampler)
    # The ports are roughly symmetric about the camera, anywhere from below it to above it.
    port_angle_rad = sampler.draw_mixture(
        0.4, sampler.draw_uniform(-1.4, 1.4), sampler.draw_normal(0.4)
    )
    roll_rad = sampler.draw_normal(0.2)
    has_instruments = ~sampler.draw_flags(0.05, 1)
    hands, solids = [], []
    for side, tips, parts in zip((-1, 1), _sample_tips(sampler, camera), _HAND_PARTS, strict=True):
        angle_rad = (port_angle_rad + sampler.draw_normal(0.3)).clamp(-1.5, 1.5) + side * roll_rad
        toward_port = torch.stack(
            [side * angle_rad.cos(), angle_rad.sin(), -sampler.draw_uniform(-0.1, 0.95).tan()], 1
        )
        hand = build_instrument(sampler, tips, -toward_port, finish, parts)
        hands.append(hand)
        solids.append(select_solids(hand.solids, has_instruments & ~sampler.draw_flags(0.06, 1)))

    needle, needle_end = _sample_needle(sampler, camera, hands)
    solids += [needle, _sample_occluder(sampler, camera)]
    thread_starts = [
        needle_end,
        sampler.draw_mixture(0.5, hands[0].tip.origin, hands[1].tip.origin),
        _sample_workspace_point(sampler, camera),
    ]
    for start, probability in zip(thread_starts, (0.75, 0.35, 0.4), strict=True):
        thread = _sample_thread(sampler, camera, start)
        solids.append(select_solids(thread, sampler.draw_flags(probability, 1)))
    return Foreground(torch.cat(solids, dim=1), hands)


def _sample_workspace_point(sampler: Sampler, camera: Camera) -> Tensor:
    depth = camera.distance * sampler.draw_uniform(0.9, 1.25)
    return camera.unproject_points(sampler.draw_uniform(0, 1, 2), depth)


def _sample_tips(sampler: Sampler, camera: Camera) -> list[Tensor]:
    """Draw both tips: often close together, sometimes crossed, and sometimes out of view."""
    tips = []
    for side in (-1, 1):
        central = 0.5 + sampler.draw_normal(0.17, 2)
        central[:, 0] += 0.07 * side
        fractions = sampler.draw_mixture(0.3, sampler.draw_uniform(-0.15, 1.15, 2), central)
        depth = camera.distance * sampler.draw_normal(0.13).exp()
        tips.append(camera.unproject_points(fractions, depth))
    midpoint, half_gap = (tips[0] + tips[1]) / 2, sampler.draw_normal(0.7, 3)
    half_gap[:, 0] += 0.4
    is_close = sampler.draw_flags(0.38, 1)
    return [
        torch.where(is_close, midpoint - half_gap, tips[0]),
        torch.where(is_close, midpoint + half_gap, tips[1]),
    ]


def _sample_needle(
    sampler: Sampler, camera: Camera, hands: list[Instrument]
) -> tuple[Tensor, Tensor]:
    """Return a curved needle, usually held across a pair of jaws, and the position of its eye."""
    grips = [hand.tip.translate(-sampler.draw_uniform(0.1, 0.7)) for hand in hands]
    is_left = sampler.draw_flags(0.5, 1)
    origin = torch.where(is_left, grips[0].origin, grips[1].origin)
    origin = sampler.draw_mixture(0.15, _sample_workspace_point(sampler, camera), origin)
    hinge_axis = torch.where(is_left, grips[0].axes[:, 2], grips[1].axes[:, 2])
    axes = Pose.from_direction(origin, hinge_axis + sampler.draw_normal(0.4, 3)).axes
    steps = torch.linspace(0, 1, 9, device=sampler.device)
    angles = ((steps - sampler.draw_uniform(0, 1, 1)) * sampler.draw_uniform(1.2, 3.2, 1))[
        ..., None
    ]
    arc = angles.sin() * axes[:, None, 0] + (1 - angles.cos()) * axes[:, None, 1]
    points = origin[:, None] + sampler.draw_uniform(1.2, 3.2, 1, 1) * arc
    colour = sampler.draw_log_uniform(0.1, 0.9, 1).expand(-1, 3)
    material = create_material(colour, 0.8, sampler.draw_uniform(0, 1.2), 0.1)
    needle = create_tube(points, sampler.draw_uniform(0.06, 0.16), material)
    return select_solids(needle, sampler.draw_flags(0.75, 1)), points[:, 0]


def _sample_thread(sampler: Sampler, camera: Camera, start: Tensor) -> Tensor:
    """Return a cubic Bézier curve from `start`, either taut or slack."""
    end = _sample_workspace_point(sampler, camera)
    slack = camera.distance[:, None] * sampler.draw_log_uniform(0.01, 0.35, 1)
    first, second = (
        start.lerp(end, weight) + slack * sampler.draw_normal(1, 3) * start.new_tensor((1, 1, 0.3))
        for weight in (0.2, 0.7)
    )
    t = torch.linspace(0, 1, 13, device=sampler.device)[:, None] ** 1.3
    weights = ((1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3)
    points = torch.stack(
        [
            weight * point[:, None]
            for weight, point in zip(weights, (start, first, second, end), strict=True)
        ]
    ).sum(dim=0)
    colour = sampler.draw_log_uniform(0.03, 0.9, 1) * sampler.draw_normal(0.25, 3).exp()
    material = create_material(colour, 0.0, 0.1, 0.1)
    return create_tube(points, sampler.draw_log_uniform(0.03, 0.12), material)


def _sample_occluder(sampler: Sampler, camera: Camera) -> Tensor:
    """Return an ellipsoid that is occasionally present, and may hide a tip."""
    pose = Pose.from_direction(_sample_workspace_point(sampler, camera), sampler.draw_directions())
    material = create_material(sampler.draw_uniform(0.1, 0.9, 3), 0.0, 0.2, 0.05)
    length, width, height = sampler.draw_uniform(0.8, 4, 3).unbind(dim=1)
    occluder = pose.create_solid((length, width, height), material, roundness=1.0)
    return select_solids(occluder, sampler.draw_flags(0.12, 1))


def sample_clutter(sampler: Sampler, camera: Camera) -> Tensor:
    """Draw static solids: clusters such as clamps and pegs, an endoscope, and a parked arm."""
    solids = [_sample_cluster(sampler, camera) for _ in range(8)]
    for is_arm in (False, True):
        angle_rad = sampler.draw_uniform(0, math.tau)
        outward = torch.stack([angle_rad.cos(), angle_rad.sin()], dim=1)
        fractions = 0.5 + outward * sampler.draw_uniform(0.28, 0.5, 1)
        tips = camera.unproject_points(fractions, camera.distance * sampler.draw_uniform(0.9, 1.4))
        direction = torch.cat([-outward, sampler.draw_uniform(0, 0.8, 1)], dim=1)
        direction += sampler.draw_normal(0.25, 3)
        parts = (Part.OTHER, Part.OTHER)
        arm = build_instrument(sampler, tips, direction, sample_finish(sampler), parts).solids
        # The first solid alone is a bare tube, like an endoscope or a cannula.
        solids.append(select_solids(arm if is_arm else arm[:, :1], sampler.draw_flags(0.1, 1)))
    return torch.cat(solids, dim=1)


def _sample_cluster(sampler: Sampler, camera: Camera, solid_count: int = 7) -> Tensor:
    centre = _sample_workspace_point(sampler, camera)[:, None]
    size = camera.distance[:, None] * sampler.draw_log_uniform(0.01, 0.06, 1)
    scatter = size * sampler.draw_log_uniform(0.7, 5, 1)
    origins = centre + scatter[..., None] * sampler.draw_normal(1, solid_count, 3)
    pose = Pose.from_direction(
        origins, sampler.draw_directions(1) + sampler.draw_normal(0.3, solid_count, 3)
    )
    is_metal = sampler.draw_flags(0.4, 1)
    saturation = torch.where(is_metal, 0.05, 0.6)[..., None]
    colour = (
        sampler.draw_log_uniform(0.06, 0.7, 1, 1)
        * (saturation * sampler.draw_normal(1, 1, 3)).exp()
    )
    material = create_material(
        colour.clamp(max=1),
        is_metal.float(),
        sampler.draw_log_uniform(0.03, 1.2, 1),
        sampler.draw_uniform(0, 0.3, 1),
    )
    length, width, height = (
        size * sampler.draw_log_uniform(low, high, 1) * sampler.draw_normal(0.3, solid_count).exp()
        for low, high in ((0.5, 3), (0.2, 1.3), (0.2, 1.3))
    )
    cluster = pose.create_solid(
        (length, width, height),
        material,
        taper=sampler.draw_uniform(0, 0.7, 1),
        roundness=sampler.draw_uniform(0, 1, 1),
    )
    return select_solids(cluster, sampler.draw_flags(0.3, 1) & sampler.draw_flags(0.8, solid_count))
