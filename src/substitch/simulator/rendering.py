"""Rendering of the simulated bench. A frame depends on the pose only, not on labels or skill."""

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from substitch.simulator.bench import WOUND_HALF_LENGTH, Bite, Instrument, Points, Pose
from substitch.video.decode import Image, Size

type Colour = Sequence[float]
type Pixels = NDArray[np.float64]

_PROJECTION = np.array([[1.08, -0.44], [0.92, 0.66], [0.0, -0.92]])
"""The (3, 2) affine projection from (along, across, up) to image (x, y)."""
_SUBPIXEL_BITS = 4  # draw at 1/16 pixel, so that slow motion does not flicker
_SHADOW_SCALE = 4
_PAD_HALF_SIZE = np.array([250, 150])  # along, across
_THREAD_COLOUR: Colour = (44, 48, 122)
# Half width and colour, from the outermost band of the wound to its centre.
_WOUND_BANDS = {13: (226, 164, 142), 9: (210, 134, 118), 6: (170, 88, 80), 2.5: (108, 48, 48)}
# Lower and upper edge as fractions of the radius, colour gain and additive highlight.
_TUBE_BANDS = ((-1, 1, 0.5, 0), (-0.6, 0.9, 0.8, 0), (-0.2, 0.75, 1, 6), (0.2, 0.52, 1.1, 38))
_PORTS = (np.array([-330.0, 360.0]), np.array([940.0, 520.0]))  # left and right, in pixels


