"""A rater's work is never lost, or replaced unseen, in the browser."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import expect

from substitch.lab.handlers import TrainingOptions
from substitch.repository.repository import Repository
from substitch.study.load import load_study
from substitch.web.server import run_server
from tests.browser import DESKTOP, PHONE
from tests.lab_examples import open_client, store_result
from tests.report.examples import build_substitches
from tests.web.editor_helpers import (
    expect_console_error,
    get_blind_path,
    get_button,
    get_saved_segments,
    open_editor,
    press_keys,
    wait_for_editor,
)

LIST_BROKEN_BUTTONS = """buttons => buttons.filter(button => {
  const isClipped = button.scrollWidth > button.clientWidth + 1
    || button.getBoundingClientRect().right > innerWidth;
  const walker = document.createTreeWalker(button, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) return true;
    }
  }
  return isClipped;
}).map(button => button.textContent)"""


def finish_over_http(lab, path, rater, segment_count):
    """Finish the first `segment_count` segments of a video's labels as `rater`."""
    state = lab.client.get(f"{path}/sheet", params={"rater": rater}).json()
    state["marks"] = state["marks"][:segment_count]
    lab.client.post(f"{path}/finish", params={"rater": rater}, json=state).raise_for_status()


def load_training_labels(lab, digest):
    [recording] = (r for r in load_study(lab.study).recordings if r.video.digest == digest)
    return recording.timeline


def get_raters_address(lab):
    return re.search(r'value="(http[^"]+)"', lab.client.get("/label").text)[1]


def test_an_old_draft_shows_a_conflict_and_the_saved_labels_are_the_other_raters(page, lab):
    path = f"/label/{lab.get_digest('S02_1')}"
    open_editor(page, lab, path)
    press_keys(page, "ArrowDown", "Delete")
    draft = get_saved_segments(page, lab, path)
    finish_over_http(lab, path, "R2", 2)
    get_button(page, "Finish").click()
    expect(page.locator("#conflict")).to_contain_text("R2 saved")
    expect_console_error(page, "409")

    page.reload()
    expect(page.locator("#conflict")).to_be_visible()
    expect(page.locator(".bar")).to_have_count(len(draft))
    get_button(page, "Load the saved labels").click()
    expect(page.locator(".bar")).to_have_count(2)
    expect(page.locator("#conflict")).to_be_hidden()
    get_button(page, "Undo").click()
    assert get_saved_segments(page, lab, path) == draft
    get_button(page, "Finish").click()
    expect(page.locator("#summary")).to_contain_text("Training now uses the version that R2 saved")


def test_a_partial_pass_is_not_trained_on_by_default_and_any_version_can_be_restored(page, lab):
    digest = lab.get_digest("S02_1")
    imported = load_training_labels(lab, digest)
    open_editor(page, lab, f"/label/{digest}")
    press_keys(page, *["ArrowDown", "Delete"] * 4)
    get_button(page, "Finish").click()
    expect(page.get_by_text("far fewer sub-stitches")).to_be_visible()
    press_keys(page, "Enter")
    page.wait_for_url("**/label")
    assert load_training_labels(lab, digest) == imported

    open_editor(page, lab, f"/label/{digest}", rater="R2")
    rows = page.locator("#versions li")
    expect(rows).to_contain_text([re.compile(r"R1, .+ \d\d:\d\d, not blind"), "Used for training"])
    for row_text, bar_count in (("R1", 4), ("Imported labels", 8)):
        rows.filter(has_text=row_text).get_by_role("button").click()
        get_button(page, "Restore it").click()
        expect(page.locator(".bar")).to_have_count(bar_count)
        expect(rows.first).to_contain_text("Restored from")
        assert sum(segment.is_action for segment in load_training_labels(lab, digest)) == bar_count
    expect(rows).to_have_count(4)
    assert load_training_labels(lab, digest) == imported


