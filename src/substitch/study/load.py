"""Loading and validating a study. Nothing in its directory is modified."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import InputError, Problem, raise_problems
from substitch.core.progress import track_progress
from substitch.core.timeline import Timeline, fill_gaps
from substitch.formats.bounds import check_bounds, resolve_overlaps
from substitch.formats.label_set import Label, LabelSet
from substitch.formats.names import (
    IGNORED,
    anonymize_rater,
    format_count,
    format_list,
    quote_text,
)
from substitch.repository.labels import LabelVersion, select_training_version
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.study.checks import find_study_warnings
from substitch.study.config import CONFIG_FILE_NAME, read_config
from substitch.study.entries import compute_entry_digest, read_entries
from substitch.study.files import (
    find_entries,
    get_relative_path,
    resolve_study_directory,
)
from substitch.study.label_files import read_label_files
from substitch.study.label_selection import (
    get_rater_key,
    get_segments,
    group_imported_labels,
    list_independent_raters,
    list_independent_versions,
    select_rater,
)
from substitch.study.records import Recording, Study
from substitch.study.roster import RosterEntry
from substitch.study.tips import read_tips
from substitch.video.probe import VideoInfo, probe_video
from substitch.video.source import Video

logger = logging.getLogger(__name__)


def load_study(directory: str | Path, *, allow_empty: bool = False) -> Study:
    """Load and validate a study. With `allow_empty`, it may have no recordings or no roster.

    Raises:
        InputError: With every problem found. The warnings are then logged, so that one run
            reports everything.
    """
    study, problems = load_partial_study(directory, allow_empty=allow_empty)
    for warning in study.warnings if problems else ():
        logger.warning("%s", warning)
    raise_problems(problems)
    return study


def load_partial_study(directory: str | Path, *, allow_empty: bool) -> tuple[Study, list[Problem]]:
    """Return the valid part of a study, and its problems. It must not be trained on."""
    loader = _StudyLoader(resolve_study_directory(directory))
    return loader.load(allow_empty), loader.problems


class _StudyLoader:
    """The state of one load. Each step collects its problems and passes on what is valid."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.repository = Repository(directory)
        self.settings = read_config(
            next(iter(find_entries(directory, CONFIG_FILE_NAME)), directory / CONFIG_FILE_NAME)
        )
        self.problems = list(self.settings.problems)
        self.warnings: list[Problem] = []
        self._input_paths = [self.settings.file]
        self._labelled_digests = self.repository.labels.list_labelled_digests()
        self._imported_raters: set[str] = set()
        self._criterion_counts = Counter[str]()
        self._blind_selection_count = 0

    @contextmanager
    def _collect_problems(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.problems += error.problems

    def load(self, allow_empty: bool) -> Study:
        """Return the valid part of the study."""
        roster = read_entries(self.repository, self.settings, allow_empty=allow_empty)
        entries = roster.entries
        self.problems += roster.problems
        self.warnings += roster.warnings
        self._input_paths += roster.files
        infos = self._probe_videos(entries)
        crop = FULL_FRAME
        with self._collect_problems():
            sizes = {(info.width, info.height) for info in infos.values()}
            crop = self.settings.config.crop.compute_crop(sizes, self.settings.file)
        videos = {entry.name: infos.get(entry.name) for entry in entries}
        labels = read_label_files(
            self.directory, self.settings, videos, roster.withdrawn_names, roster.is_known
        )
        self.problems += labels.problems
        self.warnings += labels.warnings
        self._input_paths += labels.files
        tips = read_tips(self.repository, self.settings, roster)
        self.problems += tips.problems
        self.warnings += tips.warnings
        recordings = []
        for entry in entries:
            label_sets = labels.label_sets.get(entry.name, [])
            originals, corrections = group_imported_labels(label_sets, self.problems)
            for rater, label_set in (*originals.items(), *corrections.items()):
                self.warnings += label_set.warnings
                self._imported_raters.add(rater)
            if info := infos.get(entry.name):
                recordings.append(self._build_recording(entry, info, crop, originals, corrections))
        self._check_rater_selection()
        has_all_labels = not (labels.problems or self.settings.problems)
        self.warnings += find_study_warnings(
            recordings, infos, self.settings.vocabulary, with_labels=has_all_labels
        )
        return Study(
            directory=self.directory,
            recordings=tuple(recordings),
            vocabulary=self.settings.vocabulary,
            crop=crop,
            names=self.settings.names,
            advice=self.settings.advice,
            simulated=self.settings.config.simulated,
            warnings=tuple(dict.fromkeys(map(_redact_warning, self.warnings))),
            source_paths=(*self._input_paths, *(entry.path for entry in entries)),
            inputs={
                _redact_emails(get_relative_path(self.directory, path)): compute_file_digest(path)
                for path in self._input_paths
                if path.is_file() and not self.problems
            },
        )

    def _probe_videos(self, entries: list[RosterEntry]) -> dict[str, VideoInfo]:
        """Return the properties of each readable video by entry name, and report duplicates."""
        infos, entries_by_size = {}, defaultdict(list)
        for entry in track_progress(entries, "Checking videos"):
            try:
                infos[entry.name] = probe_video(entry.path)
                entries_by_size[entry.path.stat().st_size].append(entry)
            except InputError as error:
                message = f"{quote_text(entry.name)}: {error.problems[0].message}"
                self.problems.append(
                    entry.build_problem(message, error.problems[0].remedy, "video")
                )
        # Only files of equal size can be duplicates, so the others are not hashed.
        originals: dict[str | None, RosterEntry] = {}
        for entry in (*group for group in entries_by_size.values() if len(group) > 1):
            if (original := originals.setdefault(compute_entry_digest(entry), entry)) is not entry:
                other = quote_text(original.name) + (
                    f" ({original.row.location})" if original.row else ""
                )
                message = f"{quote_text(entry.name)} is a duplicate of {other}."
                self.problems.append(entry.build_problem(message, "List each video once.", "video"))
        return infos

    def _read_versions(self, entry: RosterEntry) -> tuple[Path, tuple[LabelVersion, ...]]:
        """Return the history file of a video's labels from the page, and its versions."""
        with self._collect_problems():
            if self._labelled_digests and (digest := compute_entry_digest(entry)):
                path = self.repository.labels.get_history_path(digest)
                if versions := self.repository.labels.read_versions(digest):
                    self._input_paths.append(path)
                return path, versions
        return entry.path, ()

    def _validate_version(
        self, version: LabelVersion, label_set: LabelSet, info: VideoInfo
    ) -> LabelSet:
        """Fill `label_set` from a version, under the study's current phases and name mappings."""
        label_set.rater = anonymize_rater(version.rater)
        for number, segment in enumerate(version.segments, 1):
            location = f"segment {number}"
            if (phase := self.settings.names.resolve_phase(segment.phase)) is None:
                message = f"{quote_text(segment.phase)} is not a known phase."
                remedy = "List it in phases, or map it under [phase_names], in study.toml."
                label_set.problems.append(Problem(message, remedy, label_set.file, location))
            elif phase != IGNORED:
                label_set.labels.append(Label(replace(segment, phase=phase), location))
        check_bounds(label_set, info.duration_s)
        label_set.problems += resolve_overlaps(label_set)
        return label_set

    def _build_recording(
        self,
        entry: RosterEntry,
        info: VideoInfo,
        crop: Crop,
        originals: dict[str, LabelSet],
        corrections: dict[str, LabelSet],
    ) -> Recording:
        def build_timeline(label_set: LabelSet) -> Timeline:
            return fill_gaps(get_segments(label_set), info.duration_s)

        imported: Timeline = ()
        training_rater = criterion = None
        if candidates := {k: build_timeline(v) for k, v in (corrections or originals).items()}:
            preferred, vocabulary = self.settings.config.raters, self.settings.vocabulary
            training_rater, criterion = select_rater(candidates, preferred, vocabulary)
            imported = candidates[training_rater]
        timeline = imported or fill_gaps((), info.duration_s)
        history_path, versions = self._read_versions(entry)
        if selected := select_training_version(versions, imported):
            label_set = self._validate_version(selected, LabelSet(history_path, entry.name), info)
            self.problems += label_set.problems
            timeline, training_rater, criterion = build_timeline(label_set), label_set.rater, None
            if selected.blind and not all(v.is_by_rater(selected.rater) for v in versions):
                self._blind_selection_count += 1
        if criterion:
            self._criterion_counts[criterion] += 1

        independent = {
            get_rater_key(name): (name, build_timeline(originals[name]))
            for name in list_independent_raters(list(originals))
        }
        for version in list_independent_versions(versions, has_imported_labels=bool(imported)):
            label_set = self._validate_version(version, LabelSet(history_path, entry.name), info)
            # A stored version cannot be edited, so one that no longer fits the phases is skipped.
            if not label_set.problems:
                name = label_set.rater
                independent[get_rater_key(name)] = (name, build_timeline(label_set))
        return Recording(
            name=entry.name,
            video=Video(entry.path, crop),
            surgeon=entry.surgeon,
            timeline=timeline,
            task=entry.task,
            level=entry.level,
            rating=entry.rating,
            date=entry.date,
            raters=dict(independent.values()),
            training_rater=training_rater,
            imported_timeline=imported,
        )

    def _check_rater_selection(self) -> None:
        raters = sorted(self._imported_raters)
        choices = format_list([quote_text(name) for name in raters], "or")
        for name in self.settings.config.raters:
            if raters and get_rater_key(name) not in map(get_rater_key, raters):
                message = f"No imported labels are by the rater {quote_text(name)}."
                self.warnings.append(
                    Problem(message, f"Use {choices}.", self.settings.file, "raters")
                )
        for criterion, count in self._criterion_counts.items():
            message = (
                f"There are several raters for {format_count(count, 'video')}. "
                f"For each, training uses {criterion}."
            )
            remedy = f"To choose, list {choices} under raters in study.toml, best first."
            self.warnings.append(Problem(message, remedy))
        if count := self._blind_selection_count:
            message = (
                f"There are several blind raters for {format_count(count, 'video')}. "
                "For each, training uses the first complete labels."
            )
            remedy = "To choose, restore a version on the Labelling page."
            self.warnings.append(Problem(message, remedy))


def _redact_emails(text: str) -> str:
    return re.sub(r"[^/\\\s]+@[^/\\\s]+\.[^/\\\s]+", lambda match: anonymize_rater(match[0]), text)


def _redact_warning(warning: Problem) -> Problem:
    """Replace any e-mail address in the warning's path, since warnings appear in reports."""
    file = _redact_emails(str(warning.file))
    return warning if file == str(warning.file) else replace(warning, file=file)
