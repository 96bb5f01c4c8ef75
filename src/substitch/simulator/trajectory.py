"""Keyframe animation of one simulated attempt, with its ground-truth labels.

Skill affects only the motion: speed, tremor and the probability of a non-ideal sub-stitch. That is
a re-grasp, several tries at the entry point, a shallow entry that backs out, or a needle dragged
out against its curve.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from substitch.core.timeline import DEFAULT_PHASES, Segment, Timeline
from substitch.simulator.bench import (
    DRIVING_HEIGHT,
    ENTRY_ROLL,
    NEEDLE_RADIUS,
    WOUND_HALF_LENGTH,
    Bite,
    Instrument,
    Points,
    Pose,
)

TASKS = ("backhand", "railroad")
_SWAGE, _MIDDLE, _TIP = 0.08, 0.62, 0.93  # fractions of the needle's arc
_LEFT_REST, _RIGHT_REST = (-270, -120, 90), (150, 230, 90)
_KEY_SUFFIXES = ("_grasp", "_arc", "_jaws")

# Keyed by the fields of `Pose`. The other fields of an `Instrument` add `_KEY_SUFFIXES`.
type _Keyframe = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Trajectory:
    """One attempt at a task, as keyframes.

    Attributes:
        labels: The ground-truth sub-stitches, without the background between them.
        tremor: (3, 2, 3) amplitudes, frequencies and phases of two sinusoids on each axis.
    """

    labels: Timeline
    bites: tuple[Bite, ...]
    key_times_s: NDArray[np.float64]
    keyframes: tuple[_Keyframe, ...]
    tremor: NDArray[np.float64]

    @property
    def duration_s(self) -> float:
        """The length of the attempt."""
        return float(self.key_times_s[-1])

    def interpolate_pose(self, time_s: float) -> Pose:
        """Return the pose at `time_s`: smoothstep interpolation of keyframes, plus tremor."""
        index = int(np.searchsorted(self.key_times_s[:-1], time_s, side="right")) - 1
        fraction = float(np.interp(time_s, self.key_times_s[index : index + 2], (0, 1)))
        eased = fraction * fraction * (3 - 2 * fraction)
        before, after = self.keyframes[index : index + 2]
        state: dict[str, Any] = {k: v + eased * (after[k] - v) for k, v in before.items()}
        amplitude, frequency, offset = self.tremor
        jitter = (amplitude * np.sin(frequency * time_s + offset)).sum(axis=0)
        left, right = (
            Instrument(state[side] + gain * jitter[::-1], *(state[side + s] for s in _KEY_SUFFIXES))
            for side, gain in (("left", 2), ("right", -2))
        )
        # The skin damps the tremor of an inserted needle.
        tremor_gain = np.clip(state["centre"][2] / DRIVING_HEIGHT - 0.8, 0.2, 1)
        return Pose(
            centre=state["centre"] + tremor_gain * jitter,
            roll=state["roll"],
            yaw=state["yaw"],
            left=left,
            right=right,
            threaded_count=int(after["threaded_count"]),
            slack=state["slack"],
            tenting=state["tenting"],
        )


class _TrajectoryBuilder:
    """Appends the keyframes of successive phases."""

    def __init__(self, skill: float, rng: np.random.Generator) -> None:
        self._rng = rng
        self._time_scale = (1.45 - 0.55 * skill) * rng.uniform(0.93, 1.07)
        start = {
            **{"centre": (90, 190, 90), "roll": -0.6, "yaw": 0.6},
            **{"left": _LEFT_REST, "left_grasp": 0, "left_arc": _MIDDLE, "left_jaws": 0},
            **{"right": _RIGHT_REST, "right_grasp": 1, "right_arc": 0.35, "right_jaws": 0},
            **{"threaded_count": 0, "slack": 0, "tenting": 0},
        }
        self.times_s = [0.0]
        self.keyframes = [{name: np.array(value, float) for name, value in start.items()}]

    def add_pose(self, duration_s: float, **changes: Any) -> None:
        """Append a keyframe with `changes`, after `duration_s` scaled by skill and noise."""
        duration_s = duration_s * self._time_scale * self._rng.uniform(0.8, 1.2)
        self.times_s.append(self.times_s[-1] + duration_s)
        values = {name: np.array(value, float) for name, value in changes.items()}
        self.keyframes.append(self.keyframes[-1] | values)

    def _add_noise(self, point: ArrayLike, sigma: float = 8) -> Points:
        return np.asarray(point) + self._rng.normal(0, sigma, 3) * (1, 1, 0.4)

    def position_needle(self, bite: Bite, is_ideal: bool) -> None:
        """Bring the needle over the pad, and pass it to the right instrument."""
        centre, yaw = self._add_noise((bite.along - 25, 45, 95)), bite.yaw
        handover = {"left_grasp": 1, "left_arc": _MIDDLE, "right_arc": _SWAGE, "right_jaws": 1}
        self.add_pose(0.9, centre=centre, roll=-0.1, yaw=yaw + 0.5, slack=0, **handover)
        self.add_pose(0.6, right_grasp=1, yaw=yaw + 0.2)
        self.add_pose(0.2, right_jaws=0)
        for _ in range(0 if is_ideal else self._rng.integers(1, 3)):
            twist = self._rng.choice([-1, 1]) * self._rng.uniform(0.6, 1.0)
            self.add_pose(0.5, right_grasp=0.3, right_jaws=1, roll=twist, yaw=yaw + twist)
            self.add_pose(0.5, centre=self._add_noise(centre, sigma=16), roll=-0.1, yaw=yaw + 0.2)
            self.add_pose(0.5, right_grasp=1, right_jaws=0)
        left = self._add_noise((bite.along - 95, -55, 50))
        self.add_pose(0.4, left_grasp=0, left_jaws=1, left=left)

    def target_entry(self, bite: Bite, is_ideal: bool) -> None:
        """Bring the tip down to the entry point."""
        hover = self._add_noise((bite.along, 0, DRIVING_HEIGHT + 26), sigma=3)
        self.add_pose(0.8, centre=hover, roll=ENTRY_ROLL - 0.2, yaw=bite.yaw, left_jaws=0.3)
        for index in range(0 if is_ideal else self._rng.integers(2, 4)):
            error = (-1) ** index * self._rng.uniform(16, 28)
            self.add_pose(0.4, centre=(bite.along + error, bite.side * 12, DRIVING_HEIGHT - 4))
            self.add_pose(0.35, centre=self._add_noise(hover, sigma=6))
        self.add_pose(0.6, centre=(bite.along, 0, DRIVING_HEIGHT), roll=ENTRY_ROLL)

    def drive_needle(self, bite: Bite, is_ideal: bool) -> None:
        """Turn the needle through the skin until its tip shows on the other side."""
        centred = (bite.along, 0, DRIVING_HEIGHT)
        for _ in range(0 if is_ideal else self._rng.choice([1, 1, 2])):
            shallow = (bite.along, -bite.side * 10, 0.8 * NEEDLE_RADIUS)
            self.add_pose(0.8, centre=shallow, roll=self._rng.uniform(1.9, 2.3), tenting=0.8)
            self.add_pose(0.7, centre=centred, roll=ENTRY_ROLL + 0.1, tenting=0)
        left = self._add_noise((bite.along - 60, -45, 30), sigma=4)
        self.add_pose(1.0, roll=2.0, tenting=0.2, left=left)
        self.add_pose(0.9, roll=math.pi + 0.1, tenting=0, left_arc=_TIP, left_jaws=1)

    def withdraw_needle(self, bite: Bite, is_ideal: bool) -> None:
        """Grasp the tip, draw the needle out and pull the thread through."""
        self.add_pose(0.5, left_grasp=1)
        threaded = {"threaded_count": self.keyframes[-1]["threaded_count"] + 1, "slack": 1}
        retracted = self._add_noise((bite.along + 60, 105, 55))
        self.add_pose(0.3, left_jaws=0, right_jaws=1, right_grasp=0, right=retracted, **threaded)
        for _ in range(0 if is_ideal else self._rng.choice([1, 1, 2])):
            dragged = (bite.along - 20, -bite.side * 20, DRIVING_HEIGHT + 9)
            self.add_pose(0.6, centre=dragged, roll=3.7, tenting=1)
            slipped = {"left_grasp": 0.1, "left_jaws": 1, "tenting": 0}
            self.add_pose(0.3, centre=(bite.along, 0, DRIVING_HEIGHT), **slipped)
            self.add_pose(0.6, left_grasp=1, left_jaws=0)
        self.add_pose(0.8, roll=2 * math.pi - ENTRY_ROLL + 0.1, right_jaws=0.2)
        self.add_pose(0.9, centre=self._add_noise((bite.along * 0.5 - 150, -60, 105)), slack=0)
        self.add_pose(1e-3, roll=0.1 - ENTRY_ROLL)  # the same pose, a full turn back

    def retract_instruments(self) -> None:
        """Move both instruments away from the wound."""
        self.add_pose(1.2, centre=_LEFT_REST, right=_RIGHT_REST, right_jaws=0)
        self.add_pose(self._rng.uniform(0.8, 1.6))


def plan_trajectory(
    task: str, skill: float, stitch_count: int, rng: np.random.Generator
) -> Trajectory:
    """Return one random attempt at `task`, for a `skill` from 0 (beginner) to 1 (expert).

    Backhand always bites from the near side. Railroad re-enters beside each exit, so it alternates.
    """
    spacing = min(62, 1.5 * WOUND_HALF_LENGTH / stitch_count)
    side_factor = {"backhand": 1, "railroad": -1}[task]
    bites = tuple(
        Bite(spacing * ((stitch_count - 1) / 2 - index) + rng.normal(0, 2), side_factor**index)
        for index in range(stitch_count)
    )
    builder = _TrajectoryBuilder(skill, rng)
    phase_methods = (
        builder.position_needle,
        builder.target_entry,
        builder.drive_needle,
        builder.withdraw_needle,
    )
    builder.add_pose(rng.uniform(1.0, 2.0))
    labels = []
    for bite in bites:
        for phase, add_phase in zip(DEFAULT_PHASES, phase_methods, strict=True):
            is_ideal = bool(rng.random() > 0.68 - 0.65 * skill)
            start_s = builder.times_s[-1]
            add_phase(bite, is_ideal)
            times_s = round(start_s, 3), round(builder.times_s[-1], 3)
            labels.append(Segment(*times_s, phase, "ideal" if is_ideal else "non-ideal"))
    builder.retract_instruments()
    amplitudes = rng.uniform(0.5, 1, (2, 3)) * (2.2 - 1.6 * skill)
    frequencies, offsets = rng.uniform(1.5, 7, (2, 3)), rng.uniform(0, 2 * math.pi, (2, 3))
    tremor = np.stack([amplitudes, frequencies, offsets])
    key_times_s = np.array(builder.times_s)
    return Trajectory(tuple(labels), bites, key_times_s, tuple(builder.keyframes), tremor)
