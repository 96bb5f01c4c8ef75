"""Frames with known tips, made by moving two rendered instruments over a bench."""

from functools import cache

import cv2
import numpy as np
import torch

from substitch.motion.tracker import FRAME_SIZE
from training.tracker.instruments import Finish, build_instrument
from training.tracker.raycast import render_solids
from training.tracker.sampler import Sampler
from training.tracker.scenes import Camera
from training.tracker.solids import Part

WIDTH, HEIGHT = FRAME_SIZE


def draw_bench():
    bench = np.full((HEIGHT, WIDTH, 3), (205, 150, 130), np.uint8)
    cv2.line(bench, (160, 50), (160, 190), (140, 50, 50), 2)
    cv2.rectangle(bench, (0, 0), (WIDTH, 25), (60, 70, 90), -1)
    return bench


@cache
def render_sprite(hand):
    """Return premultiplied RGBA of an instrument whose tip is at the centre of the frame."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(hand + 2)
        sampler = Sampler(1, torch.device("cpu"))
        camera = Camera(torch.full((1, 2), 360.0), torch.tensor([30.0]))
        finish = Finish(
            shaft_colour=torch.full((1, 3), 0.12),
            shaft_gloss=torch.tensor([0.05]),
            metal_colour=torch.full((1, 3), 0.4),
            metal_gloss=torch.tensor([0.6]),
            roughness=torch.tensor([0.15]),
        )
        tip, direction = torch.tensor([[0.0, 0, 30]]), torch.tensor([[1.0 - 2 * hand, -0.15, 0.2]])
        instrument = build_instrument(sampler, tip, direction, finish, (Part.OTHER, Part.OTHER))
        layer = render_solids(instrument.solids, camera.focal_px, torch.full((1, 3), 0.5))
    return layer.rgba[0].permute(1, 2, 0).contiguous().numpy()


def draw_frame(tips):
    """Draw the left and right instruments with their tips at fractions of the frame, or NaN."""
    frame = draw_bench().astype(np.float32)
    for hand, tip in enumerate(np.asarray(tips, float)):
        if not np.isnan(tip).any():
            matrix = np.column_stack([np.eye(2), (tip - 0.5) * FRAME_SIZE])
            rgba = cv2.warpAffine(
                render_sprite(hand), matrix, FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE
            )
            frame = frame * (1 - rgba[..., 3:]) + 255 * rgba[..., :3]
    return cv2.GaussianBlur(frame, (3, 3), 0).clip(0, 255).astype(np.uint8)


def create_crossing_tips(frame_count):
    """Return (frame_count, 2, 2) tips that pass each other and return."""
    x = 0.45 - 0.17 * np.cos(np.linspace(0, 2 * np.pi, frame_count))
    y = 0.05 * np.sin(np.linspace(0, 4 * np.pi, frame_count))
    return np.stack([np.stack([x, 0.33 + y], 1), np.stack([1 - x, 0.65 - y], 1)], axis=1)
