"""Viterbi decoding of per-frame phase probabilities into segments and stitches."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from substitch.analysis.stitches import STITCH_RULE, StitchRule, number_stitches
from substitch.core.frame_scores import FrameScores
from substitch.core.record import Record
from substitch.core.settings import Settings
from substitch.core.timeline import UNLABELLED, Segment, Timeline, Vocabulary

_FREQUENCY_SMOOTHING = 0.02
"""Added to each class's frequency, so that an unlabelled class has a bounded offset."""


class ViterbiDecoder(Record):
    """A hidden Markov model over the classes, estimated from the training labels.

    Attributes:
        transition_matrix: (class_count, class_count) P(next class | a class ends).
        mean_duration_s: (class_count,) the mean duration of a segment of each class.
        log_prior_offset: (class_count,) added to each class's log probability.
        evidence_hz: The number of independent observations that a second of video counts as.
    """

    transition_matrix: tuple[tuple[float, ...], ...]
    mean_duration_s: tuple[float, ...]
    log_prior_offset: tuple[float, ...]
    evidence_hz: float

    def decode_timeline(
        self, scores: FrameScores, vocabulary: Vocabulary, stitch_rule: StitchRule = STITCH_RULE
    ) -> Timeline:
        """Return the most probable timeline of the whole video."""
        p_exit = np.minimum(1 / (np.array(self.mean_duration_s) * scores.fps), 0.5)
        transitions = np.array(self.transition_matrix) * p_exit[:, None] + np.diag(1 - p_exit)
        log_emissions = np.log(scores.phase + 1e-6) + self.log_prior_offset
        path = _find_best_path(log_emissions * self.evidence_hz / scores.fps, np.log(transitions))
        starts = np.flatnonzero(np.diff(path, prepend=-1))
        # A boundary is placed midway between the two samples that differ.
        bounds = [0.0, *np.round((starts[1:] - 0.5) / scores.fps, 3).tolist(), scores.duration_s]
        segments = (
            Segment(start_s, end_s, vocabulary.classes[index])
            for (start_s, end_s), index in zip(pairwise(bounds), path[starts], strict=True)
        )
        return number_stitches(tuple(segments), vocabulary, stitch_rule)


def fit_decoder(
    timelines: Iterable[Timeline], vocabulary: Vocabulary, settings: Settings
) -> ViterbiDecoder:
    """Estimate the transitions and durations from labelled `timelines`."""
    index = {name: i for i, name in enumerate(vocabulary.classes)}
    counts = 0.1 * (1 - np.eye(len(index)))  # pseudocounts allow any transition
    time_s, run_counts = np.ones(len(index)), np.ones(len(index))
    for timeline in timelines:
        previous = UNLABELLED
        for segment in timeline:
            if segment.phase != UNLABELLED:
                time_s[index[segment.phase]] += segment.duration_s
                run_counts[index[segment.phase]] += segment.phase != previous
                if previous not in (UNLABELLED, segment.phase):
                    counts[index[previous], index[segment.phase]] += 1
            previous = segment.phase
    # The transitions already encode class frequency, so the engine's prior is divided out.
    log_prior_offset = -settings.rebalance * np.log(time_s / time_s.sum() + _FREQUENCY_SMOOTHING)
    return ViterbiDecoder(
        transition_matrix=tuple(tuple(row / row.sum()) for row in counts),
        mean_duration_s=tuple((time_s / run_counts).tolist()),
        log_prior_offset=tuple(log_prior_offset.tolist()),
        evidence_hz=settings.evidence_hz,
    )


def _find_best_path(
    log_emissions: NDArray[np.floating], log_transitions: NDArray[np.floating]
) -> NDArray[np.int64]:
    """Return the Viterbi path, given (frame, class) emissions and (from, to) transitions."""
    scores = log_emissions.astype(np.float64)
    for k in range(1, len(scores)):
        scores[k] += (scores[k - 1][:, None] + log_transitions).max(axis=0)
    path = np.full(len(scores), scores[-1].argmax())
    for k in range(len(scores) - 2, -1, -1):
        path[k] = (scores[k] + log_transitions[:, path[k + 1]]).argmax()
    return path
