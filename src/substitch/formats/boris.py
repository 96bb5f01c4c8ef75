"""BORIS: aggregated and tabular exports of versions 7 to 9, and the project file.

Times are seconds. They include the observation's offset, and are cumulative across its videos.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from substitch.core.errors import Problem
from substitch.core.timeline import format_timestamp
from substitch.formats.cells import InvalidCellError, NumberParser, is_blank
from substitch.formats.documents import DocumentModel, validate_document
from substitch.formats.label_set import DurationLookup, LabelSet, RawAnnotation, TierValue, Timebase
from substitch.formats.names import collapse_spaces, format_list, normalize_name, quote_text
from substitch.formats.tables import Row, Table, TableSchema
from substitch.formats.video_names import normalize_path

_COLUMNS = {
    **dict.fromkeys(["Observation id", "Subject"], ()),
    "Behavior": ("Behaviour",),
    "Behavior type": ("Behaviour type",),
    "Media file name": ("Media file", "Media file path"),
    **dict.fromkeys(["Source", "Media duration (s)", "Total length", "Time offset (s)"], ()),
    "FPS": ("FPS (frame/s)",),
    "Image index": ("Image index start",),
}
_INTERVAL_COLUMNS = ("Start (s)", "Stop (s)")
SCHEMAS: Sequence[TableSchema] = (
    TableSchema({**_COLUMNS, "Start (s)": (), "Stop (s)": ()}, ("Behavior", *_INTERVAL_COLUMNS)),
    TableSchema({**_COLUMNS, "Time": (), "Status": ()}, ("Behavior", "Time")),
)
_DURATION_TOLERANCE_S = 0.5
_OFFSET_TOLERANCE_S = 0.15
_MIN_EPOCH_S = 1e8
"""A later time counts from 1970: it includes the creation date of its video."""
_RATER_VARIABLE = re.compile(r"(rater|observer|annotator|coder|scorer)(name|id|initials)?")


@dataclass
class _Observation:
    """One rater's events on a sequence of concatenated videos.

    Attributes:
        videos: Each video's path and, if the file has it, its duration in seconds.
        rater: The value of an independent variable that names the rater, if there is one.
        video_by_location: The video that the export names for each annotation's location.
        point_behaviors: The quoted names of point events, which are skipped.
        open_events: START events with no STOP yet, by their normalized tier values.
    """

    file: Path
    name: str
    videos: list[tuple[str, float | None]] = field(default_factory=list)
    total_duration_s: float | None = None
    offset_s: float = 0.0
    rater: str = ""
    annotations: list[RawAnnotation] = field(default_factory=list)
    video_by_location: dict[str, str] = field(default_factory=dict)
    point_behaviors: set[str] = field(default_factory=set)
    open_events: dict[tuple[str, ...], RawAnnotation] = field(default_factory=dict)

    def add_event(self, event: RawAnnotation, status: str | None) -> None:
        """Add a START or STOP event. If `status` is None, events with equal values alternate."""
        key = tuple(normalize_name(part) for value in event.tier_values for part in value)
        start_event = self.open_events.pop(key, None)
        if start_event and status != "START":
            self.annotations.append(replace(start_event, end=event.start))
            return
        if start_event:
            self._add_unpaired_event(start_event, "starts", "stops")
        if status == "STOP":
            self._add_unpaired_event(event, "stops", "started")
        else:
            self.open_events[key] = event

    def _add_unpaired_event(self, event: RawAnnotation, verb: str, missing_verb: str) -> None:
        behavior, timestamp = quote_text(event.tier_values[0].text), format_timestamp(event.start)
        message = f"{behavior} {verb} at {timestamp}, and never {missing_verb}."
        problem = Problem(message, "Pair its START and STOP in BORIS.", self.file, event.location)
        self.annotations.append(replace(event, timing_problem=problem))

    def build_label_sets(self, get_duration: DurationLookup) -> Iterator[LabelSet]:
        """Yield a label set for each video, with times relative to that video's start."""
        for event in self.open_events.values():
            self._add_unpaired_event(event, "starts", "stops")
        durations_s = [stated or get_duration(normalize_path(path)) for path, stated in self.videos]
        is_inconsistent = False
        if self.total_duration_s:
            remainder_s = self.total_duration_s - sum(filter(None, durations_s))
            is_inconsistent = None not in durations_s and abs(remainder_s) > _DURATION_TOLERANCE_S
            if durations_s.count(None) == 1:
                durations_s[durations_s.index(None)] = remainder_s
        starts_s = [0.0, *accumulate(duration_s or 0.0 for duration_s in durations_s[:-1])]
        for index, (path, stated_duration_s) in enumerate(self.videos):
            timebase = Timebase(duration_s=stated_duration_s)
            label_set = LabelSet(self.file, normalize_path(path), self.rater or self.name, timebase)
            label_set.is_session = not self.rater
            label_set.has_skipped_events = bool(self.point_behaviors)
            if any(a.start - self.offset_s > _MIN_EPOCH_S for a in self.annotations):
                label_set.problems.append(self._build_creation_date_problem())
            elif None in durations_s[:index]:
                label_set.warnings.append(self._build_unknown_start_problem(label_set))
            else:
                duration_s = None if index == len(self.videos) - 1 else durations_s[index]
                label_set.annotations = self._clip_annotations(starts_s[index], duration_s, path)
            if index and is_inconsistent:
                label_set.problems.append(self._build_unknown_start_problem(label_set))
            if self.point_behaviors and not index:
                names = format_list(sorted(self.point_behaviors))
                message = f"Point events have no duration, and are skipped: {names}."
                label_set.add_warning(message, "Code phases as state events.")
            yield label_set

    def _clip_annotations(
        self, start_s: float, duration_s: float | None, path: str
    ) -> list[RawAnnotation]:
        """Return the annotations clipped to the video at `path`, relative to its `start_s`."""
        clipped = []
        for annotation in self.annotations:
            times_s = (annotation.start, annotation.end)
            start, end = (round(t - self.offset_s - start_s, 6) for t in times_s)
            named_path = self.video_by_location.get(annotation.location, path)
            is_earlier = start_s > 0 and end <= 0 and start < 0
            is_later = start >= duration_s if duration_s else named_path != path
            if not is_earlier and not (is_later and path != self.videos[-1][0]):
                start = max(start, 0.0) if start_s else start
                clipped.append(replace(annotation, start=start, end=min(end, duration_s or end)))
        return clipped

    def _build_creation_date_problem(self) -> Problem:
        return Problem(
            "The times include the video's creation date as an offset, and this file does not "
            "give that date.",
            "Use the .boris project file.",
            self.file,
            f"observation {quote_text(self.name)}",
        )

    def _build_unknown_start_problem(self, label_set: LabelSet) -> Problem:
        return Problem(
            f"The labels of {label_set.quoted_video} cannot be used: its times continue from "
            "earlier videos, whose durations this export does not give.",
            "Use the .boris project file, or give the videos (in a study, or with --video).",
            self.file,
            f"observation {quote_text(self.name)}",
        )


