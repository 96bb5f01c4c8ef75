"""Study-wide warnings, which do not stop training."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from substitch.core.errors import Problem
from substitch.core.timeline import (
    MARGIN_S,
    Level,
    Vocabulary,
    find_long_gaps,
    find_scorable_phases,
    format_timestamp,
)
from substitch.formats.names import format_count, format_list
from substitch.study.messages import quote_names
from substitch.study.records import Recording
from substitch.video.probe import VideoInfo

LEVELS: tuple[Level, ...] = ("proficient", "trainee")
MIN_SURGEONS_PER_LEVEL = 3
"""With fewer, holding one surgeon out leaves the level confounded with a surgeon's identity."""

_SCALE_TESTS = ((5, 25, 2.0), (35, 0, 1.5))
"""(a scale's maximum, a percentile of the ratings above it, its minimum ratio to those within it).

Item means end at 5 and GEARS totals start at 6, so the first test allows a few totals near 5. The
second separates GEARS or OSATS totals from percentages.
"""

_VIDEO_PROPERTIES: dict[str, Callable[[VideoInfo], str]] = {
    "resolution": lambda info: f"{info.width}x{info.height}",
    "frame rate": lambda info: f"{round(info.fps)} fps",
    "codec": lambda info: info.codec,
}


def find_study_warnings(
    recordings: Sequence[Recording],
    infos: Mapping[str, VideoInfo],
    vocabulary: Vocabulary,
    *,
    with_labels: bool,
) -> Iterator[Problem]:
    """Yield the warnings. Missing labels are reported only `with_labels`: if every file parsed."""
    if recordings:
        yield from _check_labels(recordings, vocabulary) if with_labels else ()
        yield from _check_gaps(recordings) if with_labels else ()
        yield from _check_scores(recordings)
        yield from _check_rating_scales(recordings)
        yield from _check_levels(recordings)
        yield from _find_confounders([(r.level, infos[r.name]) for r in recordings if r.level])


def count_surgeons_by_level(recordings: Sequence[Recording]) -> dict[Level, int]:
    """Return the number of distinct surgeons at each level."""
    return {level: len({r.surgeon for r in recordings if r.level == level}) for level in LEVELS}


def _check_labels(recordings: Sequence[Recording], vocabulary: Vocabulary) -> Iterator[Problem]:
    unlabelled = [recording.name for recording in recordings if not recording.is_labelled]
    remedy = "Put exports under labels/, or label the videos with `substitch serve`."
    if len(unlabelled) == len(recordings):
        yield Problem("No video has labels, so nothing can be trained yet.", remedy)
        return
    if unlabelled:
        videos = format_count(len(unlabelled), "video")
        yield Problem(f"There are no labels for {videos}: {quote_names(unlabelled)}.", remedy)
    counts = Counter(segment.phase for recording in recordings for segment in recording.timeline)
    if unused := quote_names((p for p in vocabulary.phases if p not in counts), "or"):
        message = f"No label has the phase {unused}, so a model cannot learn it."
        yield Problem(message, "Label it, or remove it from phases in study.toml.")
    if rare := quote_names((p for p in vocabulary.phases if counts[p] == 1), "or"):
        message = f"Only one label has the phase {rare}, too few for a model to learn it."
        yield Problem(message, "Label more examples, or map it to another phase in study.toml.")


def _check_gaps(recordings: Sequence[Recording]) -> Iterator[Problem]:
    for recording in recordings:
        gaps = [" to ".join(map(format_timestamp, g)) for g in find_long_gaps(recording.timeline)]
        if gaps:
            yield Problem(
                f"There is a long gap in the labels from {format_list(gaps, max_items=6)}. Apart "
                f"from {MARGIN_S:g} s at each end, it is unlabelled, and left out of training.",
                "Label its sub-stitches or, if it has none, label it as background.",
                recording.name,
            )


