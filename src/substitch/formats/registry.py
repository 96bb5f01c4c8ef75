"""Detects a label file's format from its structure, and dispatches to the reader."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from substitch.core.errors import InputError, Problem
from substitch.formats import boris, cvat, elan, encord, jigsaws, label_studio, labels_csv, tables
from substitch.formats.documents import (
    decompress_data,
    get_xml_encoding,
    is_zip,
    iterate_zip_members,
    parse_json,
    parse_xml,
    read_bytes,
    strip_compression_suffix,
)
from substitch.formats.label_set import DurationLookup, LabelSet
from substitch.formats.names import anonymize_rater, collapse_spaces
from substitch.formats.text import TextDecoder


class DocumentReader(Protocol):
    """A module that reads a parsed JSON value, or the root element of an XML document."""

    def is_supported(self, document: Any, /) -> bool:
        """Return whether `document` has the format's structure. Must not raise."""

    def read_labels(self, document: Any, file: Path, /) -> Iterable[LabelSet]:
        """Return a label set for each video and rater."""


class TableReader(Protocol):
    """A module that reads tables whose header matches one of its `SCHEMAS`."""

    SCHEMAS: Sequence[tables.TableSchema]

    def read_table(self, table: tables.Table, get_duration: DurationLookup, /) -> list[LabelSet]:
        """Return a label set for each video and rater."""


JSON_READERS: tuple[DocumentReader, ...] = (encord, boris, label_studio)
XML_READERS: tuple[DocumentReader, ...] = (cvat, elan)
TABLE_READERS: tuple[TableReader, ...] = (labels_csv, boris, label_studio)
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls"})
SUFFIXES = TABLE_SUFFIXES | {".json", ".boris", ".xml", ".eaf", ".zip"}


class UnrecognizedFormatError(InputError):
    """The file is intact, but is not a label export."""


class CompanionFileError(UnrecognizedFormatError):
    """The file accompanies a label export and has no labels, such as an ontology."""


@dataclass
class Export:
    """The contents of one label file.

    Attributes:
        label_sets: One per video and rater. For an archive, `file` includes the member's path.
        problems: Rows and archive members that could not be read.
    """

    label_sets: list[LabelSet] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def read_export(
    path: Path, get_duration: DurationLookup = lambda _name: None, encoding: str | None = None
) -> Export:
    """Read a label file of any supported format, or raise `InputError`.

    Args:
        path: The file.
        get_duration: Supplies the durations that the export lacks.
        encoding: The code page of text that is not Unicode.
    """
    data, decoder = decompress_data(read_bytes(path), path), TextDecoder(encoding)
    export = (_read_archive if _is_archive(data) else _read_file)(data, path, get_duration, decoder)
    export.warnings = decoder.warnings
    for label_set in export.label_sets:
        label_set.rater = anonymize_rater(collapse_spaces(label_set.rater))
        # CVAT names every export annotations.xml, so its directory or archive names the video.
        file = strip_compression_suffix(label_set.file)
        label_set.video = (
            label_set.video or (file.parent if file.stem == "annotations" else file).stem
        )
    return export


def has_label_suffix(path: Path) -> bool:
    """Return whether `path` has the suffix of a label format, compressed or not."""
    return strip_compression_suffix(path).suffix.lower() in SUFFIXES


def is_system_file(name: str) -> bool:
    """Return whether a relative path is a hidden file, an Office lock file or macOS metadata."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))


def _is_archive(data: bytes) -> bool:
    """Return whether `data` is a zip file other than an XLSX workbook."""
    return is_zip(data) and not (b"xl/workbook." in data and b"[Content_Types].xml" in data)


def _read_archive(
    data: bytes, file: Path, get_duration: DurationLookup, decoder: TextDecoder
) -> Export:
    export, has_label_file = Export(), False
    for name, content in iterate_zip_members(data, file):
        # The path is only displayed. Dropping ".." and drives keeps it inside the archive.
        parts = [p for p in name.replace("\\", "/").split("/") if p.strip(".") and ":" not in p]
        if is_system_file("/".join(parts)) or not has_label_suffix(Path(name)):
            continue
        path = file.joinpath(*parts)
        try:
            if _is_archive(unpacked := decompress_data(content, path)):
                raise InputError("This is an archive in an archive.", "Unpack the outer one.", path)
            member = _read_file(unpacked, path, get_duration, decoder)
        except UnrecognizedFormatError:
            continue
        except InputError as error:
            member = Export(problems=list(error.problems))
        export.label_sets += member.label_sets
        export.problems += member.problems
        has_label_file = True
    if not has_label_file:
        raise _build_unrecognized_error(file)
    return export


def _read_file(
    data: bytes, file: Path, get_duration: DurationLookup, decoder: TextDecoder
) -> Export:
    if tables.is_workbook(data):
        return _read_tables(tables.read_workbook(data, file), file, get_duration)
    declared_encoding = get_xml_encoding(data)
    text = (TextDecoder(declared_encoding) if declared_encoding else decoder).decode(data, file)
    if not text or text.isspace():
        raise UnrecognizedFormatError("The file is empty.", "Export it again, or delete it.", file)
    first_character = text[:4096].lstrip()[:1]
    suffix = strip_compression_suffix(file).suffix.lower()
    if suffix in (".csv", ".tsv") or first_character not in ("[", "{", "<"):
        if jigsaws.is_transcription(text):
            return Export([jigsaws.read_transcription(text, file)])
        return _read_tables(tables.split_text(text, file), file, get_duration)
    is_xml = first_character == "<"
    document = parse_xml(text, file) if is_xml else parse_json(text, file)
    for reader in XML_READERS if is_xml else JSON_READERS:
        if reader.is_supported(document):
            return Export(list(reader.read_labels(document, file)))
    keys = set(document) if isinstance(document, dict) else set()
    if "format_version" in keys or {"objects", "classifications"} <= keys:
        message = "This is an ontology or an assessment, and contains no labels."
        raise CompanionFileError(message, "Use the label export, or segments.csv.", file)
    raise _build_unrecognized_error(file)


def _read_tables(grids: Sequence[tables.Grid], file: Path, get_duration: DurationLookup) -> Export:
    for reader in TABLE_READERS:
        for schema in reader.SCHEMAS:
            if matches := tables.find_tables(grids, schema, file):
                label_sets = [*reader.read_table(table, get_duration) for table in matches]
                return Export(label_sets, [*table.problems for table in matches])
    missing_columns = tables.find_missing_columns(grids, labels_csv.SCHEMA)
    if file.stem.lower() == "labels" or len(missing_columns) <= 2:
        raise tables.build_missing_header_error(grids, labels_csv.SCHEMA, file)
    raise _build_unrecognized_error(file)


def _build_unrecognized_error(file: Path) -> UnrecognizedFormatError:
    return UnrecognizedFormatError(
        "No labels were recognised in this file.",
        "Use an export of Encord, Label Studio, CVAT, ELAN or BORIS, a JIGSAWS transcription, "
        "or a table with the columns video, start_s, end_s and phase.",
        file,
    )
