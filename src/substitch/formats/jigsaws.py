"""JIGSAWS transcriptions, meta files and error labels: inclusive frame ranges from 1, at 30 fps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from substitch.core.errors import Problem, raise_problems
from substitch.core.timeline import Level, Score
from substitch.formats import tables
from substitch.formats.documents import MAX_TEXT_BYTES, read_bytes
from substitch.formats.label_set import LabelSet, RawAnnotation, TierValue, Timebase
from substitch.formats.names import quote_text
from substitch.formats.text import TextDecoder

FPS = 30
_GESTURE_LINE = re.compile(r"\s*([1-9]\d{0,7})\s+(\d{1,8})\s+([Gg]\d+)\s*")
_META_LINE = re.compile(r"\s*(\w+_([A-Z])\d+)\s+([NIE])\s+(\d{1,2})(\s+\d){6}\s*")
_CLIP_NAME = re.compile(r"([A-Za-z_]+_[A-Z]\d+)_(\d{1,8})_(\d{1,8})\.\w+$")
_ERROR_COLUMNS = ("files", "label_err1_nor0")
_ERRORS_SCHEMA = tables.TableSchema(dict.fromkeys(_ERROR_COLUMNS, ()), _ERROR_COLUMNS)
_SCORES: dict[str, Score] = {"0": "ideal", "1": "non-ideal"}
_REMEDY = "Copy the file again from the data set."


@dataclass(frozen=True)
class Trial:
    """One line of a meta file.

    Attributes:
        level: Proficient with at least 10 hours of self-reported robotic experience.
        rating: The sum of the six ratings, from 6 to 30.
    """

    surgeon: str
    level: Level
    rating: int


def is_transcription(text: str) -> bool:
    """Return whether `text` has a gesture line in its first 2,000 characters."""
    return any(map(_GESTURE_LINE.fullmatch, text[:2000].splitlines()))


def _match_lines(
    text: str, regex: re.Pattern[str], file: Path
) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each line's location and match, then raise `InputError` for any that did not match."""
    problems = []
    for number, line in enumerate(text.splitlines(), 1):
        if match := regex.fullmatch(line):
            yield f"line {number}", match
        elif line.strip():
            message = f"{quote_text(line)} is not in the JIGSAWS format."
            problems.append(Problem(message, _REMEDY, file, f"line {number}"))
    raise_problems(problems)


def read_transcription(text: str, file: Path) -> LabelSet:
    """Return the label set of a transcription, whose file stem is the trial's name."""
    annotations = [
        RawAnnotation(int(m[1]) - 1, int(m[2]), (TierValue("gesture", m[3].upper()),), location)
        for location, m in _match_lines(text, _GESTURE_LINE, file)
    ]
    return LabelSet(file, file.stem, timebase=Timebase("ticks", FPS), annotations=annotations)


def read_meta(path: Path) -> dict[str, Trial]:
    """Return the trials in a meta file, by name."""
    text = TextDecoder().decode(read_bytes(path, MAX_TEXT_BYTES), path)
    return {
        match[1]: Trial(match[2], "trainee" if match[3] == "N" else "proficient", int(match[4]))
        for _, match in _match_lines(text, _META_LINE, path)
    }


def read_errors(path: Path) -> dict[tuple[str, int, int], Score]:
    """Return the scores in an error label file, by trial and half-open frame range from 0."""
    grids = tables.read_grids(path, TextDecoder())
    if not (matches := tables.find_tables(grids, _ERRORS_SCHEMA, path)):
        raise tables.build_missing_header_error(grids, _ERRORS_SCHEMA, path)
    scores, table = {}, matches[0]
    for row in table.rows:
        clip, score = _CLIP_NAME.search(row["files"][-200:]), _SCORES.get(row["label_err1_nor0"])
        if clip and score:
            scores[clip[1], int(clip[2]) - 1, int(clip[3])] = score
        else:
            table.problems.append(row.build_problem("The row has no clip, or no 0 or 1.", _REMEDY))
    raise_problems(table.problems)
    return scores
