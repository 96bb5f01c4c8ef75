"""Proposed recordings.csv and study.toml for a scanned directory. Ambiguous cells stay blank."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence

from substitch.core.errors import Problem
from substitch.core.identity import normalize_person_name, tokenize_name
from substitch.core.timeline import DEFAULT_PHASES
from substitch.formats.cells import is_blank
from substitch.formats.csv_writer import format_csv
from substitch.formats.interpretation import interpret_annotations
from substitch.formats.label_set import LabelSet
from substitch.formats.names import (
    NameMapping,
    collapse_spaces,
    format_count,
    format_list,
    format_toml_string,
    quote_text,
)
from substitch.formats.tables import Row, Table
from substitch.formats.video_names import VideoIndex, get_file_name
from substitch.study.config import FORMAT_VERSION
from substitch.study.discovery import DirectoryContents
from substitch.study.files import get_relative_path
from substitch.study.messages import quote_names
from substitch.study.path_hints import SurgeonMatcher, find_path_dates
from substitch.study.roster import COLUMNS, create_cell_parsers

_TASKS = ("backhand", "railroad")
_VALUE_COLUMNS = list(COLUMNS)[1:]
type _Values = dict[str, object]
type _ParsedRow = tuple[Row, _Values]


def propose_recordings(contents: DirectoryContents) -> str:
    """Return recordings.csv with a row for each video. Mismatches go to `contents.notes`."""
    notes = contents.notes
    roster_rows = [parsed for table in contents.roster for parsed in _parse_rows(table)]
    notes += [problem for table in contents.roster for problem in table.problems]
    video_index, rows_by_video = VideoIndex(contents.videos), defaultdict(list)
    rows_by_surgeon = defaultdict(list)
    spellings: dict[str, str] = {}
    for row, values in roster_rows:
        if name := str(values.get("surgeon", "")):
            values["surgeon"] = name = spellings.setdefault(normalize_person_name(name), name)
        if not row["video"]:
            rows_by_surgeon[name].append((row, values))
        elif len(videos := video_index.find_paths(row["video"].replace("\\", "/"))) == 1:
            rows_by_video[videos[0]].append((row, values))
        elif videos:
            message = f"{quote_text(row['video'])} could be {quote_names(videos, 'or')}."
            notes.append(row.build_problem(message, ""))
    output_rows, matched_ids = [], set()
    matcher = SurgeonMatcher(rows_by_surgeon)
    for video, dates in find_path_dates(contents.videos).items():
        surgeon_rows = [*rows_by_surgeon[name] for name in matcher.find_names(video)]
        matches = rows_by_video.get(video) or _select_rows(video, dates, surgeon_rows)
        matched_ids |= {id(row) for row, _ in matches}
        merged = _merge_rows(video, matches, notes)
        if len(dates) == 1 and "date" not in merged:
            (merged["date"],) = dates
        elif dates and dates != {merged.get("date")}:
            choices = quote_names(sorted(map(str, dates | {merged.get("date")} - {None})), "or")
            message = f"The date of {quote_text(video)} could be {choices}."
            notes.append(Problem(message, "Check it in recordings.csv."))
        output_rows.append([video, *map(merged.get, _VALUE_COLUMNS)])
    if unmatched := [str(video) for video, surgeon, *_ in output_rows if not surgeon]:
        message = f"No surgeon was found for {_format_videos(unmatched)}."
        notes.append(Problem(message, "Fill in the surgeon column of recordings.csv."))
    for row, _ in roster_rows:
        if id(row) not in matched_ids:
            message = f"No unique video was found for {quote_text(row['video'] or row['surgeon'])}."
            notes.append(row.build_problem(message, ""))
    return format_csv(list(COLUMNS), output_rows)


def _format_videos(videos: Sequence[str]) -> str:
    return f"{format_count(len(videos), 'video')}: {quote_names(videos, max_items=40)}"


def _parse_rows(table: Table) -> Iterator[_ParsedRow]:
    """Yield each row with its non-blank values. An invalid cell is reported and kept as text."""
    parsers = {"surgeon": collapse_spaces} | create_cell_parsers(table, {})
    for row in table.rows:
        values = {column: row.parse_cell(column, parse) for column, parse in parsers.items()}
        yield (
            row,
            {c: row[c] if v is None else v for c, v in values.items() if not is_blank(row[c])},
        )


def _select_rows(video: str, dates: set[datetime.date], rows: list[_ParsedRow]) -> list[_ParsedRow]:
    """Narrow one surgeon's `rows` to those with the task and the `dates` in the path `video`."""
    if len({values["surgeon"] for _, values in rows}) == 1:
        rows = [row for row in rows if _has_task_name(video, str(row[1].get("task", "")))] or rows
        rows = [row for row in rows if row[1].get("date") in dates] or rows
    return rows


def _has_task_name(video: str, task: str) -> bool:
    return bool(task) and "".join(tokenize_name(task)) in "".join(tokenize_name(video))


