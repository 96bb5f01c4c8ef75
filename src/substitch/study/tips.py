"""A study's tip marks: reading and saving tips.csv, and the tracker weights that they give."""

import logging
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from substitch.core.crop import Crop
from substitch.core.errors import InputError, Problem, raise_problems
from substitch.core.tip_marks import TipMarks
from substitch.formats.documents import MAX_TEXT_BYTES, read_bytes
from substitch.formats.names import IGNORED, format_count, format_list, quote_text
from substitch.formats.tables import Row, Table, read_grids, split_text
from substitch.formats.text import TextDecoder
from substitch.formats.tips_csv import HEADER_LINE, TipRowParser, find_tip_tables, replace_rows
from substitch.formats.video_names import VideoIndex, normalize_path
from substitch.motion.adaptation import adapt_tracker
from substitch.repository.directory import DATA_DIRECTORY
from substitch.repository.repository import Repository
from substitch.storage.atomic import write_atomically
from substitch.study.config import CONFIG_FILE_NAME, ResolvedConfig, read_config
from substitch.study.entries import (
    StudyEntries,
    compute_entry_digest,
    load_participants,
    read_entries,
)
from substitch.study.files import find_entries, find_table
from substitch.study.records import Study
from substitch.video.probe import probe_video
from substitch.video.source import Video
lazy from substitch.motion import tracker

logger = logging.getLogger(__name__)

_DIGEST = re.compile(r"[0-9a-f]{64}")
_MAX_SIMILAR_PROBLEM_COUNT = 3


@dataclass
class StudyTips:
    """The valid marks of a study, by the video's path and then by time, and its problems."""

    marks: dict[Path, dict[float, TipMarks]] = field(default_factory=lambda: defaultdict(dict))
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def group_by_video(self, crop: Crop) -> dict[Video, list[TipMarks]]:
        """Return the marks as `adapt_tracker` takes them."""
        return {
            Video(path, crop): [frames[time_s] for time_s in sorted(frames)]
            for path, frames in self.marks.items()
        }


def load_tracker_weights(study: Study) -> tracker.TrackerWeights | None:
    """Return the tracker fine-tuned on the study's marks. Only the first call fine-tunes.

    Returns:
        None if there are too few marks, or if fine-tuning did not reduce the held-out error.

    Raises:
        InputError: If tips.csv is invalid.
    """
    tips = read_tips(Repository(study.directory))
    raise_problems(tips.problems)
    if not tips.marks:
        return None
    if (result := adapt_tracker(tips.group_by_video(study.crop))) is None:
        minimum = tracker.MIN_MARKED_FRAME_COUNT
        logger.info("tips.csv has under %d frames with a tip, so it is not used.", minimum)
        return None
    logger.info(
        "Using the %s tracker. Held-out error on %s, as a share of the frame's width: "
        "%.1f%% before fine-tuning, and %.1f%% after.",
        "fine-tuned" if result.is_improved else "built-in",
        format_count(result.mark_count, "marked tip"),
        100 * result.error_before,
        100 * result.error_after,
    )
    return result.weights if result.is_improved else None


def read_tips(
    repository: Repository,
    settings: ResolvedConfig | None = None,
    roster: StudyEntries | None = None,
) -> StudyTips:
    """Read and validate a study's marks. `settings` and `roster` are read unless given."""
    tips = StudyTips()
    try:
        if not (paths := _list_tables(repository)):
            return tips
        settings = settings or _read_settings(repository)
        matcher = _VideoMatcher(repository, settings, roster)
        decoder = TextDecoder(settings.config.encoding, tips.warnings)
        for table in (*_read_tables(path, decoder) for path in paths):
            for video_path, _, marks in _parse_rows(table, matcher):
                tips.marks[video_path][marks.time_s] = marks
            tips.problems += _limit_problems(table.problems)
    except InputError as error:
        tips.problems += error.problems
    return tips


def _read_settings(repository: Repository) -> ResolvedConfig:
    directory = repository.study_directory
    paths = find_entries(directory, CONFIG_FILE_NAME)
    return read_config(next(iter(paths), directory / CONFIG_FILE_NAME))


def _list_tables(repository: Repository) -> list[Path]:
    """Return the files of marks. A later file overrides the same frame in an earlier one."""
    own_table = find_table(repository.study_directory, "tips")
    return [*filter(None, [own_table]), *repository.tracker.list_mark_files()]