def _build_values(subject: str, behavior: str, modifiers: list[str]) -> tuple[TierValue, ...]:
    tier = "Behavior" if subject in ("", "No focal subject") else subject
    texts = (text.strip() for modifier in modifiers for text in modifier.split("|"))
    values = (
        TierValue(f"Modifier #{number}", choice)
        for number, text in enumerate(texts, 1)
        for choice in sorted(map(str.strip, text.split(",")))  # a multiple selection
        if not is_blank(choice)
    )
    return (TierValue(tier, behavior), *values)


def _find_rater(variables: Mapping[str, Any]) -> str:
    """Return the value of the independent variable that names the rater, if there is one."""
    values = (str(v) for k, v in variables.items() if _RATER_VARIABLE.fullmatch(normalize_name(k)))
    return next((value for value in values if not is_blank(value)), "")


def read_table(table: Table, get_duration: DurationLookup) -> list[LabelSet]:
    """Return a label set for each video of each observation."""
    parser = table.create_number_parser("Time", *_INTERVAL_COLUMNS)
    preamble = {cells[0]: cells[1] for cells in table.preamble if len(cells) > 1}
    headings = map(normalize_name, table.headings)
    modifier_indices = [i for i, heading in enumerate(headings) if heading.startswith("modifier")]
    rows_by_observation: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        name = collapse_spaces(row["Observation id"] or preamble.get("Observation id", ""))
        rows_by_observation[name].append(row)
    label_sets: list[LabelSet] = []
    for name, rows in rows_by_observation.items():
        observation = _read_metadata(table, name, rows, parser)
        observation.rater = _find_rater(
            preamble | dict(zip(table.headings, rows[0].cells, strict=False))
        )
        if not observation.offset_s and len(observation.videos) == 1:
            observation.offset_s = _measure_offset_s(rows, parser)
        for row in rows:
            modifiers = [row.cells[i] for i in modifier_indices if i < len(row.cells)]
            if behavior := row.parse_cell("Behavior", str, required=True):
                values = _build_values(row["Subject"], behavior, modifiers)
                _add_row(observation, row, values, parser)
        label_sets += observation.build_label_sets(get_duration)
    return label_sets