class Camera:
    """Renders poses over a fixed background, with random lighting and image offset."""

    def __init__(self, size: Size, bites: Sequence[Bite], rng: np.random.Generator) -> None:
        self._size = size
        self._bites = bites
        self._scale = min(size[0] / 640, size[1] / 480)
        self._origin = np.array([330, 265]) + rng.uniform(-10, 10, 2)
        self._margin = (np.array(size) - self._scale * np.array([640, 480])) / 2
        self._background = self._render_background(rng)

    def render_frame(self, pose: Pose) -> Image:
        """Return the (height, width, 3) uint8 RGB frame of `pose`."""
        frame = self._background.copy()
        needle = pose.compute_needle_points(np.linspace(0, 1, 33))
        self._draw_thread(frame, pose)
        self._draw_shadows(frame, pose, needle)
        self._draw_needle(frame, needle)
        for instrument, port in zip((pose.left, pose.right), _PORTS, strict=True):
            self._draw_instrument(frame, pose, instrument, port)
        self._draw_watermark(frame)
        return frame

    def _project(self, points: ArrayLike) -> Pixels:
        return np.asarray(points) @ _PROJECTION + self._origin

    def _to_fixed_point(self, pixels: ArrayLike, downscale: int = 1) -> NDArray[np.int32]:
        scaled = (np.asarray(pixels) * self._scale + self._margin) / downscale
        return np.round(scaled * 2**_SUBPIXEL_BITS).astype(np.int32)

    def _draw_line(self, frame: Image, pixels: ArrayLike, colour: Colour, width: float) -> None:
        thickness = max(round(width * self._scale), 1)
        points = [self._to_fixed_point(pixels)]
        cv2.polylines(frame, points, False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def _fill_polygon(self, frame: Image, pixels: ArrayLike, colour: Colour) -> None:
        cv2.fillPoly(frame, [self._to_fixed_point(pixels)], colour, cv2.LINE_AA, _SUBPIXEL_BITS)

    def _draw_circle(self, frame: Image, pixel: Pixels, colour: Colour, radius: float) -> None:
        centre = self._to_fixed_point(pixel).tolist()
        fixed_radius = round(radius * self._scale * 2**_SUBPIXEL_BITS)
        cv2.circle(frame, centre, fixed_radius, colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)

    def _draw_slab(
        self, frame: Image, padding: float, top: float, bottom: float, colour: Colour
    ) -> None:
        """Draw a slab with rounded corners, as slices from height `bottom` to `top`."""
        angle = np.linspace(0, 2 * math.pi, 96)
        unit = np.stack([np.cos(angle), np.sin(angle)], axis=1)
        outline = np.sign(unit) * np.abs(unit) ** 0.16 * (_PAD_HALF_SIZE + padding)
        for up in np.arange(bottom, top + 1):
            shaded = [value * (1 if up == top else 0.72) for value in colour]
            self._fill_polygon(frame, self._project(np.insert(outline, 2, up, 1)), shaded)

    def _render_background(self, rng: np.random.Generator) -> Image:
        width, height = self._size
        frame = np.full((height, width, 3), (38, 72, 84), np.uint8)
        self._draw_slab(frame, 22, -24, -52, (176, 138, 96))
        self._draw_slab(frame, 0, -8, -24, (240, 226, 178))
        self._draw_slab(frame, 0, 0, -8, (232, 178, 154))
        along = np.linspace(-WOUND_HALF_LENGTH, WOUND_HALF_LENGTH, 60)
        opening = np.cos(along / WOUND_HALF_LENGTH * math.pi / 2) ** 0.6 + rng.normal(0, 0.02, 60)
        edges = np.c_[np.r_[along, along[::-1]], np.r_[opening, -opening[::-1]], np.zeros(120)]
        for half_width, colour in _WOUND_BANDS.items():
            self._fill_polygon(frame, self._project(edges * (1, half_width, 0)), colour)
        for bite in self._bites:
            for hole in (bite.entry, bite.exit):
                self._draw_circle(frame, self._project(hole), (128, 88, 112), 2.2)
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        lamp_x, lamp_y = rng.uniform(-0.15, 0.15, 2)
        light = rng.uniform(0.98, 1.06) - 0.25 * ((x - lamp_x) ** 2 + (y - lamp_y) ** 2)
        for cells, strength in ((14, 0.012), (160, 0.010)):
            noise = rng.normal(0, strength, (cells * 3 // 4, cells))
            light += cv2.resize(noise, self._size, interpolation=cv2.INTER_CUBIC)
        return np.clip(frame * light[..., None], 0, 255).astype(np.uint8)

    def _draw_strand(self, frame: Image, start: Points, end: Points, slack: float) -> None:
        fraction = np.linspace(0, 1, 24)[:, None]
        angle = fraction * math.pi
        bow = np.sin(angle) * (70, 25, 12) + np.sin(2 * angle) * (8, 30, 0)
        points = start + fraction * (end - start) + slack * bow
        self._draw_line(frame, self._project(points), _THREAD_COLOUR, 2.4)

    def _draw_thread(self, frame: Image, pose: Pose) -> None:
        threaded = self._bites[: pose.threaded_count]
        source = self._bites[0].entry + np.array([75, 40, 0])
        self._draw_circle(frame, self._project(source), _THREAD_COLOUR, 4)
        for bite in threaded:
            strand_slack = 0.04 + pose.slack * (bite is threaded[-1])
            self._draw_strand(frame, source, bite.entry, strand_slack)
            source = bite.exit
        swage = pose.compute_needle_points(0)
        if swage[2] > 0:
            is_through = pose.roll > math.pi
            if threaded and is_through and pose.slack > 0 and pose.roll < 1.5 * math.pi:
                source = threaded[-1].entry
            is_taut = is_through and pose.roll > math.pi + 0.11
            slack = np.interp(pose.roll, (-0.5, -0.1), (0, 0.7))
            self._draw_strand(frame, source, swage, 0 if is_taut else float(slack))

    def _draw_shadows(self, frame: Image, pose: Pose, needle: Points) -> None:
        width, height = (max(side // _SHADOW_SCALE, 1) for side in self._size)
        light = np.full((height, width, 3), 255, np.uint8)

        def draw_shadow(pixels: ArrayLike, line_width: float, colour: Colour) -> None:
            thickness = max(round(line_width * self._scale / _SHADOW_SCALE), 1)
            points = [self._to_fixed_point(pixels, _SHADOW_SCALE)]
            cv2.polylines(light, points, False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

        if len(buried := needle[needle[:, 2] < 0]) > 1:
            strain = 20 + 70 * pose.tenting
            colour = (255 - strain / 3, 255 - strain, 255 - strain)
            draw_shadow(self._project(buried * (1, 1, 0)), 8 + 22 * pose.tenting, colour)
        for instrument, port in zip((pose.left, pose.right), _PORTS, strict=True):
            below = self._project(pose.compute_jaw_position(instrument) * (1, 1, 0.25))
            ground = port + np.array([0, 150])
            draw_shadow([below, ground], 9, (212, 204, 204))
            draw_shadow([below + 0.09 * (ground - below), ground], 34, (200, 192, 194))
        blurred = cv2.resize(cv2.GaussianBlur(light, (0, 0), 1.5 * self._scale), self._size)
        cv2.multiply(frame, blurred, frame, 1 / 255)

    def _draw_needle(self, frame: Image, needle: Points) -> None:
        is_visible = needle[:, 2] >= 0
        boundaries = [0, *(np.flatnonzero(np.diff(is_visible)) + 1), len(needle)]
        for start, end in pairwise(boundaries):
            if is_visible[start] and end - start > 1:
                arc = self._project(needle[start:end])
                self._draw_line(frame, arc, (70, 74, 82), 4.6)
                self._draw_line(frame, arc - 0.4, (238, 242, 246), 1.8)

    def _draw_instrument(
        self, frame: Image, pose: Pose, instrument: Instrument, port: Pixels
    ) -> None:
        tip = self._project(pose.compute_jaw_position(instrument))
        shaft_axis = (port - tip) / np.linalg.norm(port - tip)
        # The wrist rotates with the needle that it holds.
        wrist_angle = -0.35 + 0.4 * instrument.grasp_weight * math.sin(pose.roll)
        bend = math.atan2(shaft_axis[1], shaft_axis[0]) + np.sign(shaft_axis[0]) * wrist_angle
        jaw_axis = np.array([math.cos(bend), math.sin(bend)])
        hinge, wrist = tip + 36 * jaw_axis, tip + 62 * jaw_axis
        collar = wrist + 30 * shaft_axis
        self._draw_tube(frame, collar, port, (15, 34), (46, 49, 56))
        self._draw_tube(frame, wrist, collar, (12, 14.5), (150, 156, 164))
        normal = np.array([-jaw_axis[1], jaw_axis[0]])
        for side in (-1, 1):
            end = tip - 4 * jaw_axis + side * normal * (2 + 12 * instrument.jaw_opening)
            self._draw_tube(frame, end, hinge + side * 3.5 * normal, (2.2, 5.5), (176, 182, 190))
        self._draw_tube(frame, hinge, wrist, (9, 11), (160, 166, 174))
        for joint, radius in ((hinge, 9), (wrist, 12)):
            self._draw_circle(frame, joint, (92, 97, 106), radius)
            self._draw_circle(frame, joint - 0.6, (184, 190, 198), radius - 1.6)
            self._draw_circle(frame, joint, (78, 82, 92), radius / 3.4)

    def _draw_tube(
        self, frame: Image, start: Pixels, end: Pixels, radii: tuple[float, float], colour: Colour
    ) -> None:
        """Draw a tapered tube as successively narrower and brighter bands."""
        axis = (end - start) / np.linalg.norm(end - start)
        up = np.array([axis[1], -axis[0]]) * np.sign(axis[0])
        for low, high, gain, highlight in _TUBE_BANDS:
            near, far = radii[0] * up, radii[1] * up
            band = [start + low * near, start + high * near, end + high * far, end + low * far]
            self._fill_polygon(frame, band, [min(c * gain + highlight, 255) for c in colour])

    def _draw_watermark(self, frame: Image) -> None:
        scale = max(0.6 * self._scale, 0.3)
        corner = round(18 * self._scale), round(18 * self._scale + 22 * scale)
        font, white = cv2.FONT_HERSHEY_DUPLEX, (236, 240, 242)
        cv2.putText(frame, "SIMULATED", corner, font, scale, white, 1, cv2.LINE_AA)
