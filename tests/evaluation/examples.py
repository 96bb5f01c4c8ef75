"""Synthetic held-out predictions, for testing metrics and reports without any video."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.special import expit

from substitch.core.assessment import ModelCard, Proficiency
from substitch.core.frame_scores import FrameScores
from substitch.core.settings import Settings
from substitch.core.timeline import (
    DEFAULT_PHASES,
    Segment,
    Vocabulary,
    compute_sample_times,
    fill_gaps,
    find_segment_indices,
)
from substitch.evaluation.assembly import build_evaluation
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.study.records import Study

FPS = 5.0


def make_prediction(
    truth, predicted=None, *, rescored=None, video="a.mp4", surgeon="S01", fold=1, **fields
):
    """Return a prediction whose frames carry the probabilities of `rescored`."""
    predicted = truth if predicted is None else predicted
    rescored = truth if rescored is None else rescored
    duration_s = truth[-1].end_s
    times_s = compute_sample_times(duration_s, FPS)
    probabilities = np.array(
        [0.5 if s.p_ideal is None else s.p_ideal for s in rescored], np.float32
    )
    phase = np.zeros((len(times_s), 5), np.float32)
    ideal = probabilities[find_segment_indices(rescored, times_s)]
    scores = FrameScores(FPS, duration_s, phase, ideal, np.zeros(1, np.float32))
    return HeldOutPrediction(video, surgeon, fold, truth, scores, predicted, rescored, **fields)


def _classify_probability(p, yes, no):
    return "unsure" if abs(p - 0.5) < 0.1 else yes if p > 0.5 else no


def _draw_probability(rng, truth):
    return round(float(expit(rng.normal(1 if truth else -1, 1.2))), 2)


def make_cohort(surgeon_count=9, recordings_per_surgeon=4, fold_count=3, stitch_count=3, seed=0):
    """Return noisy predictions. Odd-numbered surgeons are proficient and faster."""
    rng, predictions = np.random.default_rng(seed), []
    for index, take in np.ndindex(surgeon_count, recordings_per_surgeon):
        is_proficient = index % 2 == 0
        phases = DEFAULT_PHASES * stitch_count
        edges = 2 + np.cumsum(
            [0, *rng.uniform(2, 4.5 if is_proficient else 5.5, len(phases))]
        ).round(1)
        jittered = edges + rng.uniform(-0.9, 0.9, len(edges)).round(1)
        ideal = rng.random(len(phases)) < (0.7 if is_proficient else 0.45)
        probabilities = [_draw_probability(rng, value) for value in ideal]
        labels, rescored, predicted = [], [], []
        for k, (phase, p) in enumerate(zip(phases, probabilities, strict=True)):
            labels.append(Segment(*edges[k : k + 2], phase, "ideal" if ideal[k] else "non-ideal"))
            rescored.append(
                replace(labels[-1], score=_classify_probability(p, "ideal", "non-ideal"), p_ideal=p)
            )
            predicted.append(replace(rescored[-1], start_s=jittered[k], end_s=jittered[k + 1]))
        truth, rescored, predicted = (
            fill_gaps(segments, edges[-1] + 2) for segments in (labels, rescored, predicted)
        )
        p, rating = (
            _draw_probability(rng, is_proficient),
            round(rng.normal(22 if is_proficient else 15, 3)),
        )
        verdict = Proficiency(
            level=_classify_probability(p, "proficient", "trainee"),
            p_proficient=p,
            rating=round(rating + rng.normal(0, 3), 1),
        )
        prediction = make_prediction(
            truth,
            predicted,
            rescored=rescored,
            video=f"videos/S{index + 1:02}_{take + 1}.mp4",
            surgeon=f"S{index + 1:02}",
            fold=index % fold_count + 1,
            task=("backhand", "railroad")[take % 2],
            level="proficient" if is_proficient else "trainee",
            rating=float(rating),
            proficiency=verdict,
        )
        predictions.append(prediction)
    return predictions


def evaluate_predictions(
    predictions,
    *,
    simulated=False,
    frozen=False,
    left_out=None,
    phases=DEFAULT_PHASES,
    **card_fields,
):
    """Return the evaluation of `predictions`. `left_out` maps omitted stages to sentences."""
    video = SimpleNamespace(digest="0" * 64)
    recordings = [
        SimpleNamespace(name=c.video, surgeon=c.surgeon, level=c.level, video=video)
        for c in predictions
    ]
    study = Study(Path("bench"), tuple(recordings), simulated=simulated)
    card = ModelCard(
        preset="default",
        phases=phases,
        stitch_phase="driving",
        n_surgeons=6,
        n_recordings=12,
        left_out=tuple((left_out or {}).values()),
        left_out_stages=tuple(left_out or ()),
        **card_fields,
    )
    model = SimpleNamespace(
        id="0" * 12, card=card, vocabulary=Vocabulary(phases), settings=Settings(), crop=study.crop
    )
    return build_evaluation(
        study, predictions, Settings(), [model] * (1 if frozen else 3), frozen=frozen
    )