def _read_metadata(table: Table, name: str, rows: list[Row], parser: NumberParser) -> _Observation:
    """Return an observation with its videos and offset, from the columns or the preamble."""
    first_row = rows[0]
    preamble = [cells[:2] for cells in table.preamble if len(cells) > 1]
    observation = _Observation(table.file, name)
    observation.total_duration_s = first_row.parse_cell("Total length", parser.parse_number)
    observation.offset_s = first_row.parse_cell("Time offset (s)", parser.parse_seconds) or 0.0
    for offset in (text for key, text in preamble if key == "Time offset (s)" and text):
        try:
            observation.offset_s = parser.parse_seconds(offset)
        except InvalidCellError as error:
            message = f"The time offset {quote_text(offset)} {error.args[0]}"
            table.problems.append(Problem(message, error.args[1], table.file))
    source = first_row["Source"].partition("|")[0]
    if source.startswith("player #"):
        paths = source.partition(":")[2].strip().split(";")
        durations_s = first_row.parse_cell("Media duration (s)", _parse_durations)
        if durations_s and len(durations_s) == len(paths):
            observation.videos = list(zip(paths, durations_s, strict=True))
            return observation
    observation.video_by_location = {row.location: row["Media file name"] for row in rows}
    column = "Time" if "Time" in table.columns else "Start (s)"
    sorted_rows = sorted(rows, key=lambda row: row.parse_cell(column, parser.parse_seconds) or 0)
    row_paths = dict.fromkeys(row["Media file name"] for row in sorted_rows)
    paths = [text for key, text in preamble if key == "Player #1"]
    paths = paths or [path for path in row_paths if not is_blank(path) and path != "Not found"]
    duration_s = observation.total_duration_s if len(paths) == 1 else None
    observation.videos = [(path, duration_s) for path in paths or [""]]
    return observation


def _measure_offset_s(rows: Sequence[Row], parser: NumberParser) -> float:
    """Return the constant difference between times and frame indices, or 0 if there is none.

    Early version 8 exports omit the observation's offset, but their times include it.
    """
    offsets_s = []
    for row in rows:
        with suppress(InvalidCellError, ZeroDivisionError):
            frame_s = parser.parse_number(row["Image index"]) / parser.parse_number(row["FPS"])
            offsets_s.append(parser.parse_seconds(row["Time"] or row["Start (s)"]) - frame_s)
    if len(offsets_s) < 2 or max(offsets_s) - min(offsets_s) > _OFFSET_TOLERANCE_S:
        return 0.0
    return min(offsets_s) if abs(min(offsets_s)) > _DURATION_TOLERANCE_S else 0.0


def _parse_durations(text: str) -> list[float]:
    """Parse the first player's video durations. A spreadsheet does not localize this list."""
    parser = NumberParser((), is_comma_separated=False)
    return [parser.parse_seconds(part.strip()) for part in text.partition("|")[0].split(";")]


