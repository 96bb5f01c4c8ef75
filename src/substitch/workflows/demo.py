"""The demonstration: a simulated study, the real pipeline, and a report on a new operator."""

import logging
from pathlib import Path

from substitch.core.errors import InputError
from substitch.simulator.cohort import write_recording, write_study
from substitch.storage.atomic import delete_path, replace_file, write_file
from substitch.storage.output import STAGING_NAME, get_output_path
lazy from substitch.workflows.assess import assess
lazy from substitch.workflows.train import train

logger = logging.getLogger(__name__)

_MARKER_FILE_NAME = "ABOUT-THIS-DEMO.txt"
_MARKER_TEXT = """\
`substitch demo` made this directory. Everything in it is simulated, and it is safe to delete.

study/            a study to copy the layout from, or to open with `substitch serve`
model/            the model that was trained on it
new-operator.mp4  an attempt by someone who is not in the study
results/          the assessment of that attempt
"""


def demo(folder: str | Path = "substitch-demo", *, weights: str | Path | None = None) -> Path:
    """Render a simulated study, train on it, assess an unseen operator and return the report.

    Args:
        folder: A new or empty directory, or that of an earlier demo, whose study is reused.
        weights: Pretrained weights from `substitch weights`, for a machine with no internet.
    """
    directory = Path(folder).expanduser().absolute()
    if not (directory / _MARKER_FILE_NAME).is_file():
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            remedy = "Name a new or empty directory: substitch demo NEW_DIRECTORY."
            raise InputError("This path exists, and the demo did not make it.", remedy, directory)
        write_file(directory / _MARKER_FILE_NAME, _MARKER_TEXT)
    study, model, video = (directory / name for name in ("study", "model", "new-operator.mp4"))
    logger.info("Step 1 of 3: rendering a simulated study in %s", study)
    if not (study / "study.toml").exists():  # the last file that is written
        _write_missing_study_files(study, directory / STAGING_NAME)
    if not video.exists():
        write_recording(video, task="backhand", skill=0.3, stitch_count=3, size=(800, 600), fps=15)
    logger.info("Step 2 of 3: training a model")
    train(study, model, weights=weights)
    logger.info("Step 3 of 3: assessing an operator whom the model has not seen")
    (result_directory,) = assess([video], model, directory / "results", task="backhand")
    return get_output_path(result_directory, "report.html")


def _write_missing_study_files(study: Path, staging: Path) -> None:
    """Render the study in `staging`, and move each file that `study` lacks into it."""
    delete_path(staging)
    write_study(staging, surgeon_count=8, recordings_per_surgeon=2, stitch_count=3)
    for source in sorted(staging.rglob("*.*"), key=lambda path: path.name == "study.toml"):
        if not (target := study / source.relative_to(staging)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            replace_file(source, target)
    delete_path(staging)
