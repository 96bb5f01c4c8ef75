"""The example's sub-stitches take 2 s each, from 1 s to 17 s of an 18 s video."""

import numpy as np
import pytest
from playwright.sync_api import expect

from substitch.core.assessment import FeatureContribution, Proficiency
from substitch.report.assessment import render_assessment
from substitch.video.encode import open_writer
from tests.browser import DESKTOP, PHONE, open_checked_page
from tests.report.examples import GESTURES, build_assessment, build_card, build_substitches


def write_timecode_video(path, duration_s, fps):
    """Write a video whose grey level is 10 * time_s, so that each frame encodes its time."""
    with open_writer(path, fps, (64, 48)) as writer:
        for frame_index in range(round(duration_s * fps)):
            writer.add_frame(np.full((48, 64, 3), round(10 * frame_index / fps) % 256, np.uint8))
    return path


@pytest.fixture(scope="module")
def preview_path(tmp_path_factory):
    return write_timecode_video(tmp_path_factory.mktemp("preview") / "timecode.mp4", 18, fps=10)


@pytest.fixture
def report_loader(tmp_path, preview_path):
    def load_report(page, assessment, video=preview_path):
        path = tmp_path / "report.html"
        path.write_text(render_assessment(assessment, video), encoding="utf-8")
        page.goto(path.as_uri())
        expect(page.locator("canvas:not(.drawn)")).to_have_count(0, timeout=30_000)
        return page

    return load_report


@pytest.fixture
def report(page, report_loader):
    return report_loader(page, build_assessment())


def get_video_property(page, name):
    return page.locator("video").evaluate("(video, name) => video[name]", name)


def record_times_until(page, event, count):
    """Return the playback times until the video has fired `event` `count` times."""
    return page.locator("video").evaluate(
        """(video, [event, count]) => new Promise((resolve) => {
            const times = [];
            video.addEventListener("timeupdate", () => times.push(video.currentTime));
            video.addEventListener(event, () => --count || resolve(times));
        })""",
        [event, count],
    )


def test_a_click_on_the_timeline_jumps_to_that_sub_stitch(report):
    report.locator(".bar").nth(5).click()
    assert get_video_property(report, "currentTime") == 11
    expect(report.locator(".now")).to_have_text("Targeting, stitch 2Non-ideal")
    expect(report.locator(".move.current")).to_have_attribute("data-start", "11.0")


def test_the_keyboard_seeks_by_sub_stitch_and_by_step(report):
    times_s = []
    for key in ["ArrowRight"] * 3 + ["ArrowLeft", ".", ".", ",", "ArrowLeft", "Control+ArrowRight"]:
        report.keyboard.press(key)
        times_s.append(get_video_property(report, "currentTime"))
    assert times_s == pytest.approx([1, 3, 5, 3, 3.1, 3.2, 3.1, 3, 3], abs=0.01)


def test_the_timeline_follows_playback(report):
    report.keyboard.press("Space")
    expect(report.locator(".bar.current")).to_have_text("T", timeout=30_000)
    report.get_by_role("button", name="Pause").click()
    assert get_video_property(report, "paused")


def test_slow_motion_turns_on_and_off(report):
    report.keyboard.press("s")
    assert get_video_property(report, "playbackRate") == 0.4
    report.get_by_role("button", name="Slow", pressed=True).click()
    assert get_video_property(report, "playbackRate") == 1


def test_space_plays_after_a_click_but_presses_a_button_reached_by_keyboard(report):
    report.get_by_role("button", name="Slow").click()
    report.keyboard.press("Space")
    assert (get_video_property(report, "paused"), get_video_property(report, "playbackRate")) == (
        False,
        0.4,
    )
    report.get_by_role("button", name="Slow").press("Space")
    assert (get_video_property(report, "paused"), get_video_property(report, "playbackRate")) == (
        False,
        1,
    )


@pytest.mark.parametrize(("index", "duration_s"), [(2, 18), (7, 17)])
def test_a_loop_repeats_one_sub_stitch_even_at_the_end(
    page, report_loader, tmp_path, index, duration_s
):
    report_loader(
        page,
        build_assessment(),
        write_timecode_video(tmp_path / "timecode.mp4", duration_s, fps=10),
    )
    page.locator(".bar").nth(index).click()
    page.keyboard.press("l")
    page.locator("video").evaluate("video => { video.playbackRate = 2 }")
    page.keyboard.press("Space")
    times_s = record_times_until(page, "seeking", 2)
    assert 1 + 2 * index <= min(times_s) < max(times_s) < 4 + 2 * index
    expect(page.get_by_role("button", name="Pause")).to_be_visible()


