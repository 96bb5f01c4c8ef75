import re

import pytest
from playwright.sync_api import expect

from substitch.model.serialization import load_model
from substitch.repository.repository import Repository
from substitch.storage.assessments import read_assessment
from substitch.storage.digest import compute_file_digest
from substitch.study.load import load_study
from tests.browser import PHONE, open_checked_page
from tests.lab_examples import serve_study, store_result
from tests.report.examples import build_substitches
from tests.web.editor_helpers import (
    expect_console_error,
    get_blind_path,
    get_button,
    get_saved_segments,
    open_editor,
    press_keys,
)


def test_from_upload_to_report_to_correction_to_a_new_model(page, study, small_model, unseen_video):
    video, _ = unseen_video
    digest = compute_file_digest(video)
    original_files = {path: path.read_bytes() for path in study.glob("*.*")}
    with serve_study(study, small_model) as lab:
        page.goto(lab.address)
        expect(page).to_have_url(lab.get_url("/"))
        page.locator("input[type=file]").set_input_files(video)
        page.get_by_label("Operator", exact=True).fill("S09")
        page.get_by_label("Task", exact=True).fill("backhand")
        get_button(page, "Assess").click()
        page.wait_for_url("**/attempts/*")
        page.reload()
        expect(page.get_by_text("for practice, not credentialing")).to_be_visible(timeout=180_000)
        expect(page.locator("video")).to_have_js_property("readyState", 4)
        expect(page.get_by_text("The model was trained on this")).to_have_count(0)

        get_button(page, "Details").click()
        page.get_by_label("Level").select_option("trainee")
        with page.expect_event("load"):
            get_button(page, "Save").click()

        predicted = read_assessment(study / f"substitch-data/results/{digest}.json").segments
        first, *others = (segment for segment in predicted if segment.is_action)
        opposite = "ideal" if first.score == "non-ideal" else "non-ideal"
        page.get_by_role("link", name="Correct").click()
        page.get_by_label("Your name or initials").fill("R1")
        get_button(page, "Continue").click()
        expect(page.locator("video")).to_have_js_property("readyState", 4)
        get_button(page, "From the prediction").click()
        press_keys(page, opposite[0], *["Enter"] * (len(others) + 1))
        get_button(page, "Finish").click()
        get_button(page, "Save as labels").click()
        expect(page.get_by_role("row", name="attempt.mp4")).to_contain_text("R1,")

        page.get_by_role("link", name="Study").click()
        expect(page.get_by_text("1 video has newer labels than the model")).to_be_visible()
        get_button(page, "Train").click()
        expect(page.get_by_text("Trained in this page", exact=True)).to_be_visible(timeout=300_000)
        expect(page.get_by_text("9 simulated recordings by 5 surgeons")).to_be_visible()
        page.goto(lab.get_url(f"/attempts/{digest}"))
        get_button(page, "Assess again").click()
        expect(page.get_by_text("The model was trained on this video")).to_be_visible()

    added = load_study(study).recordings[-1]
    first_label = next(segment for segment in added.timeline if segment.is_action)
    assert (added.surgeon, added.task, added.level) == ("S09", "backhand", "trainee")
    assert (first_label.start_s, first_label.score) == (first.start_s, opposite)
    assert load_model(study / "substitch-data/model").was_trained_on_video(digest)
    assert not load_model(small_model).was_trained_on_video(digest)
    assert {path: path.read_bytes() for path in study.glob("*.*")} == original_files


def test_labelling_blind_from_the_keyboard_with_dragging_and_undo(page, lab):
    path = get_blind_path(lab)
    open_editor(page, lab, path)
    press_keys(page, 1, "1", "i", 3, "2", 5, "3", "n", 8, "e")
    expected = [
        (1, 3, "positioning", "ideal"),
        (3, 5, "targeting", None),
        (5, 8, "driving", "non-ideal"),
    ]
    assert get_saved_segments(page, lab, path) == expected

    box = page.locator(".bar").nth(1).bounding_box()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 1.5 * box["width"], box["y"] + 10, steps=3)
    page.mouse.up()
    expect(page.locator(".now")).to_contain_text("2.0 s")
    press_keys(page, 3.5, "b", "Shift+4", 2, "Delete")
    assert get_saved_segments(page, lab, path) == [
        (3.5, 6, "withdrawal", None),
        (6, *expected[2][1:]),
    ]

    press_keys(page, *["Control+z"] * 5, "Control+Shift+z")
    assert get_saved_segments(page, lab, path) == expected
    assert not Repository(lab.study).labels.list_labelled_digests()
    page.reload()
    expect(page.locator(".bar")).to_have_count(3)
    get_button(page, "Finish").click()
    get_button(page, "Save as labels").click()
    expect(page.get_by_role("cell", name="Finished")).to_have_count(1)
    [digest] = Repository(lab.study).labels.list_labelled_digests()
    [version] = Repository(lab.study).labels.read_versions(digest)
    assert (version.rater, version.blind, len(version.segments)) == ("R1", True, 3)


def test_a_zoomed_timeline_follows_the_playhead_and_drags_the_right_boundary(page, lab):
    path = f"/label/{lab.get_digest('S02_1')}"
    open_editor(page, lab, path)
    *earlier, last = lab.client.get(f"{path}/sheet").json()["marks"]
    press_keys(page, "+", "+", "+", last["start_s"])
    bar = page.locator(".bar.current")
    expect(bar).to_have_attribute("title", re.compile("Withdrawal"))
    expect(bar).to_be_in_viewport()
    assert page.locator(".bar").count() < len(earlier)
    bar.locator(".start_s").drag_to(bar, target_position={"x": 60, "y": 10})
    *_, before, moved = get_saved_segments(page, lab, path)
    assert before[1] == moved[0] > round(last["start_s"], 1)


