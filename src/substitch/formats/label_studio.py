"""Label Studio: a JSON export, JSON-MIN, CSV or a webhook's payload.

`TimelineLabels` ranges are inclusive and start at 1. Their unit is ticks at the project's rate, not
video frames. `Labels` on a synchronized audio track are in seconds.
"""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import parse_qs, unquote

from pydantic import Field, model_validator

from substitch.formats.documents import (
    MAX_FPS,
    DocumentModel,
    FrameIndex,
    parse_json,
    validate_document,
)
from substitch.formats.label_set import DurationLookup, LabelSet, RawAnnotation, TierValue, Timebase
from substitch.formats.names import format_list
from substitch.formats.tables import Table, TableSchema
from substitch.formats.timebase import normalize_tick_rate
from substitch.formats.video_names import normalize_path

_CSV_COLUMNS = ("annotation_id", "annotator", "id")
SCHEMAS: Sequence[TableSchema] = (TableSchema(dict.fromkeys(_CSV_COLUMNS, ()), _CSV_COLUMNS),)
_DEFAULT_FPS = 24.0
_VIDEO_FILE = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|ogv|mpe?g|wmv)$", re.I)


type _Duration = Annotated[float, Field(ge=0, le=1e9)]


class _Range(DocumentModel):
    start: Annotated[FrameIndex, Field(ge=1)]
    end: FrameIndex

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end < self.start:
            raise ValueError(f"the range [{self.start}, {self.end}] ends before it starts")
        return self


class _Value(DocumentModel):
    ranges: list[_Range] = []
    timelinelabels: list[str] = []
    choices: list[str | list[str]] = []
    labels: list[str] = []
    start: float | str | None = None  # a string in a span of text
    end: float | str | None = None
    text: Any = None
    frame_count: FrameIndex = Field(default=0, alias="framesCount")
    duration: _Duration = 0


class _Result(DocumentModel):
    id: str = ""
    type: str = ""
    from_name: str = "labels"
    value: _Value = _Value()
    original_length: _Duration = 0


class _User(DocumentModel):
    id: str = ""
    email: str = ""


class _Annotation(DocumentModel):
    result: list[_Result] = []
    completed_by: str | _User = ""
    was_cancelled: bool = False


class _Project(DocumentModel):
    label_config: str = ""


class _Task(DocumentModel):
    id: str = ""
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    project: _Project | str = ""


def _convert_to_task(item: Any) -> Any:
    """Convert `item` from any of the three layouts to a full-export task, or return None."""
    if not isinstance(item, dict):
        return None
    if "annotation" in item and isinstance(item.get("task"), dict):
        return {**item["task"], "annotations": [item["annotation"]], "project": item.get("project")}
    if "data" in item and "annotations" in item:
        return item
    results = [
        _convert_to_result(key, value)
        for key, values in item.items()
        for value in (values if isinstance(values, list) else ())
        if isinstance(value, dict) and value.keys() & {"ranges", "labels", "sequence"}
    ]
    if not results and "annotation_id" not in item:
        return None
    annotation = {"result": results, "completed_by": item.get("annotator")}
    return {"id": item.get("id"), "data": item, "annotations": [annotation]}


def _convert_to_result(control: str, value: dict[str, Any]) -> dict[str, Any]:
    """Restore what JSON-MIN and CSV drop from a result."""
    types = {"ranges": "timelinelabels", "sequence": "videorectangle", "labels": "labels"}
    result_type = next(name for key, name in types.items() if key in value)
    length = value.get("original_length")
    return {"type": result_type, "from_name": control, "value": value, "original_length": length}


def is_supported(document: Any) -> bool:
    """Return whether `document` contains Label Studio tasks."""
    return any(map(_convert_to_task, document if isinstance(document, list) else [document]))


