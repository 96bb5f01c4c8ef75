"""The simulated studies and the model that the benchmarks share."""

import re
import shutil
from functools import cache
from itertools import product
from pathlib import Path

from benchmarks.timing import BENCHMARK_DIRECTORY, time_command
from substitch.simulator.cohort import write_study

SHORT_TRAINING_OPTION = "--set=temporal.max_steps=40"


def ensure_study(surgeon_count: int, recordings_per_surgeon: int) -> Path:
    """Return a study of short, small videos, generating it if it does not exist."""
    directory = BENCHMARK_DIRECTORY / f"study-{surgeon_count * recordings_per_surgeon}"
    if not (directory / "study.toml").exists():
        write_study(
            directory,
            surgeon_count=surgeon_count,
            recordings_per_surgeon=recordings_per_surgeon,
            stitch_count=1,
            size=(160, 120),
            fps=5,
        )
    return directory


def replicate_study(copy_count: int) -> Path:
    """Return a study of `copy_count` copies of 20 recordings, each by ten distinct surgeons."""
    source, directory = ensure_study(10, 2), BENCHMARK_DIRECTORY / f"repeated-{copy_count}"
    (directory / "videos").mkdir(parents=True, exist_ok=True)
    for video, copy_index in product(source.glob("videos/*.mp4"), range(copy_count)):
        # An MP4 `free` box that holds `copy_index` gives each copy a unique digest.
        free_box = (12).to_bytes(4) + b"free" + copy_index.to_bytes(4)
        (directory / "videos" / f"C{copy_index}{video.name}").write_bytes(
            video.read_bytes() + free_box
        )
    for name in ("recordings.csv", "labels.csv"):
        header, *rows = (source / name).read_text("utf-8").splitlines()
        rows = [re.sub(r"S\d\d", rf"C{k}\g<0>", row) for k in range(copy_count) for row in rows]
        (directory / name).write_text("\n".join([header, *rows]), "utf-8")
    shutil.copy(source / "study.toml", directory)
    return directory


@cache
def train_model() -> Path:
    """Return a full-size default model. Its short training does not affect inference time."""
    time_command(
        "train", ensure_study(8, 2), "--out", BENCHMARK_DIRECTORY / "model", SHORT_TRAINING_OPTION
    )
    return BENCHMARK_DIRECTORY / "model"
