"""The page's report loads the script that draws tracks, under the page's own security policy."""

import pytest
from playwright.sync_api import expect

from substitch.core.attempt import Attempt
from substitch.core.crop import FULL_FRAME
from substitch.repository.repository import Repository
from tests.lab_examples import serve_study, store_result
from tests.report.examples import add_motion, build_assessment, build_tracks
from tests.report.test_tracks_in_browser import get_drawn_tip, seek_video


def test_the_page_draws_stored_tracks(page, study):
    tracks, name = build_tracks(), min(study.glob("videos/*.mp4")).stem
    digest = store_result(study, name, motion=add_motion(build_assessment()).motion)
    Repository(study).results.write_tracks(Attempt(digest), tracks, FULL_FRAME)
    with serve_study(study) as lab:
        page.goto(lab.address)
        page.goto(lab.get_url(f"/attempts/{digest}"))
        expect(page.locator(".paths canvas.drawn")).to_have_count(2, timeout=60_000)
        seek_video(page, 2)
        assert get_drawn_tip(page, "left") == pytest.approx(tracks.tips[10, 0], abs=0.01)
        expect(page.locator(".lane .gap.out-of-view")).to_be_visible()