def _add_row(
    observation: _Observation, row: Row, values: tuple[TierValue, ...], parser: NumberParser
) -> None:
    status = (row["Status"] or row["Behavior type"]).upper()
    if status == "POINT":
        observation.point_behaviors.add(quote_text(row["Behavior"]))
    elif "Start (s)" in row.table.columns:
        start, end = (
            row.parse_cell(c, parser.parse_seconds, required=True) for c in _INTERVAL_COLUMNS
        )
        if start is not None and end is not None:
            observation.annotations.append(RawAnnotation(start, end, values, row.location))
    elif status not in ("START", "STOP"):
        message = f"{quote_text(status)} is not START, STOP or POINT."
        row.table.problems.append(row.build_problem(message, "Export the events from BORIS again."))
    elif (time_s := row.parse_cell("Time", parser.parse_seconds, required=True)) is not None:
        observation.add_event(RawAnnotation(time_s, time_s, values, row.location), status)


type _Seconds = Annotated[float, Field(ge=-1e10, le=1e10)]
type _Event = Annotated[  # time, subject, behavior and modifiers; later items are ignored
    tuple[_Seconds, str, str, str], BeforeValidator(lambda e: e[:4] if isinstance(e, list) else e)
]


class _MediaInfo(DocumentModel):
    length: dict[str, _Seconds] = {}
    media_creation_time: dict[str, _Seconds] = {}


class _ProjectObservation(DocumentModel):
    file: Annotated[dict[str, list[str]], BeforeValidator(lambda value: value or {})] = {}
    offset_s: _Seconds = Field(default=0.0, alias="time offset")
    events: list[_Event] = []
    media_info: _MediaInfo = _MediaInfo()
    independent_variables: Annotated[dict[str, Any], BeforeValidator(lambda v: v or {})] = {}

    def subtract_creation_time(self, time_s: float) -> float:
        """Undo `media_creation_date_as_offset`, which adds the date of the video being played."""
        info, start_s, candidates = self.media_info, 0.0, []
        for path in self.file.get("1", ()) if time_s - self.offset_s > _MIN_EPOCH_S else ():
            end_s = start_s + info.length.get(path, 0.0)
            if path in info.media_creation_time:
                relative_s = time_s - info.media_creation_time[path]
                distance_s = max(
                    start_s - relative_s + self.offset_s, relative_s - self.offset_s - end_s
                )
                candidates.append((distance_s, round(relative_s, 3)))
            start_s = end_s
        return min(candidates)[1] if candidates else time_s


class _Behavior(DocumentModel):
    code: str
    type: str


class _Project(DocumentModel):
    observations: dict[str, Any]
    behaviors_conf: dict[str, _Behavior]


def is_supported(document: Any) -> bool:
    """Return whether `document` is a BORIS project."""
    return isinstance(document, dict) and {"observations", "behaviors_conf"} <= document.keys()


def read_labels(document: Any, file: Path) -> Iterator[LabelSet]:
    """Yield a label set for each video of each observation. Live observations have no video."""
    project = validate_document(_Project, document, file, "")
    behaviors = project.behaviors_conf.values()
    point_codes = {b.code for b in behaviors if b.type.lower().startswith("point")}
    for name, item in project.observations.items():
        if isinstance(item, dict) and item.get("type", "MEDIA") != "MEDIA":
            continue
        location = f"observation {quote_text(name)}"
        entry = validate_document(_ProjectObservation, item, file, location)
        videos = [(path, entry.media_info.length.get(path)) for path in entry.file.get("1") or [""]]
        observation = _Observation(file, name, videos, offset_s=entry.offset_s)
        observation.rater = _find_rater(entry.independent_variables)
        events = [(entry.subtract_creation_time(e[0]), e[1], e[2], e[3]) for e in entry.events]
        events.sort(key=lambda event: event[0])
        for number, (time_s, subject, code, modifier) in enumerate(events, 1):
            if code in point_codes:
                observation.point_behaviors.add(quote_text(code))
            else:
                values = _build_values(subject, code, [modifier])
                event = RawAnnotation(time_s, time_s, values, f"{location}, event {number}")
                observation.add_event(event, None)
        yield from observation.build_label_sets(lambda _name: None)