def test_the_next_rater_in_a_browser_does_not_inherit_a_name(page, lab):
    address, name_input = get_raters_address(lab), page.get_by_label("Your name or initials")
    open_editor(page, lab, get_blind_path(lab))
    press_keys(page, 1, "1", 2, "e")
    get_button(page, "Finish").click()
    page.get_by_label("I watched that time").check()
    get_button(page, "Save as labels").click()
    expect(page.get_by_role("cell", name="Finished")).to_have_count(1)
    [digest] = (store := Repository(lab.study).labels).list_labelled_digests()
    phases = [segment.phase for segment in store.read_versions(digest)[0].segments]
    assert phases == ["positioning", "background"]

    for url in (lab.get_url("/blind"), address):
        page.goto(url)
        expect(name_input).to_have_value("")
        expect(page.get_by_role("cell", name="Finished")).to_have_count(0)
    page.locator("tbody a").first.click()
    name_input.fill("R2")
    get_button(page, "Continue").click()
    wait_for_editor(page)
    expect(page.locator(".bar")).to_have_count(0)
    assert "R1" not in page.locator("main").inner_html()


def test_no_stray_key_wipes_corrections_and_a_score_follows_the_end_key(page, lab):
    path = f"/label/{store_result(lab.study, 'S02_1', build_substitches(1))}"
    open_editor(page, lab, path)
    get_button(page, "From the prediction").focus()
    press_keys(page, "Enter", "n", "Enter", "Enter")
    expect(page.locator("#review")).to_contain_text("2 suggestions")
    press_keys(page, 20, "3", 22, "e", "n", 24, "1", 25, "e", 25.6, "i")
    corrected = get_saved_segments(page, lab, path)
    assert corrected[0][3] == "non-ideal"
    assert corrected[-2:] == [(20, 22, "driving", "non-ideal"), (24, 25, "positioning", "ideal")]

    for name, key in (("From the prediction", "Enter"), ("Discard my draft", " ")):
        get_button(page, name).focus()
        press_keys(page, key)
        expect(page.get_by_role("dialog")).to_be_visible()
        press_keys(page, key)
        expect(page.get_by_role("dialog")).to_be_hidden()
        assert get_saved_segments(page, lab, path) == corrected
    press_keys(page, 26, "e")
    assert get_saved_segments(page, lab, path)[-1][2] == "background"
    get_button(page, "Discard my draft").click()
    get_button(page, "Discard").click()
    expect(page.locator(".bar")).to_have_count(8)
    assert not Repository(lab.study).labels.list_draft_digests()


def test_edits_made_across_a_restart_are_announced_and_saved(page, study):
    with run_server(study, None, 0, TrainingOptions()) as url, open_client(study, url) as lab:
        path = get_blind_path(lab)
        open_editor(page, lab, path)
    press_keys(page, "1")
    expect(page.get_by_text("This tab holds edits that are not saved")).to_be_visible()
    port = httpx.URL(url).port
    with run_server(study, None, port, TrainingOptions()) as url, open_client(study, url) as lab:
        expect(page.locator("#error")).to_contain_text("address for raters")
        assert "substitch serve" not in page.locator("main").inner_text()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(get_raters_address(lab))
        page.goto(lab.get_url(f"{path}?rater=R1"))
        assert [segment[2] for segment in get_saved_segments(page, lab, path)] == ["positioning"]
    assert all(error.startswith("console: Failed to load") for error in page.errors)
    page.errors.clear()


def test_another_local_server_receives_no_cookie(page, lab):
    cookie_headers = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            cookie_headers.append(self.headers["cookie"])
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

    for path in ("/label", "/blind"):
        page.goto(lab.address)
        page.goto(lab.get_url(f"{path}?rater=R1"))
    assert len(page.context.cookies()) == 3
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for path in ("/", "/label", "/blind"):
            page.goto(f"http://127.0.0.1:{server.server_port}{path}")
        server.shutdown()
    assert set(cookie_headers) == {None}


def test_large_text_keeps_the_editors_buttons_whole(page, lab):
    path = f"/label/{store_result(lab.study, 'S02_1', build_substitches(1))}"
    finish_over_http(lab, path, "R2", 2)
    open_editor(page, lab, path)
    get_button(page, "From the prediction").click()
    page.evaluate("document.documentElement.style.fontSize = '200%'")
    for viewport in (DESKTOP, PHONE):
        page.set_viewport_size(viewport)
        assert page.locator("main button:visible").evaluate_all(LIST_BROKEN_BUTTONS) == []
