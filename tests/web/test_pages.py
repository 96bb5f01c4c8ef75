import csv
import html
import io
import re
import shutil

import pytest

from substitch.core.assessment import Proficiency
from substitch.storage.digest import compute_file_digest
from substitch.video.probe import probe_video
from tests.lab_examples import serve_study, store_result
from tests.report.examples import build_substitches

PAGES = ("/", "/residents", "/label", "/blind", "/study")
MARKUP = '=1+1 <img src=x onerror="alert(1)"> é'


def test_every_page_opens_on_an_empty_directory(tmp_path):
    with serve_study(tmp_path) as lab:
        assert [lab.client.get(path).status_code for path in PAGES] == [200] * len(PAGES)
        assert "No videos yet, and no model" in lab.client.get("/").text


def test_errors_in_the_study_are_shown_until_they_are_fixed(lab):
    labels = lab.study / "labels.csv"
    valid_text = labels.read_text()
    labels.write_text(valid_text.replace("driving", "knotting", 1))
    assert [lab.client.get(path).status_code for path in PAGES] == [200] * len(PAGES)
    assert "The study has 1 problem" in lab.client.get("/").text
    assert "knotting" in lab.client.get("/study").text
    assert "knotting" not in lab.client.get("/blind").text
    labels.write_text(valid_text)
    assert "S01_1.mp4" in lab.client.get("/").text


def test_a_read_only_study_takes_videos_but_is_never_written_to(study, unseen_video):
    shutil.rmtree(study / "substitch-data", ignore_errors=True)  # from training the small model
    study.chmod(0o555)
    before = sorted(study.rglob("*"))
    with serve_study(study) as lab:
        assert "read-only" in lab.client.get("/study").text
        lab.upload_video(unseen_video[0]).raise_for_status()
        assert "attempt.mp4" in lab.client.get("/").text
        response = lab.client.put(f"/label/{lab.get_digest('S01_1')}/sheet?rater=R1", json={})
        assert "read-only" in response.text
    assert sorted(study.rglob("*")) == before


def test_a_moved_study_keeps_its_attempts_and_results(study, unseen_video, tmp_path):
    digest = store_result(study, "S02_1")
    with serve_study(study) as lab:
        lab.upload_video(unseen_video[0])
    with serve_study(shutil.move(study, tmp_path / "elsewhere")) as lab:
        assert "attempt.mp4" in lab.client.get("/").text
        assert "Trainee level" in lab.client.get(f"/attempts/{digest}").text


def test_a_corrupt_result_counts_as_not_assessed(lab):
    digest = store_result(lab.study, "S02_1")
    assert "Needs practice</span></td>" in lab.client.get("/residents").text
    (lab.study / f"substitch-data/results/{digest}.json").write_text("{")
    assert "Needs practice</span></td>" not in lab.client.get("/residents").text
    assert lab.client.get(f"/attempts/{digest}").status_code == 200


def test_the_residents_table_and_csv_show_each_status(lab):
    proficient = Proficiency(level="proficient", p_proficient=0.9, rating=25)
    store_result(lab.study, "S01_1")
    store_result(lab.study, "S01_2", proficiency=proficient, seen_in_training="operator")
    store_result(lab.study, "S02_1")
    store_result(lab.study, "S04_1", proficiency=None, withheld="The screen is blank.")
    csv_text = lab.client.get("/residents.csv").content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(csv_text)))
    assert [
        (r["surgeon"], r["status"], r["p_proficient"], r["seen_in_training"]) for r in rows
    ] == [
        ("S04", "needs a human look", "", ""),
        ("S02", "needs practice", "0.18", ""),
        ("S01", "on track", "0.9", "operator"),
        ("S03", "not assessed", "", ""),
    ]
    assert re.findall(r">(S0\d)</a><abbr", lab.client.get("/residents").text) == ["S01"]
    curves = lab.client.get("/resident?name=s01").text
    assert "Attempt 1: 18%" in curves
    assert "Attempt 2: 90%" in curves


