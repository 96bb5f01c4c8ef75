"""Helpers that drive the labelling editor in a browser."""

import re

from playwright.sync_api import expect


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def seek_video(page, time_s):
    page.evaluate("time_s => document.querySelector('video').currentTime = time_s", time_s)


def press_keys(page, *steps):
    """For each of `steps`, press it if it is a key name, or seek to it if it is a time."""
    for step in steps:
        page.keyboard.press(step) if isinstance(step, str) else seek_video(page, step)


def open_editor(page, lab, path, rater="R1"):
    page.goto(lab.address)
    page.goto(lab.get_url(f"{path}?rater={rater}"))
    wait_for_editor(page)


def wait_for_editor(page):
    expect(page.locator(".tools .now")).not_to_be_empty()
    expect(page.locator("video")).to_have_js_property("readyState", 4)


def get_saved_segments(page, lab, path):
    expect(page.locator("#saved")).to_have_text("Draft saved")
    segments = lab.client.get(f"{path}/sheet?rater=R1").json()["marks"]
    return [
        (round(s["start_s"], 1), round(s["end_s"], 1), s["phase"], s["score"]) for s in segments
    ]


def expect_console_error(page, status):
    """Assert that the only console error contains `status`, and clear it."""
    assert [status in error for error in page.errors] == [True]
    page.errors.clear()


def get_blind_path(lab):
    return "/" + re.search(r"blind/\w+", lab.client.get("/blind").text)[0]
