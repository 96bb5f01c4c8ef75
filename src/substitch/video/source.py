"""`Video`: a video file and its crop, with metadata and frame iteration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from substitch.core.crop import FULL_FRAME, Crop
from substitch.core.prefetch import prefetch_items
from substitch.core.progress import start_task
from substitch.core.timeline import compute_sample_times
from substitch.storage.digest import compute_file_digest
from substitch.video.decode import FrameConverter, Image, Size, sample_frames
from substitch.video.probe import VideoInfo, probe_video

_PREFETCH_FRAME_COUNT = 32


@dataclass
class FrameCallback:
    """A further consumer of a decode: `handle_frame` receives each sample at `fps` exactly once.

    Attributes:
        size: The size that the cropped frame is scaled to.
        handled_count: The number of samples that it has received.
    """

    fps: float
    size: Size
    handle_frame: Callable[[Image], None]
    handled_count: int = 0


@dataclass(frozen=True)
class Video:
    """A local video file, with the crop that is applied to every frame."""

    path: Path
    crop: Crop = FULL_FRAME
    frame_callbacks: tuple[FrameCallback, ...] = field(default=(), compare=False, repr=False)

    @property
    def info(self) -> VideoInfo:
        """The stream's metadata. Raises `VideoError` if the file is unusable."""
        return probe_video(self.path)

    @property
    def digest(self) -> str:
        """The SHA-256 of the file's contents."""
        return compute_file_digest(self.path)

    @property
    def size(self) -> Size:
        """The upright size after cropping, in square pixels."""
        width, height = self.info.width * self.crop.width, self.info.height * self.crop.height
        return max(round(width), 1), max(round(height), 1)

    def count_samples(self, fps: float) -> int:
        """Return the number of frames that `iterate_frames` yields at `fps`."""
        return len(compute_sample_times(self.info.duration_s, fps))

    def iterate_frames(self, fps: float, size: Size | None = None) -> Iterator[Image]:
        """Yield the frame displayed at each k / `fps` s: (height, width, 3) uint8 RGB, upright.

        Args:
            fps: The sampling rate, which is independent of the video's frame rate.
            size: The size that the cropped frame is scaled to; `self.size` by default.
        """
        frames = self._decode_frames(fps, size or self.size)
        with start_task(f"Reading {self.path.name}", self.count_samples(fps)) as advance:
            for frame in prefetch_items(frames, _PREFETCH_FRAME_COUNT):
                yield frame
                advance(1)

    def add_callback(self, callback: FrameCallback) -> Video:
        """Return a copy of this video whose decodes also feed `callback`."""
        return replace(self, frame_callbacks=(*self.frame_callbacks, callback))

    def complete_callbacks(self) -> None:
        """Decode the video, if any callback has not yet received all of its samples."""
        if callbacks := self._list_pending_callbacks():
            with start_task(f"Reading {self.path.name}", 1) as advance:
                sample_count = sum(self.count_samples(callback.fps) for callback in callbacks)
                for _ in self._dispatch_samples(callbacks):
                    advance(1 / sample_count)

    def _list_pending_callbacks(self) -> list[FrameCallback]:
        return [c for c in self.frame_callbacks if c.handled_count < self.count_samples(c.fps)]

    def _decode_frames(self, fps: float, size: Size) -> Iterator[Image]:
        images: list[Image] = []
        callbacks = [*self._list_pending_callbacks(), FrameCallback(fps, size, images.append)]
        for _ in self._dispatch_samples(callbacks):
            if images:
                yield images.pop()

    def _dispatch_samples(self, callbacks: Sequence[FrameCallback]) -> Iterator[None]:
        """Feed `callbacks` from one decode, and yield after each sample."""
        converters = {c.size: FrameConverter(self.info, self.crop, c.size) for c in callbacks}
        sample_counts = [0] * len(callbacks)
        for index, frame in sample_frames(self.path, self.info, [c.fps for c in callbacks]):
            callback = callbacks[index]
            # An earlier decode that stopped early has already delivered the first samples.
            if sample_counts[index] == callback.handled_count:
                callback.handle_frame(converters[callback.size](frame))
                callback.handled_count += 1
            sample_counts[index] += 1
            yield
