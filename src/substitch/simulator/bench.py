"""The geometry of the simulated bench, and the pose of everything on it at one instant.

A point is (along, across, up): along the wound, across it towards the operator, and above the
skin. The unit is one pixel of a frame 640 pixels wide.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.float64]
"""(..., 3) points on the bench."""

NEEDLE_RADIUS = 46.0
DRIVING_HEIGHT = NEEDLE_RADIUS / 2
"""The height of the needle's centre during a bite of the correct depth."""
ENTRY_ROLL = math.asin(DRIVING_HEIGHT / NEEDLE_RADIUS)
"""The roll in radians at which the tip meets the skin, at `DRIVING_HEIGHT`."""
HOLE_OFFSET = NEEDLE_RADIUS * math.cos(ENTRY_ROLL)
"""The distance from the wound to each hole."""
WOUND_HALF_LENGTH = 175.0


@dataclass(frozen=True)
class Instrument:
    """A needle driver, interpolated between a free position and a grasp of the needle.

    Attributes:
        free_position: The position of its jaws when it does not hold the needle.
        grasp_weight: 0 at `free_position`, 1 on the needle.
        grasp_fraction: The grasp point on the needle: 0 at the swage, 1 at the tip.
        jaw_opening: 0 closed, 1 open.
    """

    free_position: Points
    grasp_weight: float
    grasp_fraction: float
    jaw_opening: float


@dataclass(frozen=True)
class Pose:
    """The bench at one instant.

    Attributes:
        centre: The centre of the needle, which is half a circle.
        roll: The rotation of the tip along the needle's arc, in radians below the horizontal.
        yaw: The needle's plane: 0 bites from the near side, pi from the far side.
        threaded_count: The number of bites that the thread runs through.
        slack: The thread's slack before the latest bite, from 0 to 1.
        tenting: The displacement of the skin by the needle, from 0 to 1.
    """

    centre: Points
    roll: float
    yaw: float
    left: Instrument
    right: Instrument
    threaded_count: int
    slack: float
    tenting: float

    def compute_needle_points(self, fractions: float | NDArray[np.float64]) -> Points:
        """Return the points at arc `fractions`, from 0 at the swage to 1 at the tip."""
        angle = self.roll - (1 - np.asarray(fractions)) * math.pi
        radial = np.cos(angle)
        offset = [radial * math.sin(self.yaw), radial * math.cos(self.yaw), -np.sin(angle)]
        return self.centre + NEEDLE_RADIUS * np.stack(offset, axis=-1)

    def compute_jaw_position(self, instrument: Instrument) -> Points:
        """Return the position of the jaws of `instrument`."""
        offset = self.compute_needle_points(instrument.grasp_fraction) - instrument.free_position
        return instrument.free_position + instrument.grasp_weight * offset


@dataclass(frozen=True)
class Bite:
    """One pass of the needle under the wound, from the near (`side` 1) or far (-1) side."""

    along: float
    side: int

    @property
    def yaw(self) -> float:
        """The `Pose.yaw` of the needle during this bite."""
        return 0 if self.side > 0 else math.pi

    @property
    def entry(self) -> Points:
        """The needle's entry point."""
        return np.array([self.along, self.side * HOLE_OFFSET, 0.0])

    @property
    def exit(self) -> Points:
        """The needle's exit point."""
        return np.array([self.along, -self.side * HOLE_OFFSET, 0.0])
