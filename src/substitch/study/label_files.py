"""Reading a study's label files, and matching each label set to its recording."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from substitch.core.errors import InputError, Problem
from substitch.core.progress import track_progress
from substitch.core.timeline import BACKGROUND, format_timestamp
from substitch.formats.bounds import check_bounds
from substitch.formats.interpretation import interpret_annotations
from substitch.formats.label_set import LabelSet
from substitch.formats.labels_csv import SIGNATURE_REMEDY
from substitch.formats.names import IGNORED, normalize_name, quote_text
from substitch.formats.registry import (
    CompanionFileError,
    UnrecognizedFormatError,
    has_label_suffix,
    read_export,
)
from substitch.formats.sampling import join_sampled_labels
from substitch.formats.sessions import assign_session_raters
from substitch.formats.timebase import convert_to_seconds
from substitch.formats.video_names import VideoIndex, get_file_name, normalize_path
from substitch.repository.participants import WithdrawalList
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.study.config import ResolvedConfig
from substitch.study.files import find_entries, find_table, get_relative_path, iterate_files
from substitch.study.messages import quote_names
from substitch.study.roster import create_video_locator
from substitch.video.container import VIDEO_SUFFIXES
from substitch.video.probe import VideoInfo

_IGNORED_SUFFIXES = VIDEO_SUFFIXES | set(
    ".md .html .vtt .pfsx .bak .001 .002 .003 .wav .jpg .jpeg .png .db .ini".split()
)
"""File types that commonly accompany label files, and are skipped without a warning."""
_PREDICTION_TOLERANCE_S = 1.0


@dataclass
class StudyLabels:
    """A study's label sets by recording name, in seconds, and the files that they came from."""

    label_sets: dict[str, list[LabelSet]] = field(default_factory=lambda: defaultdict(list))
    files: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def read_label_files(
    directory: Path,
    settings: ResolvedConfig,
    videos: Mapping[str, VideoInfo | None],
    withdrawn: set[str],
    has_roster: bool,
) -> StudyLabels:
    """Read a study's labels.

    Args:
        directory: The study directory.
        settings: Its study.toml.
        videos: Each recording's metadata by name, or None if its video is unreadable.
        withdrawn: The names of withdrawn recordings, whose labels are skipped silently.
        has_roster: Whether the roster was read. If not, files are parsed but not matched to videos.
    """
    reader = _LabelReader(directory, settings, videos, withdrawn)
    for path in track_progress(list(dict.fromkeys(reader.iterate_paths())), "Reading labels"):
        reader.read_file(path, has_roster)
    reader.check_across_files()
    label_sets = [*sets for sets in reader.result.label_sets.values()]
    assign_session_raters(label_sets, settings.config.raters)
    return reader.result


