"""The view of instrument tracks: their summary, and their packed samples for tracks.js."""

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from substitch.analysis.motion_metrics import compute_speeds
from substitch.core.tracks import HANDS, TipState, Tracks

_COORDINATE_BITS = 11
_SPEED_BITS = 8
_SPEED_AXIS_PERCENTILE = 99
_SPEED_AXIS_STEP_WIDTHS_PER_S = 0.05


@dataclass(frozen=True)
class TracksView:
    """What a report shows of `Tracks`.

    Attributes:
        tracked_fractions: By hand, the fraction of the attempt in which the tip has a position.
        still_time_s: The time of the frame under the paths.
        max_speed_widths_per_s: The top of the speed axis. Higher speeds are clipped.
        has_out_of_view: Whether any sample has that `TipState`. Likewise `has_lost`.
        data: The argument of `HandTrack.unpackAll` in tracks.js.
    """

    tracked_fractions: dict[str, float]
    still_time_s: float
    max_speed_widths_per_s: float
    has_out_of_view: bool
    has_lost: bool
    data: dict[str, Any]


def build_tracks_view(tracks: Tracks, start_s: float, end_s: float) -> TracksView | None:
    """Build the view of the attempt from `start_s` to `end_s`, or None if no tip was tracked."""
    is_tracked = tracks.select_interval(start_s, end_s).is_tracked
    if not is_tracked.any():
        return None
    tip_counts = is_tracked.sum(axis=1)
    still_indices = np.flatnonzero(tip_counts == tip_counts.max())
    speeds = compute_speeds(tracks)
    max_speed = _compute_axis_max(speeds[~np.isnan(speeds)])
    words = _pack_samples(tracks, speeds / max_speed)
    return TracksView(
        tracked_fractions=dict(zip(HANDS, is_tracked.mean(axis=0).tolist(), strict=True)),
        still_time_s=start_s + int(still_indices[len(still_indices) // 2]) / tracks.sample_rate_hz,
        max_speed_widths_per_s=max_speed,
        has_out_of_view=bool((tracks.states == TipState.OUT_OF_VIEW).any()),
        has_lost=bool((tracks.states == TipState.LOST).any()),
        data={
            "sample_rate_hz": tracks.sample_rate_hz,
            "aspect_ratio": tracks.aspect_ratio,
            "samples": {
                hand: base64.b64encode(words[:, index].tobytes()).decode()
                for index, hand in enumerate(HANDS)
            },
        },
    )


def _compute_axis_max(speeds: NDArray[np.float64]) -> float:
    high_speed = np.percentile(speeds, _SPEED_AXIS_PERCENTILE) if speeds.size else 0
    step_count = max(math.ceil(high_speed / _SPEED_AXIS_STEP_WIDTHS_PER_S), 2)
    return step_count * _SPEED_AXIS_STEP_WIDTHS_PER_S


def _pack_samples(tracks: Tracks, speed_fractions: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Return (frame_count, 2) little-endian words.

    From the lowest bit, a word has x and y (11 bits each), the speed (8) and the `TipState` (2).
    """
    words = tracks.states.astype("<u4")
    for fractions, bit_count in (
        (speed_fractions, _SPEED_BITS),
        (tracks.tips[..., 1], _COORDINATE_BITS),
        (tracks.tips[..., 0], _COORDINATE_BITS),
    ):
        words <<= bit_count
        words |= np.rint(np.nan_to_num(fractions).clip(0, 1) * (2**bit_count - 1)).astype("<u4")
    return words
