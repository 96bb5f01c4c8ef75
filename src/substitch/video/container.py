"""Opening a single local video file, and the errors for an unusable one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from substitch.core.errors import InputError

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .ts .mts .m2ts .mpg .mpeg .vob .wmv .asf".split()
)

MAX_DURATION_S = 12 * 3600
MAX_SIDE_PX = 8192

type Cause = Literal[
    "missing",
    "empty",
    "unreadable",
    "no_video",
    "truncated",
    "damaged",
    "changed",
    "concatenated",
    "too_large",
    "too_long",
]
type FileState = tuple[int, int]
"""A file's (size, modification time in ns)."""

_COPY_REMEDY = "Copy it again from the recorder."
_MESSAGES_AND_REMEDIES: dict[Cause, tuple[str, str]] = {
    "missing": ("There is no such video file.", "Check its name and directory."),
    "empty": ("The file is empty.", _COPY_REMEDY),
    "unreadable": (
        "The file is unreadable: it is damaged, or not a video.",
        "Check that it plays, and save it as MP4, MOV, MKV, WebM, AVI, MPEG or WMV.",
    ),
    "no_video": ("The file has no video stream.", "Use a recording that includes the video."),
    "truncated": ("The video is truncated or damaged before its end.", _COPY_REMEDY),
    "damaged": ("The video is damaged: some of its frames cannot be decoded.", _COPY_REMEDY),
    "changed": (
        "The file changed while it was being read.",
        "Wait until it has been recorded or copied completely, then try again.",
    ),
    "concatenated": (
        "The file holds several recordings end to end, of which only the first can be read.",
        "Use the separate recordings, or join them in a video editor.",
    ),
    "too_large": ("The video is over the limit of 8,192 pixels a side.", "Scale it down."),
    "too_long": ("The video is over the limit of 12 hours.", "Cut it into separate attempts."),
}
_READ_BUFFER_SIZE = 2**18
_DEMUXER_OPTIONS = {
    # No playlists, image sequences or nested opens: FFmpeg reads only the given file.
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf",
    "protocol_whitelist": "none",
    # The timestamps that FFmpeg generates for H.264 in AVI are wrong.
    "fflags": "-genpts",
}


class VideoError(InputError):
    """An unusable video file; `cause` selects the message and remedy."""

    def __init__(self, path: Path, cause: Cause) -> None:
        super().__init__(*_MESSAGES_AND_REMEDIES[cause], file=path)
        self.cause = cause
        self.args = (path, cause)  # the constructor arguments, for unpickling


def get_file_state(path: Path) -> FileState:
    """Return a value that changes when `path` is written, but not when its permissions do."""
    try:
        stat = path.stat()
    except OSError as error:
        raise VideoError(path, "missing") from error
    return stat.st_size, stat.st_mtime_ns


@contextmanager
def require_unchanged(path: Path, expected_state: FileState | None = None) -> Iterator[FileState]:
    """Yield the state of `path`, and raise `VideoError` if it differs when the block ends.

    The change replaces any `VideoError` from the block, since a partial file looks truncated.
    """
    expected_state = expected_state or get_file_state(path)
    try:
        yield expected_state
    except VideoError:
        if get_file_state(path) == expected_state:
            raise
    if get_file_state(path) != expected_state:
        raise VideoError(path, "changed")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield the container of `path` and its first video stream that is not cover art."""
    if not path.is_file():
        raise VideoError(path, "missing")
    if not path.stat().st_size:
        raise VideoError(path, "empty")
    try:
        file = path.open("rb")  # FFmpeg would interpret a file name as a URL or a pattern
    except OSError as error:
        raise VideoError(path, "unreadable") from error
    with file:
        try:
            container = av.open(
                file, "r", container_options=_DEMUXER_OPTIONS, buffer_size=_READ_BUFFER_SIZE
            )
        except (av.FFmpegError, OSError) as error:
            raise VideoError(path, "unreadable") from error
        with container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [s for s in container.streams.video if not s.disposition & cover_art]
            if not streams:
                raise VideoError(path, "no_video")
            if streams[0].cctx is None or not streams[0].time_base:
                raise VideoError(path, "unreadable")
            try:
                yield container, streams[0]
            except av.FFmpegError as error:
                raise VideoError(path, "truncated") from error
