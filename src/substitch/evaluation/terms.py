"""Display names and number formats of metrics, baselines and stages."""

from dataclasses import dataclass
from functools import partial

from substitch.evaluation.schema import Estimate, Results, Stage


@dataclass(frozen=True)
class MetricFormat:
    """The display format of one metric."""

    label: str
    unit: str = ""
    decimals: int = 2
    lower_is_better: bool = False

    @property
    def scale(self) -> int:
        """The factor from a stored value to a displayed one."""
        return 100 if self.unit == "%" else 1

    def format_number(self, value: float | None, *, signed: bool = False) -> str:
        """Return a value without its unit."""
        if value is None:
            return "undefined"
        scaled, decimals = value * self.scale, self.decimals
        # The sign of a difference decides the finding, so it must not be rounded to zero.
        while signed and scaled and not round(scaled, decimals):
            decimals += 1
        text = f"{scaled:{'+' if signed and scaled else ''}z.{decimals}f}"
        return text.replace("-", "\N{MINUS SIGN}")

    def format_value(self, value: float | None, *, signed: bool = False) -> str:
        """Return a value with its unit. A difference of percentages is in points."""
        unit = " points" if signed and self.unit == "%" else self.unit
        return self.format_number(value, signed=signed) + ("" if value is None else unit)

    def format_interval(self, estimate: Estimate, *, signed: bool = False) -> str:
        """Return "low to high", or an empty string where there is no interval."""
        if estimate.low == estimate.high:
            return ""
        bounds = (estimate.low, estimate.high)
        return " to ".join(self.format_number(bound, signed=signed) for bound in bounds)


_make_percent_format = partial(MetricFormat, unit="%", decimals=1)
METRICS = {
    "accuracy": _make_percent_format("Accuracy"),
    "edit_score": _make_percent_format("Edit score"),
    "f1_at_10": _make_percent_format("Segmental F1 at 10%"),
    "f1_at_25": _make_percent_format("Segmental F1 at 25%"),
    "f1_at_50": _make_percent_format("Segmental F1 at 50%"),
    "boundary_error_s": MetricFormat("Boundary error", " s", lower_is_better=True),
    "stitch_count_error": MetricFormat("Stitch-count error", lower_is_better=True),
    "precision": _make_percent_format("Precision"),
    "recall": _make_percent_format("Recall"),
    "f1": _make_percent_format("F1"),
    "auc": MetricFormat("AUC"),
    "auc_pooled": MetricFormat("AUC, folds pooled"),
    "balanced_accuracy": _make_percent_format("Balanced accuracy"),
    "sensitivity": _make_percent_format("Sensitivity"),
    "specificity": _make_percent_format("Specificity"),
    "brier": MetricFormat("Brier score", decimals=3, lower_is_better=True),
    "unsure": _make_percent_format("Unsure"),
    "withheld": _make_percent_format("Withheld"),
    "missed": _make_percent_format("Not found"),
    "accuracy_when_sure": _make_percent_format("Accuracy of the rest"),
    "spearman": MetricFormat("Spearman"),
    "spearman_pooled": MetricFormat("Spearman, folds pooled"),
    "mean_absolute_error": MetricFormat("Mean absolute error", lower_is_better=True),
    "mean_signed_error": MetricFormat("Mean signed error"),
    "kappa": MetricFormat("Kappa"),
}

ABSTENTION_METRICS = ("unsure", "withheld", "missed", "accuracy_when_sure")
"""Metrics that only the model has. The report gives them in a sentence, not in a table."""

BASELINE_LABELS = {
    "commonest_class": "Commonest class",
    "phase": "Phase alone",
    "phase_and_duration": "Phase and duration",
    "median_rating": "Median rating",
    "stopwatch": "Stopwatch",
    "human_labels": "Forest on human labels",
}

STAGE_LABELS: dict[Stage, str] = {
    "phases": "Phases",
    "scores": "Technical score",
    "proficiency": "Proficiency",
    "rating": "Rating",
}

PRIMARY_METRICS: dict[Stage, tuple[str, str]] = {
    "phases": ("phases", "accuracy"),
    "scores": ("scores_on_true_boundaries", "auc"),
    "proficiency": ("proficiency_per_video", "auc"),
    "rating": ("rating", "mean_absolute_error"),
}
"""The prespecified field of `Results`, and metric, that decide each stage's finding."""

SIMULATED_NOTICE = (
    "Simulated study: these figures test the software, and say nothing about real surgery."
)

KEY_METRICS: dict[Stage, dict[str, str]] = {
    "phases": {"accuracy": "accuracy", "edit_score": "edit score"},
    "scores": {"auc": "AUC", "accuracy": "accuracy"},
    "proficiency": {"auc": "AUC", "accuracy": "videos right"},
    "rating": {"mean_absolute_error": "mean error", "spearman": "Spearman"},
}


def format_key_metrics(results: Results | None, stage: Stage) -> list[tuple[str, str]]:
    """Return the label and formatted value of each key metric, if `stage` was evaluated."""
    if (comparison := getattr(results, PRIMARY_METRICS[stage][0], None)) is None:
        return []
    pairs = []
    for name, label in KEY_METRICS[stage].items():
        estimate = comparison.model[name]
        as_count = stage == "proficiency" and estimate.total
        value = METRICS[name].format_value(estimate.value)
        pairs.append((label, f"{estimate.count} of {estimate.total}" if as_count else value))
    return pairs
