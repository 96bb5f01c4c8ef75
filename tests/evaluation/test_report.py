import csv
import html
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from substitch.evaluation.findings import build_finding
from substitch.evaluation.output import write_evaluation
from substitch.evaluation.schema import Comparison, Estimate, Evaluation
from substitch.evaluation.terms import METRICS
from substitch.report.palette import FILL_COLOURS
from tests.browser import DESKTOP, PHONE, open_checked_page
from tests.evaluation.examples import evaluate_predictions, make_cohort

SPECIAL_TEXT = "=<img src=x onerror=alert(1)> $\\frac$ & 縫合"


def make_comparison(metric, model_value, surgeon_count=8, **baselines):
    """Each baseline is its value and the half-width of the difference's interval."""
    return Comparison(
        n=40,
        n_surgeons=surgeon_count,
        model={metric: Estimate(value=model_value)},
        baselines={name: {metric: Estimate(value=v)} for name, (v, _) in baselines.items()},
        differences={
            name: {
                metric: Estimate(
                    value=model_value - v,
                    low=model_value - v - half_width,
                    high=model_value - v + half_width,
                )
            }
            for name, (v, half_width) in baselines.items()
        },
    )


@pytest.mark.parametrize(
    ("stopwatch", "surgeon_count", "outcome", "phrase"),
    [
        (0.6, 8, "better", "beats its best baseline, a stopwatch: AUC 0.80 against 0.60"),
        (0.75, 8, "unclear", "is not clearly better than its best baseline, a stopwatch"),
        (0.85, 8, "unclear", "is no better than its best baseline, a stopwatch"),
        (0.95, 8, "worse", "is worse than its best baseline, a stopwatch"),
        (0.6, 7, "unclear", "only 7 surgeons, too few to be sure"),
    ],
)
def test_a_finding_follows_the_interval_of_the_difference(
    stopwatch, surgeon_count, outcome, phrase
):
    baselines = {"commonest_class": (0.5, 0.1), "stopwatch": (stopwatch, 0.1)}
    result = build_finding("proficiency", make_comparison("auc", 0.8, surgeon_count, **baselines))
    assert (result.outcome, result.baseline) == (outcome, "stopwatch")
    assert phrase in result.sentence


def test_a_lower_error_is_better_and_the_stopwatch_is_always_mentioned():
    baselines = {"stopwatch": (4, 0.5), "human_labels": (2, 0.5)}
    result = build_finding("rating", make_comparison("mean_absolute_error", 3, **baselines))
    assert (result.outcome, result.baseline) == ("worse", "human_labels")
    assert result.sentence.endswith("it does beat a stopwatch (4.00).")


def test_rounding_never_hides_the_sign_of_a_difference():
    interval = METRICS["auc"].format_interval(
        Estimate(value=0.02, low=-0.002, high=0.05), signed=True
    )
    assert interval == "\N{MINUS SIGN}0.002 to +0.05"


@pytest.mark.parametrize("stage", ["level", "calibration"])
def test_a_stage_that_a_fold_could_not_train_is_explained(stage):
    predictions = [replace(c, proficiency=None) if c.fold == 1 else c for c in make_cohort(6, 1)]
    reason = "It needs more surgeons."
    left_out = {"score": "This sentence mentions the proficiency verdict.", stage: reason}
    result = evaluate_predictions(predictions, left_out=left_out).findings[2]
    assert result.outcome == "not measured"
    assert reason in result.sentence
    assert left_out["score"] not in result.sentence


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [({"calibration": "Any wording."}, True), ({"rating": "Calibration is fine."}, False)],
)
def test_the_methods_follow_the_omitted_stage_and_not_its_sentence(left_out, expected):
    evaluation = evaluate_predictions(make_cohort(2, 1), frozen=True, left_out=left_out)
    assert ("were not calibrated" in " ".join(evaluation.methods)) == expected


def test_one_fold_for_each_surgeon_still_ranks_them():
    evaluation = evaluate_predictions(make_cohort(6, 2, fold_count=6))
    result = evaluation.overall.proficiency_per_video
    assert result.model["auc"].value is not None
    constant = result.baselines["commonest_class"]
    assert (constant["auc"].value, constant["auc_pooled"].value) == (0.5, 0)
    assert "refitted without each pair of surgeons" in evaluation.methods[-1]


@pytest.mark.parametrize("surgeon_count", [1, 2])
def test_the_smallest_cohorts_get_a_report(surgeon_count, tmp_path):
    predictions = make_cohort(surgeon_count, 1)
    evaluation = evaluate_predictions(predictions, frozen=True)
    write_evaluation(evaluation, predictions, tmp_path)
    assert {finding.outcome for finding in evaluation.findings} <= {"no baseline", "unclear"}
    report = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert evaluation.findings[0].sentence in report
    assert "these figures are rough" in report


@pytest.fixture(scope="module")
def saved_evaluation(tmp_path_factory):
    """A frozen model's evaluation with every section, and special characters in all names."""
    predictions = [
        replace(
            prediction,
            video=f"{SPECIAL_TEXT}{index}.mp4",
            surgeon=f"{prediction.surgeon[1:]}{SPECIAL_TEXT}",
            task=f"{SPECIAL_TEXT}{prediction.task}",
            raters={"rater@example.org": prediction.truth, "R2": prediction.predicted},
            seen="video" if index < 4 else None,
        )
        for index, prediction in enumerate(make_cohort(8, 2))
    ]
    evaluation, directory = (
        evaluate_predictions(predictions, frozen=True),
        tmp_path_factory.mktemp("output"),
    )
    write_evaluation(evaluation, predictions, directory)
    return evaluation, directory


def test_the_files_read_back_and_keep_text_as_text(saved_evaluation):
    evaluation, directory = saved_evaluation
    assert (
        Evaluation.model_validate_json((directory / "evaluation.json").read_bytes()) == evaluation
    )
    figures = {path.stem: ElementTree.parse(path) for path in directory.glob("figures/*.svg")}
    assert len(figures) == 10
    assert SPECIAL_TEXT in "".join(figures["timelines"].getroot().itertext())
    assert FILL_COLOURS["fill-0"] in (directory / "figures/timelines.svg").read_text(
        encoding="utf-8"
    )
    for path in directory.rglob("*.*"):
        text = path.read_text(encoding="utf-8")
        assert "rater@example.org" not in text
        if path.suffix == ".csv":
            table = list(csv.reader(text.splitlines()))
            assert len(table) > 1
            assert len({len(row) for row in table}) == 1
            assert not any(cell.startswith("=") for row in table for cell in row)


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE])
def test_the_report_in_a_browser(saved_evaluation, browser, viewport):
    evaluation, directory = saved_evaluation
    with open_checked_page(browser, viewport=viewport) as page:
        page.goto((directory / "report.html").as_uri())
        for finding, article in zip(
            evaluation.findings, page.locator("article").all(), strict=True
        ):
            assert finding.sentence in article.inner_text()
        for section in ("tasks", "seen", "agreement", "methods"):
            assert page.locator(f"#{section}").is_visible()
        names = page.locator(".timeline-pair strong").all_text_contents()
        assert names == [video.video for video in evaluation.videos]
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 9
        assert min(widths) > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
