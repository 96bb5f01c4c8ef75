"""labels.csv: the native label table.

An assessment's segments.csv has the same format. Its `fingerprint` column is a digest of the
original prediction, so a file that is neither corrected nor signed is excluded from a study. Its
`video_sha256` column identifies the video, whatever the file is named.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from substitch.core.errors import InputError
from substitch.core.identity import normalize_person_name
from substitch.core.timeline import Segment
from substitch.formats.cells import (
    InvalidCellError,
    get_unit_seconds,
    has_only_whole_minutes,
    is_blank,
)
from substitch.formats.csv_writer import format_csv
from substitch.formats.label_set import DurationLookup, LabelSet, RawAnnotation, TierValue
from substitch.formats.names import collapse_spaces, normalize_name, quote_text
from substitch.formats.tables import Row, Table, TableSchema
from substitch.formats.video_names import normalize_path
from substitch.storage.digest import compute_cache_key

COLUMNS = ("video", "start_s", "end_s", "phase", "score")
VIDEO_HEADINGS = ("file", "file name", "video file", "video name", "video path", "recording")
SIGNATURE_REMEDY = "Once you have checked every row, put your name in the rater column of any one."
SCHEMA = TableSchema(
    {
        "video": VIDEO_HEADINGS,
        "start_s": ("start", "start time", "start time (s)", "start (sec)", "start (seconds)"),
        "end_s": ("end", "end time", "end time (s)", "end (sec)", "end (seconds)", "stop"),
        "phase": ("sub-stitch",),
        "score": ("technical score", "scores"),
        "rater": ("annotator",),
        "p_ideal": (),
        "fingerprint": (),
        "video_sha256": (),
    },
    required=COLUMNS[:4],
)
SCHEMAS: Sequence[TableSchema] = (SCHEMA,)
_TIME_COLUMNS = ("start_s", "end_s")

type _Entry = tuple[Row, RawAnnotation]


def format_labels(
    rows: Iterable[tuple[str, Segment]],
    *,
    p_ideal: bool = False,
    stitch: bool = False,
    for_review: bool = False,
    video_sha256: str | None = None,
) -> str:
    """Return `rows` of (video name, segment) as the text of a labels.csv.

    Args:
        rows: The segments to write, in order.
        p_ideal: Add a column for the predicted probability.
        stitch: Add a column for the stitch number.
        for_review: Add `rater` and `fingerprint` columns, so that the rows become labels only
            after a person has corrected or signed them.
        video_sha256: The hex digest of the one video in `rows`, for a `video_sha256` column.
    """
    rows = list(rows)
    header = [*COLUMNS, *["p_ideal"] * p_ideal, *["stitch"] * stitch]
    cells = [[video, *(getattr(segment, name) for name in header[1:])] for video, segment in rows]
    if for_review:
        by_video = defaultdict(list)
        for video, segment in rows:
            by_video[video].append((segment.start_s, segment.end_s, segment.phase, segment.score))
        fingerprints = {video: _compute_fingerprint(group) for video, group in by_video.items()}
        header += ["rater", "fingerprint"]
        cells = [[*row, None, fingerprints[row[0]]] for row in cells]
    if video_sha256:
        header.append("video_sha256")
        cells = [[*row, format_digest(video_sha256)] for row in cells]
    return format_csv(header, cells)


def format_digest(video_sha256: str) -> str:
    """Return a `video_sha256` cell, whose prefix stops a spreadsheet from parsing a number."""
    return video_sha256 and f"sha256:{video_sha256}"


def _parse_digest(text: str) -> str:
    if not (match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text.lower())):
        raise InvalidCellError("is not a SHA-256 digest.", "Copy the cell from an unchanged row.")
    return match[1]


def _compute_fingerprint(rows: Iterable[tuple[float, float, str, str | None]]) -> str:
    """Return a digest that is invariant to row order and to saving from a spreadsheet."""
    normalized = sorted(
        (*(f"{round(t, 6):.2f}" for t in (start, end)), *map(normalize_name, (phase, score or "")))
        for start, end, phase, score in rows
    )
    # The prefix stops a spreadsheet from parsing the digest as a number.
    return f"p{compute_cache_key(normalized)[:8]}"


def read_table(table: Table, _get_duration: DurationLookup) -> list[LabelSet]:
    """Return a label set for each video and rater."""
    label_sets = []
    spellings: dict[str, str] = {}
    for (video, digest), entries in _group_by_video(list(_read_annotations(table))).items():
        by_rater = defaultdict(list)
        for row, annotation in entries:
            rater = "" if is_blank(row["rater"]) else collapse_spaces(row["rater"])
            by_rater[spellings.setdefault(normalize_person_name(rater), rater)].append(annotation)
        if any(row["fingerprint"] or not is_blank(row["p_ideal"]) for row, _ in entries):
            video_sets = [_read_prediction(table, video, entries, [*filter(None, by_rater)])]
        else:
            video_sets = [
                LabelSet(table.file, video, rater, annotations=annotations, is_native_table=True)
                for rater, annotations in by_rater.items()
            ]
        label_sets += [replace(label_set, video_sha256=digest) for label_set in video_sets]
    return label_sets


def _read_annotations(table: Table) -> Iterator[_Entry]:
    """Yield each valid row with its annotation, in seconds."""
    parse_seconds = table.create_number_parser(*_TIME_COLUMNS).parse_seconds
    scales = {c: table.units and table.units.parse_cell(c, get_unit_seconds) for c in _TIME_COLUMNS}
    if has_only_whole_minutes(row[column] for row in table.rows for column in _TIME_COLUMNS):
        raise InputError(
            "Every h:mm:ss time is a whole number of minutes. A spreadsheet takes a typed 1:23 for "
            "hours and minutes.",
            "Type the times as 1:23.0, or in seconds.",
            table.file,
        )
    for row in table.rows:
        video, phase = (row.parse_cell(column, str, required=True) for column in ("video", "phase"))
        start, end = (row.parse_cell(c, parse_seconds, required=True) for c in _TIME_COLUMNS)
        if video and phase and start is not None and end is not None:
            start_s, end_s = (
                time if ":" in row[column] else time * (scales[column] or 1)
                for time, column in zip((start, end), _TIME_COLUMNS, strict=True)
            )
            values = (TierValue("phase", phase), TierValue("score", row["score"]))
            yield row, RawAnnotation(start_s, end_s, values, row.location)


def _group_by_video(entries: Sequence[_Entry]) -> dict[tuple[str, str], list[_Entry]]:
    """Group `entries` by (name, digest). An inserted row takes the digest of its video's name."""
    keys = [
        (normalize_path(row["video"]), row.parse_cell("video_sha256", _parse_digest) or "")
        for row, _ in entries
    ]
    digests_by_name: dict[str, set[str]] = defaultdict(set)
    for name, digest in keys:
        digests_by_name[name] |= {digest} - {""}
    groups, names_by_digest = defaultdict(list), dict[str, str]()
    for (name, stated_digest), (row, annotation) in zip(keys, entries, strict=True):
        digest, *others = [stated_digest] if stated_digest else digests_by_name[name] or [""]
        if others:
            message = "The cell is empty, and the file has several videos of this name."
            remedy = "Copy the cell from another row of the same video."
            row.table.problems.append(row.build_problem(message, remedy, "video_sha256"))
        elif digest and names_by_digest.setdefault(digest, name) != name:
            message = f"The row has the video_sha256 of {quote_text(names_by_digest[digest])}."
            remedy = "Give it that name or, if it is of another video, empty its video_sha256."
            row.table.problems.append(row.build_problem(message, remedy, "video"))
        else:
            groups[name, digest].append((row, annotation))
    return groups


def _read_prediction(
    table: Table, video: str, entries: Sequence[_Entry], raters: Sequence[str]
) -> LabelSet:
    """Return the label set of rows that a model wrote, with their review status."""
    annotations = [annotation for _, annotation in entries]
    label_set = LabelSet(table.file, video, annotations=annotations, is_native_table=True)
    stored = {row["fingerprint"].lower() for row, _ in entries} - {""}
    actual = _compute_fingerprint((a.start, a.end, r["phase"], r["score"]) for r, a in entries)
    label_set.is_unmodified = actual in stored
    if raters or (stored and actual not in stored):
        label_set.rater = " + ".join(raters) or "corrected prediction"
        label_set.is_correction = True
    elif stored:
        label_set.is_unreviewed = True
    else:
        label_set.is_unsigned = True
        label_set.add_warning(
            f"The rows of {label_set.quoted_video} began as a prediction and are unsigned. They "
            "are used only if the video has no other labels.",
            SIGNATURE_REMEDY,
        )
    return label_set
