"""Validating and summarizing a study."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from substitch.core.crop import FULL_FRAME
from substitch.core.timeline import UNLABELLED
from substitch.formats.names import format_count, format_list
from substitch.study.checks import count_surgeons_by_level
from substitch.study.load import load_study
from substitch.study.records import Study

logger = logging.getLogger(__name__)


def check(study: str | Path) -> Study:
    """Run every check that training runs, log the warnings and return the study.

    Raises:
        InputError: With every problem found.
    """
    loaded = load_study(study)
    for warning in loaded.warnings:
        logger.warning("%s", warning)
    return loaded


def format_study_summary(study: Study) -> str:
    """Return a study's size and composition, as text for a terminal."""
    fields = "\n".join(f"{title:<11}{text}" for title, text in _iterate_fields(study) if text)
    warnings = format_count(len(study.warnings), "warning") if study.warnings else "no warnings"
    return f"{fields}\n\n{_format_phase_table(study)}\n\nThe study has no errors, and {warnings}."


def _format_counts(names: Iterable[str | None]) -> str:
    counts = Counter(filter(None, names)).most_common()
    return format_list([f"{name} ({count})" for name, count in counts], max_items=6)


def _iterate_fields(study: Study) -> Iterator[tuple[str, str]]:
    recordings = study.recordings
    segments = [segment for recording in recordings for segment in recording.timeline]
    minutes = sum(s.duration_s for s in segments) / 60
    labelled_minutes = sum(s.duration_s for s in segments if s.phase != UNLABELLED) / 60
    labelled = format_count(sum(recording.is_labelled for recording in recordings), "recording")
    yield "Study", f"{study.directory}{' (simulated)' if study.simulated else ''}"
    yield "Videos", f"{format_count(len(recordings), 'recording')}, {minutes:,.1f} minutes"
    yield "Labelled", f"{labelled}, {labelled_minutes:,.1f} minutes"
    surgeon_counts = count_surgeons_by_level(recordings)
    levels = [f"{count} {level}" for level, count in surgeon_counts.items() if count]
    surgeons = format_count(len({recording.surgeon for recording in recordings}), "surgeon")
    yield "People", f"{surgeons}: {format_list(levels) or 'no levels'}"
    yield "Tasks", _format_counts(recording.task for recording in recordings)
    if ratings := [r.rating for r in recordings if r.rating is not None]:
        yield "Ratings", f"{len(ratings)}, from {min(ratings):g} to {max(ratings):g}"
    infos = (recording.video.info for recording in recordings)
    yield "Formats", _format_counts(f"{i.width}x{i.height} at {i.fps:.0f} fps" for i in infos)
    raters = [name for recording in recordings for name in recording.raters]
    if len({*raters, *(r.training_rater for r in recordings)} - {None}) > 1:
        yield "Raters", _format_counts(raters)
        yield "Trains on", _format_counts(recording.training_rater for recording in recordings)
    if (crop := study.crop) != FULL_FRAME:
        across = f"{crop.left:.0%} to {crop.right:.0%}"
        yield "Crop", f"keeps {across} across, and {crop.top:.0%} to {crop.bottom:.0%} down"


def _format_phase_table(study: Study) -> str:
    segments = [segment for recording in study.recordings for segment in recording.timeline]
    rows = [("Phase", "Labels", "Minutes", "Ideal", "Non-ideal", "Unscored")]
    for phase in study.vocabulary.phases:
        phase_segments = [segment for segment in segments if segment.phase == phase]
        scores = Counter(segment.score for segment in phase_segments)
        minutes = f"{sum(segment.duration_s for segment in phase_segments) / 60:.1f}"
        ideal, non_ideal, unscored = (str(scores[s]) for s in ("ideal", "non-ideal", None))
        rows.append((phase, str(len(phase_segments)), minutes, ideal, non_ideal, unscored))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{row[0]:<{width}}" + "".join(f"{c:>11}" for c in row[1:]) for row in rows)
