"""Train a preset without some surgeons, and evaluate phase segmentation on their videos.

    python -m benchmarks.swin_split STUDY --held-out C H --preset paper-small
    python -m benchmarks.swin_split STUDY --held-out C H --set swin.frame_step=1
    python -m benchmarks.swin_split STUDY --held-out C H --strides 16 32 40

Accuracy and edit score are means over the held-out recordings, on labelled frames. With
`--strides` it also predicts at stride 1, and reports each larger stride's agreement with it,
without and with the extra clips.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from substitch.cli.options import parse_changes
from substitch.core.frame_scores import FrameScores
from substitch.core.settings import resolve_settings
from substitch.evaluation.metrics.segmentation import (
    compute_accuracy,
    compute_edit_score,
    sample_classes,
)
from substitch.model.model import Model
from substitch.model.training import fit_models
from substitch.study.load import load_study
from substitch.study.records import Recording


def decode_phases(model: Model, scores: FrameScores) -> np.ndarray:
    """Return the per-frame phase indices after decoding."""
    return sample_classes(model.postprocessor.segment(scores), model.vocabulary, scores.duration_s)


def format_metrics(model: Model, recordings: Sequence[Recording]) -> str:
    """Format the mean frame accuracy and edit score of `model` on `recordings`."""
    metrics = []
    for recording in recordings:
        scores = model.predict_frame_scores(recording.video)
        expected = sample_classes(recording.timeline, model.vocabulary, scores.duration_s)
        predicted = decode_phases(model, scores)
        metrics.append(
            (compute_accuracy(expected, predicted), compute_edit_score(expected, predicted))
        )
    return "accuracy {:.1%}, edit score {:.1%}".format(*np.mean(metrics, axis=0))


def replace_swin_settings(model: Model, **changes: int) -> Model:
    """Return `model` with `changes` applied to its Swin settings."""
    swin = model.settings.swin.model_copy(update=changes)
    settings = model.settings.model_copy(update={"swin": swin})
    return replace(model, ensemble=replace(model.ensemble, settings=settings))


def format_agreement(reference: Model, model: Model, recordings: Sequence[Recording]) -> str:
    """Format the fraction of frames on which two models predict the same phase."""
    decoded_matches, argmax_matches = [], []
    for recording in recordings:
        reference_scores, scores = (
            reference.predict_frame_scores(recording.video),
            model.predict_frame_scores(recording.video),
        )
        decoded_matches.extend(
            decode_phases(reference, reference_scores) == decode_phases(model, scores)
        )
        argmax_matches.extend(reference_scores.phase.argmax(axis=1) == scores.phase.argmax(axis=1))
    decoded, argmax = np.mean(decoded_matches), np.mean(argmax_matches)
    return f"{decoded:.1%} of frames unchanged ({argmax:.1%} before decoding)"


def main() -> None:
    """Train on the other surgeons, then evaluate on the held-out ones."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    parser.add_argument("--held-out", nargs="+", required=True, metavar="SURGEON")
    parser.add_argument("--preset", default="paper-small")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--strides", nargs="+", type=int, default=[])
    arguments = parser.parse_args()
    changes = parse_changes(arguments.set)
    settings = resolve_settings(
        arguments.preset, changes, seed=arguments.seed, weights=arguments.weights
    )
    study = load_study(arguments.study)
    training = [r for r in study.recordings if r.surgeon not in arguments.held_out]
    held_out = [r for r in study.recordings if r.surgeon in arguments.held_out]
    if not settings.ensemble:
        # A single surgeon skips the inner folds, which only the post-processing stages need.
        training = [replace(recording, surgeon="all") for recording in training]

    start = time.perf_counter()
    [model] = fit_models(study, [training], settings)
    print(f"Trained on {len(training)} recordings in {time.perf_counter() - start:.0f} s")
    print(f"On {len(held_out)} others: {format_metrics(model, held_out)}", flush=True)
    if arguments.strides:
        print(
            f"Stride 1: {format_metrics(replace_swin_settings(model, stride=1), held_out)}",
            flush=True,
        )
    for stride, extra_clips in product(arguments.strides, sorted({0, settings.swin.extra_clips})):
        strided_model = replace_swin_settings(model, stride=stride, extra_clips=extra_clips)
        print(f"Stride {stride}, {extra_clips} extra: {format_metrics(strided_model, held_out)}")
        for surgeons in (arguments.held_out, *([surgeon] for surgeon in arguments.held_out)):
            recordings = [r for r in held_out if r.surgeon in surgeons]
            agreement = format_agreement(
                replace_swin_settings(model, stride=1), strided_model, recordings
            )
            print(f"  {', '.join(surgeons)}: {agreement}", flush=True)


if __name__ == "__main__":
    main()
