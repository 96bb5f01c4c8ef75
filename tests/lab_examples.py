"""A running lab for the web page's tests, and results to put in it without running a model."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from substitch.lab.handlers import TrainingOptions
from substitch.repository.repository import Repository
from substitch.storage.digest import compute_file_digest
from substitch.web.server import run_server
from tests.report.examples import build_assessment
from tests.sizes import BRIEF_TRAINING


@dataclass
class LabClient:
    study: Path
    address: str
    client: httpx.Client

    def get_url(self, path):
        return str(self.client.base_url.join(path.removeprefix("/") or "./"))

    def get_digest(self, name):
        return compute_file_digest(self.study / "videos" / f"{name}.mp4")

    def upload_video(self, path, surgeon="S09", **details):
        params = {"name": path.name, "surgeon": surgeon, **details}
        return self.client.post("/api/uploads", params=params, content=path.read_bytes())

    def wait_for_text(self, path, text):
        """Poll a page until it contains `text`, and return it."""
        deadline = time.monotonic() + 180
        while text not in (page := self.client.get(path).text):
            assert time.monotonic() < deadline, page
            time.sleep(0.1)
        return page


@contextmanager
def open_client(study, address):
    """Yield a client that has opened `address`, and keeps its cookie."""
    base_url = httpx.URL(address).join("./")
    with httpx.Client(base_url=base_url, timeout=60, trust_env=False) as client:
        client.get(address).raise_for_status()
        yield LabClient(study, address, client)


@contextmanager
def serve_study(study, model=None):
    options = TrainingOptions(changes=dict(BRIEF_TRAINING))
    with run_server(study, model, 0, options) as address, open_client(study, address) as client:
        yield client


def store_result(study, name, actions=None, **changes):
    """Store a synthetic result for one of a study's videos, and return the video's digest."""
    digest = compute_file_digest(study / "videos" / f"{name}.mp4")
    result = build_assessment(actions, video=f"{name}.mp4", video_sha256=digest, **changes)
    Repository(study).results.write_result(result)
    return digest
