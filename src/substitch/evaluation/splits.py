"""The outer folds of an evaluation: newly assigned, or read from an earlier evaluation."""

from collections import Counter
from pathlib import Path

from substitch.core.errors import InputError
from substitch.core.record import Record
from substitch.storage.versioned import read_versioned
from substitch.study.records import Study
from substitch.study.splits import assign_surgeon_folds

FORMAT_VERSION = 1
_MAX_REFIT_GROUPS = 8
"""Each pair of groups needs one forest fit, so eight need 28."""


class SavedFolds(Record):
    """The contents of folds.json: each surgeon's fold."""

    format_version: int = FORMAT_VERSION
    simulated: bool = False
    folds: dict[str, int]


def parse_folds(folds: int | str | Path) -> int | SavedFolds | None:
    """Return the fold count, the saved folds, or None for leave-one-surgeon-out."""
    text = str(folds).strip().casefold()
    if text == "surgeon":
        return None
    if text.isdecimal() and int(text) > 1:
        return int(text)
    remedy = 'For --folds give a number from 2 up, "surgeon", or an evaluation\'s folds.json.'
    if isinstance(folds, int) or not Path(folds).is_file():
        raise InputError(f"Invalid --folds value {str(folds)!r}.", remedy)
    return read_versioned(Path(folds), SavedFolds, FORMAT_VERSION, remedy=remedy)


def choose_folds(
    study: Study, requested: int | SavedFolds | None, seed: int, *, frozen: bool
) -> dict[str, int]:
    """Return each surgeon's fold, from 1.

    A `frozen` model needs no training folds, so it can be evaluated on any number of surgeons.
    """
    surgeons = sorted({recording.surgeon for recording in study.recordings})
    labelled = [recording for recording in study.recordings if recording.is_labelled]
    labelled_surgeons = {recording.surgeon for recording in labelled}
    if not frozen and len(labelled_surgeons) < 2:
        raise InputError(
            "Cross-validation needs labelled videos of at least two surgeons.",
            "Label more videos, or score a model from another study with --model.",
            study.directory,
        )
    if isinstance(requested, SavedFolds):
        if missing := [surgeon for surgeon in surgeons if surgeon not in requested.folds]:
            raise InputError(
                f"The saved folds have no entry for {', '.join(missing)}.",
                "Add them to the file, or give --folds a number to assign new folds.",
            )
        folds = {surgeon: requested.folds[surgeon] for surgeon in surgeons}
        if not frozen and len({folds[surgeon] for surgeon in labelled_surgeons}) < 2:
            raise InputError(
                "The saved folds put every labelled surgeon in one fold.",
                "Give --folds a number to assign new folds.",
            )
        return folds
    fold_count = requested or len(surgeons)
    if fold_count > len(surgeons) and not frozen:
        raise InputError(
            f"There are only {len(surgeons)} surgeons, too few for --folds {fold_count}.",
            "Use --folds surgeon, which holds out one at a time.",
            study.directory,
        )
    folds = assign_surgeon_folds(study.recordings, fold_count, seed)
    if len({folds[surgeon] for surgeon in labelled_surgeons}) == 1:
        # Otherwise that fold's training set would have no labels.
        folds |= assign_surgeon_folds(labelled, fold_count, seed)
    return {surgeon: folds[surgeon] + 1 for surgeon in surgeons}


def is_balanced(study: Study, folds: dict[str, int]) -> bool:
    """Return whether there are levels, and no fold has two more surgeons of one than another."""
    levels = {(r.surgeon, r.level) for r in study.recordings if r.level}
    counts = Counter((level, folds[surgeon]) for surgeon, level in levels)
    rows = [[counts[level, fold] for fold in folds.values()] for level, _ in counts]
    return bool(rows) and all(max(row) - min(row) <= 1 for row in rows)


def choose_refit_groups(
    study: Study, folds: dict[str, int], seed: int, *, frozen: bool
) -> dict[str, int] | None:
    """Return each surgeon's group for leave-pair-out refits, if `folds` cannot rank surgeons.

    They cannot where they average under two surgeons. A frozen model ranks every surgeon against
    every other, so its baselines must too.
    """
    if not frozen and len(folds) >= 2 * len(set(folds.values())):
        return None
    return assign_surgeon_folds(study.recordings, min(len(folds), _MAX_REFIT_GROUPS), seed)
