"""Encord's JSON label rows, in all three layouts. Frames start at 0, and ranges are inclusive."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field

from substitch.formats.documents import DocumentModel, Fps, FrameIndex, validate_document
from substitch.formats.label_set import (
    FrameRange,
    LabelSet,
    RawAnnotation,
    TierValue,
    Timebase,
    merge_intervals,
)
from substitch.formats.names import normalize_name
from substitch.formats.tiers import OBJECT_TIER
from substitch.formats.video_names import get_file_name, normalize_path

_NON_VIDEO_PREFIXES = ("deleted", "im", "dicom", "nifti", "audio", "pdf", "plaintext", "scene")


def _convert_to_half_open(inclusive: FrameRange) -> FrameRange:
    first, last = inclusive
    if last < first:
        raise ValueError(f"the range [{first}, {last}] ends before it starts")
    return first, last + 1


type _Range = Annotated[tuple[FrameIndex, FrameIndex], AfterValidator(_convert_to_half_open)]


class _Option(DocumentModel):
    name: str = ""
    value: str = ""


class _Attribute(_Option):
    answers: list[_Option] | _Option | str = []
    range: list[_Range] = []


class _Extent(DocumentModel):
    range: list[_Range] = []


class _Instance(_Extent):
    classifications: list[_Attribute] = []
    actions: list[_Attribute] = []
    spaces: dict[str, _Extent] = {}


# These three occur once per frame, and TypedDicts validate several times faster than models.
class _FrameClassification(TypedDict):
    classificationHash: str
    isDeleted: NotRequired[bool | None]


class _FrameObject(TypedDict):
    objectHash: str
    name: NotRequired[str | None]
    isDeleted: NotRequired[bool | None]


class _FrameLabels(TypedDict, total=False):
    classifications: list[_FrameClassification] | None
    objects: list[_FrameObject] | None


class _ChildInfo(DocumentModel):
    file_name: str = ""


class _DataUnit(DocumentModel):
    """One video: a data unit, or a space of a data group."""

    data_title: str = ""
    child_info: _ChildInfo = _ChildInfo()
    data_fps: Annotated[Fps | None, BeforeValidator(lambda fps: fps or None)] = None
    data_duration: float | None = Field(default=None, ge=0, le=1e9)
    number_of_frames: FrameIndex | None = None
    labels: Annotated[dict[FrameIndex, _FrameLabels], BeforeValidator(lambda v: v or {})] = {}


class _LabelRow(DocumentModel):
    data_title: str = ""
    branch_name: str = "main"
    data_units: dict[str, _DataUnit] = {}
    spaces: dict[str, Any] = {}
    classification_answers: dict[str, _Instance] = {}
    object_answers: dict[str, _Instance] = {}
    object_actions: dict[str, _Instance] = {}


def _is_label_row(item: object) -> bool:
    return isinstance(item, dict) and "data_units" in item


def is_supported(document: Any) -> bool:
    """Return whether `document` is a label row, or a list of them."""
    return any(map(_is_label_row, document if isinstance(document, list) else [document]))


def read_labels(document: Any, file: Path) -> Iterator[LabelSet]:
    """Yield a label set for each video and label branch. The branch is the rater."""
    for number, item in enumerate(document if isinstance(document, list) else [document], 1):
        data_type = normalize_name(str(item.get("data_type"))) if _is_label_row(item) else ""
        if data_type.startswith(_NON_VIDEO_PREFIXES):
            continue
        location = f"label row {number}"
        row = validate_document(_LabelRow, item, file, location)
        if data_type == "group":
            for space_id, space in row.spaces.items():
                if isinstance(space, dict) and space.get("space_type") == "video":
                    unit = validate_document(_DataUnit, space, file, location)
                    yield _build_label_set(row, unit, file, space_id)
        else:
            for unit in row.data_units.values() or [_DataUnit()]:
                yield _build_label_set(row, unit, file)


def _index_frame_labels(unit: _DataUnit) -> tuple[dict[str, list[FrameRange]], dict[str, str]]:
    """Return the frames of each classification and object, and the object names, by hash."""
    frames: dict[str, list[FrameRange]] = defaultdict(list)
    object_names = {}
    for frame, entries in unit.labels.items():
        for classification in entries.get("classifications") or ():
            if not classification.get("isDeleted"):
                frames[classification["classificationHash"]].append((frame, frame + 1))
        for frame_object in entries.get("objects") or ():
            object_names[frame_object["objectHash"]] = frame_object.get("name") or ""
            if not frame_object.get("isDeleted"):
                frames[frame_object["objectHash"]].append((frame, frame + 1))
    return frames, object_names


def _build_label_set(row: _LabelRow, unit: _DataUnit, file: Path, space_id: str = "") -> LabelSet:
    video = normalize_path(unit.child_info.file_name or row.data_title or unit.data_title)
    timebase = Timebase("frames", unit.data_fps, unit.data_duration, unit.number_of_frames)
    label_set = LabelSet(file, video, row.branch_name, timebase)
    frames, object_names = _index_frame_labels(unit)

    def add_ranges(ranges: Iterable[FrameRange], location: str, *values: TierValue) -> None:
        for start, end in merge_intervals(ranges) if values else ():
            label_set.annotations.append(RawAnnotation(start, end, values, location))

    def add_unanswered(
        ranges: Iterable[FrameRange], key: str, questions: Iterable[_Attribute]
    ) -> None:
        values = tuple(TierValue(question.name or question.value, "") for question in questions)
        for start, end in merge_intervals(ranges):
            label_set.unanswered.append(RawAnnotation(start, end, values, f"classification {key}"))

    for key, instance in row.classification_answers.items():
        ranges = instance.spaces.get(space_id, _Extent()).range if space_id else instance.range
        # A nested question precedes its parent, and the parent is more likely to be the phase.
        if answers := list(_read_values(reversed(instance.classifications))):
            add_ranges(ranges or frames.get(key, ()), f"classification {key}", *answers)
        else:
            add_unanswered(ranges or frames.get(key, ()), key, instance.classifications)
    for key, name in object_names.items():
        values = _read_values(row.object_answers.get(key, _Instance()).classifications)
        add_ranges(frames.get(key, ()), f"object {key}", *values, TierValue(OBJECT_TIER, name))
    for key, instance in row.object_actions.items():
        if key in frames or not (space_id or key in object_names):
            for action in instance.actions:
                add_ranges(action.range, f"object {key}", *_read_values([action]))
    for key in sorted(frames.keys() - object_names.keys() - row.classification_answers.keys()):
        add_unanswered(frames[key], key, ())
    if label_set.unanswered:
        first_frame = min(annotation.start for annotation in label_set.unanswered)
        label_set.add_warning(
            f"Some frames, from frame {first_frame}, have a classification with no answer. "
            "If that leaves them without a phase, they are unlabelled.",
            "Answer or delete it in Encord.",
            get_file_name(video),
        )
    return label_set


def _read_values(attributes: Iterable[_Attribute]) -> Iterator[TierValue]:
    for attribute in attributes:
        answers = attribute.answers
        for option in answers if isinstance(answers, list) else [answers]:
            if text := option if isinstance(option, str) else option.name or option.value:
                yield TierValue(attribute.name or attribute.value, text)
