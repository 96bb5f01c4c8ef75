"""Buttons, progress and large text, in a real browser."""

import pytest
from playwright.sync_api import expect

from substitch.lab.lab import Lab
from tests.browser import PHONE
from tests.lab_examples import serve_study, store_result

FIND_OVERFLOWING_SCRIPT = """() => {
  const width = document.documentElement.clientWidth;
  const overflows = (element) =>
    element.getBoundingClientRect().right > width + 1 ||
    element.scrollWidth > element.clientWidth + 1 ||
    element.scrollHeight > element.clientHeight + 1;
  const controls = document.querySelectorAll("nav a, button:not(table *), .button");
  return [...controls].filter(overflows).map((element) => element.textContent);
}"""


@pytest.fixture
def paused_jobs(monkeypatch):
    """Keep every job waiting, until the returned list is cleared."""
    resolve_job, is_paused = Lab.resolve_job, [True]
    monkeypatch.setattr(Lab, "resolve_job", lambda *a: None if is_paused else resolve_job(*a))
    return is_paused


def test_a_double_click_sends_one_request(page, study, paused_jobs):
    with serve_study(study) as lab:
        page.goto(lab.address)
        page.goto(lab.get_url("/study"))
        methods = []
        page.on("request", lambda r: "api/jobs" in r.url and methods.append(r.method))
        button = page.get_by_role("region", name="Evaluate").get_by_role("button")
        box = button.bounding_box()
        page.mouse.move(box["x"] + 20, box["y"] + 10)
        page.mouse.down()
        page.mouse.up()
        expect(button).to_have_text("Stop")
        page.wait_for_load_state()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        page.wait_for_timeout(200)
        assert methods == ["POST"]
        button.dblclick()
        expect(button).to_have_text("Evaluate")
        assert methods == ["POST", "DELETE"]


def test_assessing_again_shows_progress_for_one_person(page, study, small_model, paused_jobs):
    for name in ("S01_1", "S01_2", "S02_1"):
        store_result(study, name)
    with serve_study(study, small_model) as lab:
        page.goto(lab.address)
        page.goto(lab.get_url("/resident?name=S01"))
        page.get_by_role("button", name="Assess old results again").click()
        expect(page.get_by_text("2 videos to go")).to_be_visible()
        paused_jobs.clear()
        expect(page.locator(".offer")).to_have_count(0)
        expect(page.get_by_text("From another model")).to_have_count(0)
        assert lab.client.get("/").text.count("From another model") == 1


def test_large_text_keeps_every_control_on_a_phone_screen(page, study, small_model, paused_jobs):
    digest = store_result(study, "S01_1")
    store_result(study, "S01_2")
    page.set_viewport_size(PHONE)
    with serve_study(study, small_model) as lab:
        page.goto(lab.address)
        for path in (
            "/",
            "/residents",
            "/resident?name=S01",
            "/label",
            "/study",
            f"/attempts/{digest}",
        ):
            page.goto(lab.get_url(path))
            page.evaluate("document.documentElement.style.fontSize = '200%'")
            assert page.evaluate(FIND_OVERFLOWING_SCRIPT) == [], path


def test_a_video_plays_to_its_end_in_short_ranges(page, lab, monkeypatch):
    monkeypatch.setattr("substitch.web.files.MAX_RANGE_BYTES", 20_000)
    url = f"/attempts/{store_result(lab.study, 'S01_1')}"
    lab.wait_for_text(url, "footage.mp4")
    assert len(lab.client.get(f"{url}/footage.mp4").content) > 40_000
    page.goto(lab.address)
    page.goto(lab.get_url(url))
    video = page.locator(".player video")
    video.evaluate("(v) => Object.assign(v, { muted: true, playbackRate: 16 }).play()")
    expect(video).to_have_js_property("ended", True)
