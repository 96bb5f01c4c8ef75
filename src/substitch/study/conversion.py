"""Conversion of a single export to the rows of labels.csv, outside any study."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from substitch.core.errors import InputError, Problem, raise_problems
from substitch.core.timeline import Score
from substitch.formats.bounds import check_bounds, resolve_overlaps
from substitch.formats.interpretation import interpret_annotations
from substitch.formats.label_set import LabelSet
from substitch.formats.names import NameMapping, normalize_name, quote_text
from substitch.formats.registry import read_export
from substitch.formats.sampling import join_sampled_labels
from substitch.formats.sessions import assign_session_raters
from substitch.formats.timebase import NATIVE_RATE, convert_to_seconds
from substitch.formats.video_names import VideoIndex, get_file_name
from substitch.storage.digest import compute_file_digest
from substitch.study.messages import quote_names
from substitch.video.probe import probe_video

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelRow:
    """One row of labels.csv. `tier` is the export's tier or question that held the phase."""

    video: str
    start_s: float
    end_s: float
    phase: str
    score: Score | None
    rater: str
    tier: str
    video_sha256: str = ""


def convert_export(
    file: Path, video: Path | None, fps: float | None, tier: str | None, encoding: str | None = None
) -> list[LabelRow]:
    """Return the labels in `file`, log its warnings, and raise `InputError` for its errors."""
    info = probe_video(video) if video else None
    duration_s = info.duration_s if info else None
    index = VideoIndex([video.as_posix()] if video else [])
    export = read_export(
        file, lambda name: duration_s if index.find_paths(name) else None, encoding
    )
    label_sets = _select_video(export.label_sets, video, file) if video else export.label_sets
    tiers = dict.fromkeys(v.tier for s in label_sets for a in s.annotations for v in a.tier_values)
    if tier and normalize_name(tier) not in map(normalize_name, tiers):
        remedy = f"Use {quote_names(tiers, 'or')}." if tiers else ""
        raise InputError(f"There is no tier named {quote_text(tier)}.", remedy, file)
    by_file = defaultdict(list)
    for label_set in label_sets:
        by_file[label_set.file].append(label_set)
    for group in by_file.values():
        interpret_annotations(group, NameMapping(tiers=(tier,) if tier else ()))
    assign_session_raters(label_sets)
    for label_set in label_sets:
        # `video` settles whether a rate in the export is nominal, but never supplies a missing one.
        is_native = info and label_set.timebase.fps
        convert_to_seconds(label_set, fps or (NATIVE_RATE if is_native else None), info)
        join_sampled_labels(label_set)
        check_bounds(label_set, duration_s)
        # Overlaps are errors in a study. Here they are output, so that the user can correct them.
        overlaps = resolve_overlaps(label_set)
        label_set.warnings += overlaps
        if label_set.is_unreviewed:
            message = "These rows are a model's prediction, which nobody has corrected or signed."
            label_set.warnings.append(Problem(message, file=label_set.file))
    warnings = [*export.warnings, *(warning for s in label_sets for warning in s.warnings)]
    if any(s.has_skipped_events for s in label_sets) and not any(
        s.labels or s.problems for s in label_sets
    ):
        raise_problems(warnings)
    for warning in dict.fromkeys(warnings):
        logger.warning("%s", warning)
    raise_problems([*export.problems, *(problem for s in label_sets for problem in s.problems)])
    return list(_build_rows(label_sets))


def _select_video(label_sets: list[LabelSet], video: Path, file: Path) -> list[LabelSet]:
    """Return the `label_sets` of `video`. An export of a single video matches under any name."""
    if digests := {label_set.video_sha256 for label_set in label_sets} - {""}:
        if (digest := compute_file_digest(video)) in digests:
            return [replace(s, video=video.name) for s in label_sets if s.video_sha256 == digest]
        if not (
            label_sets := [label_set for label_set in label_sets if not label_set.video_sha256]
        ):
            message = f"By its video_sha256, this file is of a different video than {video.name}."
            raise InputError(message, "Give the video that was assessed.", file)
    names = list(dict.fromkeys(label_set.video for label_set in label_sets))
    matches = VideoIndex(names).find_paths(video.absolute().as_posix())
    if not matches and len(names) == 1:
        matches, name = names, quote_text(names[0])
        logger.warning("The export names %s, and is taken to be of %s.", name, video.name)
    if names and len(matches) != 1:
        count, choices = len(matches) or "no", quote_names(map(get_file_name, matches or names))
        message = f"The export has {count} videos named {video.name}. It has {choices}."
        raise InputError(message, "Give the video under the name that it was labelled by.", file)
    selected = [label_set for label_set in label_sets if label_set.video in matches]
    for label_set in selected:
        label_set.video = label_set.video if label_set.is_native_table else video.name
    return selected


def _build_rows(label_sets: Sequence[LabelSet]) -> Iterator[LabelRow]:
    name_counts = Counter(map(get_file_name, {label_set.video for label_set in label_sets}))
    for label_set in label_sets:
        # An export's directories are another computer's, so they are kept only to disambiguate.
        name = get_file_name(label_set.video)
        name = label_set.video if label_set.is_native_table or name_counts[name] > 1 else name
        for label in label_set.labels:
            s = label.segment
            yield LabelRow(
                name,
                s.start_s,
                s.end_s,
                s.phase,
                s.score,
                label_set.rater,
                label.tier,
                label_set.video_sha256,
            )
