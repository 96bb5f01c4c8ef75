"""CVAT XML 1.1, "for video" (tracks) and "for images" (tags). Frame indices start at 0."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from substitch.core.errors import InputError
from substitch.formats.documents import MAX_FRAME_INDEX, REEXPORT_REMEDY
from substitch.formats.label_set import (
    LabelSet,
    RawAnnotation,
    TierValue,
    Timebase,
    merge_intervals,
)
from substitch.formats.names import quote_text
from substitch.formats.video_names import normalize_path

type _RangesByValues = dict[tuple[TierValue, ...], list[tuple[int, int]]]


@dataclass(frozen=True)
class _Task:
    """A task's sampling of the source video: every `step` frames, up to `stop` inclusive."""

    file: Path
    step: int
    stop: int | None

    def compute_end(self, frame: int) -> int:
        """Return the exclusive end of a shape on `frame` that has no following keyframe."""
        if self.stop is not None and frame <= self.stop < frame + self.step:
            return self.stop + 1
        return frame + self.step


def is_supported(root: Element) -> bool:
    """Return whether `root` is a CVAT export."""
    return root.tag == "annotations"


def read_labels(root: Element, file: Path) -> Iterator[LabelSet]:
    """Yield the label set of the export's single video."""
    if len(tasks := root.findall("meta/project/tasks/task")) > 1:
        message = f"This export is a project of {len(tasks)} tasks, with cumulative frame numbers."
        raise InputError(message, "Export each task by itself.", file)
    meta, *_ = *root.findall("meta/task"), *root.findall("meta/job"), *tasks, Element("task")
    start = _parse_frame(meta.findtext("start_frame") or "0", file)
    stop = _parse_frame(text, file) if (text := meta.findtext("stop_frame")) else None
    step_match = re.search(r"step\s*=\s*(\d+)", meta.findtext("frame_filter") or "")
    task = _Task(file, max(_parse_frame(step_match[1], file), 1) if step_match else 1, stop)
    annotations = list(_read_annotations(root, task))
    if not annotations and root.find("image") is None:
        message = 'The export has no tracks, and the format "CVAT for video" drops tags.'
        remedy = 'If phases were marked with tags, export again as "CVAT for images".'
        raise InputError(message, remedy, file)
    source = meta.findtext("source") or root.findtext("meta/source") or meta.findtext("name") or ""
    is_partial = start > 0 or task.step > 1 or meta.tag == "job"
    frame_count = None if stop is None else stop + 1
    # Jobs are counted in the task's frames, and labels in the video's.
    jobs = meta.iterfind("segments/segment") if meta.tag == "task" else ()
    job_offsets = sorted(_parse_frame(job.findtext("start") or "0", file) for job in jobs)
    overlap = _parse_frame(meta.findtext("overlap") or "0", file)
    is_single_job = meta.tag == "job" or len(job_offsets) == 1
    timebase = Timebase(
        "frames",
        frame_count=frame_count,
        is_partial=is_partial,
        job_starts=tuple(start + offset * task.step for offset in job_offsets[1:]),
        job_overlap=0 if is_single_job else overlap * task.step,
    )
    defaults = frozenset(
        TierValue(attribute.findtext("name", "").strip(), default)
        for attribute in root.iterfind("meta//labels/label/attributes/attribute")
        if (default := attribute.findtext("default_value", "").strip())
    )
    video = normalize_path(source.strip())
    yield LabelSet(file, video, timebase=timebase, annotations=annotations, defaults=defaults)


def _parse_frame(text: str | None, file: Path) -> int:
    if not re.fullmatch(r"\d{1,8}", (text or "").strip()):
        limit = f"under the limit of {MAX_FRAME_INDEX:,}"
        message = f"{quote_text(text or '')} is not a frame number {limit}."
        raise InputError(message, REEXPORT_REMEDY, file)
    return int(text or "")


def _read_values(element: Element, *shapes: Element) -> tuple[TierValue, ...]:
    """Return the label of `element`, then the attributes of `element` and `shapes`."""
    attributes = (
        TierValue(attribute.get("name", "").strip(), text)
        for parent in (element, *shapes)
        for attribute in parent.iterfind("attribute")
        if (text := (attribute.text or "").strip())
    )
    return (TierValue("label", element.get("label", "").strip()), *attributes)


def _read_annotations(root: Element, task: _Task) -> Iterator[RawAnnotation]:
    # Tags and untracked shapes cover one frame each, so consecutive ones are merged. An untracked
    # shape is exported as a track of two keyframes: the shape, and one with outside="1".
    single_frames: _RangesByValues = defaultdict(list)
    for track in root.iterfind("track"):
        parts = _read_track(track, task)
        if len(parts) == 1 and len(track) <= 2 and parts[0].end - parts[0].start <= task.step:
            single_frames[parts[0].tier_values].append((int(parts[0].start), int(parts[0].end)))
        else:
            yield from parts
    tagged_values = set(map(_read_values, root.iter("tag")))
    for image in root.iterfind("image"):
        match = re.search(r"frame_(\d+)", image.get("name", ""))
        frame = _parse_frame(match[1] if match else image.get("id"), task.file)
        for shape in image:
            single_frames[_read_values(shape)].append((frame, task.compute_end(frame)))
    for tag in root.iterfind("tag"):
        frame = _parse_frame(tag.get("frame"), task.file)
        single_frames[_read_values(tag)].append((frame, task.compute_end(frame)))
    for values, ranges in single_frames.items():
        for start, end in merge_intervals(ranges):
            is_marker = values in tagged_values and end - start <= task.step
            yield RawAnnotation(start, end, values, f"frame {start}", is_marker=is_marker)


def _read_track(track: Element, task: _Task) -> list[RawAnnotation]:
    """Return the visible intervals of `track`, split wherever an attribute changes."""
    shapes = {
        _parse_frame(shape.get("frame"), task.file): shape
        for shape in track
        if shape.tag not in ("track", "attribute")  # the points of a skeleton are nested tracks
    }
    frames = sorted(shapes)
    ranges_by_values: _RangesByValues = defaultdict(list)
    for frame, next_frame in zip(frames, [*frames[1:], None], strict=False):
        if shapes[frame].get("outside") != "1":
            end = next_frame or task.compute_end(frame)
            ranges_by_values[_read_values(track, shapes[frame])].append((frame, end))
    return [
        RawAnnotation(start, end, values, f"track {track.get('id', '')}")
        for values, ranges in ranges_by_values.items()
        for start, end in merge_intervals(ranges)
    ]
