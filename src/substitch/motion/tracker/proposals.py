"""Chooses the frames whose marks would teach the tracker most."""

import numpy as np

from substitch.core.tracks import TipState, Tracks

_JITTER_SCALE = 0.02
"""The deviation of a tip from its neighbours, in frame widths, that counts as much as a loss."""


def propose_frames(tracks: Tracks, frame_count: int) -> list[int]:
    """Return the ascending indices of up to `frame_count` frames to mark.

    The video is divided into equal spans. Alternate spans give their most doubtful frame, where a
    tip is lost or erratic, and their middle frame, because the tracker can also be steadily wrong.
    """
    if frame_count < 1 or not tracks.frame_count:
        return []
    tips = np.pad(tracks.tips_in_widths, ((1, 1), (0, 0), (0, 0)), mode="edge")
    jitter = np.linalg.norm(np.diff(tips, n=2, axis=0), axis=2) / 2
    doubt = np.minimum(np.nan_to_num(jitter) / _JITTER_SCALE, 1) + (tracks.states == TipState.LOST)
    spans = np.array_split(np.arange(tracks.frame_count), min(frame_count, tracks.frame_count))
    indices = []
    for span_index, span in enumerate(spans):
        # The penalty breaks ties toward the middle, which keeps proposals apart.
        scores = -0.1 * np.abs(np.linspace(-1, 1, len(span)))
        if span_index % 2 == 0:
            scores += doubt[span].sum(axis=1)
        indices.append(int(span[scores.argmax()]))
    return indices
