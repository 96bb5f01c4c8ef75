"""The pages and exports compare like with like, and name videos as the user does."""

import csv
import io
import mimetypes
import re
from dataclasses import replace

import anyio
import openpyxl
import pytest
from starlette.responses import FileResponse

from substitch.core.assessment import Proficiency, ValidationMetrics
from substitch.formats.xlsx_writer import format_xlsx
from substitch.lab.lab import Lab
from substitch.model.serialization import load_model, save_model
from substitch.storage.digest import compute_file_digest
from substitch.video.probe import probe_video
from substitch.web.files import MAX_RANGE_BYTES, BufferedRangeMiddleware
from tests.lab_examples import serve_study, store_result


def write_roster(study, *rows):
    """Attribute the first videos to one surgeon, with a (task, date) each. Return their names."""
    names = sorted(path.stem for path in study.glob("videos/*"))[: len(rows)]
    lines = [f"videos/{n}.mp4,007,{t},{d}" for n, (t, d) in zip(names, rows, strict=True)]
    (study / "recordings.csv").write_text("\n".join(["video,surgeon,task,date", *lines]))
    (study / "labels.csv").unlink()
    return names


def read_first_row(lab):
    text = lab.client.get("/residents.csv").content.decode("utf-8-sig")
    return next(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(("task", "model_id"), [("a", "old"), ("b", "new")])
def test_a_trend_and_a_curve_stay_within_one_model_and_task(study, task, model_id):
    names = write_roster(study, *[(task, "")] * 2, *[("a", "")] * 3)
    for name, value, model in zip(
        names, [0.1, 0.1, 0.4, 0.4, 0.4], [model_id] * 2 + ["new"] * 3, strict=True
    ):
        proficiency = Proficiency(level="trainee", p_proficient=value, rating=None)
        store_result(study, name, proficiency=proficiency, model_id=model)
    with serve_study(study) as lab:
        assert read_first_row(lab)["trend"] == "steady"
        curve = lab.client.get("/resident?name=007").text.split("</figure>")[0]
    lines = re.findall(r'<g class="task-.*?</g>', curve, re.DOTALL)
    assert [line.count("<circle") for line in lines] == [2, 3]


def test_a_verdict_is_shown_beside_its_own_date(study):
    names = write_roster(study, ("a", "2025-03-01"), ("a", "2025-09-09"))
    store_result(study, names[0])
    with serve_study(study) as lab:
        row, table = read_first_row(lab), lab.client.get("/residents").text
    assert (row["last_date"], row["newer_attempts"]) == ("2025-03-01", "1")
    assert "1 Mar 2025" in table
    assert "9 Sep 2025" not in table


def test_xlsx_exports_keep_text_numbers_and_dates(study):
    store_result(study, *write_roster(study, ("=1+1", "2025-03-01")))
    with serve_study(study) as lab:
        for name, date_column in (("residents", "last_date"), ("attempts", "date")):
            content = lab.client.get(f"/{name}.xlsx").content
            header, row = openpyxl.load_workbook(io.BytesIO(content)).active.rows
            cells = {title.value: cell for title, cell in zip(header, row, strict=True)}
            values = [cells[column].value for column in ("surgeon", "task", "p_proficient")]
            assert values == ["007", "=1+1", 0.18]
            assert (cells["task"].data_type, cells[date_column].is_date) == ("s", True)


def test_xlsx_accepts_control_characters_and_error_codes():
    sheet = openpyxl.load_workbook(io.BytesIO(format_xlsx(["a\x01", "#N/A"], []))).active
    assert [(c.value, c.data_type) for c in sheet[1]] == [("a\ufffd", "s"), ("#N/A", "s")]


def test_the_study_page_counts_unsure_verdicts_apart(study, small_model, tmp_path):
    model = load_model(small_model)
    figures = ValidationMetrics(
        n_folds=3,
        verdicts_total=18,
        verdicts_right=14,
        verdicts_right_when_sure=6,
        verdicts_unsure=11,
    )
    save_model(
        replace(model, card=model.card.model_copy(update={"figures": figures})), tmp_path / "m"
    )
    with serve_study(study, tmp_path / "m") as lab:
        assert "right for 6, wrong for 1 and unsure for 11 of 18" in lab.client.get("/study").text


def test_a_download_waits_for_the_video(study, empty_cache):
    digest = store_result(study, "S01_1")
    with serve_study(study) as lab:
        url = f"/attempts/{digest}/report.html"
        assert "data:video/mp4;base64," in lab.client.get(url).text
        assert "data:video/mp4;base64," not in lab.client.get(f"{url}?video=false").text


def test_errors_name_an_upload_as_the_user_does(tmp_path, unseen_video, empty_cache, monkeypatch):
    (study := tmp_path / "my study").mkdir()
    digest = compute_file_digest(unseen_video[0])
    labels = {"marks": [{"start_s": 1, "end_s": 2, "phase": "driving"}]}
    with serve_study(study) as lab:
        lab.upload_video(unseen_video[0], name="week 2.mp4").raise_for_status()
        state = lab.client.get(f"/label/{digest}/sheet?rater=R1").json() | labels
        lab.client.post(f"/label/{digest}/finish?rater=R1", json=state).raise_for_status()
        (study / f"substitch-data/uploads/{digest}.mp4").write_bytes(b"damaged")
        lab.client.post(f"/api/jobs/detail?video={digest}")
        pages = [lab.wait_for_text(f"/label/{digest}?rater=R1", "week 2.mp4: ")]
        pages.append(lab.client.get("/study").text)
        monkeypatch.setattr(
            Lab, "find_preview", lambda _, __, attempt, ___: probe_video(attempt.path)
        )
        pages.append(lab.client.get(f"/attempts/{digest}").text)
    for page in pages:
        assert "week 2.mp4" in page
        assert f"uploads/{digest[:8]}" not in page


def test_scripts_and_styles_ignore_the_systems_content_types(lab, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    paths = ("site.js", "report/timeline.js", "site.css")
    types = [lab.client.get(f"/static/{path}").headers["content-type"] for path in paths]
    assert [t.split(";")[0] for t in types] == ["text/javascript", "text/javascript", "text/css"]


def test_a_range_is_sent_only_after_its_file_is_closed(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(bytes(MAX_RANGE_BYTES + 10))
    events = []

    async def send_file(*arguments):
        await FileResponse(path)(*arguments)
        events.append("closed")

    async def record_message(message):
        events.append(message)

    scope = {"type": "http", "method": "GET", "headers": [(b"range", b"bytes=5-")]}
    anyio.run(BufferedRangeMiddleware(send_file), scope, anyio.sleep_forever, record_message)
    first_event, start, *chunks = events
    assert (first_event, start["status"]) == ("closed", 206)
    assert sum(len(chunk["body"]) for chunk in chunks) == MAX_RANGE_BYTES
