"""Synthetic timelines and engine scores, for testing the stages after the engine."""

import numpy as np

from substitch.core.frame_scores import FrameScores
from substitch.core.timeline import (
    Segment,
    Vocabulary,
    compute_ideal_targets,
    compute_phase_targets,
    compute_sample_times,
)
from substitch.model.postprocessing.postprocessor import TrainingSample


def build_timeline(stitch_count=3, pace=1.0, p_ideal=0.5, seed=0):
    rng, timeline = np.random.default_rng(seed), [Segment(0, 2, "background")]
    for phase in Vocabulary().phases * stitch_count:
        start_s = timeline[-1].end_s
        score = "ideal" if rng.random() < p_ideal else "non-ideal"
        timeline.append(Segment(start_s, start_s + rng.uniform(2.5, 3.5) * pace, phase, score))
    return tuple(timeline)


def build_appearance(colour=0, contrast=0.2, change=0.1):
    return np.array([contrast, change, *np.roll([0.7, 0.3] + [0] * 62, colour)], np.float32)


def build_scores(timeline, confidence=0.9, **appearance):
    duration_s = timeline[-1].end_s
    times = compute_sample_times(duration_s, 5)
    phase = np.full((len(times), 5), (1 - confidence) / 4, np.float32)
    phase[np.arange(len(times)), compute_phase_targets(timeline, Vocabulary(), times)] = confidence
    ideal = np.array([0.3, 0.7, 0.5], np.float32)[compute_ideal_targets(timeline, times)]
    signals = {"motion": np.full(len(times), 0.05, np.float32)}
    return FrameScores(5, duration_s, phase, ideal, build_appearance(**appearance), signals)


def build_cohort(surgeon_count=8, paces=(("backhand", 1.0),), repeat_count=3):
    """Even-numbered surgeons are proficient: faster, and more often ideal."""
    samples = []
    for surgeon in range(surgeon_count):
        level, pace, p_ideal = (("proficient", 1, 0.8), ("trainee", 1.6, 0.3))[surgeon % 2]
        for task, task_pace in paces * repeat_count:
            labels = build_timeline(3, pace * task_pace, p_ideal, seed=len(samples))
            samples.append(
                TrainingSample(f"S{surgeon}", build_scores(labels), labels, task, level, 30 / pace)
            )
    return samples