def _check_rating_scales(recordings: Sequence[Recording]) -> Iterator[Problem]:
    """Yield a warning if the ratings form two groups, either side of a scale's maximum."""
    ratings = {r.name: r.rating for r in recordings if r.rating is not None}
    for maximum, percentile, min_ratio in _SCALE_TESTS:
        low = {name: rating for name, rating in ratings.items() if rating <= maximum}
        high = {name: rating for name, rating in ratings.items() if rating > maximum}
        if not low or not high or max(high.values()) <= 2 * maximum:
            continue
        if np.percentile(list(high.values()), percentile) >= min_ratio * max(low.values()):
            minority = low if len(low) <= len(high) else high
            yield Problem(
                f"The ratings appear to be on two scales: {len(low)} of at most "
                f"{max(low.values()):g}, and {len(high)} from {min(high.values()):g} to "
                f"{max(high.values()):g}. A model would learn the scale instead of the skill.",
                f"Use one scale. Check the rating of {quote_names(minority)}.",
            )
            return


def _check_scores(recordings: Sequence[Recording]) -> Iterator[Problem]:
    actions = [s for recording in recordings for s in recording.timeline if s.is_action]
    scores = {segment.score for segment in actions if segment.is_scored}
    remedy = "An empty score is unknown, never ideal."
    if len(scores) < 2:
        if actions:
            cause = f"Every score is {scores.pop()}" if scores else "No sub-stitch has a score"
            yield Problem(f"{cause}, so a model will give no technical scores.")
        return
    scored_phases = {segment.phase for segment in actions if segment.is_scored}
    consequence = "so a model will not score that phase."
    if unscored_phases := sorted({segment.phase for segment in actions} - scored_phases):
        names = quote_names(unscored_phases, "or")
        yield Problem(f"No sub-stitch of {names} has a score, {consequence}", remedy)
    if constant_phases := sorted(scored_phases - find_scorable_phases(actions)):
        yield Problem(
            f"The scores of {quote_names(constant_phases, 'or')} do not vary, {consequence}",
            "A phase needs sub-stitches labelled ideal and others labelled non-ideal.",
        )
    for recording in recordings:
        unscored = (s for s in recording.timeline if s.phase in scored_phases and not s.is_scored)
        if times := [f"{s.phase} at {format_timestamp(s.start_s)}" for s in unscored]:
            message = f"There is no score for {format_list(times, max_items=6)}."
            yield Problem(message, remedy, recording.name)


def _check_levels(recordings: Sequence[Recording]) -> Iterator[Problem]:
    without_level = [recording.name for recording in recordings if not recording.level]
    remedy = "Fill in cases or level in recordings.csv."
    if len(without_level) == len(recordings):
        yield Problem("No recording has a level, so a model will not predict proficiency.", remedy)
        return
    if without_level:
        yield Problem(f"There is no level for {quote_names(without_level)}.", remedy)
    for level, surgeon_count in count_surgeons_by_level(recordings).items():
        if surgeon_count < MIN_SURGEONS_PER_LEVEL:
            yield Problem(
                f"The level {level} has too few surgeons ({surgeon_count}) to both train and "
                "test a proficiency model.",
                f"Record at least {MIN_SURGEONS_PER_LEVEL} at each level; more are more reliable.",
            )


def _find_confounders(videos: Sequence[tuple[Level, VideoInfo]]) -> Iterator[Problem]:
    """Yield a warning for each of `_VIDEO_PROPERTIES` that is associated with the level."""
    totals = Counter(level for level, _ in videos)
    if len(totals) < len(LEVELS):
        return
    for property_name, format_value in _VIDEO_PROPERTIES.items():
        counts_by_value: dict[str, Counter[Level]] = defaultdict(Counter)
        for level, info in videos:
            counts_by_value[format_value(info)][level] += 1
        imbalances = [
            f"{value} has {counts['proficient']} of the {totals['proficient']} proficient "
            f"recordings and {counts['trainee']} of the {totals['trainee']} trainee ones"
            for value, counts in counts_by_value.items()
            if (len(counts) == 1 and counts.total() >= 3)
            or np.ptp([counts[level] / totals[level] for level in LEVELS]) >= 0.5
        ]
        if imbalances:
            yield Problem(
                f"The {property_name} is confounded with the level: {'; '.join(imbalances[:3])}. "
                "A model could learn the recording format instead of the skill.",
                "Record both levels the same way, or convert every video to the poorest format.",
            )
