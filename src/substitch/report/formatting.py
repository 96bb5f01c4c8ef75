"""Display formats of numbers and names. Every function here is registered as a Jinja filter."""

from collections import defaultdict

from substitch.core.assessment import ModelCard, ReferenceRange, TrainingSetSize, ValidationMetrics

_SUFFIXES = {"s": "\N{NO-BREAK SPACE}s", "share": "%", "widths": "\N{NO-BREAK SPACE}widths"}
_STAGE_NAMES = {
    "phase": "the phases",
    "score": "the scores",
    "level": "the verdict",
    "rating": "the rating",
}


def format_value(value: float, unit: str = "") -> str:
    """Return `value` in a unit of `FeatureContribution`: 4.2 s, 75%, 0.61 widths or 3.5."""
    return _format_number(value, unit) + _SUFFIXES.get(unit, "")


def format_range(bounds: ReferenceRange, unit: str = "") -> str:
    """Return `bounds` with its unit, or a single value if both ends round to the same text."""
    low, high = _format_number(bounds.low, unit), _format_number(bounds.high, unit)
    separator = " to " if bounds.low < 0 else "\N{EN DASH}"
    return ("" if low == high else low + separator) + format_value(bounds.high, unit)


def _format_number(value: float, unit: str) -> str:
    if value < 0:
        magnitude = _format_number(-value, unit)
        return f"\N{MINUS SIGN}{magnitude}" if float(magnitude) else magnitude
    if unit == "share":
        return f"{100 * value:.0f}"
    if value >= 100 or unit == "count" or (not unit and float(value).is_integer()):
        return f"{value:.0f}"
    return f"{value:.2f}" if unit != "s" and value < 1 else f"{value:.1f}"


def format_probability(probability: float) -> str:
    """Return `probability` as a percentage, never rounded to 0% or 100%."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def format_duration(duration_s: float) -> str:
    """Return `duration_s` in whole seconds: 42 s, or 3 min 8 s."""
    minutes, seconds = divmod(round(duration_s), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def pluralize_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with its noun: 1 stitch, 4 stitches."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"


def format_verdict_counts(figures: ValidationMetrics, noun: str = "recording") -> str:
    """Return each outcome's count: "right for 6, wrong for 1 and unsure for 11 of 18 videos"."""
    total = pluralize_count(figures.verdicts_total or 0, noun)
    if (right := figures.verdicts_right_when_sure) is None:
        return (
            f"right for {figures.verdicts_right} of {total}, counting any unsure or withheld "
            "verdict as its more probable level"
        )
    unsure, withheld = figures.verdicts_unsure or 0, figures.verdicts_withheld or 0
    wrong = (figures.verdicts_total or 0) - right - unsure - withheld
    counts = {"right": right, "wrong": wrong, "unsure": unsure}
    counts |= {"withheld": withheld} if withheld else {}
    *others, last = (f"{outcome} for {count}" for outcome, count in counts.items())
    return f"{', '.join(others)} and {last} of {total}"


def format_training_sets(card: ModelCard) -> str:
    """Return the clause that follows "It was trained on", by stage where the stages differ."""
    noun = "simulated recording" if card.simulated else "recording"

    def format_size(size: ModelCard | TrainingSetSize) -> str:
        surgeons = pluralize_count(size.n_surgeons, "surgeon")
        return f"{pluralize_count(size.n_recordings, noun)} by {surgeons}"

    if not card.training_sets:  # models of formats 1 and 2 count the whole study
        return f"a study of {format_size(card)}"
    names_by_size = defaultdict(list)
    for stage, size in card.training_sets.items():
        names_by_size[format_size(size)].append(_STAGE_NAMES[stage])
    if list(names_by_size) == [format_size(card)]:
        return format_size(card)
    return "; ".join(f"{size} for {' and '.join(names)}" for size, names in names_by_size.items())


def capitalize_first(name: str) -> str:
    """Return `name` with its first letter in upper case and the rest unchanged."""
    return name[:1].upper() + name[1:]
