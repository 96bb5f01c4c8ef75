"""The other commands and the Python API on a small study, and `evaluate` against a baseline."""

import shutil

from benchmarks import inputs
from benchmarks.timing import (
    BENCHMARK_DIRECTORY,
    CACHE_DIRECTORY,
    print_timing,
    time_command,
    time_python,
)

_BASELINE_EVALUATE_SCRIPT = """
import shutil, sys
import substitch
from substitch.evaluation import cross_validation
from substitch.storage.cache import get_area_directory

def fit_sequentially(study, groups, settings, slurm, fit_models=cross_validation.fit_models):
    for group in groups:
        shutil.rmtree(get_area_directory("fits"))
        yield from fit_models(study, [group], settings)

cross_validation.fit_models = fit_sequentially
substitch.evaluate(sys.argv[1], sys.argv[2], folds="surgeon", changes={"temporal.max_steps": 40})
"""
_ASSESS_SCRIPT = "import substitch, sys; substitch.assess(*sys.argv[1:])"


def _evict_fits_and_scores() -> None:
    for entry in (CACHE_DIRECTORY / "fits", *CACHE_DIRECTORY.glob("videos/*/scores-*/")):
        shutil.rmtree(entry)


def main() -> None:
    """Print each command's time."""
    study, model = inputs.ensure_study(8, 2), inputs.train_model()
    output_directory = BENCHMARK_DIRECTORY / "results"
    videos = sorted(study.glob("videos/*.mp4"))
    print("A study of 16 short recordings by 8 surgeons, with 40 training steps a network")
    print_timing("--help", time_command("--help"))
    print_timing("labels", time_command("labels", study / "labels.csv"))
    print_timing("check", time_command("check", study))
    print_timing(
        "assess, one video",
        time_command("assess", videos[0], "--model", model, "--out", output_directory),
    )
    print_timing(
        "the same from Python",
        time_python("-c", _ASSESS_SCRIPT, videos[0], model, output_directory),
    )
    print_timing(
        "assess, 16 videos",
        time_command("assess", *videos, "--model", model, "--out", output_directory),
    )
    train_arguments = (
        "train",
        study,
        "--out",
        BENCHMARK_DIRECTORY / "model",
        inputs.SHORT_TRAINING_OPTION,
    )
    print_timing("train", time_command(*train_arguments))
    print_timing("train again", time_command(*train_arguments, clear_cache=False))
    print_timing("cache", time_command("cache", clear_cache=False))

    evaluation = BENCHMARK_DIRECTORY / "evaluation"
    _evict_fits_and_scores()
    single_process_env = {"LOKY_MAX_CPU_COUNT": "1"}
    baseline = time_python(
        "-c",
        _BASELINE_EVALUATE_SCRIPT,
        study,
        evaluation,
        clear_cache=False,
        env=single_process_env,
    )
    print_timing("evaluate --folds surgeon: one process, no fit shared", baseline)
    _evict_fits_and_scores()
    evaluate_arguments = (
        "evaluate",
        study,
        "--out",
        evaluation,
        "--folds",
        "surgeon",
        inputs.SHORT_TRAINING_OPTION,
    )
    optimized = time_command(*evaluate_arguments, clear_cache=False)
    print_timing(
        "evaluate --folds surgeon",
        optimized,
        f"{baseline.seconds / optimized.seconds:.1f}x, features cached",
    )
    print_timing("evaluate again", time_command(*evaluate_arguments, clear_cache=False))
