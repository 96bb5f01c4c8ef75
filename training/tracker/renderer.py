"""Composes labelled training frames, each with the background that the tracker would estimate."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from substitch.motion.tracker.network import CELL_PX, FRAME_SIZE, LOCATOR_SIZE
from training.tracker import imaging
from training.tracker.raycast import render_solids
from training.tracker.sampler import Sampler
from training.tracker.scenes import (
    Camera,
    Foreground,
    sample_camera,
    sample_clutter,
    sample_foreground,
)
from training.tracker.solids import Part
from training.tracker.textures import draw_bench, draw_overlay

_KEYFRAME_COUNT = 5


class Examples(NamedTuple):
    """Frames and their labels. Points are in frame pixels, and hands are ordered left, right.

    Attributes:
        frames: (count, 3, height, width) uint8 RGB, at `FRAME_SIZE`.
        backgrounds: The same, at `LOCATOR_SIZE`.
        masks: (count, 2, rows, columns) uint8 coverage of each cell, from 0 to 255.
        tips: (count, 2, 2).
        wrists: (count, 2, 2).
        shaft_angles_rad: (count, 2) direction of each shaft in the frame, toward its wrist.
        radii_px: (count, 2) radius of each shaft at its wrist.
        jaw_opening_rad: (count, 2).
        is_visible: (count, 2). True if the tip is in view and the head is not wholly hidden.
    """

    frames: Tensor
    backgrounds: Tensor
    masks: Tensor
    tips: Tensor
    wrists: Tensor
    shaft_angles_rad: Tensor
    radii_px: Tensor
    jaw_opening_rad: Tensor
    is_visible: Tensor


class Renderer:
    """Renders examples on `device`, from `texture_count` bench textures drawn with `seed`."""

    def __init__(self, seed: int, texture_count: int, device: torch.device):
        rng = np.random.default_rng(seed)
        benches = np.stack([draw_bench(rng) for _ in range(texture_count)])
        overlays = np.stack([draw_overlay(rng) for _ in range(texture_count // 8 + 1)])
        self._benches = torch.from_numpy(benches).to(device).permute(0, 3, 1, 2).contiguous()
        self._overlays = torch.from_numpy(overlays).to(device).permute(0, 3, 1, 2).contiguous()
        self._device = device

    def render_examples(self, count: int) -> Examples:
        """Render `count` independent examples. `count` must be a multiple of 4."""
        sampler = Sampler(count, self._device)
        bench, camera = self._render_bench(sampler), sample_camera(sampler)
        foreground = sample_foreground(sampler, camera)
        rgba, parts = render_solids(foreground.solids, camera.focal_px, bench.mean(dim=(2, 3)))
        layers = _split_layers(rgba, parts)
        moving = torch.stack([imaging.apply_motion_blur(sampler, layer) for layer in layers]).sum(0)
        frames = imaging.composite_layer(bench * _cast_shadow(sampler, rgba), moving)

        illumination = imaging.sample_illumination(sampler, frames)
        frames, bench = imaging.apply_optics(sampler, frames * illumination, bench * illumination)
        for layer in layers:
            layer[:, :3] *= illumination
        backgrounds = _simulate_background(sampler, bench, layers[:2])
        frames, backgrounds = imaging.apply_colour_response(sampler, frames, backgrounds)

        overlays = sampler.draw_mixture(0.25, _pick_textures(sampler, self._overlays), 0.0)
        frames = imaging.apply_compression(sampler, imaging.composite_layer(frames, overlays))
        backgrounds = imaging.composite_layer(backgrounds, functional.avg_pool2d(overlays, 2))
        backgrounds += sampler.draw_normal(0.003, *backgrounds.shape[1:])
        # In a still or very short video, the background is the frame itself.
        backgrounds = sampler.draw_mixture(0.06, functional.avg_pool2d(frames, 2), backgrounds)
        return _label_frames(frames, backgrounds, parts, overlays[:, 3:] > 0.5, camera, foreground)

    def _render_bench(self, sampler: Sampler) -> Tensor:
        """Warp a texture, shade it with folds and grain, and put solid clutter on it."""
        grid = imaging.transform_grid(
            imaging.create_grid(FRAME_SIZE, sampler.device),
            sampler.draw_uniform(0, 6.3),
            sampler.draw_log_uniform(0.45, 1.1),
            sampler.draw_normal(0.12, 2),
        )
        distortion = sampler.draw_noise(6, FRAME_SIZE, 2).permute(0, 2, 3, 1)
        grid[..., 1] *= sampler.draw_uniform(0.65, 1.1, 1, 1)
        grid += distortion * sampler.draw_log_uniform(0.002, 0.08, 1, 1, 1)
        bench = imaging.warp_images(_pick_textures(sampler, self._benches), grid, "reflection")

        folds = (sampler.draw_noise(4, FRAME_SIZE) * sampler.draw_uniform(1, 6, 1, 1, 1)).sin()
        shading = (folds.abs().sqrt() - 0.7) * sampler.draw_log_uniform(0.02, 0.9, 1, 1, 1)
        for cell_count, amplitude in ((5, 0.35), (16, 0.2), (50, 0.12), (140, 0.1)):
            strength = sampler.draw_log_uniform(amplitude / 20, amplitude, 1, 1, 1)
            shading += strength * sampler.draw_noise(cell_count, FRAME_SIZE)
        tint = 0.04 * sampler.draw_noise(7, FRAME_SIZE, 3)
        glare = sampler.draw_noise(70, FRAME_SIZE) + sampler.draw_noise(6, FRAME_SIZE)
        glare = (glare - sampler.draw_uniform(2.8, 7, 1, 1, 1)).clamp(0, 1)
        bench = bench * (shading + tint).exp() + glare

        # Each render of clutter serves four benches, flipped in each way.
        clutter_sampler = Sampler(sampler.count // 4, sampler.device)
        camera = sample_camera(clutter_sampler)
        ambient_colour = clutter_sampler.draw_uniform(0.2, 0.6, 3)
        solids = sample_clutter(clutter_sampler, camera)
        clutter = render_solids(solids, camera.focal_px, ambient_colour).rgba
        clutter = torch.cat([clutter, clutter.flip(2), clutter.flip(3), clutter.flip(2, 3)])
        return imaging.composite_layer(bench * _cast_shadow(sampler, clutter), clutter)


def _pick_textures(sampler: Sampler, textures: Tensor) -> Tensor:
    return textures[torch.randint(len(textures), (sampler.count,), device=sampler.device)] / 255


def _split_layers(rgba: Tensor, parts: Tensor) -> list[Tensor]:
    """Split `rgba` into the left instrument, the right instrument, and everything else."""
    # Antialiased edges have no part of their own, and take that of a neighbour.
    neighbours = functional.max_pool2d(parts.float(), 3, stride=1, padding=1)
    parts = torch.where(parts == Part.NOTHING, neighbours, parts)
    is_left = (parts == Part.LEFT_SHAFT) | (parts == Part.LEFT_HEAD)
    is_right = (parts == Part.RIGHT_SHAFT) | (parts == Part.RIGHT_HEAD)
    return [rgba * is_left, rgba * is_right, rgba * ~(is_left | is_right)]


def _cast_shadow(sampler: Sampler, rgba: Tensor) -> Tensor:
    """Return the gain with which the shadow of `rgba` darkens the bench."""
    grid = imaging.create_grid(FRAME_SIZE, sampler.device)
    shift = sampler.draw_normal(1, 1, 1, 2) * sampler.draw_log_uniform(0.02, 0.2, 1, 1, 1)
    shadow = imaging.warp_images(rgba[:, 3:], grid + shift)
    shadow = sampler.draw_mixture(
        0.4, imaging.blur_images(shadow, 2), imaging.blur_images(shadow, 8)
    )
    return 1 - shadow * sampler.draw_uniform(-0.2, 0.7, 1, 1, 1).clamp(min=0)


def _simulate_background(sampler: Sampler, bench: Tensor, hand_layers: list[Tensor]) -> Tensor:
    """Return the median of keyframes between which the hands, and sometimes the camera, move.

    A hand that moves little stays in the median, as it does in real video.
    """
    bench, *hand_layers = (functional.avg_pool2d(image, 2) for image in (bench, *hand_layers))
    grid = imaging.create_grid(LOCATOR_SIZE, sampler.device)
    camera_spread = sampler.draw_mixture(0.22, sampler.draw_log_uniform(0.005, 0.2), 0.001)
    camera_offset = sampler.draw_normal(1, 4)
    hand_spreads = [sampler.draw_log_uniform(0.02, 0.6) for _ in hand_layers]
    hand_offsets = [sampler.draw_normal(1, 4) for _ in hand_layers]

    def perturb_grid(spread: Tensor, offset: Tensor) -> Tensor:
        motion = spread[:, None] * (offset + sampler.draw_normal(0.8, 4))
        return imaging.transform_grid(
            grid, motion[:, 0] / 2, (motion[:, 1] / 3).exp(), motion[:, 2:]
        )

    keyframes = []
    for _ in range(_KEYFRAME_COUNT):
        keyframe = bench
        for layer, spread, offset in zip(hand_layers, hand_spreads, hand_offsets, strict=True):
            moved = imaging.warp_images(layer, perturb_grid(spread, offset))
            keyframe = imaging.composite_layer(keyframe, moved)
        keyframes.append(imaging.warp_images(keyframe, perturb_grid(camera_spread, camera_offset)))
    exposure = 0.05 * sampler.draw_normal(1, 1, 1, 1) + 0.025 * sampler.draw_noise(4, LOCATOR_SIZE)
    return _compute_median_of_five(*keyframes) * exposure.exp()


def _compute_median_of_five(a: Tensor, b: Tensor, c: Tensor, d: Tensor, e: Tensor) -> Tensor:
    low = torch.maximum(torch.minimum(a, b), torch.minimum(c, d))
    high = torch.minimum(torch.maximum(a, b), torch.maximum(c, d))
    return e.clamp(torch.minimum(low, high), torch.maximum(low, high))


def _label_frames(
    frames: Tensor,
    backgrounds: Tensor,
    parts: Tensor,
    is_overlaid: Tensor,
    camera: Camera,
    foreground: Foreground,
) -> Examples:
    hands, parts = foreground.hands, parts * ~is_overlaid
    heads = torch.cat([parts == Part.LEFT_HEAD, parts == Part.RIGHT_HEAD], dim=1)
    shafts = torch.cat([parts == Part.LEFT_SHAFT, parts == Part.RIGHT_SHAFT], dim=1)
    tips = torch.stack([camera.project_points(hand.tip.origin) for hand in hands], dim=1)
    wrists = torch.stack([camera.project_points(hand.wrist.origin) for hand in hands], dim=1)
    collars = [camera.project_points(hand.wrist.translate(-1.0).origin) for hand in hands]
    directions = wrists - torch.stack(collars, dim=1)
    depths = torch.stack([hand.wrist.origin[:, 2] for hand in hands], dim=1).clamp(min=2)
    tip_grid = (2 * tips / tips.new_tensor(FRAME_SIZE) - 1)[:, None]
    is_in_view = imaging.warp_images((~is_overlaid).float(), tip_grid, "zeros")[:, 0, 0] > 0.5
    radii_px = camera.focal_px.prod(dim=1, keepdim=True).sqrt() / depths
    return Examples(
        frames=_quantize(frames),
        backgrounds=_quantize(backgrounds),
        masks=_quantize(functional.avg_pool2d((heads | shafts).float(), CELL_PX)),
        tips=tips,
        wrists=wrists,
        shaft_angles_rad=directions[..., 1].atan2(directions[..., 0]),
        radii_px=radii_px,
        jaw_opening_rad=torch.stack([hand.jaw_opening_rad for hand in hands], dim=1),
        is_visible=is_in_view & (heads.sum(dim=(2, 3)) > 0.3 * radii_px**2),
    )


def _quantize(images: Tensor) -> Tensor:
    return (255 * images.clamp(0, 1)).round().byte()