def test_a_moment_shows_its_thumbnail_and_plays_once(report):
    thumbnail = report.get_by_role("button", name="Watch Targeting, stitch 2")
    grey = thumbnail.locator("canvas").evaluate(
        "canvas => canvas.getContext('2d').getImageData(9, 9, 1, 1).data[0]"
    )
    assert grey == pytest.approx(120, abs=4)
    thumbnail.click()
    record_times_until(report, "pause", 1)
    assert 12.8 < get_video_property(report, "currentTime") < 13


def test_markup_in_text_is_escaped(page, report_loader):
    markup = "</script></title><img src=x onerror=alert(1)>\"'{{7*7}}<!--"
    reason = FeatureContribution(label=markup, unit=markup, effect=1, value=1)
    assessment = build_assessment(
        build_substitches(2, (markup, "b")),
        model=build_card(
            (markup, "b"), advice={markup: markup, "b": markup}, tasks=[markup], left_out=[markup]
        ),
        proficiency=Proficiency(level="trainee", p_proficient=0.1, rating=None, reasons=[reason]),
        video=markup,
        task=markup,
        warnings=[markup],
    )
    report_loader(page, assessment).keyboard.press("ArrowRight")
    for selector in ("h1", ".notice", ".reasons", ".now", ".legend", "blockquote"):
        expect(page.locator(selector).first).to_contain_text(markup)
    assert page.locator("img").count() == 0


def test_the_content_security_policy_blocks_other_scripts(report):
    report.evaluate(
        """document.body.append(
            Object.assign(document.createElement("script"), {text: "window.ran = true"}))"""
    )
    assert report.evaluate("window.ran") is None
    assert "Content Security Policy" in report.errors.pop()


@pytest.mark.parametrize("phases", [build_card().phases, GESTURES, ("a_very_long_name_" * 4, "b")])
def test_nothing_is_wider_than_a_phone(browser, report_loader, phases):
    with open_checked_page(browser, viewport=PHONE) as page:
        report_loader(
            page,
            build_assessment(
                build_substitches(2, phases, 0.5), model=build_card(phases), video="long_name" * 12
            ),
        )
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_print_has_the_timeline_and_thumbnails_but_no_player(report):
    report.emulate_media(media="print")
    for selector, visible in {
        ".bar": True,
        "canvas": True,
        "video": False,
        ".controls": False,
    }.items():
        expect(report.locator(selector).first).to_be_visible(visible=visible)


def test_a_report_without_a_preview_still_has_its_timeline(page, report_loader):
    expect(report_loader(page, build_assessment(), None).locator(".bar")).to_have_count(8)


def test_a_long_timeline_scrolls_to_the_playhead(page, report_loader, tmp_path):
    assessment = build_assessment(build_substitches(250, duration_s=3.6))
    report_loader(
        page,
        assessment,
        write_timecode_video(tmp_path / "hour.mp4", assessment.duration_s, fps=0.25),
    )
    page.locator("button.move").nth(900).click()
    bar = page.locator(".bar").nth(900)
    expect(bar).to_be_in_viewport()
    assert bar.bounding_box()["width"] > 12


@pytest.mark.parametrize(("selector", "key"), [("button.still", "Enter"), ("button.move", "Space")])
def test_space_pauses_and_resumes_a_moment_opened_by_keyboard(report, selector, key):
    button = report.locator(selector).first
    report.keyboard.press("s")
    button.press(key)
    report.locator("video").evaluate("video => { video.currentTime += 0.5 }")
    for is_paused in (True, False):
        report.keyboard.press("Space")
        assert get_video_property(report, "paused") == is_paused
    assert (
        get_video_property(report, "currentTime") >= float(button.get_attribute("data-value")) + 0.5
    )


def test_narrow_bars_keep_their_score_icons(browser, report_loader):
    with open_checked_page(browser, viewport=PHONE) as page:
        report_loader(
            page, build_assessment(build_substitches(duration_s=0.2), duration_s=18), None
        )
        expect(page.locator(".bar .mark:visible")).to_have_count(8)


def test_a_long_timeline_is_printed_on_several_rows(page, report_loader):
    report_loader(page, build_assessment(build_substitches(25)), None).emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    first, second, third = (track.bounding_box() for track in page.locator(".track").all())
    assert first["y"] < second["y"] < third["y"]
    assert first["x"] - second["x"] == pytest.approx(first["width"] / 3, abs=1)
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator(".bar")).to_have_count(100)


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP])
def test_text_at_200_percent_overflows_nothing(browser, report_loader, viewport):
    with open_checked_page(browser, viewport=viewport) as page:
        report_loader(page, build_assessment())
        page.evaluate("document.documentElement.style.fontSize = '200%'")
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
        assert not page.locator(".controls button, .move, .timeline .stitch").evaluate_all(
            """nodes => nodes.filter((node) =>
                node.scrollHeight > node.clientHeight || node.scrollWidth > node.clientWidth
            ).map((node) => node.textContent)"""
        )
