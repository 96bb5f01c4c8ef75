"""Flat artwork drawn with OpenCV: bench surfaces, and console overlays."""

import colorsys
import string

import cv2
import numpy as np
from numpy.typing import NDArray

from substitch.motion.tracker.network import FRAME_SIZE

Image = NDArray[np.uint8]
Colour = tuple[float, ...]
_BENCH_PX = 384
_CHARACTERS = list(string.ascii_letters + string.digits + "   ")


def draw_bench(rng: np.random.Generator) -> Image:
    """Return a square RGB texture of boards, pads, targets, markings, print and loose thread."""
    image = np.full((_BENCH_PX, _BENCH_PX, 3), _sample_colour(rng), np.uint8)
    for _ in range(rng.integers(0, 14)):
        outline = _sample_outline(rng) * rng.uniform(15, 130, 2)
        panel = _rotate_points(outline, rng) + _sample_point(rng)
        _draw_shape(image, panel, rng, _sample_colour(rng))
    if rng.random() < 0.7:
        outline = _sample_outline(rng) * rng.uniform(80, 170, 2)
        pad = _rotate_points(outline, rng) + rng.normal(_BENCH_PX / 2, 25, 2)
        _draw_shape(image, pad, rng, max(_sample_colour(rng), _sample_colour(rng), key=sum))
    for _ in range(rng.integers(0, 4)):
        _draw_pattern(image, rng)
    for _ in range(rng.integers(0, 9)):
        _draw_stroke(image, rng)
    for _ in range(rng.choice([0, 0, 1, 3])):
        _draw_text(image, _sample_point(rng), rng.uniform(0.3, 2), _sample_colour(rng), rng)
    return image


def draw_overlay(rng: np.random.Generator) -> Image:
    """Return a premultiplied RGBA image of `FRAME_SIZE` with borders, status bars and text."""
    width, height = FRAME_SIZE
    image = np.zeros((height, width, 4), np.uint8)
    border = (*[rng.uniform(0, 18)] * 3, 255)
    style = rng.choice(["sides", "frame", "circle", "edge", "none"])
    if style in ("sides", "frame"):
        side_px = rng.integers(5, 62)
        image[:, :side_px] = image[:, -side_px:] = border
    if style == "frame":
        image[: rng.integers(1, 30)] = image[-rng.integers(1, 40) :] = border
    if style == "circle":
        radius_px = int(rng.integers(115, 180)) + 100
        cv2.circle(image, (width // 2, height // 2), radius_px, border, 200, cv2.LINE_AA)
    if style == "edge":
        image[:, : rng.integers(1, 6)] = border
    for _ in range(rng.integers(0, 4)):
        x, y = int(rng.integers(0, width - 40)), int(rng.choice([12, height - 6]))
        if rng.random() < 0.5:
            corner = (x + int(rng.integers(30, 200)), y + 5)
            cv2.rectangle(image, (x - 4, y - 12), corner, (*_sample_colour(rng), 255), -1)
        _draw_text(
            image, np.array([x, y], float), rng.uniform(0.25, 0.5), (255, 255, 255, 255), rng
        )
    return image


def _sample_colour(rng: np.random.Generator) -> Colour:
    """Draw a pale, tissue-coloured, dark or arbitrary colour."""
    hue, saturation, value = [
        (rng.random(), rng.uniform(0, 0.3), rng.uniform(0.45, 0.95)),
        (rng.normal(0.02, 0.035) % 1, rng.uniform(0.25, 0.85), rng.uniform(0.35, 0.95)),
        (rng.random(), rng.uniform(0, 0.5), rng.uniform(0.04, 0.35)),
        (rng.random(), rng.uniform(0.1, 0.9), rng.uniform(0.2, 0.9)),
    ][rng.choice(4, p=[0.33, 0.2, 0.29, 0.18])]
    return tuple(255 * channel for channel in colorsys.hsv_to_rgb(hue, saturation, value))


def _sample_point(rng: np.random.Generator) -> NDArray[np.float64]:
    return rng.uniform(0, _BENCH_PX, 2)


def _sample_outline(rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw a closed curve of unit size: an ellipse, a box, a teardrop or a polygon."""
    angles = np.linspace(0, 2 * np.pi, rng.choice([3, 5, 40, 40, 40, 40]), endpoint=False)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points = np.sign(points) * np.abs(points) ** rng.choice([1, 1, 0.4, 0.1])
    points[:, 1] *= 1 + rng.choice([0, rng.uniform(0, 0.7)]) * points[:, 0]
    return points


def _rotate_points(points: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    angle = rng.uniform(0, 2 * np.pi)
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _draw_shape(
    image: Image, points: NDArray[np.float64], rng: np.random.Generator, colour: Colour
) -> None:
    polygon = [points.round().astype(np.int32)]
    cv2.fillPoly(image, polygon, colour, cv2.LINE_AA)
    if rng.random() < 0.25:
        thickness = int(rng.uniform(1, 1 + 0.04 * np.ptp(points[:, 0])))
        cv2.polylines(image, polygon, True, _sample_colour(rng), thickness, cv2.LINE_AA)


def _draw_pattern(image: Image, rng: np.random.Generator) -> None:
    """Draw one motif many times, as with dots, pegs or targets."""
    size_px = np.exp(rng.uniform(np.log(1.2), np.log(20)))
    motif = _rotate_points(_sample_outline(rng) * size_px * rng.uniform(0.7, 1.4, 2), rng)
    lattice = np.indices(rng.integers(1, 6, 2).tolist()).reshape(2, -1).T
    offsets = (lattice - lattice.mean(axis=0)) * (2.2 * size_px + rng.uniform(5, 40, 2))
    centres = _rotate_points(offsets, rng) + rng.normal(_BENCH_PX / 2, 55, 2)
    colour, has_rings = _sample_colour(rng), rng.random() < 0.3
    for centre in centres + rng.normal(0, rng.uniform(0, 7), centres.shape):
        if has_rings:
            position = (int(centre[0]), int(centre[1] + size_px / 2))
            cv2.circle(image, position, int(1.4 * size_px), colour, 1, cv2.LINE_AA)
        _draw_shape(image, motif * rng.uniform(0.85, 1.15) + centre, rng, colour)


def _draw_stroke(image: Image, rng: np.random.Generator) -> None:
    """Draw a line or curve, as thin as a stitch or as thick as a tube."""
    step_px = np.exp(rng.uniform(np.log(0.5), np.log(12)))
    headings = rng.uniform(0, 2 * np.pi) + np.cumsum(
        np.cumsum(rng.normal(0, rng.choice([0, 0.01, 0.05]), 30))
    )
    steps = step_px * np.stack([np.cos(headings), np.sin(headings)], axis=1)
    points = (16 * (_sample_point(rng) + steps.cumsum(axis=0))).astype(np.int32)
    thickness = int(rng.choice([1, 1, 1, 1, 2, 2, 4, 9, 18]))
    cv2.polylines(image, [points], False, _sample_colour(rng), thickness, cv2.LINE_AA, shift=4)


def _draw_text(
    image: Image,
    position: NDArray[np.float64],
    scale: float,
    colour: Colour,
    rng: np.random.Generator,
) -> None:
    text = "".join(rng.choice(_CHARACTERS, rng.integers(3, 16)))
    origin = (int(position[0]), int(position[1]))
    cv2.putText(image, text, origin, int(rng.integers(0, 5)), scale, colour, 1 + int(1.5 * scale))
