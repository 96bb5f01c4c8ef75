"""Folds grouped by surgeon, so that no surgeon is in both training and test data."""

from collections import defaultdict
from collections.abc import Iterable

from substitch.storage.digest import compute_cache_key
from substitch.study.records import Recording


def assign_surgeon_folds(
    recordings: Iterable[Recording], fold_count: int, seed: int
) -> dict[str, int]:
    """Return each surgeon's fold index, stratified by level and independent of recording order.

    With one fold for each surgeon, the result depends only on their names.
    """
    levels: dict[str, set[str]] = defaultdict(set)
    for recording in recordings:
        levels[recording.surgeon].add(recording.level or "")
    surgeons = sorted(levels)
    if fold_count < len(surgeons):
        surgeons.sort(
            key=lambda surgeon: (sorted(levels[surgeon]), compute_cache_key(seed, surgeon))
        )
    return {surgeon: index % fold_count for index, surgeon in enumerate(surgeons)}
