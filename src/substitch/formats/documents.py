"""Parses untrusted JSON, XML and compressed data within limits. Never opens a referenced file."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from substitch.core.errors import InputError

MB = 1_000_000
MAX_EXPORT_BYTES = 1000 * MB
MAX_TEXT_BYTES = 100 * MB
MAX_ZIP_MEMBERS = 10_000
MAX_COMPRESSION_RATIO = 500
MAX_DEPTH = 200
MAX_FRAME_INDEX = 100_000_000
MAX_FPS = 1000

REEXPORT_REMEDY = "Export it again, and do not edit it by hand."
_SIZE_REMEDY = "Check that it is the right file, or split it into several."
_DEPTH_MESSAGE = f"The file nests over the limit of {MAX_DEPTH} levels."
_DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError),
    *(NotImplementedError, RuntimeError, ValueError, OverflowError),
)

type FrameIndex = Annotated[int, Field(ge=0, le=MAX_FRAME_INDEX)]
type Fps = Annotated[float, Field(ge=0.01, le=MAX_FPS)]


class DocumentModel(BaseModel):
    """The fields of a tool's JSON that a reader needs. A null is treated as a missing key."""

    model_config = ConfigDict(
        allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def validate_document[T: BaseModel](model: type[T], data: object, file: Path, location: str) -> T:
    """Validate `data` against `model`, or raise `InputError` with the first invalid key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        key, context = ".".join(map(str, first["loc"])), first.get("ctx", {})
        message = f"The export is damaged ({key}: {first['msg']})."
        if "le" in context:
            message = f"In the export, {key} is over the limit of {context['le']:,.0f}."
        raise InputError(message, REEXPORT_REMEDY, file, location) from error


def read_bytes(path: Path, max_bytes: int = MAX_EXPORT_BYTES) -> bytes:
    """Return the contents of a regular file of at most `max_bytes`."""
    try:
        if not path.is_file():
            raise InputError("There is no such file.", "Check its name and directory.", path)
        check_size(path.stat().st_size, max_bytes, path)
        return path.read_bytes()
    except OSError as error:
        message = f"The file cannot be read ({error.strerror})."
        raise InputError(message, "Check its permissions.", path) from error


def check_size(byte_count: int, max_bytes: int, file: Path) -> None:
    """Raise `InputError` if `byte_count` is over `max_bytes`."""
    if byte_count > max_bytes:
        message = f"The file's size is over the limit of {max_bytes // MB:,} MB."
        raise InputError(message, _SIZE_REMEDY, file)


def parse_json(text: str, file: Path, location: str = "") -> Any:
    """Parse a JSON document."""
    try:
        # This parser interns repeated strings, which make up most of a per-frame export.
        return from_json(text)
    except ValueError as error:
        is_too_deep = "recursion limit" in str(error)
        message = _DEPTH_MESSAGE if is_too_deep else f"The JSON is damaged ({error})."
        raise InputError(message, REEXPORT_REMEDY, file, location) from error


def get_xml_encoding(data: bytes) -> str | None:
    """Return the code page in an XML declaration. An editor may save a UTF declaration wrongly."""
    match = re.match(rb"""<\?xml[^>]*?encoding\s*=\s*["'](?!utf)([\w.-]+)""", data[:200], re.I)
    return match[1].decode() if match else None


def parse_xml(text: str, file: Path) -> Element:
    """Return the root element of an XML document. Entity declarations are rejected."""
    depth = 0
    try:
        events = iterparse(io.StringIO(text.lstrip()), ("start", "end"))
        for event, _ in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise InputError(_DEPTH_MESSAGE, REEXPORT_REMEDY, file)
    except DefusedXmlException as error:
        message = "The XML declares entities, which could refer to other files."
        raise InputError(message, REEXPORT_REMEDY, file) from error
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"The XML is damaged ({error}).", REEXPORT_REMEDY, file) from error
    return events.root


def is_zip(data: bytes) -> bool:
    """Return whether `data` has a zip signature, which an XLSX workbook also has."""
    return data.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _compute_unpacked_limit(data: bytes) -> int:
    return min(max(MAX_COMPRESSION_RATIO * len(data), 10 * MB), MAX_EXPORT_BYTES)


def _check_unpacked_size(byte_count: int, data: bytes, file: Path) -> None:
    if byte_count > _compute_unpacked_limit(data):
        is_large = byte_count > MAX_EXPORT_BYTES
        limit = (
            f"{MAX_EXPORT_BYTES // MB:,} MB"
            if is_large
            else f"{MAX_COMPRESSION_RATIO} times its size"
        )
        message = f"The archive is over the limit of {limit} when unpacked."
        raise InputError(message, _SIZE_REMEDY, file)


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a final .gz, .bz2 or .xz."""
    return path.with_name(path.stem) if path.suffix.lower() in (".gz", ".bz2", ".xz") else path


def decompress_data(data: bytes, file: Path) -> bytes:
    """Return the contents of gzip, bzip2 or xz `data`. Other data is returned unchanged."""
    for signature, open_stream in _DECOMPRESSORS.items():
        if data.startswith(signature):
            try:
                with open_stream(io.BytesIO(data)) as stream:
                    content = stream.read(_compute_unpacked_limit(data) + 1)
            except _ZIP_ERRORS as error:
                message = f"The compressed file is damaged ({error})."
                raise InputError(message, "Download or save it again.", file) from error
            _check_unpacked_size(len(content), data, file)
            return content
    return data


def iterate_zip_members(data: bytes, file: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and contents of each file in an archive, without writing to disk."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [m for m in archive.infolist() if not m.filename.endswith("/")]
            if len(members) > MAX_ZIP_MEMBERS:
                message = f"The archive is over the limit of {MAX_ZIP_MEMBERS:,} files."
                raise InputError(message, _SIZE_REMEDY, file)
            _check_unpacked_size(sum(member.file_size for member in members), data, file)
            for member in members:
                # Only with these two methods does zipfile stop at a member's declared size.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise NotImplementedError(f"unsupported compression {member.compress_type}")
                with archive.open(member) as stream:
                    yield member.filename, stream.read(member.file_size + 1)
    except _ZIP_ERRORS as error:
        message = f"The archive is damaged or encrypted ({error})."
        raise InputError(message, "Download or save it again.", file) from error