def test_suggestions_become_labels_only_once_they_are_reviewed(page, lab):
    digest = store_result(lab.study, "S02_1", build_substitches(1))
    open_editor(page, lab, f"/label/{digest}")
    get_button(page, "From the prediction").click()
    press_keys(page, "Enter")
    get_button(page, "Finish").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "3 of the model's suggestions are not reviewed"
    )
    expect_console_error(page, "400")
    get_button(page, "Leave the rest unlabelled").click()
    get_button(page, "Finish").click()
    get_button(page, "Save as labels").click()
    page.wait_for_url("**/label")
    [recording] = (r for r in load_study(lab.study).recordings if r.video.digest == digest)
    assert [s.phase for s in recording.timeline] == ["background", "positioning", "unlabelled"]


def test_a_second_tab_cannot_overwrite_the_first_and_loses_nothing(page, lab):
    path, other = get_blind_path(lab), page.context.new_page()
    for tab in (page, other):
        open_editor(tab, lab, path)
    press_keys(page, 1, "1", 2, "e")
    first = get_saved_segments(page, lab, path)
    press_keys(other, 4, "3", 6, "e")
    expect(other.get_by_text("changed in another tab")).to_be_visible()
    assert get_saved_segments(page, lab, path) == first
    get_button(other, "Load the saved labels").click()
    expect(other.locator(".bar")).to_have_attribute("title", re.compile("Positioning"))
    get_button(other, "Undo").click()
    assert get_saved_segments(other, lab, path) == [(4, 6, "driving", None)]
    assert all("409" in error for error in page.errors)
    page.errors.clear()


def test_a_save_is_retried_when_the_server_is_unreachable(page, lab):
    path = get_blind_path(lab)
    open_editor(page, lab, path)
    page.route("**/sheet?*", lambda route: route.abort(), times=1)
    press_keys(page, 1, "1", 2, "e")
    expect(page.locator("#saved")).to_have_text("Not saved")
    assert get_saved_segments(page, lab, path) == [(1, 2, "positioning", None)]
    expect_console_error(page, "ERR_FAILED")


def test_side_by_side_the_faster_attempt_waits_at_each_stitch(page, lab):
    store_result(lab.study, "S02_1", build_substitches(2, duration_s=1.0))
    store_result(lab.study, "S02_2", build_substitches(3, duration_s=0.1))
    page.goto(lab.address)
    page.goto(lab.get_url("/resident?name=S02"))
    get_button(page, "Play A and B side by side").click()
    expect(page.get_by_role("row", name="Stitch 1")).to_contain_text(
        "4.0 s0.4 s\N{MINUS SIGN}3.6 s"
    )
    get_button(page, "Play").click()
    expect(page.locator(".now").last).to_have_text("Waiting")
    expect(page.locator("video").last).to_have_js_property("paused", True)
    expect(page.locator("#stitch")).to_have_text("Stitch 2 of 3")
    press_keys(page, " ", "ArrowLeft", "ArrowRight")
    times_s = page.locator("video").evaluate_all("videos => videos.map(v => v.currentTime)")
    assert times_s == pytest.approx([5, 1.4])
    press_keys(page, "ArrowRight")
    expect(page.locator(".now").first).to_have_text("No stitch 3")


def test_side_by_side_a_pause_counts_towards_the_preceding_stitch(page, lab):
    actions = build_substitches(2, duration_s=1.0)
    store_result(lab.study, "S02_1", actions)
    store_result(lab.study, "S02_2", actions[:3] + actions[4:])
    page.goto(lab.address)
    page.goto(lab.get_url("/resident?name=S02"))
    get_button(page, "Play A and B side by side").click()
    expect(page.get_by_role("row", name="Stitch 1")).to_contain_text("4.0 s4.0 s0.0 s")


def test_a_dropped_file_that_is_no_video_is_explained_in_the_form(page, lab):
    page.goto(lab.address)
    files = page.evaluate_handle(
        "() => { const d = new DataTransfer(); d.items.add(new File(['x'], 'a.txt')); return d; }"
    )
    page.dispatch_event("main", "drop", {"dataTransfer": files})
    page.keyboard.type("S09\n")
    expect(page.get_by_role("listitem")).to_contain_text("a.txt: The file is unreadable")
    expect(page.get_by_label("Operator", exact=True)).to_have_value("S09")
    expect_console_error(page, "400")


def test_every_page_fits_a_phone_even_with_long_names(browser, lab, unseen_video):
    a, b = (store_result(lab.study, name) for name in ("S01_1", "S01_2"))
    long_name = "Unbroken" * 12
    response = lab.upload_video(unseen_video[0], long_name, name=f"{long_name}.mp4", task=long_name)
    url = response.json()["url"]
    paths = ["/", "/residents", "/resident?name=S01", f"/resident?name={long_name}", url, "/label"]
    paths += ["/blind", "/study", f"/compare?a={a}&b={b}", f"/attempts/{a}", f"/label/{a}?rater=R1"]
    with open_checked_page(browser, viewport=PHONE) as page:
        page.goto(lab.address)
        for path in paths:
            page.goto(lab.get_url(path))
            expect(page.locator(".pending-job")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
