import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc

from substitch.core.crop import Crop
from substitch.video.source import Video

BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)


def write_frame(path, frame, *, display_matrix=None, transfer=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "1"})
        stream.cctx.width, stream.cctx.height = frame.width, frame.height
        stream.set_display_matrix(display_matrix)
        if transfer:
            frame = frame.reformat(
                format="yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG"
            )
            stream.cctx.pix_fmt, stream.cctx.colorspace = "yuv420p10le", frame.colorspace
            stream.cctx.color_trc, stream.cctx.color_primaries = transfer, ColorPrimaries.BT2020
        container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("x_sign", "y_sign"), [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_every_display_matrix_is_applied(tmp_path, suffix, is_transposed, x_sign, y_sign):
    stored = np.array([[0, 80], [160, 240]], np.uint8).repeat(16, 0).repeat(32, 1)
    # ISO 14496-12 displays the stored point (p, q) at (a p + c q, b p + d q).
    a, b, c, d = (0, y_sign, x_sign, 0) if is_transposed else (x_sign, 0, 0, y_sign)
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    expected = (stored.T if is_transposed else stored)[::y_sign, ::x_sign]
    frame = av.VideoFrame.from_ndarray(np.dstack([stored] * 3), format="rgb24")
    path = write_frame(tmp_path / f"a.{suffix}", frame, display_matrix=matrix)
    [image] = Video(path).iterate_frames(5)
    [corner] = Video(path, Crop(right=0.5, bottom=0.5)).iterate_frames(5)
    np.testing.assert_allclose(image[..., 1], expected, atol=4)
    np.testing.assert_allclose(corner, expected[0, 0], atol=4)


def encode_pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(nits):
    luminance = nits @ [0.2627, 0.6780, 0.0593] / 1000
    scene = nits / 1000 * luminance[:, None] ** (-0.2 / 1.2)
    upper_range = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper_range)


@pytest.mark.parametrize(
    ("transfer", "encode_light"),
    [(ColorTrc.SMPTE2084, encode_pq), (ColorTrc.ARIB_STD_B67, encode_hlg)],
)
def test_hdr_matches_sdr_and_keeps_highlights_distinct(tmp_path, transfer, encode_light):
    colours = np.array([(200, 80, 70), (90, 180, 90), (70, 80, 200), (40, 40, 40), (128, 128, 128)])
    highlights = np.array([203, 400, 1000])[:, None].repeat(3, 1)
    nits = np.vstack([203 * (colours / 255) ** 2.4 @ BT709_TO_BT2020.T, highlights])
    signal = np.rint(65535 * encode_light(nits)).astype(np.uint16)[None].repeat(16, 0).repeat(16, 1)
    frame = av.VideoFrame.from_ndarray(signal, format="rgb48le")
    [image] = Video(write_frame(tmp_path / "a.mp4", frame, transfer=transfer)).iterate_frames(5)
    np.testing.assert_allclose(image[8, 8:80:16], colours, atol=5)
    white, brighter, peak = image[8, 88::16, 1]
    assert 235 < white < brighter < peak
