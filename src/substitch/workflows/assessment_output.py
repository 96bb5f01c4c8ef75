"""The directory that `assess` writes for each video."""

import os
from pathlib import Path

from substitch.analysis.motion_summary import MOTION_COLUMNS, flatten_motion
from substitch.core.assessment import Assessment, IntervalMotion, MotionSummary
from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.errors import InputError
from substitch.core.timeline import Timeline
from substitch.core.tracks import Tracks
from substitch.formats.csv_writer import format_csv
from substitch.formats.labels_csv import format_labels
from substitch.formats.tracks_csv import format_tracks
from substitch.formats.webvtt import format_webvtt
from substitch.report.assessment import render_assessment
from substitch.storage.assessments import read_assessment
from substitch.storage.legacy_output import has_text, infer_record
from substitch.storage.output import OutputRecord, lock_directory, read_record, replace_files
from substitch.storage.output_registry import register_output

_LEGACY_WRITE_ORDER = (["report.html"], ["segments.csv"], ["subtitles.vtt"], ["assessment.json"])


def format_assessment_files(
    assessment: Assessment,
    preview_path: Path | None,
    tracks: Tracks | None = None,
    crop: Crop = FULL_FRAME,
) -> dict[str, str]:
    """Return the text of each output file by its name. `tracks` are of the frame after `crop`."""
    digest, segments = assessment.video_sha256, assessment.reportable_segments
    files = {
        "report.html": render_assessment(assessment, preview_path, tracks),
        "segments.csv": _format_segments(assessment.video, segments, digest),
    }
    if segments:
        files["subtitles.vtt"] = format_webvtt(segments)
    if tracks:
        files["tracks.csv"] = format_tracks(tracks, crop)
    if assessment.motion:
        files["motion.csv"] = _format_motion(assessment.motion, assessment.duration_s)
    return files | {"assessment.json": assessment.model_dump_json(indent=1)}


def _format_motion(motion: MotionSummary, duration_s: float) -> str:
    rows: list[tuple[tuple[object, ...], IntervalMotion]] = [
        (("attempt", None, None, 0.0, duration_s), motion.attempt),
        *((("stitch", m.stitch, None, m.start_s, m.end_s), m) for m in motion.stitches),
        *((("phase", None, m.phase, None, None), m) for m in motion.phases),
    ]
    return format_csv(
        ["scope", "stitch", "phase", "start_s", "end_s", *MOTION_COLUMNS],
        [(*cells, *flatten_motion(metrics).values()) for cells, metrics in rows],
    )


def write_assessment(files: dict[str, str], digest: str, root: Path, name: str) -> Path:
    """Write the `files` of the video `digest`, and return their directory.

    That is `root / name`, or `name` with a suffix if that directory belongs to another video.
    """
    for directory_name in (name.rstrip(". ") or "video", f"{name}-{digest[:8]}", digest):
        if not _is_available(directory := root / directory_name, digest):
            continue
        with lock_directory(directory):
            if _is_available(directory, digest):  # a concurrent run may have taken it
                register_output(directory, [digest])
                previous = read_record(directory) or _infer_record(directory)
                replace_files(directory, files, [digest], previous)
                return directory
    raise InputError("This path holds other results.", "Choose another --out.", directory)


def _format_segments(video: str, segments: Timeline, digest: str | None) -> str:
    rows = [(video, segment) for segment in segments]
    return format_labels(rows, p_ideal=True, stitch=True, for_review=True, video_sha256=digest)


def _is_available(directory: Path, digest: str) -> bool:
    """Return whether `directory` is new, or holds no results but those of the video `digest`."""
    if not directory.is_dir():
        return not os.path.lexists(directory)
    if record := read_record(directory):
        return record.videos == (digest,)
    if (directory / "evaluation-record.json").exists():
        return False
    existing = directory / "assessment.json"
    return not existing.is_file() or digest.encode() in existing.read_bytes()


def _infer_record(directory: Path) -> OutputRecord:
    """Return the ownership of a directory with no record, by regenerating its tables."""
    try:
        old = read_assessment(directory / "assessment.json")
    except InputError:
        return OutputRecord()
    checks = {
        "segments.csv": has_text(
            directory / "segments.csv",
            _format_segments(old.video, old.segments, None),
            _format_segments(old.video, old.reportable_segments, old.video_sha256),
        ),
        "subtitles.vtt": has_text(
            directory / "subtitles.vtt",
            *map(format_webvtt, (old.segments, old.reportable_segments)),
        ),
    }
    report = directory / "report.html"
    if report.is_file() and b" Substitch</title>" not in report.read_bytes():
        checks["report.html"] = False
    return infer_record(directory, _LEGACY_WRITE_ORDER, checks, [old.video_sha256])
