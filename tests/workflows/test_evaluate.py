"""`evaluate` from end to end, with the default engine barely trained on a tiny simulated study."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn import metrics
from typer.testing import CliRunner

from substitch.cli.main import build_app
from substitch.core.errors import InputError
from substitch.core.settings import resolve_settings
from substitch.core.timeline import DEFAULT_PHASES
from substitch.formats.csv_writer import format_csv
from substitch.jobs import executor
from substitch.model.engines.swin.network import BUILDERS
from substitch.model.training import fit_models
from substitch.model.validation_cache import load_validation_metrics
from substitch.simulator.cohort import write_study
from substitch.study.label_selection import SELECTION_RULE
from substitch.study.load import load_study
from substitch.workflows.evaluate import evaluate
from tests.model.engines.swin.conftest import toy_swin

FAST_SETTINGS = {"temporal.max_steps": 12, "temporal.fps": 2, "inner_folds": 2}


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def copy_edited_study(study, directory, **edits):
    """Copy a study, passing each row of its tables through a function. None drops the row."""
    shutil.copytree(study, directory)
    for name, edit in edits.items():
        rows = [row for row in map(edit, read_rows(directory / f"{name}.csv")) if row]
        (directory / f"{name}.csv").write_text(
            format_csv(list(rows[0]), [r.values() for r in rows])
        )
    return directory


@pytest.fixture(scope="module", autouse=True)
def inline_executor():
    """Starting workers would take longer than these tiny jobs do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "get_worker_environments", lambda **_: [{}])
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    return write_study(directory, recordings_per_surgeon=2, stitch_count=2, size=(160, 120), fps=4)


