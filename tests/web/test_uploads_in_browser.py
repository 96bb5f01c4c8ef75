"""The upload form and the Details dialog, as a user operates them."""

import csv

import pytest
from playwright.sync_api import expect

import substitch
from tests.lab_examples import serve_study
from tests.label_examples import write_video


@pytest.fixture
def lab(tmp_path, empty_cache):
    (study := tmp_path / "study").mkdir()
    with serve_study(study) as client:
        yield client


@pytest.fixture
def videos(tmp_path):
    return [write_video(tmp_path / f"in/take{n}.mp4", duration_s=n) for n in (1, 2, 3)]


@pytest.fixture
def page(page, lab):
    page.goto(lab.address)
    yield page
    page.errors[:] = [error for error in page.errors if "status of 40" not in error]


def list_attempts(lab, columns=("video", "surgeon")):
    lines = lab.client.get("/attempts.csv").content.decode("utf-8-sig").splitlines()
    return [tuple(row[column] for column in columns) for row in csv.DictReader(lines)]


def submit_batch(page, files, surgeon):
    page.locator("input[type=file]").set_input_files(files)
    page.get_by_label("Operator", exact=True).fill(surgeon)
    page.get_by_role("button", name="Add to the study").click()


def open_details(page, lab, url):
    page.goto(lab.get_url(url))
    page.get_by_role("button", name="Details").click()


def test_a_similar_name_is_a_question_and_different_people_withdraw_separately(page, lab, videos):
    lab.upload_video(videos[0], "Mr Smith")
    submit_batch(page, videos[1], "Mrs Smith")
    page.get_by_role("button", name="Cancel").click()
    assert len(list_attempts(lab)) == 1
    submit_batch(page, videos[1], "Mrs Smith")
    page.get_by_role("button", name="No, a different person").click()
    page.wait_for_url("**/attempts/*")
    page.goto(lab.get_url("/"))
    submit_batch(page, videos[2], "Smith")
    page.get_by_role("button", name="Yes, this is Mrs Smith").click()
    page.wait_for_url("**/attempts/*")
    assert [row[1] for row in list_attempts(lab)] == ["Mr Smith", "Mrs Smith", "Mrs Smith"]
    substitch.withdraw(lab.study, "mr smith")
    assert [row[1] for row in list_attempts(lab)] == ["Mrs Smith", "Mrs Smith"]


@pytest.mark.parametrize("upload_count", [1, 2])
def test_a_corrected_spelling_is_kept_for_all_of_that_persons_attempts(
    page, lab, videos, upload_count
):
    urls = [lab.upload_video(video, "jose garcia").json()["url"] for video in videos[:upload_count]]
    open_details(page, lab, urls[-1])
    page.get_by_label("Operator").fill("José García")
    page.get_by_role("button", name="Save").click()
    if upload_count > 1:
        page.get_by_role("button", name="Yes, this is jose garcia").click()
    expect(page.get_by_role("link", name="José García")).to_be_visible()
    assert [row[1] for row in list_attempts(lab)] == ["José García"] * upload_count


def test_typing_the_next_name_does_not_refile_the_batch(page, lab, videos):
    def type_next_name(route):
        page.get_by_label("Operator", exact=True).fill("S02")
        route.continue_()

    page.route(lambda url: "take1" in url, type_next_name)
    submit_batch(page, videos, "S01")
    expect(page.get_by_text("3 of 3 added, for S01.")).to_be_visible()
    expect(page.get_by_label("Operator", exact=True)).to_have_value("S02")
    assert [row[1] for row in list_attempts(lab)] == ["S01"] * 3


def test_a_batch_explains_each_file_that_was_not_added_and_updates_the_list(page, lab, videos):
    lab.upload_video(videos[0], "S01", date="2026-03-01", task="backhand", rating=12)
    (notes := videos[0].with_name("notes.mp4")).write_text("not a video")
    page.get_by_label("Task", exact=True).fill("railroad")
    page.get_by_label("Date").fill("2026-03-08")
    submit_batch(page, [videos[0], notes, videos[1]], "S01")
    expect(page.get_by_role("link", name="take2.mp4")).to_be_visible()
    for text in ("1 of 3 added", "notes.mp4: The file is unreadable", "take1.mp4: Not added"):
        expect(page.get_by_text(text)).to_be_visible()
    page.get_by_role("button", name="Use the new details").click()
    expect(page.get_by_text("take1.mp4: Not added")).to_be_hidden()
    assert list_attempts(lab, ("task", "date")) == [("railroad", "2026-03-08")] * 2
    assert sum('"rating": 12' in p.read_text() for p in lab.study.glob("*/uploads/*.json")) == 1


def test_a_dropped_directory_selects_its_videos(page, lab, videos):
    videos[0].with_name("notes.txt").write_text("")
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(videos[0].parent)], "dragOperationsMask": 1}
    for event in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event, "x": 200, "y": 200, "data": data})
    expect(page.get_by_text("take1.mp4, take2.mp4, take3.mp4")).to_be_visible()
    page.get_by_label("Operator", exact=True).fill("S01")
    page.get_by_role("button", name="Add to the study").click()
    expect(page.get_by_role("link", name="take3.mp4")).to_be_visible()


def test_typing_in_details_survives_a_reload_and_cancel_discards_it(page, lab, videos):
    open_details(page, lab, lab.upload_video(videos[0], "S01").json()["url"])
    page.get_by_label("Rating").fill("17")
    page.reload()
    expect(page.get_by_label("Rating")).to_be_focused()
    expect(page.get_by_label("Rating")).to_have_value("17")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Details").click()
    expect(page.get_by_label("Rating")).to_have_value("")