@dataclass
class _LabelReader:
    """Accumulates `result` over the label files. The fields are those of `read_label_files`."""

    directory: Path
    settings: ResolvedConfig
    videos: Mapping[str, VideoInfo | None]
    withdrawn: set[str]

    def __post_init__(self) -> None:
        self.result = StudyLabels()
        self._skipped_names = (self.withdrawn - self.videos.keys()) | {IGNORED}
        self._video_index = VideoIndex([*self.videos, *self.withdrawn])
        self._aliases = {normalize_path(k): v for k, v in self.settings.config.video_names.items()}
        self._alias_index = VideoIndex(self._aliases)
        self._unmatched: list[Problem] = []
        self._tiers: set[str] = set()
        self._locate_video = create_video_locator(self.directory)

    @cached_property
    def _withdrawals(self) -> WithdrawalList:
        # A study with an unreadable list has no roster, so nothing is matched.
        return Repository(self.directory).participants.read_withdrawals()

    def iterate_paths(self) -> Iterator[Path]:
        """Yield the files under labels/, labels.csv, and those listed in study.toml."""
        roots = find_entries(self.directory, "labels")
        try:
            roots += filter(None, [find_table(self.directory, "labels")])
        except InputError as error:
            self.result.problems += error.problems
        roots += [self.directory / name.replace("\\", "/") for name in self.settings.config.labels]
        for root in roots:
            if not root.is_dir():
                yield root
                continue
            for path in iterate_files(root):
                if has_label_suffix(path):
                    yield path
                elif path.suffix.lower() not in _IGNORED_SUFFIXES:
                    message = "This file type is not a supported label format, and was not read."
                    self.result.warnings.append(Problem(message, file=path))

    def read_file(self, path: Path, has_roster: bool) -> None:
        """Add the label sets and problems of the file at `path` to `result`."""
        try:
            export = read_export(path, self._get_duration_s, self.settings.config.encoding)
        except CompanionFileError:
            return
        except InputError as error:
            is_note = isinstance(error, UnrecognizedFormatError) and path.suffix.lower() == ".txt"
            (self.result.warnings if is_note else self.result.problems).extend(error.problems)
            return
        self.result.files.append(path)
        self.result.problems += export.problems
        self.result.warnings += export.warnings
        by_file = defaultdict(list)
        for label_set in export.label_sets:
            self._tiers.update(value.tier for a in label_set.annotations for value in a.tier_values)
            if has_roster and (name := self._match_recording(label_set)):
                label_set.video = name
                by_file[label_set.file].append(label_set)
        for label_sets in by_file.values():
            interpret_annotations(label_sets, self.settings.names)
            for label_set in label_sets:
                self._add_label_set(label_set)
        # Label sets that were skipped keep their annotations, and are reported when matched.
        is_empty = not any(s.annotations or s.labels or s.problems for s in export.label_sets)
        if is_empty and not export.problems and path.stem.lower() != "labels":
            remedy = "Run `substitch labels` on it to see how it is read."
            self.result.warnings.append(
                Problem("No labels were read from this file.", remedy, path)
            )

    def _add_label_set(self, label_set: LabelSet) -> None:
        if info := self.videos[label_set.video]:
            fps = self.settings.get_frame_rate(get_relative_path(self.directory, label_set.file))
            convert_to_seconds(label_set, fps, info)
        if info or label_set.timebase.unit == "seconds":
            join_sampled_labels(label_set)
            check_bounds(label_set, info.duration_s if info else None)
            if info and not label_set.video_sha256:
                _check_prediction_duration(label_set, info.duration_s)
            self.result.label_sets[label_set.video] += [label_set] if label_set.labels else []
        self.result.problems += label_set.problems
        self.result.warnings += label_set.warnings
        label_set.annotations, label_set.warnings = [], []

    def _find_recordings(self, name: str, *, match_directories: bool) -> list[str]:
        """Return the recordings that match `name` after `[video_names]`, or `[IGNORED]`."""
        if len(aliases := self._alias_index.find_paths(name, match_directories=True)) != 1:
            return self._video_index.find_paths(name, match_directories=match_directories)
        name = normalize_path(self._aliases[aliases[0]])
        return (
            [IGNORED]
            if name.lower() == IGNORED
            else self._video_index.find_paths(name, match_directories=True)
        )

    def _find_by_digest(self, digest: str, namesakes: Sequence[str]) -> list[str]:
        """Return the recording with `digest`, if any. `namesakes` are hashed first."""
        for name in dict.fromkeys([*namesakes, *self.videos, *sorted(self.withdrawn)]):
            with suppress(OSError):
                path = self._locate_video(name)
                if path.is_file() and compute_file_digest(path) == digest:
                    return [name]
        return []

    def _get_duration_s(self, name: str) -> float | None:
        matches = self._find_recordings(name, match_directories=False)
        info = self.videos.get(matches[0]) if len(matches) == 1 else None
        return info.duration_s if info else None

    def _match_recording(self, label_set: LabelSet) -> str | None:
        """Return the name of the recording for `label_set`, or None if it is not to be used."""
        video, file = label_set.video, label_set.file
        # A prediction has a bare file name, which could be that of a video in any directory.
        is_prediction = label_set.is_correction or label_set.is_unsigned
        is_path = label_set.is_native_table and ("/" in video or not is_prediction)
        matches = namesakes = self._find_recordings(video, match_directories=is_path)
        if digest := label_set.video_sha256:
            if self._withdrawals.excludes(digest=digest):
                return None
            matches = self._find_by_digest(digest, namesakes)
        if (candidates := matches or namesakes) and set(candidates) <= self._skipped_names:
            return None
        name = quote_text(video if label_set.is_native_table else get_file_name(video))
        if label_set.is_unreviewed:
            message = f"The rows of {name} are a model's prediction, unchanged, and are left out."
            self.result.warnings.append(Problem(message, SIGNATURE_REMEDY, file))
            return None
        if len(matches) == 1:
            return matches[0]
        if not label_set.annotations:
            return None
        if digest and not matches:
            # An unreadable video is already reported, and cannot be compared.
            if all(self.videos.get(name, True) for name in namesakes):
                self.result.problems.append(
                    _build_digest_problem(label_set, [n for n in namesakes if n in self.videos])
                )
            return None
        add_alias = f"in study.toml, under [video_names], add a line {name} = "
        if matches:
            message = f"The labels of {name} could be for {quote_names(matches, 'or')}."
            remedy = f"Give its directory too or, {add_alias}{quote_text(matches[0])}"
        else:
            message = f"There are labels for {name}, which is not among the recordings."
            remedy = f'Add its row to recordings.csv or, {add_alias}"ITS PATH" or "{IGNORED}".'
        problems = self.result.problems if matches or label_set.is_native_table else self._unmatched
        problems.append(Problem(message, remedy, file, label_set.annotations[0].location))
        return None

    def check_across_files(self) -> None:
        """Report unmatched videos and unknown tiers, once every file has been read."""
        # An export often covers videos outside the study. That is only a warning, unless some
        # recording has no labels: then its name may have failed to match.
        all_labelled = all(self.result.label_sets.get(name) for name in self.videos)
        (self.result.warnings if all_labelled else self.result.problems).extend(self._unmatched)
        config, known_tiers = self.settings.config, set(map(normalize_name, self._tiers))
        for key, tiers in (("tiers", config.tiers), ("score_tiers", config.score_tiers)):
            missing = [tier for tier in tiers if normalize_name(tier) not in known_tiers]
            if known_tiers and missing:
                message = f"No label file has a tier named {quote_names(missing, 'or')}."
                remedy = f"Use {quote_names(sorted(self._tiers), 'or')}."
                self.result.problems.append(Problem(message, remedy, self.settings.file, key))


