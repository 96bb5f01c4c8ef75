import re

import pytest
from playwright.sync_api import expect

import substitch
from substitch.core.tracks import Tracks
from substitch.jobs.worker import WorkerProcess
from substitch.lab import tip_jobs
from substitch.model.serialization import load_model
from substitch.motion.extraction import get_tracker_id
from substitch.motion.tracker import load_packaged_weights
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.study.tips import read_tips
from tests.browser import PHONE, open_checked_page
from tests.lab_examples import open_client, serve_study, store_result
from tests.report.examples import add_motion, build_assessment
from tests.tip_examples import HEADER, mock_fine_tuning, write_tips


@pytest.fixture(autouse=True)
def fine_tuning(monkeypatch):
    """Run jobs in this process, with mocks of tracking and of fine-tuning."""
    monkeypatch.setattr(WorkerProcess, "run", lambda _self, function, _on_event: function())
    monkeypatch.setattr(
        tip_jobs,
        "extract_tracks",
        lambda video, _: Tracks.from_tips([[[0.5, 0.5]] * 2] * video.count_samples(5), 5, 4 / 3),
    )
    return mock_fine_tuning(monkeypatch)


def propose_frames(lab, video=None):
    lab.client.post("/api/jobs/propose", params=video and {"video": video}).raise_for_status()
    lab.wait_for_text("/tips", 'id="marking"')
    return lab.client.get("/api/tips").json()["frames"]


def open_marking(page, lab):
    page.goto(lab.address)
    page.goto(lab.get_url("/tips"))


def wait_for_frame(page, number):
    expect(page.locator("#position")).to_have_text(f"Frame {number} of 24")
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")


def get_position(page, x, y):
    box = page.locator("#stage").bounding_box()
    return {"x": x * box["width"], "y": y * box["height"]}


def click_frame(page, x, y):
    page.locator("#stage").click(position=get_position(page, x, y))


def read_saved_tips(page, study):
    expect(page.locator("#save-status")).to_have_text("Saved.")
    frames = (*frames.values() for frames in read_tips(Repository(study)).marks.values())
    return [tip and pytest.approx(tip, abs=0.005) for f in frames for tip in (f.left, f.right)]


def test_marks_are_saved_at_once_and_survive_a_restart(page, study):
    with serve_study(study) as lab:
        page.goto(lab.address)
        page.get_by_role("link", name="Study").click()
        page.get_by_role("link", name="mark the tips").click()
        page.get_by_role("button", name="Propose frames").click()
        wait_for_frame(page, 1)
        page.locator("#stage").dblclick(position=get_position(page, 0.2, 0.3))
        expect(page.locator("#prompt")).to_have_text("Mark the right tip")
        expect(page.locator(".magnifier")).to_be_visible()
        click_frame(page, 0.8, 0.6)
        wait_for_frame(page, 2)
        assert read_saved_tips(page, study) == [(0.2, 0.3), (0.8, 0.6)]
        page.get_by_role("button", name="Undo").click()
        wait_for_frame(page, 1)
        assert read_saved_tips(page, study) == []
        page.get_by_role("button", name="Not visible").click()
        wait_for_frame(page, 2)
        click_frame(page, 0.4, 0.4)
        assert read_saved_tips(page, study) == [(0.2, 0.3), None]
    with serve_study(study) as lab:
        open_marking(page, lab)
        wait_for_frame(page, 2)
        click_frame(page, 0.6, 0.7)
        wait_for_frame(page, 3)
        page.get_by_role("button", name="Back").click()
        wait_for_frame(page, 2)
        page.get_by_role("button", name="Right").click()
        click_frame(page, 0.9, 0.1)
        assert read_saved_tips(page, study) == [(0.2, 0.3), None, (0.4, 0.4), (0.9, 0.1)]
        assert (study / "tips.csv").read_text().startswith(HEADER + "videos/")


def test_keyboard_and_touch_mark_the_uncropped_frame(browser, page, study):
    with (study / "study.toml").open("a") as file:
        file.write('\n[crop]\neye = "right"\n')
    with serve_study(study) as lab:
        assert len({frame["video"] for frame in propose_frames(lab)}) == 4
        open_marking(page, lab)
        wait_for_frame(page, 1)
        page.keyboard.press("s")
        wait_for_frame(page, 2)
        for key in ("n", "ArrowRight", "ArrowRight", *["Shift+ArrowUp"] * 5, "Enter"):
            page.keyboard.press(key)
        assert read_saved_tips(page, study) == [None, (0.77, 0.49)]
        with open_checked_page(browser, viewport=PHONE, has_touch=True) as phone:
            open_marking(phone, lab)
            wait_for_frame(phone, 3)
            for x in (0.2, 0.6):
                phone.locator("#stage").tap(position=get_position(phone, x, 0.25))
            assert read_saved_tips(phone, study)[2:] == [(0.6, 0.25), (0.8, 0.25)]
            assert phone.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_failed_save_is_shown_and_retried(page, lab):
    propose_frames(lab)
    open_marking(page, lab)
    wait_for_frame(page, 1)
    page.route("**/api/tips/*", lambda route: route.abort())
    click_frame(page, 0.2, 0.3)
    click_frame(page, 0.8, 0.6)
    wait_for_frame(page, 2)
    expect(page.locator("#save-error")).to_contain_text("are not saved")
    page.unroute("**/api/tips/*")
    click_frame(page, 0.5, 0.5)
    assert read_saved_tips(page, lab.study) == [(0.2, 0.3), (0.8, 0.6)]
    page.errors.clear()


