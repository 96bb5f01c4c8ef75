"""One finding for each stage: whether the model outperforms its best baseline."""

import textwrap
from collections.abc import Sequence
from typing import Literal

from substitch.core.assessment import ModelCard, OptionalStage
from substitch.evaluation import terms
from substitch.evaluation.held_out import HeldOutPrediction
from substitch.evaluation.schema import Comparison, Evaluation, Finding, Results, Stage
from substitch.evaluation.terms import METRICS, PRIMARY_METRICS
from substitch.report.formatting import pluralize_count

MIN_SURGEON_COUNTS: dict[Stage, int] = {"phases": 6, "scores": 6, "proficiency": 8, "rating": 6}
"""With fewer, even a win on every surgeon, or a perfect ranking, is too probable under the null."""

_BASELINE_PHRASES = {
    "commonest_class": "always guessing the commonest class",
    "phase": "knowing only the phase",
    "phase_and_duration": "knowing only the phase and its duration",
    "median_rating": "always guessing the median rating",
    "stopwatch": "a stopwatch",
    "human_labels": "the forest on the human labels",
}
_METRIC_NAMES = {"accuracy": "accuracy", "auc": "AUC", "mean_absolute_error": "mean absolute error"}
_REQUIREMENTS: dict[Stage, tuple[str, str, tuple[OptionalStage, ...]]] = {
    "phases": ("labels", "phases", ()),
    "scores": (
        "sub-stitches scored as ideal or non-ideal",
        "technical score",
        ("score", "phase_score"),
    ),
    "proficiency": ("levels or case counts", "proficiency verdict", ("calibration", "level")),
    "rating": ("ratings", "rating", ("calibration", "rating")),
}
"""The names of each stage's ground truth and output, and the model stages that it depends on."""


def build_findings(
    results: Results | None, predictions: Sequence[HeldOutPrediction], cards: Sequence[ModelCard]
) -> tuple[Finding, ...]:
    """Return each stage's finding, given the held-out `predictions` and their models' `cards`."""

    def explain_omission(stage: Stage) -> Finding:
        sentence = _describe_omission(stage, predictions, cards)
        return Finding(stage=stage, outcome="not measured", sentence=sentence)

    comparisons = {k: getattr(results, field, None) for k, (field, _) in PRIMARY_METRICS.items()}
    return tuple(build_finding(k, v) if v else explain_omission(k) for k, v in comparisons.items())


def _describe_omission(
    stage: Stage, predictions: Sequence[HeldOutPrediction], cards: Sequence[ModelCard]
) -> str:
    if not predictions:
        return "The model was trained on every one of these surgeons, so none can test it."
    has_truth = {
        "scores": any(p.scored_pairs for p in predictions),
        "proficiency": any(p.level for p in predictions),
        "rating": any(p.rating is not None for p in predictions),
    }
    truth_name, output_name, dependencies = _REQUIREMENTS[stage]
    if not has_truth.get(stage):
        return f"The held-out recordings have no {truth_name}."
    omissions = (pair for c in cards for pair in zip(c.left_out_stages, c.left_out, strict=True))
    reason = next((sentence for omitted, sentence in omissions if omitted in dependencies), "")
    if len(cards) == 1:
        return f"The model gives no {output_name}. {reason}".strip()
    return (
        f"At least one fold had too little to train on, and the other folds alone would mislead. "
        f"{reason} More surgeons, or more folds, leave more to train on."
    )


def format_findings(evaluation: Evaluation) -> str:
    """Return the findings as plain text, for a terminal."""
    lines = [terms.SIMULATED_NOTICE, ""] if evaluation.simulated else []
    if count := evaluation.seen_recording_count:
        lines += [f"Left out as seen in training: {pluralize_count(count, 'recording')}.", ""]
    for finding in evaluation.findings:
        metrics = terms.format_key_metrics(evaluation.overall, finding.stage)
        summary = ", ".join(f"{label} {value}" for label, value in metrics) or "not measured"
        lines.append(f"{terms.STAGE_LABELS[finding.stage]}: {summary}")
        lines += textwrap.wrap(finding.sentence, 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines).replace("\N{MINUS SIGN}", "-")


def build_finding(stage: Stage, comparison: Comparison) -> Finding:
    """Return a stage's outcome against the baseline that is best on its primary metric."""
    metric = PRIMARY_METRICS[stage][1]
    if comparison.model[metric].value is None:  # AUC is undefined with a single class
        metric = "accuracy"
    formatter, name = METRICS[metric], _METRIC_NAMES[metric]
    model_value = formatter.format_value(comparison.model[metric].value)
    values = {k: formatter.format_value(v[metric].value) for k, v in comparison.baselines.items()}
    margins = {
        baseline: -margin if formatter.lower_is_better else margin
        for baseline, differences in comparison.differences.items()
        if (margin := differences[metric].value) is not None
    }
    if not margins:
        text = (
            f"The model's {name} is {model_value}, and no baseline could be fitted to compare with."
        )
        return Finding(stage=stage, outcome="no baseline", sentence=text, measure=metric)
    is_underpowered = comparison.n_surgeons < MIN_SURGEON_COUNTS[stage]

    def get_outcome(baseline: str) -> Literal["better", "unclear", "worse"]:
        difference = comparison.differences[baseline][metric]
        low, high = difference.low or 0.0, difference.high or 0.0
        if is_underpowered or low <= 0 <= high:
            return "unclear"
        return "better" if (high < 0) == formatter.lower_is_better else "worse"

    best = min(margins, key=margins.__getitem__)
    outcome, difference = get_outcome(best), comparison.differences[best][metric]
    if outcome != "unclear":
        claim = "beats" if outcome == "better" else "is worse than"
    elif margins[best] > 0:
        claim = "is ahead of" if is_underpowered else "is not clearly better than"
    else:
        claim = "is no better than"
    if is_underpowered:
        note = f"from only {pluralize_count(comparison.n_surgeons, 'surgeon')}, too few to be sure"
    elif difference.low == difference.high:
        note = "the same in every resample of surgeons"
    else:
        note = f"95% interval {formatter.format_interval(difference, signed=True)}"
    text = (
        f"The model {claim} its best baseline, {_BASELINE_PHRASES[best]}: {name} {model_value} "
        f"against {values[best]}, a difference of "
        f"{formatter.format_value(difference.value, signed=True)} ({note})"
    )
    if best != "stopwatch" and "stopwatch" in margins:
        claim = "is not clearly better than" if margins["stopwatch"] > 0 else "is no better than"
        claim = "does beat" if get_outcome("stopwatch") == "better" else claim
        text += f"; it {claim} a stopwatch ({values['stopwatch']})"
    return Finding(stage=stage, outcome=outcome, sentence=f"{text}.", measure=metric, baseline=best)
