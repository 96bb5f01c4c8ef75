"""Tone mapping HLG and PQ video (ITU-R BT.2100) to BT.709 at standard dynamic range.

libswscale's transfer conversion is not used: it clips everything above reference white, and takes
seconds to initialize.
"""

from functools import cache

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_REFERENCE_WHITE_NITS, _HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 203, 1000, 1.2
_SDR_GAMMA = 2.4
_KNEE = 0.75
"""Light below this fraction of reference white is unchanged; the rest is compressed below 1."""
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def apply_tone_mapping(signal: NDArray[np.uint16], source: VideoFrame) -> NDArray[np.uint8]:
    """Return `signal`, (height, width, 3) RGB in the colour space of `source`, as SDR RGB."""
    light = _build_linearization_table(source.color_trc)[signal]
    if source.color_trc == ColorTrc.ARIB_STD_B67:
        light *= (light @ _BT2020_LUMINANCE)[..., None] ** (_HLG_SYSTEM_GAMMA - 1)
        light *= _HLG_PEAK_NITS / _REFERENCE_WHITE_NITS
    if source.color_primaries != ColorPrimaries.BT709:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    # One gain for all three channels preserves hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = (peak - _KNEE) / (1 - _KNEE)
    light *= ((_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak)[..., None]
    return np.rint(255 * light ** (1 / _SDR_GAMMA)).astype(np.uint8)


@cache
def _build_linearization_table(transfer: int) -> NDArray[np.float32]:
    """Map each 16-bit code to HLG scene light, or to PQ light relative to reference white."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == ColorTrc.ARIB_STD_B67:
        upper_range = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper_range).astype(np.float32)
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return (10_000 / _REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125)).astype(np.float32)
