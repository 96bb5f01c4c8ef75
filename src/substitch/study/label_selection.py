"""Grouping a video's label sets by rater, and selecting those for training and for agreement.

One rater's timeline is used whole, because a per-frame majority vote would fragment sub-stitches.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from substitch.core.errors import Problem
from substitch.core.identity import normalize_person_name
from substitch.core.timeline import (
    IGNORE_INDEX,
    Timeline,
    Vocabulary,
    compute_phase_targets,
    compute_sample_times,
)
from substitch.formats.bounds import resolve_overlaps
from substitch.formats.label_set import LabelSet
from substitch.formats.names import anonymize_rater, quote_text
from substitch.formats.video_names import get_file_name
from substitch.repository.labels import LabelVersion, count_substitches
from substitch.storage.digest import compute_cache_key

SELECTION_RULE = (
    "The training labels are a correction if there is one, then those of the first rater listed "
    "in study.toml, then Encord's consensus or main branch, and otherwise those of the rater who "
    "agrees most with the rest. Ties, as between two raters, go to whoever labelled more of the "
    "video, then scored more sub-stitches, and then by a checksum of the labels. A blind pass in "
    "the web page trains only a video with no other labels, and then the first complete one does."
)
_RANK_CRITERIA = (
    "the rater who agrees most with the rest",
    "the rater who labelled more of the video, since agreement is tied",
    "the rater who scored more sub-stitches, since agreement and coverage are tied",
    "a rater picked by a checksum of the labels, since agreement, coverage and scores are tied",
)
"""A description of each element of the rank key in `_rank_raters`."""
UNNAMED = "unnamed"
_REVIEWED_BRANCHES = ("consensus", "main")
_AGREEMENT_FPS = 10


class RaterSelection(NamedTuple):
    """The rater whose labels train. `criterion` describes the rule, unless a person chose."""

    rater: str
    criterion: str | None = None


def get_segments(label_set: LabelSet) -> Timeline:
    """Return the segments of `label_set`, without their file locations."""
    return tuple(label.segment for label in label_set.labels)


def group_imported_labels(
    label_sets: list[LabelSet], problems: list[Problem]
) -> tuple[dict[str, LabelSet], dict[str, LabelSet]]:
    """Return a video's original labels and its corrected predictions, each by rater.

    One rater may have both. An unsigned prediction counts only if there are no other labels.
    """
    signed = [label_set for label_set in label_sets if not label_set.is_unsigned]
    originals = [label_set for label_set in signed if not label_set.is_correction]
    corrections = [label_set for label_set in signed if label_set.is_correction]
    return (
        _group_by_rater(originals, problems),
        _group_by_rater(corrections if signed else label_sets, problems),
    )


def _group_by_rater(label_sets: list[LabelSet], problems: list[Problem]) -> dict[str, LabelSet]:
    """Return one label set for each rater of a video. Conflicts are appended to `problems`."""
    groups = defaultdict(list)
    for label_set in label_sets:
        problems += resolve_overlaps(label_set)
        groups[normalize_person_name(label_set.rater or UNNAMED)].append(label_set)
    raters: dict[str, LabelSet] = {}
    for group in groups.values():
        name = group[0].rater or UNNAMED
        # Drop duplicates, such as an archive and its unpacked copy.
        distinct = list({get_segments(item): item for item in reversed(group)}.values())[::-1]
        directories = [anonymize_rater(_get_directory(label_set).name) for label_set in distinct]
        if _is_disjoint(distinct):
            raters[name] = _merge_label_sets(distinct)
        elif len(set(directories)) == len(distinct) and all(map(_is_in_rater_directory, distinct)):
            names = (prefix if name == UNNAMED else f"{prefix}/{name}" for prefix in directories)
            raters |= dict(zip(names, distinct, strict=True))
        else:
            problems.append(_build_conflict_problem(distinct[0], distinct[1]))
            raters[name] = distinct[0]
    if len(raters) > 1 and _is_disjoint(list(raters.values())):
        names = (name for name in raters if name != UNNAMED)
        return {" + ".join(names): _merge_label_sets(list(raters.values()))}
    return raters


def _is_in_rater_directory(label_set: LabelSet) -> bool:
    """Return whether the file is in a subdirectory of labels/. An archive does not count."""
    under_labels = any(parent.name.lower() == "labels" for parent in label_set.file.parents[1:])
    return under_labels and _get_directory(label_set).name.lower() != "labels"


def _get_directory(label_set: LabelSet) -> Path:
    return next(directory for directory in label_set.file.parents if directory.is_dir())


def _is_disjoint(label_sets: Sequence[LabelSet]) -> bool:
    """Return whether `label_sets` cover disjoint intervals, as when raters divide a video."""
    if len(label_sets) > 1 and any(label_set.is_correction for label_set in label_sets):
        return False
    return not any(_has_overlap(first, second) for first, second in combinations(label_sets, 2))


def _has_overlap(first: LabelSet, second: LabelSet) -> bool:
    starts_s, ends_s = np.array([(s.start_s, s.end_s) for s in get_segments(second)]).T
    next_indices = np.searchsorted(ends_s, [s.start_s + 1e-3 for s in get_segments(first)])
    next_starts_s = np.append(starts_s, np.inf)[next_indices]
    return bool((next_starts_s < [s.end_s - 1e-3 for s in get_segments(first)]).any())


def _merge_label_sets(label_sets: Sequence[LabelSet]) -> LabelSet:
    labels = [label for label_set in label_sets for label in label_set.labels]
    return replace(label_sets[0], labels=sorted(labels, key=lambda label: label.segment.start_s))


def _build_conflict_problem(first: LabelSet, second: LabelSet) -> Problem:
    name = quote_text(get_file_name(first.video))
    location = "in this file" if first.file == second.file else f"here and in {first.file.name}"
    message = f"{name} has two different sets of labels {location}, not by different raters."
    remedy = "Keep the current one or, for two raters, give each a directory under labels/."
    return Problem(message, remedy, second.file)


def get_rater_key(name: str) -> str:
    """Return a rater's identity, which is the same for an e-mail address and its pseudonym."""
    return normalize_person_name(anonymize_rater(name))


