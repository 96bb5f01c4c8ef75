"""Downloads through the real huggingface_hub client, from a mock Hub on loopback."""

import errno
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _detect_agent

from substitch.core.errors import InputError, SubstitchError
from substitch.model.engines.pretrained import WeightsSpec, fetch_weights_file

CONTENT = b"the pretrained weights"
SPEC = WeightsSpec("owner/network", "a" * 40, hashlib.sha256(CONTENT).hexdigest(), "MIT")


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers))
        self.send_response(hub.status)
        self.send_header("X-Repo-Commit", SPEC.revision)
        self.send_header("ETag", f'"{hashlib.sha256(hub.content).hexdigest()}"')
        self.send_header("Content-Length", str(len(hub.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock Hub, and a client with a login token, telemetry enabled and an empty cache."""
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests, server.content, server.status = [], CONTENT, 200
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": False,
            "AGENT_HARNESSES_PATH": str(tmp_path / "harnesses.json"),
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(_detect_agent, "_registry", None)
        monkeypatch.setenv("HF_TOKEN", "hf_placeholder")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_only_the_file_is_requested_once_with_no_token(hub):
    for _ in range(2):
        assert fetch_weights_file(SPEC).read_bytes() == CONTENT
    url_path = f"/owner/network/resolve/{SPEC.revision}/model.safetensors"
    assert [request[:2] for request in hub.requests] == [("HEAD", url_path), ("GET", url_path)]
    for *_, headers in hub.requests:
        assert "authorization" not in headers
        assert headers.get_all("user-agent") == ["substitch"]


def test_a_download_with_a_wrong_digest_is_refused_and_not_cached(hub, tmp_path):
    hub.content = b"hello world"
    with pytest.raises(InputError, match=f"Expected SHA-256 {SPEC.sha256}"):
        fetch_weights_file(SPEC)
    assert hub.content not in [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    hub.content = CONTENT
    assert fetch_weights_file(SPEC).read_bytes() == CONTENT


def test_a_corrupt_cached_file_is_downloaded_again(hub):
    fetch_weights_file(SPEC).write_bytes(b"hello world")
    assert fetch_weights_file(SPEC).read_bytes() == CONTENT


def test_a_wrong_file_cached_under_another_etag_is_downloaded_again(hub):
    hub.content = b"hello world"
    file_download.hf_hub_download(SPEC.repo, "model.safetensors", revision=SPEC.revision)
    hub.content = CONTENT
    assert fetch_weights_file(SPEC).read_bytes() == CONTENT


def test_an_unusable_cache_directory_is_named(hub, tmp_path):
    (tmp_path / "hub").touch()
    with pytest.raises(InputError, match=r"hub: The cache.*Not a directory.*HF_HUB_CACHE") as error:
        fetch_weights_file(SPEC)
    assert "internet" not in str(error.value)


def test_a_full_disk_is_named(hub, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(file_download, "http_get", raise_disk_full)
    with pytest.raises(SubstitchError, match=r"hub: The cache.*No space left"):
        fetch_weights_file(SPEC)


def test_a_refused_request_gives_its_status_and_the_offline_remedy(hub):
    hub.status = 403
    with pytest.raises(InputError, match=r"could not be downloaded.*403.*substitch weights"):
        fetch_weights_file(SPEC)