def _build_digest_problem(label_set: LabelSet, namesakes: Sequence[str]) -> Problem:
    """Return the problem of rows whose `video_sha256` is that of no recording."""
    message = f"There are labels for {label_set.quoted_video}, which is not among the recordings."
    remedy = "Add the video that was assessed to recordings.csv."
    if namesakes:
        message = (
            f"By their video_sha256, the rows of {label_set.quoted_video} are of a different video "
            f"than {quote_names(namesakes, 'or')}."
        )
        remedy += " If that is a converted copy of it, delete the video_sha256 column."
    return Problem(message, remedy, label_set.file, label_set.annotations[0].location)


def _check_prediction_duration(label_set: LabelSet, duration_s: float) -> None:
    """Report a prediction with no digest that is shorter than the video of its name."""
    if not (label_set.is_correction and label_set.labels) or label_set.labels[0].segment.start_s:
        return
    last = label_set.labels[-1].segment
    if duration_s - last.end_s > _PREDICTION_TOLERANCE_S:
        problem = Problem(
            f"The prediction ends at {format_timestamp(last.end_s)}, but {label_set.quoted_video} "
            f"lasts {format_timestamp(duration_s)}, so it seems to be of another video.",
            "Put the path of the video that was assessed in the video column.",
            label_set.file,
        )
        # A prediction covers its whole video, but a person may have deleted its last rows.
        if label_set.is_unmodified:
            label_set.problems.append(problem)
        elif last.phase == BACKGROUND:
            label_set.warnings.append(problem)
