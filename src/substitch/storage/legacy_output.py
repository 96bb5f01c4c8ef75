"""Ownership of the files in an output directory from a release that kept no `OutputRecord`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median_low

from substitch.storage.digest import compute_file_digest
from substitch.storage.output import OutputRecord

_MAX_WRITE_DURATION_NS = 30 * 10**9


def infer_record(
    directory: Path,
    write_order: Sequence[Sequence[str]],
    content_checks: Mapping[str, bool],
    video_digests: Iterable[str],
) -> OutputRecord:
    """Return a record of the files that can be shown to be ours and unchanged.

    A file with no content check is unchanged if it was modified together with the others, and not
    after the last one. If the directory was copied without its timestamps, so that they are out
    of order, such files are `unverified`.

    Args:
        directory: The output directory.
        write_order: Groups of relative paths, in the order in which that release wrote them.
        content_checks: Whether a file is as that release wrote it, where its contents show that.
        video_digests: The videos that the files are derived from.
    """
    mtimes = {
        path.relative_to(directory).as_posix(): path.stat().st_mtime_ns
        for group in write_order
        for path in sorted(filter(Path.is_file, map(directory.joinpath, group)), key=_get_mtime)
    }
    undecided = [name for name in mtimes if name not in content_checks]
    unchanged = [name for name in mtimes if content_checks.get(name)]
    original_ns = {name: ns for name, ns in mtimes.items() if content_checks.get(name, True)}
    median_ns = median_low(original_ns.values() or [0])
    last_ns = original_ns.get(write_order[-1][-1], 0)
    together = {
        name: ns
        for name, ns in original_ns.items()
        if ns <= last_ns and abs(ns - median_ns) <= _MAX_WRITE_DURATION_NS
    }
    times_ns = list(together.values())
    if 2 * len(together) > len(original_ns) and times_ns == sorted(times_ns):
        unchanged += [name for name in undecided if name in together]
        undecided = []
    files: dict[str, tuple[str, ...]] = dict.fromkeys(mtimes, ())
    files |= {name: (compute_file_digest(directory / name),) for name in unchanged}
    return OutputRecord(videos=tuple(video_digests), files=files, unverified=tuple(undecided))


def _get_mtime(path: Path) -> int:
    return path.stat().st_mtime_ns


def has_text(path: Path, *candidates: str) -> bool:
    """Return whether the file `path` holds exactly one of the `candidates`."""
    return path.is_file() and path.read_bytes() in map(str.encode, candidates)
