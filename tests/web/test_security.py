import re

import httpx
import pytest

from substitch.web import security
from tests.lab_examples import open_client, serve_study, store_result


@pytest.fixture(scope="module")
def empty_lab(tmp_path_factory):
    with serve_study(tmp_path_factory.mktemp("empty")) as lab:
        yield lab


@pytest.mark.parametrize("path", ["/", "/residents.csv", "/static/site.css", "/blind", "/nothing"])
@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%C3%A9"])
def test_requests_without_the_token_are_forbidden(empty_lab, path, query):
    response = httpx.get(empty_lab.get_url(path + query), trust_env=False)
    assert response.status_code == 403
    assert "Open the address" in response.text
    assert "set-cookie" not in response.headers


@pytest.mark.parametrize("path", ["/blind", "/blind/abc/sheet"])
def test_a_rater_with_an_expired_token_is_not_sent_to_the_full_address(empty_lab, path):
    response = httpx.get(empty_lab.get_url(f"{path}?token=expired"), trust_env=False)
    assert "address for raters" in response.text
    assert "substitch serve" not in response.text


def test_the_address_is_on_loopback_and_sets_a_cookie_that_scripts_cannot_read(empty_lab):
    assert re.fullmatch(
        r"http://127\.0\.0\.1:\d+/[0-9a-f]{16}/\?token=[\w-]{40,}", empty_lab.address
    )
    response = httpx.get(empty_lab.address, trust_env=False)
    assert "HttpOnly" in response.headers["set-cookie"]
    assert "default-src 'self'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),  # an SSH tunnel
        ({"host": "lab.example"}, 403),
        ({"host": "localhost.lab.example"}, 403),
        ({"origin": "http://lab.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked_even_with_the_token(empty_lab, headers, status):
    token = httpx.URL(empty_lab.address).params
    response = empty_lab.client.delete("/api/jobs/train", params=token, headers=headers)
    assert response.status_code == status


def test_request_body_size_is_limited(empty_lab, monkeypatch):
    monkeypatch.setattr(security, "MAX_BODY_BYTES", 10)
    assert empty_lab.client.put("/label/x/sheet", content=b" " * 11).status_code == 413
    assert empty_lab.client.put("/label/x/sheet", content=iter([b"{}"])).status_code == 411


@pytest.mark.parametrize(
    "path",
    [
        "/static/%2e%2e/server.py",
        "/static/report/..%2fpalette.py",
        "/attempts/..%2f..%2frecordings.csv/footage.mp4",
        "/recordings.csv",
        "/docs",
    ],
)
def test_paths_outside_the_routes_are_not_found(empty_lab, path):
    assert empty_lab.client.get(path).status_code == 404


def test_a_raters_address_opens_only_blind_mode(lab):
    digest = store_result(lab.study, "S01_1")
    address = re.search(r'value="(http[^"]+)"', lab.client.get("/label").text)[1]
    with open_client(lab.study, address) as rater:
        assert "Leave blind mode" not in rater.client.get("/blind").text
        for path in ("/", "/label", "/residents.csv", f"/attempts/{digest}", "/blind/%2e%2e/study"):
            assert rater.client.get(path).status_code in (403, 404)
        assert rater.client.post("/api/jobs/train").status_code == 403
