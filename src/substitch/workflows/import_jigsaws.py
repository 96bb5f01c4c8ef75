"""Creating a study from the JIGSAWS data set, without copying its videos."""

from pathlib import Path

from substitch.core.errors import InputError, Problem, raise_problems
from substitch.storage.atomic import write_file
from substitch.study.files import resolve_study_directory
from substitch.study.jigsaws import convert_task, find_meta_file


def import_jigsaws(
    source: str | Path,
    out: str | Path,
    *,
    task: str | None = None,
    errors: str | Path | None = None,
    phases: bool = False,
) -> Path:
    """Write a study of one JIGSAWS task, and return its directory. No existing file is changed.

    Args:
        source: A task directory in the original layout, or the parent of the task directories.
        out: The study's directory.
        task: Which task, if there are several: suturing, needle_passing or knot_tying.
        errors: A directory of error labels. By default the task's error_labels, if it has one.
        phases: Map the gestures to the four phases. The mapping is not clinically validated.
    """
    meta_file = find_meta_file(resolve_study_directory(source), task)
    out = Path(out).expanduser().resolve()
    errors_directory = resolve_study_directory(errors) if errors else None
    files = convert_task(meta_file, errors_directory, out, map_phases=phases)
    if out.exists() and not out.is_dir():
        raise InputError("This is a file.", "Give --out a directory.", out)
    raise_problems(
        Problem("The file exists, and would change.", "Give --out a new directory.", out / name)
        for name, text in files.items()
        if (out / name).exists() and (out / name).read_bytes() != text.encode()
    )
    for name, text in files.items():
        write_file(out / name, text)
    return out
