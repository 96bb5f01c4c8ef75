"""Tracks the tips of two instruments with networks that were trained on rendered frames only.

Decode a video to upright RGB frames of `FRAME_SIZE` at `SAMPLE_RATE_HZ`, pass each to
`TipTracker.add_frame`, and call `TipTracker.finish`. docs/tracking.md describes the method.
"""

from substitch.motion.tracker.fine_tuning import (
    MIN_MARKED_FRAME_COUNT,
    FineTuningResult,
    MarkedFrame,
    collect_marked_frames,
    fine_tune_weights,
)
from substitch.motion.tracker.network import FRAME_SIZE
from substitch.motion.tracker.proposals import propose_frames
from substitch.motion.tracker.tracking import SAMPLE_RATE_HZ, TipTracker, track_frames
from substitch.motion.tracker.weights import TrackerWeights, load_packaged_weights

__all__ = [
    "FRAME_SIZE",
    "MIN_MARKED_FRAME_COUNT",
    "SAMPLE_RATE_HZ",
    "FineTuningResult",
    "MarkedFrame",
    "TipTracker",
    "TrackerWeights",
    "collect_marked_frames",
    "fine_tune_weights",
    "load_packaged_weights",
    "propose_frames",
    "track_frames",
]
