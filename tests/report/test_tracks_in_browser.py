"""In the example tracks, the left tip is out of view for 6-8 s, and the right lost for 12-13 s."""

import numpy as np
import pytest
from playwright.sync_api import expect

from substitch.core.tracks import Tracks
from substitch.report.assessment import render_assessment
from tests.browser import DESKTOP, PHONE, open_checked_page
from tests.report.examples import (
    add_motion,
    build_assessment,
    build_motion_assessment,
    build_substitches,
    build_tracks,
)
from tests.report.test_assessment_in_browser import get_video_property, write_timecode_video

TRACKS = build_tracks()


@pytest.fixture(scope="module")
def preview_path(tmp_path_factory):
    return write_timecode_video(tmp_path_factory.mktemp("preview") / "timecode.mp4", 18, fps=10)


@pytest.fixture
def report_loader(tmp_path, preview_path):
    def load_report(page, assessment=None, tracks=TRACKS, video=preview_path):
        path = tmp_path / "report.html"
        html = render_assessment(assessment or add_motion(build_assessment()), video, tracks)
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        expect(page.locator("canvas:not(.drawn)")).to_have_count(0, timeout=30_000)
        return page

    return load_report


def seek_video(page, time_s):
    """Seek, and wait until the frame at `time_s` is displayed."""
    page.locator("video").evaluate(
        """(video, time_s) => new Promise((resolve) => {
            video.requestVideoFrameCallback(resolve);
            video.currentTime = time_s;
        })""",
        time_s,
    )


def get_drawn_tip(page, hand):
    """Return the centre of a drawn tip, as fractions of the letterboxed 4:3 frame."""
    return page.evaluate(
        """async (hand) => {
            for (const _ of [0, 1]) await new Promise(requestAnimationFrame);
            const [video, tip] = ["video", `.overlay .${hand} .point`].map(
                (selector) => document.querySelector(selector).getBoundingClientRect());
            const width = Math.min(video.width, video.height * 4 / 3);
            return [
                0.5 + (tip.x + tip.width / 2 - video.x - video.width / 2) / width,
                0.5 + (tip.y + tip.height / 2 - video.y - video.height / 2) / (width * 3 / 4),
            ];
        }""",
        hand,
    )


def get_time_extent(locator, duration_s):
    """Return the start and end times of an element, from its position on the timeline."""
    track, box = locator.page.locator(".track").bounding_box(), locator.bounding_box()
    edges_px = np.array([box["x"], box["x"] + box["width"]])
    return ((edges_px - track["x"]) / track["width"] * duration_s).tolist()


def test_tips_are_drawn_at_their_position_under_seeking_and_letterboxing(page, report_loader):
    report_loader(page)
    assert get_drawn_tip(page, "left") == pytest.approx(TRACKS.tips[0, 0], abs=0.003)
    seek_video(page, 4.15)  # displays the frame at 4.1 s, midway between two samples
    expected = TRACKS.tips[20:22].mean(axis=0)
    for viewport in (DESKTOP, {"width": 900, "height": 500}, PHONE):
        page.set_viewport_size(viewport)
        for hand, point in zip(("left", "right"), expected, strict=True):
            assert get_drawn_tip(page, hand) == pytest.approx(point, abs=0.003)


def test_the_overlay_follows_playback(page, report_loader):
    seek_video(report_loader(page), 5.8)
    expect(page.locator(".overlay .left")).to_be_visible()
    page.keyboard.press("Space")
    page.wait_for_function("() => document.querySelector('.overlay .left').matches('[hidden]')")
    assert not get_video_property(page, "paused")
    expect(page.locator(".overlay .right")).to_be_visible()


def test_the_switch_and_its_key_toggle_the_overlay(page, report_loader):
    report_loader(page).get_by_role("button", name="Tips", pressed=True).click()
    expect(page.locator(".overlay")).to_be_hidden()
    seek_video(page, 10)
    expect(page.get_by_role("button", name="Tips", pressed=False)).to_be_visible()
    page.keyboard.press("t")
    assert get_drawn_tip(page, "right") == pytest.approx(TRACKS.tips[50, 1], abs=0.003)