@pytest.fixture(scope="module")
def reference_run(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    return evaluate(study, out, changes=FAST_SETTINGS), out


def test_folds_hold_whole_surgeons_of_both_levels_and_are_saved(reference_run):
    evaluation, out = reference_run
    recordings = read_rows(out / "recordings.csv")
    assert len(recordings) == 12
    saved = json.loads((out / "folds.json").read_text())["folds"]
    assert saved == evaluation.folds
    assert all(saved[row["surgeon"]] == int(row["fold"]) for row in recordings)
    assert len({(row["fold"], row["level"]) for row in recordings}) == 6


def test_the_metrics_can_be_recomputed_from_the_prediction_files(reference_run):
    _, out = reference_run
    overall = json.loads((out / "evaluation.json").read_text(encoding="utf-8"))["overall"]

    def get_expected(comparison, metric):
        return pytest.approx(overall[comparison]["model"][metric]["value"], abs=1e-5)

    substitches, videos = read_rows(out / "substitches.csv"), read_rows(out / "recordings.csv")
    for comparison, pairs in {
        "scores_on_true_boundaries": [(r["score"] == "ideal", r["p_ideal"]) for r in substitches],
        "proficiency_per_video": [(r["level"] == "proficient", r["p_proficient"]) for r in videos],
    }.items():
        truth, p = [true for true, _ in pairs], np.array([p for _, p in pairs], float)
        assert metrics.roc_auc_score(truth, p) == get_expected(comparison, "auc_pooled")
        assert metrics.accuracy_score(truth, p >= 0.5) == get_expected(comparison, "accuracy")
    true, predicted = np.array(
        [(row["rating"], row["predicted_rating"]) for row in videos], float
    ).T
    assert spearmanr(true, predicted).statistic == get_expected("rating", "spearman_pooled")
    assert {row["video"] for row in read_rows(out / "segments.csv")} == {r["video"] for r in videos}


def test_every_file_says_that_it_is_simulated_and_names_no_directory(reference_run, study):
    files = [path for path in reference_run[1].rglob("[!.]*") if path.is_file()]
    assert len(files) > 20
    for path in files:
        text = path.read_text(encoding="utf-8")
        assert "simulated" in text.lower(), path
        assert str(study) not in text, path


def test_validation_metrics_are_cached_for_training(reference_run, study):
    validation = load_validation_metrics(load_study(study), resolve_settings(changes=FAST_SETTINGS))
    assert validation.phase_accuracy == reference_run[0].overall.phases.model["accuracy"].value
    assert validation.verdicts_total == 12


def test_the_command_writes_the_same_bytes_from_an_empty_cache(
    reference_run, study, tmp_path, empty_cache
):
    settings = [f"--set={name}={value}" for name, value in FAST_SETTINGS.items()]
    out = tmp_path / "again"
    result = CliRunner().invoke(build_app(), ["evaluate", str(study), f"--out={out}", *settings])
    assert result.exit_code == 0, result.output
    assert "its best baseline" in result.stdout
    for path in (path for path in reference_run[1].rglob("[!.]*") if path.is_file()):
        assert (out / path.relative_to(reference_run[1])).read_bytes() == path.read_bytes(), path


def test_a_surgeons_own_labels_scores_and_level_change_none_of_their_predictions(
    reference_run, study, tmp_path
):
    def change_labels(row):
        if "S01" not in row["video"]:
            return row
        return row | {
            "phase": DEFAULT_PHASES[DEFAULT_PHASES.index(row["phase"]) - 1],
            "score": "ideal" if row["score"] == "non-ideal" else "non-ideal",
            "end_s": float(row["end_s"]) - 0.2,
        }

    def change_level(row):
        return row | {"level": "trainee", "rating": 3} if row["surgeon"] == "S01" else row

    changed = copy_edited_study(
        study, tmp_path / "study", labels=change_labels, recordings=change_level
    )
    evaluate(
        changed, tmp_path / "out", folds=reference_run[1] / "folds.json", changes=FAST_SETTINGS
    )

    def read_predictions(out, *, of_s01):
        verdicts = [
            (row["p_proficient"], row["predicted_rating"], row["verdict"], row["withheld"])
            for row in read_rows(out / "recordings.csv")
            if ("S01" in row["video"]) == of_s01
        ]
        return [
            r for r in read_rows(out / "segments.csv") if ("S01" in r["video"]) == of_s01
        ], verdicts

    segments, verdicts = read_predictions(reference_run[1], of_s01=True)
    assert any(row["p_ideal"] for row in segments)
    assert all(p and rating for p, rating, *_ in verdicts)
    assert read_predictions(tmp_path / "out", of_s01=True) == (segments, verdicts)
    # Control: the change affects the folds that train on this surgeon.
    before, after = (
        read_predictions(out, of_s01=False) for out in (reference_run[1], tmp_path / "out")
    )
    assert before[0] != after[0]
    assert before[1] != after[1]


def test_stages_without_labels_are_null_and_explained_and_leave_no_stale_figures(
    reference_run, study, tmp_path
):
    phases_only = copy_edited_study(
        study,
        tmp_path / "study",
        labels=lambda row: row | {"score": ""},
        recordings=lambda row: row | {"level": "", "rating": ""},
    )
    out = shutil.copytree(reference_run[1], tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    evaluation = evaluate(phases_only, out, folds=2, changes=FAST_SETTINGS)
    assert list(evaluation.overall.comparisons) == ["phases"]
    assert [finding.sentence for finding in evaluation.findings[2:]] == [
        "The held-out recordings have no levels or case counts.",
        "The held-out recordings have no ratings.",
    ]
    assert not list(out.glob("figures/proficiency*"))
    assert "Forest" not in (out / "methods.txt").read_text(encoding="utf-8")
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("stride", [1, 4])
def test_the_papers_engine_is_evaluated_in_the_same_way(study, tmp_path, monkeypatch, stride):
    monkeypatch.setitem(BUILDERS, "tiny", toy_swin)
    torch.save(toy_swin().state_dict(), tmp_path / "start.pth")
    small = {"fps": 1, "image_size": 16, "clip_frames": 4, "frame_step": 2, "epochs": 0.1}
    changes = {f"swin.{name}": value for name, value in small.items()}
    changes |= {"inner_folds": 2, "swin.stride": stride}
    evaluation = evaluate(
        study, tmp_path / "out", preset="paper", changes=changes, weights=tmp_path / "start.pth"
    )
    assert len(evaluation.overall.comparisons) == 7
    assert "clips of 4 frames, 2 apart, at 16 pixels" in " ".join(evaluation.methods)
    assert ("where the phase was in doubt" in " ".join(evaluation.methods)) == (stride > 1)
    assert "start.pth" not in evaluation.model_dump_json()


def test_two_surgeons_are_enough_for_the_phases(study, tmp_path):
    def keep_two_surgeons(row):
        return row if "S01" in row["video"] or "S02" in row["video"] else None

    pair = copy_edited_study(
        study, tmp_path / "study", recordings=keep_two_surgeons, labels=keep_two_surgeons
    )
    evaluation = evaluate(pair, tmp_path / "out", folds="surgeon", changes=FAST_SETTINGS)
    phases, _, proficiency, _ = evaluation.findings
    assert "only 2 surgeons" in phases.sentence
    assert proficiency.outcome == "not measured"
    assert "at least two surgeons" in proficiency.sentence
    assert "were used to fit" not in " ".join(evaluation.methods)
    assert any(sentence.startswith("Calibration") for sentence in evaluation.left_out)


def test_a_second_rater_brings_agreement_and_the_rule(study, tmp_path):
    two_raters = copy_edited_study(
        study, tmp_path / "study", labels=lambda row: row | {"rater": "a@example.org"}
    )
    shifted = [
        row | {"rater": "b@example.org", **{k: float(row[k]) + 0.3 for k in ("start_s", "end_s")}}
        for row in read_rows(two_raters / "labels.csv")
        if "_1" in row["video"]
    ]
    with (two_raters / "labels.csv").open("a") as file:
        csv.writer(file, lineterminator="\n").writerows(row.values() for row in shifted)
    evaluation = evaluate(two_raters, tmp_path / "out", folds=2, changes=FAST_SETTINGS)
    assert evaluation.agreement["phases"].n_recordings == 6
    assert 0.6 < evaluation.agreement["phases"].raters.value < 1
    assert SELECTION_RULE in " ".join(evaluation.methods)
    assert "example.org" not in evaluation.model_dump_json()


@pytest.fixture(scope="module")
def frozen_model(study):
    """A model trained on both videos of S01 to S03, and on the first of S04."""
    loaded = load_study(study)
    return fit_models(loaded, [loaded.recordings[:7]], resolve_settings(changes=FAST_SETTINGS))[0]


def test_a_frozen_model_reports_what_it_was_trained_on_separately(frozen_model, study, tmp_path):
    def rename_surgeon(row):
        return row | {"surgeon": "S99"} if row["surgeon"] == "S04" else row

    cohort = copy_edited_study(study, tmp_path / "cohort", recordings=rename_surgeon)
    evaluation = evaluate(cohort, tmp_path / "out", model=frozen_model)
    seen = [row["seen_in_training"] for row in read_rows(tmp_path / "out" / "recordings.csv")]
    assert seen == ["video"] * 7 + ["operator"] + [""] * 4
    assert evaluation.overall.proficiency_per_video.n == 4
    assert "stopwatch" in evaluation.overall.proficiency_per_video.baselines
    assert {k: v.n_recordings for k, v in evaluation.seen_in_training.items()} == {
        "operator": 1,
        "video": 7,
    }


def test_a_frozen_model_gets_no_overall_results_on_its_own_surgeons(frozen_model, study, tmp_path):
    def keep_first_surgeon(row):
        return row if "S01" in row["video"] else None

    cohort = copy_edited_study(
        study, tmp_path / "cohort", recordings=keep_first_surgeon, labels=keep_first_surgeon
    )
    evaluation = evaluate(cohort, tmp_path / "out", model=frozen_model)
    assert evaluation.overall is None
    assert {finding.outcome for finding in evaluation.findings} == {"not measured"}


def test_a_frozen_model_must_know_the_studys_phases(frozen_model, study, tmp_path):
    vocabulary = replace(frozen_model.vocabulary, phases=("reach", "driving"))
    other = replace(frozen_model, ensemble=replace(frozen_model.ensemble, vocabulary=vocabulary))
    with pytest.raises(InputError, match="was not trained on the phases positioning, targeting"):
        evaluate(study, tmp_path / "out", model=other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "a number from 2 up"),
        ({"folds": "each"}, "a number from 2 up"),
        ({"folds": 7}, "only 6 surgeons"),
        ({"model": "anywhere", "preset": "paper"}, "brings its own settings"),
    ],
)
def test_bad_options_write_nothing(study, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(study, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ({f"S0{k}": k for k in range(1, 6)}, "no entry for S06"),
        ({f"S0{k}": 1 for k in range(1, 7)}, "in one fold"),
    ],
)
def test_saved_folds_must_match_the_study(study, tmp_path, folds, message):
    (tmp_path / "folds.json").write_text(json.dumps({"format_version": 1, "folds": folds}))
    with pytest.raises(InputError, match=message):
        evaluate(study, tmp_path / "out", folds=tmp_path / "folds.json")


def test_results_never_replace_a_studys_own_tables(study, tmp_path):
    other = shutil.copytree(study, tmp_path / "other")
    before = (study / "recordings.csv").read_bytes()
    for out in (study, study / "labels" / "results", other):
        with pytest.raises(InputError, match="for --out"):
            evaluate(study, out)
    assert {(directory / "recordings.csv").read_bytes() for directory in (study, other)} == {before}