def _read_tables(path: Path, decoder: TextDecoder) -> list[Table]:
    if not read_bytes(path, MAX_TEXT_BYTES).strip():
        return []
    return find_tip_tables(read_grids(path, decoder), path)


class _VideoMatcher:
    """Resolves the video column to the path of a recording or an upload."""

    def __init__(
        self, repository: Repository, settings: ResolvedConfig, roster: StudyEntries | None = None
    ) -> None:
        self._roster = roster or read_entries(repository, settings, allow_empty=True)
        self._paths = {entry.name: entry.path for entry in self._roster.entries if entry.row}
        self._index = VideoIndex([*self._paths, *self._roster.withdrawn_names])
        self._aliases = {normalize_path(k): v for k, v in settings.config.video_names.items()}
        self._alias_index = VideoIndex(self._aliases)
        participants = load_participants(repository, settings)
        self._uploads = repository.uploads.read_uploads()[0]
        self._upload_paths = {
            upload.digest: upload.path
            for upload in self._uploads
            if not participants.excludes(surgeon=upload.surgeon, digest=upload.digest)
        }
        self.find_path = cache(self._find_path)

    def get_name(self, path: Path) -> str:
        """Return the value of the video column for the video at `path`."""
        names = (name for name, roster_path in self._paths.items() if roster_path == path)
        return next(names, f"{DATA_DIRECTORY}/uploads/{path.name}")

    def _find_path(self, text: str) -> Path | None:
        """Return None for a video whose rows are ignored. Raise `InputError` for an unknown one."""
        name = normalize_path(text)
        if aliases := self._alias_index.find_paths(name):
            name = normalize_path(self._aliases[aliases[0]])
        if name == IGNORED or not self._roster.is_known:
            return None
        if matches := self._index.find_paths(name, match_directories=True):
            if len(matches) == 1 or self._paths.keys().isdisjoint(matches):
                return self._paths.get(matches[0])
            names = format_list([quote_text(m) for m in matches if m in self._paths], "or")
            message = f"{quote_text(text)} matches several videos."
            raise InputError(message, f"Write its path as in recordings.csv: {names}.")
        if _DIGEST.fullmatch(stem := PurePosixPath(name).stem):
            return self._find_upload(stem)
        uploads = [u for u in self._uploads if VideoIndex([u.name]).find_paths(name)]
        if len(uploads) == 1:
            return self._find_upload(uploads[0].digest)
        if uploads:
            remedy = f"Write its path under {DATA_DIRECTORY}/uploads."
            raise InputError(f"{quote_text(text)} matches several uploads.", remedy)
        raise InputError(
            f"{quote_text(text)} is not a video of this study.",
            "Write its path or file name as in recordings.csv, or delete its rows.",
        )

    def _find_upload(self, digest: str) -> Path | None:
        """Return an upload's path, or that of its copy in the roster. None if it was removed."""
        entries = (e for e in self._roster.entries if e.row and compute_entry_digest(e) == digest)
        return next((entry.path for entry in entries), self._upload_paths.get(digest))


def _parse_rows(table: Table, matcher: _VideoMatcher) -> Iterator[tuple[Path, Row, TipMarks]]:
    """Yield each valid row with its video and marks, and add the others to `table.problems`."""
    parser, get_duration_s = TipRowParser(table), cache(_probe_duration_s)
    unknown_names: set[str] = set()
    first_rows: dict[tuple[Path, float], tuple[Row, TipMarks]] = {}
    for row in table.rows:
        if not (name := row.parse_cell("video", str, required=True)) or name in unknown_names:
            continue
        try:
            path = matcher.find_path(name)
        except InputError as error:
            unknown_names.add(name)
            table.problems += [
                row.build_problem(p.message, p.remedy, "video") for p in error.problems
            ]
            continue
        if path is None or (marks := parser.parse_row(row)) is None:
            continue
        if (duration_s := get_duration_s(path)) is None:
            continue
        first_row, first_marks = first_rows.setdefault((path, marks.time_s), (row, marks))
        if marks.time_s > duration_s:
            message = f"{marks.time_s:g} s is past the end of the video, at {duration_s:.1f} s."
            remedy = "Write the seconds since the first frame, not a frame number."
            table.problems.append(row.build_problem(message, remedy, "time_s"))
        elif marks != first_marks:
            message = f"This frame has different marks in {first_row.location}."
            table.problems.append(row.build_problem(message, "Keep one row for each frame."))
        else:
            yield path, row, marks


