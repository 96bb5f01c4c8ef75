"""The methods section of a paper, generated from the evaluation and its settings."""

from collections.abc import Iterator, Sequence

from substitch.core.assessment import ModelCard
from substitch.core.settings import Settings
from substitch.evaluation.schema import Evaluation, Results
from substitch.evaluation.terms import SIMULATED_NOTICE
from substitch.report.formatting import pluralize_count
from substitch.study.label_selection import SELECTION_RULE

_BASELINE_DESCRIPTIONS = {
    "commonest_class": "the commonest class",
    "phase": "the rate of ideal moves in each phase",
    "phase_and_duration": "a logistic regression of the score on phase and log duration",
    "median_rating": "the median rating",
    "stopwatch": "a regression of level or rating on the log of time to completion",
    "human_labels": "the same Random Forest given the human labels in place of predictions",
}


def describe_methods(
    evaluation: Evaluation, settings: Settings, cards: Sequence[ModelCard]
) -> tuple[str, ...]:
    """Return paragraphs on the design, the model, the metrics and the statistics."""
    results = evaluation.overall or next(iter(evaluation.seen_in_training.values()))
    paragraphs = (
        [SIMULATED_NOTICE] if evaluation.simulated else [],
        _describe_design(evaluation),
        _describe_model(evaluation, results, settings, cards),
        _describe_metrics(evaluation, results),
        _describe_statistics(evaluation, results),
    )
    return tuple(text for sentences in paragraphs if (text := " ".join(sentences)))


def _describe_design(evaluation: Evaluation) -> Iterator[str]:
    provenance, fold_count = evaluation.provenance, evaluation.fold_count
    version, preset = provenance.versions["substitch"], provenance.settings["preset"]
    yield (
        f"We analysed {pluralize_count(evaluation.n_recordings, 'recording')} of "
        f"{pluralize_count(len(evaluation.folds), 'surgeon')} with Substitch "
        f"{version} ({preset} preset, seed {provenance.seed})."
    )
    if card := evaluation.frozen_model:
        yield (
            f"A model trained earlier on {pluralize_count(card.n_recordings, 'recording')} of "
            f"{pluralize_count(card.n_surgeons, 'surgeon')} was applied unchanged."
        )
        if seen_count := evaluation.seen_recording_count:
            yield (
                f"Its training surgeons made {seen_count} of the recordings, which were left out "
                "of the main results and reported separately."
            )
        return
    if fold_count == len(evaluation.folds):
        yield "We cross-validated by leaving out one surgeon at a time."
    else:
        balanced = " balanced by level" if evaluation.balanced_folds else ""
        yield f"We cross-validated in {fold_count} folds of surgeons{balanced}."
    yield "Nothing that was fitted for a fold saw that fold's surgeons."


def _describe_model(
    evaluation: Evaluation, results: Results, settings: Settings, cards: Sequence[ModelCard]
) -> Iterator[str]:
    scored = results.scores_on_true_boundaries is not None
    outputs = f"the phase ({', '.join(evaluation.phases)} or background)" + (
        " and the technical score (ideal or non-ideal)" if scored else ""
    )
    if settings.engine == "swin":
        swin = settings.swin
        extra = (
            f", with {swin.extra_clips} times as many further clips where the phase was in doubt"
            if swin.extra_clips and swin.stride > 1
            else ""
        )
        yield (
            f"Video was sampled at {swin.fps:g} frames a second and cut into clips of "
            f"{swin.clip_frames} frames, {swin.frame_step} apart, at {swin.image_size} pixels and "
            f"a stride of {swin.stride}{extra}. Fine-tuned Video Swin Transformers ({swin.size}) "
            f"predicted {outputs} of each frame."
        )
    else:
        yield (
            f"Video was sampled at {settings.temporal.fps:g} frames a second and reduced to maps "
            "of optical flow, brightness and pretrained edge filters. Small convolutional "
            f"networks, over space and then time, predicted {outputs} of each frame."
        )
    yield "Viterbi decoding, with transitions counted in the training labels, gave the segments."
    stages = {
        "the calibrated score of each sub-stitch": scored,
        "a calibrated Random Forest for proficiency": results.proficiency_per_video,
        "a Random Forest for the rating": results.rating,
    }
    names = [name for name, was_evaluated in stages.items() if was_evaluated]
    if names and any("calibration" in card.left_out_stages for card in cards):
        yield "Where there was one labelled surgeon to train on, probabilities were not calibrated."
    elif names:
        listing = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        yield (
            f"Out-of-fold predictions, from up to {settings.inner_folds} inner folds of the "
            f"training surgeons, were used to fit {listing}."
        )


def _describe_metrics(evaluation: Evaluation, results: Results) -> Iterator[str]:
    if results.phases:
        yield (
            "Frame accuracy, edit score and segmental F1 were computed on labelled frames at 30 a "
            "second, with background as a class, and averaged over recordings."
        )
    if results.scores_on_true_boundaries:
        yield (
            "Technical scores were measured for each frame, and for each labelled sub-stitch both "
            "on its true boundaries and on the predicted segment that overlapped it most, with "
            "non-ideal as the positive class."
        )
    if results.proficiency_per_video:
        yield (
            "Proficiency was measured for each video and on each surgeon's mean probability, with "
            "proficient as the positive class."
        )
    if results.scores_on_true_boundaries or results.proficiency_per_video:
        yield (
            "Probabilities were thresholded at 0.5, and every case counted, including those on "
            "which the model was unsure or would have withheld its verdict."
        )
    if phases := evaluation.agreement.get("phases"):
        videos = pluralize_count(phases.n_recordings, "video")
        yield (
            f"Agreement is Cohen's kappa over the frames of {videos} that several raters labelled "
            "independently. "
            f"{SELECTION_RULE} The other measures use those labels too."
        )


def _describe_statistics(evaluation: Evaluation, results: Results) -> Iterator[str]:
    if used := {name for c in results.comparisons.values() for name in c.baselines}:
        fitting = (
            f"cross-validated by surgeon within this cohort, in {evaluation.fold_count} folds"
            if evaluation.frozen_model
            else "fitted on the same training folds"
        )
        names = [text for name, text in _BASELINE_DESCRIPTIONS.items() if name in used]
        yield f"The baselines, {fitting}, were: {'; '.join(names)}."
    yield (
        f"Intervals are 95% expanded percentile intervals from {evaluation.n_resamples:,} "
        "bootstrap resamples of surgeons; differences from baselines are paired within resamples."
    )
    verdicts = results.proficiency_per_video or results.rating
    if verdicts or results.scores_on_true_boundaries:
        yield (
            "Pooling predictions across folds biases rank measures downward, so AUC and Spearman's "
            "correlation compare only cases predicted by the same fitted model; pooled values are "
            "given beside them."
        )
    if verdicts and (group_count := evaluation.refit_groups):
        refitted = "the baselines" if evaluation.frozen_model else "the forest and the baselines"
        pair = (
            "each pair of surgeons"
            if group_count == len(evaluation.folds)
            else f"each two of {group_count} groups of surgeons"
        )
        yield (
            f"To rank surgeons against each other in this way, {refitted} were refitted without "
            f"{pair} in turn."
        )