def test_no_line_crosses_a_gap(page, report_loader):
    tips = np.full((90, 2, 2), 0.1)
    tips[:, :, 1] = np.linspace(0.1, 0.9, 90)[:, None]
    tips[20], tips[21:, :, 0] = np.nan, 0.9
    report_loader(page, tracks=Tracks.from_tips(tips, 5, 4 / 3))
    for time_s, visible_count in ((3.95, 2), (4.05, 0), (4.65, 2)):
        seek_video(page, time_s)
        expect(page.locator(".overlay .tip:visible")).to_have_count(visible_count)
        boxes = page.locator(".trail, .paths path").evaluate_all(
            "paths => paths.map((path) => [path.getBBox().width, path.getBBox().height])"
        )
        assert {width for width, _ in boxes} == {0}
    assert min(height for _, height in boxes) > 0


def test_speed_lanes_share_the_axis_of_a_scrolled_timeline(page, report_loader):
    assessment = build_assessment(build_substitches(40))
    tracks = build_tracks(duration_s := assessment.duration_s)
    tracks.tips[:, 1] = 0.5
    tracks.tips[1000:, 1, 0] = 0.7  # the right tip's only movement, at 200 s
    report_loader(page, assessment, tracks, None)
    timeline = page.locator(".timeline")
    assert timeline.evaluate("root => (root.scrollLeft = 1500, root.scrollLeft)") == 1500
    for selector, expected in {
        ".lane.left .gap.out-of-view": [6, 8],
        ".lane.right .gap.lost": [12, 13],
        ".lane.right svg": [0, duration_s],
    }.items():
        extent = get_time_extent(page.locator(selector), duration_s)
        assert extent == pytest.approx(expected, abs=0.05)
    is_filled = page.locator(".lane.right svg").evaluate(
        """svg => [950, 1000, 1050].map((x) =>
            [...svg.children].some((path) => path.isPointInFill({x, y: 128})))"""
    )
    assert is_filled == [False, True, False]
    expect(page.locator(".lane-name").first).to_be_in_viewport(ratio=1)


def test_a_click_on_a_speed_lane_seeks_to_that_time(page, report_loader):
    lane = report_loader(page).locator(".lane.right")
    lane.click(position={"x": lane.bounding_box()["width"] * 4 / 18, "y": 20})
    assert get_video_property(page, "currentTime") == pytest.approx(4, abs=0.1)


def test_without_a_timeline_the_arrows_skip_five_seconds(page, report_loader):
    report_loader(page, build_motion_assessment())
    for key in ("ArrowRight", "ArrowRight", "l", "ArrowLeft"):
        page.keyboard.press(key)
    assert get_video_property(page, "currentTime") == 5
    expect(page.locator(".lane:visible")).to_have_count(2)


def test_a_video_without_instruments_has_no_switch_or_trace(page, report_loader):
    tracks = build_tracks(has_instruments=False)
    report_loader(page, build_motion_assessment(tracks), tracks).keyboard.press("t")
    expect(page.get_by_role("heading", name="No instruments found")).to_be_visible()
    expect(page.locator("[data-action=tips], .timeline:visible, .paths")).to_have_count(0)


@pytest.mark.parametrize(
    ("viewport", "font_size"), [(PHONE, "100%"), (PHONE, "200%"), (DESKTOP, "200%")]
)
def test_motion_overflows_nothing(browser, report_loader, viewport, font_size):
    with open_checked_page(browser, viewport=viewport) as page:
        report_loader(page).evaluate(f"document.documentElement.style.fontSize = '{font_size}'")
        expect(page.locator(".breakdown table:visible")).to_have_count(0)
        for noun in ("stitch", "phase"):
            page.get_by_text(f"Motion in each {noun}").click()
        expect(page.locator(".breakdown table:visible")).to_have_count(2)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        assert not page.locator(".controls button, .motion-metrics td, .lane").evaluate_all(
            """nodes => nodes.filter((node) => node.clientWidth < 30 ||
                node.scrollHeight > node.clientHeight || node.scrollWidth > node.clientWidth
            ).map((node) => node.textContent)"""
        )


def test_print_has_the_paths_and_a_named_trace_on_each_row(page, report_loader):
    tracks = build_tracks(1000)
    report_loader(page, build_motion_assessment(tracks), tracks).emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".overlay")).to_be_hidden()
    expect(page.locator(".paths :is(canvas, .path):visible")).to_have_count(4)
    left_px = page.locator(".timeline").bounding_box()["x"]
    assert [name.bounding_box()["x"] for name in page.locator(".lane-name").all()] == [left_px] * 4