def test_markup_in_names_is_escaped(lab, unseen_video):
    video, _ = unseen_video
    url = lab.upload_video(video, MARKUP, name=f"{MARKUP}.mp4", task=MARKUP).json()["url"]
    editor = f"/label/{compute_file_digest(video)}"
    for path in ("/", "/residents", "/resident", "/label", url, editor):
        page = lab.client.get(path, params={"name": MARKUP, "rater": MARKUP}).text
        assert "<img" not in page
        assert MARKUP in html.unescape(page)
    assert "'=1+1" in lab.client.get("/residents.csv").text


def test_a_report_supports_range_requests_and_downloads_as_one_file(lab):
    url = f"/attempts/{store_result(lab.study, 'S01_1')}"
    lab.wait_for_text(url, "footage.mp4")
    content = lab.client.get(f"{url}/footage.mp4").content
    partial = lab.client.get(f"{url}/footage.mp4", headers={"range": "bytes=100-199"})
    assert (partial.status_code, partial.content) == (206, content[100:200])
    report = lab.client.get(f"{url}/report.html")
    assert "attachment" in report.headers["content-disposition"]
    assert "data:video/mp4;base64," in report.text
    assert "/static/" not in report.text


def test_the_least_certain_videos_come_first(lab):
    for name, certainty in (("S01_1", 0.9), ("S03_2", 0.5), ("S02_1", 0.7)):
        store_result(lab.study, name, certainty=certainty)
    names = re.findall(r">(S0\d_\d)\.mp4<", lab.client.get("/label").text)
    assert names[:3] == ["S03_2", "S02_1", "S01_1"]


@pytest.mark.parametrize("accept", ["text/html", "*/*"])
def test_blind_mode_leaks_no_identifiers(lab, tmp_path, accept):
    names = [path.stem for path in sorted(lab.study.glob("videos/*"))]
    lab.client.headers["accept"] = accept
    initial_html = lab.client.get("/blind").text
    digests = [
        store_result(lab.study, name, build_substitches(1), certainty=1 / (index + 1))
        for index, name in enumerate(names)
    ]
    assert lab.client.get("/blind").text == initial_html
    codes = re.findall(r'href="blind/(\w+)"', initial_html)
    assert codes == sorted(codes)
    assert len(codes) == len(names)

    url = f"/blind/{codes[0]}"
    responses = [lab.client.get(url + "?rater=R1")]
    editor = lab.wait_for_text(url, "footage.mp4")
    responses += [lab.client.get(url + path) for path in ("", "/sheet", "/footage.mp4", "/x")]
    assert '"prediction": []' in editor
    assert responses[2].json()["marks"] == []
    (tmp_path / "copy.mp4").write_bytes(responses[3].content)
    assert probe_video(tmp_path / "copy.mp4").duration_s > 5
    for video in lab.study.glob("videos/*"):
        video.write_bytes(b"damaged")
    responses += [lab.client.get(url), lab.client.get("/blind")]
    received = initial_html + "".join(
        f"{r.headers}{r.content.decode('latin-1')}" for r in responses
    )
    for secret in (*names, *(digest[:10] for digest in digests), "trainee", str(lab.study)):
        assert secret not in received


def test_deleting_a_label_version_restores_the_imported_labels(study):
    url = f"/label/{compute_file_digest(study / 'videos/S01_1.mp4')}"
    with serve_study(study) as lab:
        imported = lab.client.get(f"{url}/sheet").json()
        lab.client.post(f"{url}/finish?rater=R1", json=imported | {"marks": imported["marks"][:1]})
        assert "8, of which 1 in this page" in lab.client.get("/study").text
    with serve_study(study) as lab:
        assert len(lab.client.get(f"{url}/sheet").json()["marks"]) == 1
        shutil.rmtree(study / "substitch-data/corrections")
        assert lab.client.get(f"{url}/sheet").json() == imported
