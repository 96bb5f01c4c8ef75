import csv
import io

import pytest

import substitch
from substitch.storage.digest import compute_file_digest
from substitch.web.routes import uploads


def list_stored_files(lab):
    return sorted(path.name for path in lab.study.glob("substitch-data/[ui][pn]*/*"))


def export_rows(lab):
    text = lab.client.get("/attempts.csv").content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def test_an_upload_is_stored_by_its_contents_and_joins_its_operator(lab, unseen_video):
    video, _ = unseen_video
    table = (lab.study / "recordings.csv").read_bytes()
    details = {"name": "..\\../Take 1.MOV", "task": " Backhand", "date": "2026-03-01"}
    url = lab.upload_video(video, " s01", **details).json()["url"]
    digest = compute_file_digest(video)
    assert list_stored_files(lab) == [f"{digest}.json", f"{digest}.mov"]
    assert (lab.study / "recordings.csv").read_bytes() == table
    assert list(export_rows(lab)[-1].values())[:4] == [
        "S01",
        "2026-03-01",
        "backhand",
        "Take 1.MOV",
    ]
    assert "There is no model to assess this video yet" in lab.client.get(url).text


@pytest.mark.parametrize(
    ("content", "details", "reason"),
    [
        (b"", {}, "notes.mp4: The file is empty."),
        (b"not a video" * 99, {}, "notes.mp4: The file is unreadable"),
        (b"x", {"surgeon": " "}, "The operator has no name."),
        (b"x", {"surgeon": "x" * 201}, "limited to 200 characters"),
        (b"x", {"date": "soon"}, "date: Input should be a valid date"),
        (b"x", {"date": "0026-03-01"}, "got 0026-03-01"),
        (b"x", {"date": "2999-03-01"}, "got 2999-03-01"),
        (b"x", {"rating": -400}, "from 0 to 100; got -400"),
        (b"x", {"surgeon": "S01", "level": "trainee"}, '"S01" has two levels'),
    ],
    ids=["empty", "text", "no name", "long name", "date", "past", "future", "rating", "level"],
)
def test_a_bad_upload_is_explained_and_leaves_nothing(lab, tmp_path, content, details, reason):
    (tmp_path / "notes.mp4").write_bytes(content)
    response = lab.upload_video(tmp_path / "notes.mp4", **details)
    assert response.status_code == 400
    assert reason in response.text
    assert list_stored_files(lab) == []


@pytest.mark.parametrize(
    "content", [b"x" * 2000, iter([b"x" * 600] * 2)], ids=["stated", "streamed"]
)
def test_an_upload_over_the_limit_is_refused(lab, monkeypatch, content):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 1000)
    response = lab.client.post("/api/uploads?surgeon=S09", content=content)
    assert response.status_code == 413
    assert list_stored_files(lab) == []


def test_one_video_is_one_attempt_by_one_person(lab, unseen_video):
    video, _ = unseen_video
    url = lab.upload_video(video, task="backhand", date="2026-03-01", rating=12).json()["url"]
    duplicate = lab.upload_video(video, task="railroad", date="2026-03-08")
    assert (duplicate.status_code, f"attempts/{duplicate.json()['id']}") == (409, url)
    assert "by S09 (backhand, 2026-03-01)" in duplicate.json()["message"]
    assert duplicate.json()["can_update"]
    assert "already has this video, as attempt.mp4 by S09" in lab.upload_video(video, "S10").text
    assert "as S01_1.mp4 by S01" in lab.upload_video(lab.study / "videos/S01_1.mp4").text
    assert len(export_rows(lab)) == 9


def test_details_can_be_corrected_and_an_upload_removed(empty_cache, lab, unseen_video):
    video, _ = unseen_video
    lab.upload_video(video)
    url = f"/api/uploads/{compute_file_digest(video)}"
    lab.client.put(url, json={"surgeon": "S02", "date": "2026-01-02"}).raise_for_status()
    assert export_rows(lab)[-1]["surgeon"] == "S02"
    lab.client.delete(url).raise_for_status()
    assert list_stored_files(lab) == []
    assert list(lab.study.glob("substitch-data/jobs/*")) == []


def test_the_users_own_videos_cannot_be_removed(lab):
    assert lab.client.delete(f"/api/uploads/{lab.get_digest('S01_1')}").status_code == 400
    assert (lab.study / "videos/S01_1.mp4").exists()


def test_a_withdrawal_takes_effect_in_a_running_page(empty_cache, lab, unseen_video):
    video, _ = unseen_video
    url = lab.upload_video(video, "S02").json()["url"]
    substitch.withdraw(lab.study, "S02")
    assert {row["surgeon"] for row in export_rows(lab)} == {"S01", "S03", "S04"}
    assert lab.client.get(url).status_code == 404
    assert "has withdrawn" in lab.upload_video(video, "s02").text
    assert "has withdrawn" in lab.upload_video(video, "S10").text
