"""Converting any supported export to the rows of labels.csv."""

import logging
from collections.abc import Sequence
from pathlib import Path

from substitch.core.errors import InputError, Problem
from substitch.formats.csv_writer import format_csv
from substitch.formats.documents import MAX_FPS
from substitch.formats.labels_csv import COLUMNS, format_digest
from substitch.formats.text import validate_encoding_option
from substitch.study.conversion import LabelRow, convert_export

logger = logging.getLogger(__name__)


def labels(
    file: str | Path,
    *,
    video: str | Path | None = None,
    fps: float | None = None,
    tier: str | None = None,
    encoding: str | None = None,
) -> list[LabelRow]:
    """Read any supported export. The four standard phases get their standard names.

    Args:
        file: The export.
        video: The video that was labelled. It supplies frame timestamps, is checked against the
            export, and selects one video from a multi-video export.
        fps: The frame rate at which the labels were made, for an export that does not hold it.
        tier: The tier or question that holds the phases, where there are several.
        encoding: The code page of a file that is not Unicode.
    """
    if fps is not None and not 0.01 <= fps <= MAX_FPS:  # also rejects NaN
        remedy = f"Give one such as 15 or 29.97, from 0.01 up to the limit of {MAX_FPS:,}."
        raise InputError(f"--fps {fps:g} is not a frame rate.", remedy)
    encoding = validate_encoding_option(encoding)
    if not (
        rows := convert_export(Path(file), Path(video) if video else None, fps, tier, encoding)
    ):
        logger.warning("%s", Problem("The export has no labelled segments.", file=Path(file)))
    return rows


def format_label_rows(rows: Sequence[LabelRow]) -> str:
    """Return `rows` as labels.csv, with a rater or tier column only if its values differ."""
    extra_columns = (c for c in ("rater", "tier") if len({getattr(row, c) for row in rows}) > 1)
    header = (*COLUMNS, *extra_columns)
    cells = [[getattr(row, column) for column in header] for row in rows]
    if any(row.video_sha256 for row in rows):
        cells = [[*c, format_digest(row.video_sha256)] for c, row in zip(cells, rows, strict=True)]
        return format_csv((*header, "video_sha256"), cells)
    return format_csv(header, cells)