def _probe_duration_s(path: Path) -> float | None:
    """Return None for an unreadable video, which loading the study or assessing it reports."""
    with suppress(InputError):
        return probe_video(path).duration_s
    return None


def _limit_problems(problems: Collection[Problem]) -> Iterator[Problem]:
    """Yield the first problems of each kind, since a wrong unit would repeat in every cell."""
    totals, counts = Counter(problem.remedy for problem in problems), Counter[str]()
    for problem in problems:
        counts[problem.remedy] += 1
        omitted_count = totals[problem.remedy] - _MAX_SIMILAR_PROBLEM_COUNT
        if counts[problem.remedy] == _MAX_SIMILAR_PROBLEM_COUNT and omitted_count:
            yield replace(problem, message=f"{problem.message} {omitted_count} more are like it.")
        elif counts[problem.remedy] <= _MAX_SIMILAR_PROBLEM_COUNT:
            yield problem


def get_writable_table(repository: Repository) -> Path:
    """Return the study's tips.csv if the page can edit it losslessly, and else the fallback."""
    directory = repository.study_directory
    path = find_table(directory, "tips") or directory / "tips.csv"
    if not repository.is_read_only and _is_writable(path) and _read_editable_text(path):
        return path
    return repository.tracker.fallback_marks_path


def _is_writable(path: Path) -> bool:
    return all(
        os.access(target, os.W_OK) and target.stat().st_mode & 0o222  # root passes os.access
        for target in (path.parent, path)
        if target.exists()
    )


def _read_editable_text(path: Path) -> str | None:
    """Return the text of a UTF-8 table, with any byte order mark. None for any other file."""
    if not path.exists():
        return HEADER_LINE
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := read_bytes(path, MAX_TEXT_BYTES).decode()):
            return text if text.strip() else HEADER_LINE
    return None


def save_marks(
    repository: Repository, video_path: Path, time_s: float, marks: TipMarks | None
) -> None:
    """Add or replace the row of one frame, or delete it if `marks` is None.

    Raises:
        InputError: If the table has no valid header, or the row cannot be deleted.
    """
    matcher = _VideoMatcher(repository, _read_settings(repository))
    with repository.create_lock("tips"):
        target = get_writable_table(repository)
        # A row of this frame in a fallback table could override the new one, so it is deleted.
        fallbacks = filter(_is_writable, repository.tracker.list_mark_files())
        for path in dict.fromkeys([target, *fallbacks]):
            if (text := _read_editable_text(path)) is None:
                raise InputError("The file is not UTF-8 text.", 'Save it as "CSV UTF-8".', path)
            (table,) = find_tip_tables(split_text(text, path), path)
            rows = [
                row
                for row_path, row, row_marks in _parse_rows(table, matcher)
                if (row_path, row_marks.time_s) == (video_path, time_s)
            ]
            name, new_marks = matcher.get_name(video_path), marks if path == target else None
            if (edited := replace_rows(text, table, rows, name, new_marks)) != text:
                _replace_text(path.resolve(), edited)


def _replace_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
        with suppress(OSError):  # a new file, or a file system with no permissions
            shutil.copymode(path, temporary_path)


def find_tip_files(
    repository: Repository, video_names: Collection[str], digests: Collection[str]
) -> Iterator[Path]:
    """Yield the tables that mark any of a participant's videos, or that cannot be read to tell."""
    config = _read_settings(repository).config
    uploads = (
        upload for upload in repository.uploads.read_uploads()[0] if upload.digest in digests
    )
    names = [*video_names, *digests, *(upload.name for upload in uploads)]
    index = VideoIndex(names)
    aliases = (k for k, v in config.video_names.items() if index.find_paths(normalize_path(v)))
    index = VideoIndex([*names, *map(normalize_path, aliases)])
    try:
        paths = _list_tables(repository)
    except InputError:  # the study has several tables named tips
        paths = sorted(repository.study_directory.glob("tips.*", case_sensitive=False))
    for path in paths:
        with suppress(InputError):
            tables = _read_tables(path, TextDecoder(config.encoding))
            cells = {row["video"] for table in tables for row in table.rows}
            is_readable = not any(table.problems for table in tables)
            if is_readable and not any(index.find_paths(normalize_path(cell)) for cell in cells):
                continue
        yield path
