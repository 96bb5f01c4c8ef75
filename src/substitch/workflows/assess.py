"""`assess`: from videos, and any model, to a directory of results for each."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from substitch.core.assessment import Assessment
from substitch.core.errors import InputError, Problem
from substitch.core.progress import track_progress
from substitch.model.inference import assess_video, override_stride
from substitch.model.model import Model
from substitch.model.serialization import load_model
from substitch.repository.participants import check_not_withdrawn
from substitch.storage import cache
from substitch.storage.digest import compute_file_digest
from substitch.storage.output import check_writable
from substitch.video.probe import probe_video
from substitch.workflows.assessment_output import format_assessment_files, write_assessment


class PartialFailureError(InputError):
    """Some videos could not be assessed. `results` holds the others, which have been written."""

    results: dict[Path, Assessment]


def assess(
    videos: Iterable[Path | str] | Path | str,
    model: Model | Path | str | None = None,
    out: Path | str | None = None,
    *,
    video: bool = True,
    task: str | None = None,
    stride: int | None = None,
) -> dict[Path, Assessment]:
    """Assess videos, and write each one's report and tables to its own directory under `out`.

    Args:
        videos: One video file, or several.
        model: A model, or its directory. With None there are only tracks and motion metrics.
        out: The output directory, which is required. A file there that was edited, or is not ours,
            is kept, and its new version is written beside it, as `segments.new.csv` for example.
        video: Whether reports embed a preview of the video.
        task: The task that the videos show, which selects the reference group.
        stride: With the paper's presets, evaluate every Nth clip, and more where the phase is
            uncertain, and interpolate.

    Returns:
        Each assessment, by its directory.

    Raises:
        InputError: If any video was invalid, after the results of all the others are written.
    """
    if out is None:
        raise InputError("`out` is required.", 'Call it as assess(videos, out="results").')
    videos = [videos] if isinstance(videos, Path | str) else videos
    paths = list({Path(path).resolve(): Path(path) for path in videos}.values())
    model = _resolve_model(model, task, stride)
    check_writable(Path(out))
    results, problems = {}, list[Problem]()
    for path in track_progress(paths, "Assessing"):
        try:
            name = _get_directory_name(path, paths)
            directory, assessment = _assess_file(path, model, task, video, Path(out), name)
            results[directory] = assessment
        except InputError as error:
            problems += error.problems
    if problems:
        failure = PartialFailureError.from_problems(problems)
        failure.results = results
        raise failure
    return results


def _resolve_model(
    model: Model | Path | str | None, task: str | None, stride: int | None
) -> Model | None:
    """Load `model`, and validate the options that depend on it."""
    if model is None:
        for option, value in {"--task": task, "--stride": stride}.items():
            if value is not None:
                raise InputError(f"{option} needs a model.", f"Add --model, or remove {option}.")
        return None
    model = model if isinstance(model, Model) else load_model(model)
    model = model if stride is None else override_stride(model, stride)
    if task is not None and model.match_task(task) is None:
        tasks = ", ".join(model.card.tasks) or "none"
        raise InputError(f"The model does not know the task {task!r}.", f"It knows: {tasks}.")
    return model


def _assess_file(
    path: Path, model: Model | None, task: str | None, has_preview: bool, out: Path, name: str
) -> tuple[Path, Assessment]:
    """Assess one video, and write its results to the directory `name` under `out`."""
    probe_video(path)  # rejects an invalid file before its digest reads all of it
    digest = compute_file_digest(path)
    with _exclude_withdrawn(digest, path), cache.use_scratch_directory(digest) as scratch:
        preview_path = scratch / "preview.mp4" if has_preview else None
        with cache.explain_cache_errors(scratch):
            result = assess_video(path, model, task=task, preview_path=preview_path)
            assessment = result.assessment.model_copy(update={"video": _decode_name(path.name)})
            files = format_assessment_files(assessment, preview_path, result.tracks, result.crop)
    return write_assessment(files, digest, out, name), assessment


@contextmanager
def _exclude_withdrawn(digest: str, path: Path) -> Iterator[None]:
    """Raise `InputError`, leaving nothing cached, if a video is withdrawn by the block's end."""
    check_not_withdrawn(digest, path)
    try:
        yield
    finally:
        try:
            check_not_withdrawn(digest, path)
        except InputError:
            cache.evict_videos([digest])
            raise


def _decode_name(name: str) -> str:
    """Return a file name with U+FFFD for each byte that is not valid UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _get_directory_name(path: Path, all_paths: Sequence[Path]) -> str:
    """Return the stem of `path`, with its parent's name if another of `all_paths` has that stem."""
    name = path.stem
    if sum(other.stem.casefold() == name.casefold() for other in all_paths) > 1:
        name += f"-{path.resolve().parent.name}"
    return _decode_name(name)
