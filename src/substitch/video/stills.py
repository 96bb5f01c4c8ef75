"""Single frames at given times, and their encoding as JPEG."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing

lazy import cv2

from substitch.video.decode import FrameConverter, Image, Size, sample_frames
from substitch.video.source import Video

EXACT_FPS = 200.0
"""A sampling rate that resolves every frame, and absorbs the rounding of times to 1 ms."""
_JPEG_QUALITY = 90


def iterate_stills(
    video: Video, times_s: Sequence[float], size: Size, fps: float = EXACT_FPS
) -> Iterator[Image]:
    """Yield the cropped frame at each of the ascending `times_s`, as `Video.iterate_frames` would.

    Each time is rounded up to a sample at `fps`. A lower rate decodes fewer frames.
    """
    convert_frame = FrameConverter(video.info, video.crop, size)
    last_index, decoded_index = video.count_samples(fps) - 1, -1
    with closing(sample for sample in sample_frames(video.path, video.info, [fps])) as samples:
        for time_s in times_s:
            while decoded_index < min(math.ceil(time_s * fps - 1e-6), last_index):
                (_, frame), decoded_index = next(samples), decoded_index + 1
            yield convert_frame(frame)


def encode_jpeg(image: Image) -> bytes:
    """Return the contents of a JPEG file of an RGB `image`."""
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()
