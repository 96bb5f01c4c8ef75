"""Conversion of one task of the JIGSAWS data set to the files of a study."""

import logging
from dataclasses import replace
from pathlib import Path

from substitch.core.errors import InputError, Problem, raise_problems
from substitch.core.progress import track_progress
from substitch.core.timeline import BACKGROUND, UNLABELLED, Score, Segment
from substitch.formats import jigsaws
from substitch.formats.csv_writer import format_csv
from substitch.formats.labels_csv import format_labels
from substitch.formats.names import format_count, format_list, format_toml_string, normalize_name
from substitch.formats.registry import read_export
from substitch.study.config import CONFIG_FILE_NAME, FORMAT_VERSION
from substitch.study.files import get_relative_path, iterate_files
from substitch.video.container import VIDEO_SUFFIXES
from substitch.video.probe import probe_video

logger = logging.getLogger(__name__)

_GESTURE_PHASES = {
    "G8": "positioning",
    "G4": "positioning",
    "G2": "targeting",
    "G3": "driving",
    "G6": "withdrawal",
}
_STITCH_GESTURES = ("G3", "G15")  # once in each stitch: pushing the needle, or tightening a knot
_REMEDY = (
    "Give a directory such as Suturing, with meta_file_Suturing.txt, transcriptions and video."
)
type _Scores = dict[tuple[str, int, int], Score]  # by trial, start frame and end frame


def find_meta_file(source: Path, task: str | None) -> Path:
    """Return the meta file of `task`, or of the only task, in `source` or its subdirectories."""
    paths = sorted(source.glob("meta_file_*.txt")) or sorted(source.glob("*/meta_file_*.txt"))
    if not (tasks := {_get_task_name(path): path for path in paths}):
        raise InputError("This is not a JIGSAWS directory.", _REMEDY, source)
    matches = [name for name in tasks if normalize_name(name) == normalize_name(task or name)]
    if len(matches) != 1:
        message = f"The directory holds {format_list(list(tasks))}."
        raise InputError(message, "Choose one of these with --task.", source)
    return tasks[matches[0]]


def _get_task_name(meta_file: Path) -> str:
    return meta_file.stem.removeprefix("meta_file_").lower()


def convert_task(
    meta_file: Path, errors_directory: Path | None, study_directory: Path, *, map_phases: bool
) -> dict[str, str]:
    """Return the text of each study file by name. Video paths are relative to `study_directory`."""
    directory, task = meta_file.parent, _get_task_name(meta_file)
    trials = jigsaws.read_meta(meta_file)
    scores: _Scores = {}
    for path in iterate_files(errors_directory or directory / "error_labels"):
        if path.suffix.lower() == ".csv":
            scores |= jigsaws.read_errors(path)
    video_files = iterate_files(directory / "video")
    videos = {path.stem: path for path in video_files if path.suffix.lower() in VIDEO_SUFFIXES}
    recordings, rows = [], []
    problems: list[Problem] = []
    transcriptions = sorted(directory.glob("transcriptions/[!.]*.txt"))
    for path in track_progress(transcriptions, "Reading trials"):
        try:
            if (trial := trials.get(path.stem)) is None:
                raise InputError("The meta file lacks this trial.", "Copy it again.", path)
            video = _select_video(path, videos)
            rows += [(video.name, segment) for segment in _read_timeline(path, video, scores)]
            video_path = get_relative_path(study_directory, video)
            recordings.append((video_path, trial.surgeon, task, trial.level, trial.rating))
        except InputError as error:
            problems += error.problems
    raise_problems(problems)
    if not rows:
        raise InputError("There are no transcriptions.", _REMEDY, directory)
    if unused_count := sum(name in trials for name, _, _ in scores):
        unused = format_count(unused_count, "error label")
        logger.warning("%s match no gesture, and are left out.", unused)
    config = f"format_version = {FORMAT_VERSION}\n"
    if map_phases:
        rows = [(name, _map_gesture(segment)) for name, segment in rows]
        if not any(segment.is_action for _, segment in rows):
            raise InputError("This task has none of the four phases.", "Leave out --phases.")
    else:
        gestures = sorted({s.phase for _, s in rows if s.is_action}, key=lambda g: int(g[1:]))
        stitch_phase = next((g for g in _STITCH_GESTURES if g in gestures), gestures[0])
        config += f"phases = [{', '.join(map(format_toml_string, gestures))}]\n"
        config += f"stitch_phase = {format_toml_string(stitch_phase)}\n"
    roster = format_csv(("video", "surgeon", "task", "level", "rating"), recordings)
    return {"labels.csv": format_labels(rows), CONFIG_FILE_NAME: config, "recordings.csv": roster}


def _select_video(transcription: Path, videos: dict[str, Path]) -> Path:
    """Prefer the right eye: the left has a lower resolution for some novices, a confounder."""
    right, left = (f"{transcription.stem}_capture{eye}" for eye in (2, 1))
    if video := videos.get(right) or videos.get(left):
        return video
    message = f"There is no video named {right} or {left}."
    raise InputError(message, "Put it in the video directory.", transcription)


def _read_timeline(transcription: Path, video: Path, scores: _Scores) -> list[Segment]:
    """Return a trial's gestures between unlabelled ends, popping their scores from `scores`."""
    duration_s = probe_video(video).duration_s
    annotations = [a for s in read_export(transcription).label_sets for a in s.annotations]
    segments = []
    for annotation in sorted(annotations, key=lambda annotation: annotation.start):
        start, end, gesture = annotation.start, annotation.end, annotation.tier_values[0].text
        score = scores.pop((transcription.stem, int(start), int(end)), None)
        segments.append(Segment(start / jigsaws.FPS, end / jigsaws.FPS, gesture, score))
    if segments and segments[0].start_s > 0:
        segments.insert(0, Segment(0.0, segments[0].start_s, UNLABELLED))
    if segments and duration_s - segments[-1].end_s > 1e-3:
        segments.append(Segment(segments[-1].end_s, duration_s, UNLABELLED))
    return segments


def _map_gesture(segment: Segment) -> Segment:
    if segment.phase in _GESTURE_PHASES:
        return replace(segment, phase=_GESTURE_PHASES[segment.phase])
    return replace(segment, phase=BACKGROUND, score=None) if segment.is_action else segment
