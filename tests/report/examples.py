"""Synthetic assessments for tests."""

from itertools import cycle

import numpy as np

from substitch.analysis.motion_summary import compute_reference_values, summarize_motion
from substitch.core.assessment import (
    Assessment,
    FeatureContribution,
    MetricValue,
    ModelCard,
    PhaseSummary,
    Proficiency,
    ReferenceRange,
    ValidationMetrics,
)
from substitch.core.timeline import DEFAULT_PHASES, Segment, fill_gaps
from substitch.core.tracks import TipState, Tracks

GESTURES = tuple(f"G{number}" for number in range(1, 11))
P_IDEAL_VALUES = (0.9, 0.2, 0.8, 0.5, 0.95, 0.1, 0.3, 0.7)


def get_score(p_ideal):
    return "ideal" if p_ideal > 0.6 else "non-ideal" if p_ideal < 0.4 else "unsure"


def build_substitches(stitch_count=2, phases=DEFAULT_PHASES, duration_s=2.0, has_scores=True):
    """Return contiguous sub-stitches of `duration_s` each, starting at 1 s."""
    stitch_phases = [(stitch + 1, phase) for stitch in range(stitch_count) for phase in phases]
    return [
        Segment(
            1 + index * duration_s,
            1 + (index + 1) * duration_s,
            phase,
            *((get_score(p_ideal), p_ideal) if has_scores else (None, None)),
            stitch,
        )
        for index, ((stitch, phase), p_ideal) in enumerate(
            zip(stitch_phases, cycle(P_IDEAL_VALUES))
        )
    ]


def build_card(phases=DEFAULT_PHASES, **changes):
    fields = {
        "preset": "default",
        "phases": phases,
        "stitch_phase": phases[0],
        "n_surgeons": 8,
        "n_recordings": 39,
        "advice": {phase: f"Advice on {phase}." for phase in phases},
        "rating_range": (8, 30),
        "figures": ValidationMetrics(
            n_folds=4,
            phase_accuracy=0.84,
            score_accuracy=0.71,
            verdicts_right=31,
            verdicts_total=39,
            rating_error=3.1,
        ),
    }
    return ModelCard(**fields | changes)


def build_assessment(actions=None, **changes):
    actions = build_substitches() if actions is None else actions
    model = changes.get("model", build_card())
    duration_s = actions[-1].end_s + 1 if actions else 18
    contribution = FeatureContribution(
        label="Time for each stitch",
        unit="s",
        effect=-0.2,
        value=8,
        proficient=ReferenceRange(low=4, high=6),
    )
    fields = {
        "video": "attempt.mp4",
        "video_sha256": "0" * 64,
        "duration_s": duration_s,
        "segments": fill_gaps(actions, duration_s),
        "proficiency": Proficiency(
            level="trainee", p_proficient=0.18, rating=14.2, reasons=[contribution]
        ),
        "certainty": 0.9,
        "n_stitches": max((segment.stitch or 0 for segment in actions), default=0),
        "phases": [
            PhaseSummary(
                phase=phase,
                count=2,
                time_s=MetricValue(value=2 + index, proficient=ReferenceRange(low=1.2, high=2.4)),
                ideal_rate=MetricValue(value=0.5, proficient=ReferenceRange(low=0.7, high=1)),
                path=MetricValue(value=0.61),
            )
            for index, phase in enumerate(model.phases)
        ],
        "task": "backhand",
        "model_id": "5f3a9c1e77b2",
        "model": model,
    }
    return Assessment(**fields | changes)


def build_tracks(duration_s=18.0, has_instruments=True):
    """Return 5 Hz tracks. The left tip is out of view for 6-8 s, and the right lost for 12-13 s."""
    times_s = np.arange(round(duration_s * 5)) / 5
    left = [0.3 + 0.12 * np.sin(0.9 * times_s), 0.55 + 0.1 * np.sin(1.3 * times_s)]
    right = [0.68 + 0.15 * np.cos(0.7 * times_s), 0.45 + 0.18 * np.sin(1.1 * times_s)]
    tips = np.array([left, right]).transpose(2, 0, 1)
    tips[30:40, 0] = tips[60:65, 1] = np.nan
    tracks = Tracks.from_tips(tips if has_instruments else tips * np.nan, 5.0, 4 / 3)
    if has_instruments:
        tracks.states[30:40, 0] = TipState.OUT_OF_VIEW
    return tracks


def add_motion(assessment, tracks=None, has_ranges=True):
    """Return `assessment` with the motion metrics of `tracks`, by default from `build_tracks`."""
    tracks = tracks or build_tracks(assessment.duration_s)
    arguments = tracks, assessment.segments, [summary.phase for summary in assessment.phases]
    ranges = {
        key: ReferenceRange(low=min(values) - 0.3 * abs(min(values)), high=max(values) + 0.1)
        for key, values in compute_reference_values(summarize_motion(*arguments)).items()
    }
    motion = summarize_motion(*arguments, ranges if has_ranges else None)
    return assessment.model_copy(update={"motion": motion})


def build_motion_assessment(tracks=None):
    """Return an assessment with no model, which has motion metrics and no timeline."""
    tracks = tracks or build_tracks()
    return Assessment(
        video="attempt.mp4",
        video_sha256="0" * 64,
        duration_s=tracks.frame_count / tracks.sample_rate_hz,
        segments=(),
        n_stitches=None,
        motion=summarize_motion(tracks),
    )
