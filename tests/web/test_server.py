import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from substitch.core.errors import InputError
from substitch.lab import handlers
from substitch.lab.handlers import TrainingOptions
from substitch.web.server import run_server
from tests.lab_examples import open_client, serve_study


@contextmanager
def run_serve_command(study, *options):
    arguments = [sys.executable, "-m", "substitch", "serve", study, "--port", "0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, text=True, **pipes) as process:
        try:
            with open_client(study, process.stdout.readline().strip()) as lab:
                yield process, lab
        finally:
            process.kill()


def open_stalled_upload(lab):
    address = httpx.URL(lab.address)
    sender = socket.create_connection((address.host, address.port))
    sender.sendall(
        b"POST /api/uploads?surgeon=S09&%s HTTP/1.1\r\n" % address.query
        + b"Host: localhost\r\nContent-Length: 999\r\n\r\nthe first bytes"
    )
    return sender


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_cleanly_and_keeps_its_work(study, number):
    with run_serve_command(study) as (process, lab), open_stalled_upload(lab):
        lab.client.post("/api/jobs/train")
        lab.wait_for_text("/study", "<progress")
        process.send_signal(number)
        # Workers share the server's standard error, so it closes only once they have ended too.
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 0
    assert "Traceback" not in errors
    assert not list(study.glob("substitch-data/[ui][pn]*/*"))
    assert '"state":"waiting"' in (study / "substitch-data/jobs/train.json").read_text()


def test_after_a_crash_edits_are_kept_and_work_resumes(study, small_model, unseen_video):
    marks = [{"start_s": 1, "end_s": 2, "phase": "driving", "score": None, "suggested": False}]
    with run_serve_command(study, "--model", small_model) as (process, lab):
        state_url = f"/label/{lab.get_digest('S01_1')}/sheet?rater=R1"
        lab.client.put(state_url, json=lab.client.get(state_url).json() | {"marks": marks})
        url = lab.upload_video(unseen_video[0], "S02").json()["url"]
        lab.wait_for_text(url, "Assessing the video")
        process.kill()
        process.communicate(timeout=60)
    assert not list(study.glob("substitch-data/results/*"))
    with serve_study(study, small_model) as lab:
        assert lab.client.get(state_url).json()["marks"] == marks
        assert "trained on this operator" in lab.wait_for_text(url, 'class="verdict"')


def test_a_check_reports_what_the_command_would(lab):
    (lab.study / "videos/S01_1.mp4").rename(lab.study / "aside")
    lab.client.post("/api/jobs/check")
    page = lab.wait_for_text("/study", 'data-call="POST api/jobs/check"')
    assert page.count("There is no such video file") == 2  # as the study's state, and the check's
    (lab.study / "aside").rename(lab.study / "videos/S01_1.mp4")
    lab.client.post("/api/jobs/check")
    assert "no such video" not in lab.wait_for_text("/study", "No errors.")


def test_work_can_be_stopped_and_a_workers_death_fails_only_its_job(lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(handlers, "execute_job", lambda *_: os._exit(3))
        lab.client.post("/api/jobs/check")
        lab.wait_for_text("/study", "ended unexpectedly")
    lab.client.post("/api/jobs/train")
    lab.wait_for_text("/study", "<progress")
    lab.client.delete("/api/jobs/train")
    lab.client.post("/api/jobs/check")
    assert "None yet" in lab.wait_for_text("/study", "No errors.")


def test_bad_starts_are_explained(lab, tmp_path):
    (other := tmp_path / "other").mkdir()
    for arguments, reason in [
        ((tmp_path / "nowhere", None, 0), "no such directory"),
        ((other, other, 0), "not a model directory"),
        ((other, None, httpx.URL(lab.address).port), "cannot be used"),
        ((lab.study, None, 0), "has this study open"),
    ]:
        with pytest.raises(InputError, match=reason), run_server(*arguments, TrainingOptions()):
            pass