def test_fine_tuning_shows_errors_and_outdates_reports(page, study, small_model, fine_tuning):
    motion = add_motion(build_assessment()).motion.model_copy(
        update={"tracker_id": get_tracker_id()}
    )
    store, panel = Repository(study).tracker, page.locator("#tracker")
    with serve_study(study, small_model) as lab:
        model_id = load_model(small_model).id
        digest = store_result(study, "S01_1", motion=motion, model_id=model_id)
        write_tips(study, {"S01_1": 5})
        lab.client.post("/api/jobs/fine-tune").raise_for_status()
        lab.wait_for_text("/tips", "it found 5")
        write_tips(study, {"S01_1": 6})
        fine_tuning.error_after = 0.041
        page.goto(lab.address)
        page.goto(lab.get_url(f"/attempts/{digest}"))
        page.get_by_role("link", name="Tracks wrong?").click()
        page.get_by_role("button", name="Fine-tune").click()
        expect(panel).to_contain_text("did not help")
        assert store.read_weights() is None

        write_tips(study, {"S01_1": 7})
        fine_tuning.error_after = 0.012
        page.reload()
        expect(panel).to_contain_text("The marks have changed")
        page.get_by_role("button", name="Fine-tune").click()
        expect(panel).to_contain_text("1 report is out of date")
        expect(panel.locator("dd")).to_have_text(["3.4%", "1.2%"])
        expect(panel).to_contain_text("14 held-out marks")
        assert store.read_weights() == fine_tuning.weights
        assert "From another tracker" in lab.client.get("/").text

        page.get_by_role("button", name="Go back to the built-in one").click()
        expect(panel).to_contain_text("The built-in tracker is in use")
        assert store.read_weights() == load_packaged_weights()
        assert "From another tracker" not in lab.client.get("/").text
        page.get_by_role("button", name="Use the fine-tuned one").click()
        expect(panel).to_contain_text("The fine-tuned tracker is in use")


def test_an_upload_is_marked_in_a_read_only_study(study, unseen_video):
    study.chmod(0o555)
    with serve_study(study) as lab:
        lab.upload_video(unseen_video[0], task="backhand").raise_for_status()
        digest = compute_file_digest(unseen_video[0])
        frames = propose_frames(lab, digest)
        assert [frame["video"] == digest for frame in frames] == [True] * 12 + [False] * 12
        url, marks = f"/api/tips/{frames[0]['id']}", {"left": [0.25, 0.5], "right": None}
        assert lab.client.put(url, json={"left": [40, 50]}).status_code == 400
        lab.client.put(url, json=marks).raise_for_status()
        lab.client.post("/api/jobs/propose", params={"video": digest})
        lab.wait_for_text("/tips", 'id="marking"')
        frames = lab.client.get("/api/tips").json()["frames"]
        assert frames[0]["marks"] == marks
        assert len({frame["id"] for frame in frames}) == len(frames) > 40
        assert "read-only" in lab.client.get("/tips").text
        assert not (study / "tips.csv").exists()
    study.chmod(0o755)


def test_blind_raters_and_withdrawn_frames_are_excluded(lab):
    frame = propose_frames(lab)[0]
    paths = ("/tips", "/api/tips", f"/tips/{frame['id']}.jpg")
    address = re.search(r'value="(http[^"]*blind[^"]*)"', lab.client.get("/label").text)[1]
    with open_client(lab.study, address) as rater:
        assert [rater.client.get(path).status_code for path in paths] == [403] * 3
        assert rater.client.put(f"/api/tips/{frame['id']}", json={}).status_code == 403
    assert [lab.client.get(path).status_code for path in paths] == [200] * 3
    substitch.withdraw(lab.study, frame["caption"][:3])
    assert lab.client.get(paths[2]).status_code == 404
    assert not list(lab.study.glob(f"substitch-data/tracker/frames/{frame['video']}*"))