def select_rater(
    timelines: Mapping[str, Timeline], preferred: Sequence[str], vocabulary: Vocabulary
) -> RaterSelection:
    """Select the first of `preferred` or of Encord's reviewed branches, or else rank the raters."""
    names = {get_rater_key(name): name for name in timelines}
    for key in map(get_rater_key, (*preferred, *_REVIEWED_BRANCHES)):
        if key in names:
            return RaterSelection(names[key])
    if len(set(timelines.values())) == 1:
        return RaterSelection(next(iter(timelines)))
    return _rank_raters(timelines, vocabulary)


def _rank_raters(timelines: Mapping[str, Timeline], vocabulary: Vocabulary) -> RaterSelection:
    """Return the best rater by `_RANK_CRITERIA`, which depend on the labels and never on names."""
    times_s = compute_sample_times(max(t[-1].end_s for t in timelines.values()), _AGREEMENT_FPS)
    targets = np.array([compute_phase_targets(t, vocabulary, times_s) for t in timelines.values()])
    rank_keys = {}
    for (name, timeline), own_targets in zip(timelines.items(), targets, strict=True):
        labelled = own_targets != IGNORE_INDEX
        rank_keys[name] = (
            int(((targets == own_targets) & labelled).sum() - labelled.sum()),
            int(labelled.sum()),
            sum(segment.is_scored for segment in timeline),
            compute_cache_key(timeline),
        )
    best_name = max(rank_keys, key=rank_keys.__getitem__)
    best_key, runner_up_key, *_ = sorted(set(rank_keys.values()), reverse=True)
    comparisons = zip(_RANK_CRITERIA, best_key, runner_up_key, strict=True)
    return RaterSelection(best_name, next(text for text, a, b in comparisons if a != b))


def list_independent_raters(raters: Sequence[str]) -> list[str]:
    """Return the imported `raters` without Encord's branches that are derived from the others.

    `main` is also the default branch of a project with no consensus stage, so it counts as a
    rater unless at least two others exist.
    """
    keys = {name: get_rater_key(name) for name in raters}
    annotator_count = sum(key not in _REVIEWED_BRANCHES for key in keys.values())
    derived_keys = _REVIEWED_BRANCHES[:annotator_count]
    return [name for name, key in keys.items() if key not in derived_keys]


def list_independent_versions(
    versions: Sequence[LabelVersion], *, has_imported_labels: bool
) -> list[LabelVersion]:
    """Return at most one version for each rater, made without seeing other labels of the video.

    It is their blind set as it was before any unblinded version of theirs, or else the unblinded
    labels of a video that had none.
    """
    independent: dict[str, LabelVersion] = {}
    unblinded_keys: set[str] = set()
    seen_keys: set[str] = set()
    for version in (v for v in versions if count_substitches(v.segments)):
        key = get_rater_key(version.rater)
        previous = independent.get(key)
        if version.blind:
            is_independent = not (previous and previous.blind and key in unblinded_keys)
        else:
            saw_others = has_imported_labels or bool(seen_keys - {key})
            is_independent = not (saw_others or (previous and previous.blind))
            unblinded_keys.add(key)
        if is_independent and not version.from_prediction:
            independent[key] = version
        seen_keys.add(key)
    return list(independent.values())