def read_labels(document: Any, file: Path) -> Iterator[LabelSet]:
    """Yield a label set for each submitted annotation, ignoring `predictions` and `drafts`."""
    tasks = [
        validate_document(_Task, _convert_to_task(item) or item, file, f"task {number}")
        for number, item in enumerate(document if isinstance(document, list) else [document], 1)
    ]
    for number, (task, timebase) in enumerate(zip(tasks, _read_timebases(tasks), strict=True), 1):
        video = _find_video(task.data, _parse_video_tag(task))
        for ordinal, annotation in enumerate(task.annotations, 1):
            if not annotation.was_cancelled:
                label_set = LabelSet(file, video, _get_rater(annotation, ordinal), timebase)
                _add_annotations(label_set, annotation, f"task {task.id or number}")
                yield label_set


def read_table(table: Table, _get_duration: DurationLookup) -> list[LabelSet]:
    """Return the label sets of a CSV or TSV export, which has a row for each JSON-MIN item."""
    items = [
        {
            heading: parse_json(cell, table.file, row.location) if cell.startswith("[{") else cell
            for heading, cell in zip(table.headings, row.cells, strict=False)
        }
        | {column: row[column] for column in _CSV_COLUMNS}
        for row in table.rows
    ]
    return list(read_labels(items, table.file))


def _get_rater(annotation: _Annotation, ordinal: int) -> str:
    user = annotation.completed_by
    name = user if isinstance(user, str) else user.id or user.email
    number = re.fullmatch(r"(\d+)(\.0)?", name)
    return f"user {number[1]}" if number else name or f"annotation {ordinal}"


def _add_annotations(label_set: LabelSet, annotation: _Annotation, location: str) -> None:
    """Set the annotations of `label_set`, in ticks or else in seconds, and report unread ones."""
    in_ticks, in_seconds = _read_regions(annotation, location)
    label_set.annotations = in_ticks or in_seconds
    skipped_types = {"labels"} if in_ticks and in_seconds else set()
    if in_seconds and not in_ticks:
        label_set.timebase = Timebase(duration_s=label_set.timebase.duration_s)
    elif not in_ticks:
        skipped_types = {result.type for result in annotation.result} - {"timelinelabels"}
    if skipped_types:
        label_set.has_skipped_events = True
        label_set.add_warning(
            f"Results of type {format_list(sorted(skipped_types))} were not read.",
            "Mark phases and scores with TimelineLabels, or else with Labels on an Audio tag.",
            location,
        )


def _read_regions(
    annotation: _Annotation, location: str
) -> tuple[list[RawAnnotation], list[RawAnnotation]]:
    """Return the regions that are timed in ticks, and those that are timed in seconds."""
    # All results for one region share its id.
    choices: dict[str, list[TierValue]] = defaultdict(list)
    for result in annotation.result:
        if result.id:
            choices[result.id] += [TierValue(result.from_name, t) for t in _get_choices(result)]
    in_ticks, in_seconds = [], []
    for number, result in enumerate(annotation.result, 1):
        value, region = result.value, f"{location}, region {number}"
        texts = value.timelinelabels or value.labels or _get_choices(result) or [""]
        values = (*(TierValue(result.from_name, text) for text in texts), *choices[result.id])
        if value.timelinelabels or result.type == "timelinelabels":
            in_ticks += [RawAnnotation(r.start - 1, r.end, values, region) for r in value.ranges]
        elif (
            result.type == "labels"
            and value.text is None
            and isinstance(value.start, float)
            and isinstance(value.end, float)
        ):
            in_seconds.append(RawAnnotation(value.start, value.end, values, region))
    return in_ticks, in_seconds


def _get_choices(result: _Result) -> list[str]:
    return [c if isinstance(c, str) else "".join(c[-1:]) for c in result.value.choices]