def _merge_rows(video: str, rows: Sequence[_ParsedRow], notes: list[Problem]) -> _Values:
    """Return the values on which the `rows` for `video` agree. Conflicts go to `notes`."""
    tasks = [task for task in _TASKS if _has_task_name(video, task)]
    merged: _Values = {"task": tasks[0]} if len(tasks) == 1 else {}
    for column in _VALUE_COLUMNS:
        distinct = list(dict.fromkeys(values[column] for _, values in rows if column in values))
        if len(distinct) == 1:
            merged[column] = distinct[0]
        elif distinct:
            choices = quote_names(map(str, distinct), "or")
            message = f"The {column} of {quote_text(video)} could be {choices}."
            notes.append(Problem(message, "Fill it in, in recordings.csv."))
            if column == "surgeon":  # the first column, so no roster value has been merged
                break
    return merged


def propose_config(contents: DirectoryContents) -> str:
    """Return study.toml, with a commented-out line for each value that the user must supply."""
    exports = {get_relative_path(contents.directory, p): s for p, s in contents.exports.items()}
    for label_sets in exports.values():
        interpret_annotations(label_sets, NameMapping())
    label_sets = [label_set for sets in exports.values() for label_set in sets if label_set.labels]
    contents.notes += _find_unmatched_labels(contents.videos, label_sets)
    default_paths = ("labels/", "labels.csv", "labels.xlsx")
    extra_paths = [
        format_toml_string(p) for p in exports if not p.lower().startswith(default_paths)
    ]
    segments = [label.segment for label_set in label_sets for label in label_set.labels]
    phases = dict.fromkeys(segment.phase for segment in segments if segment.is_action)
    if unknown_phases := [phase for phase in phases if phase not in DEFAULT_PHASES]:
        message = f"These labels are not the four phases: {quote_names(unknown_phases)}."
        remedy = "In study.toml, map each one, or list them as phases."
        contents.notes.append(Problem(message, remedy))
    if without_fps := [path for path, sets in exports.items() if any(map(_is_fps_missing, sets))]:
        message = f"The frame rate of the labels is not in {format_list(without_fps)}."
        remedy = "State it in study.toml if `substitch check` asks."
        contents.notes.append(Problem(message, remedy))
    phase_keys = map(format_toml_string, unknown_phases[:100] or ["Insertion"])
    return _CONFIG_TEMPLATE.format(
        version=FORMAT_VERSION,
        encoding=f"encoding = {format_toml_string(contents.encoding)}"
        if contents.encoding
        else '# encoding = "windows-1250"',
        phases=", ".join(map(format_toml_string, DEFAULT_PHASES)),
        labels="".join(f"\n    {path}," for path in extra_paths) + "\n" * bool(extra_paths),
        names="\n".join(f'# {key} = "?"' for key in phase_keys),
        rates="\n".join(f"# {format_toml_string(p)} = ?" for p in without_fps or ["export.json"]),
    )


def _is_fps_missing(label_set: LabelSet) -> bool:
    timebase = label_set.timebase
    return bool(label_set.labels) and timebase.unit != "seconds" and not timebase.fps


def _find_unmatched_labels(videos: list[str], label_sets: Sequence[LabelSet]) -> Iterator[Problem]:
    """Yield a problem for each label set with no unique video, and one for unlabelled `videos`."""
    index, labelled = VideoIndex(videos), set()
    for label_set in label_sets:
        matches = index.find_paths(label_set.video, match_directories=label_set.is_native_table)
        if len(matches) == 1:
            labelled.add(matches[0])
            continue
        outcome = f"could be for {quote_names(matches, 'or')}" if matches else "match no video"
        message = f"The labels of {quote_text(get_file_name(label_set.video))} {outcome}."
        yield Problem(message, "Pair them under [video_names] in study.toml.", label_set.file)
    if unlabelled := [video for video in videos if video not in labelled]:
        yield Problem(f"No labels were found for {_format_videos(unlabelled)}.")


_CONFIG_TEMPLATE = """\
# This study's settings. A line that starts with # does nothing until you remove the #.
format_version = {version}

phases = [{phases}]
stitch_phase = "driving"  # the phase that comes once in each stitch

# The encoding of files that are not Unicode. The default is windows-1252.
{encoding}

# Label files to read besides labels.csv and all that is under labels/.
labels = [{labels}]

# Whose labels train where a video has several raters, in order of preference.
# raters = ["main"]

[phase_names]
# Other names in the labels. Each is one of the phases, "background" or "ignore".
{names}

[score_names]
# "Good" = "ideal"

[level_names]
# "Attending" = "proficient"

[video_names]
# "name in the export.mp4" = "videos/name here.mp4"

[fps]
# The frame rate at which labels were made, for an export that does not hold it.
{rates}

[crop]
# eye = "left"  # one half of a stereo recording
# cut_bottom = "8%"  # likewise cut_top, cut_left and cut_right

[advice]
# driving = "What a resident should read beside a non-ideal drive."
"""