def _parse_video_tag(task: _Task) -> dict[str, str] | None:
    """Return the attributes of the project's <Video> tag, or None if `task` does not have it."""
    config = task.project.label_config if isinstance(task.project, _Project) else ""
    uncommented = re.sub(r"<!--.{0,9999}?-->", "", config[:99_999], flags=re.S)
    if not (tag := re.search(r"<Video\s[^<>]*", uncommented)):
        return None
    return {k.lower(): v for k, v in re.findall(r"""\b(\w+)\s*=\s*["']([^"']*)""", tag[0])}


def _read_timebases(tasks: Sequence[_Task]) -> Iterator[Timebase]:
    """Yield the timebase of each task. A rate that one task reveals applies to its project."""
    pairs = [(_read_stated_timebase(task), _measure_timebase(task)) for task in tasks]
    # A measured rate that equals its task's `fps` may come from frameRate="$fps".
    rates = [m for stated, m in pairs if m.fps and not _has_equal_rate(m, stated)]
    project = min(rates, key=lambda measured: measured.fps_tolerance, default=None)
    if project and not all(_has_equal_rate(measured, project) for measured in rates):
        project = None
    for stated, measured in pairs:
        if _has_equal_rate(measured, stated) or (stated.fps and not stated.fps_is_hint):
            timebase = replace(stated, fps_is_hint=False)
        else:
            timebase = project or (measured if measured.fps else stated)
        yield replace(timebase, duration_s=measured.duration_s)


def _has_equal_rate(measured: Timebase, other: Timebase) -> bool:
    tolerance = measured.fps_tolerance + other.fps_tolerance
    return bool(measured.fps and other.fps and abs(measured.fps - other.fps) <= tolerance)


def _measure_timebase(task: _Task) -> Timebase:
    """Return the duration and the rate that the results of `task` record, if any do."""
    results = [*annotation.result for annotation in task.annotations]
    for value in (result.value for result in results):
        if value.duration and 1 <= (fps := value.frame_count / value.duration) <= MAX_FPS:
            tolerance = 1.5 / value.duration  # the frame count is rounded
            fps = round(fps) if abs(round(fps) - fps) <= tolerance else fps
            return Timebase("ticks", fps, value.duration, fps_tolerance=tolerance)
    duration_s = max((result.original_length for result in results), default=0)
    return Timebase("ticks", duration_s=duration_s or None)


def _read_stated_timebase(task: _Task) -> Timebase:
    """Return the rate in the project's <Video> tag or, as a hint, in the task's `fps`."""
    video_tag = _parse_video_tag(task)
    rate: Any = "$fps" if video_tag is None else video_tag.get("framerate", "")
    with suppress(TypeError, ValueError, OverflowError):
        fps = float(task.data.get(rate[1:], "") if rate.startswith("$") else rate)
        if 1 / MAX_FPS <= fps <= MAX_FPS:
            return Timebase("ticks", normalize_tick_rate(fps), fps_is_hint=video_tag is None)
    return Timebase("ticks", None if video_tag is None else _DEFAULT_FPS)


def _find_video(data: dict[str, Any], video_tag: dict[str, str] | None) -> str:
    paths = {key: _extract_path(value) for key, value in data.items() if isinstance(value, str)}
    key = (video_tag or {}).get("value", "$video").removeprefix("$")
    videos = {path for path in paths.values() if _VIDEO_FILE.search(path)}
    return paths.get(key) or (videos.pop() if len(videos) == 1 else "")


def _extract_path(url: str) -> str:
    """Return the path of the file that a task's `url` refers to."""
    url = url.encode(errors="replace").decode()
    query = parse_qs(url.partition("?")[2])
    if "d" in query and "/local-files" in url:
        return normalize_path(query["d"][0])
    with suppress(KeyError, ValueError):  # cloud storage, proxied by the server
        return normalize_path(base64.urlsafe_b64decode(query["fileuri"][0] + "==").decode())
    path = normalize_path(url) if "://" in url else unquote(normalize_path(url.partition("?")[0]))
    return re.sub(r"^.*\bupload/(\d+/)?[0-9a-f]{8}-", "", path)
