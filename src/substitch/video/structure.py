"""Locating bytes that violate a container's framing, which FFmpeg's demuxers skip silently."""

import io
import re
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

_EBML_HEADER, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675
_MATROSKA_IDS = {
    *(_EBML_HEADER, _SEGMENT, 0xEC, 0xBF),  # with Void and CRC-32
    *(_CLUSTER, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),
    *(0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF),  # the children of a Cluster
}
_MAX_HEADER_SIZE = 24
_FOURCC = re.compile(rb"[ -~]{4}")
_TS_SYNC = re.compile(rb"G(?=.{187}G.{187}G|.{191}G.{191}G|.{203}G.{203}G)", re.DOTALL)
"""The sync byte of three consecutive packets: plain, M2TS, or with error correction."""
_TS_PACKET_SIZE, _TS_WINDOW_SIZE = 188, 1024
_PS_START_CODE = re.compile(rb"\x00\x00\x01[\xb9-\xff]")
_ASF_HEADER_GUID = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_INDEX_GUID = bytes.fromhex("90080033b1e5cf1189f400a0c90349cb")
_ASF_DATA_HEADER_SIZE = 50


def find_framing_error(file: BinaryIO, format_name: str, start: int, end: int) -> int | None:
    """Return the offset of the first invalid element that the search reaches before `end`.

    Args:
        file: The container, which is read only at element headers.
        format_name: The first name of FFmpeg's demuxer.
        start: The position of a video packet. Elements that end before it are not entered.
        end: The offset at which to stop.

    Returns:
        None if the framing is valid. An offset past the end of the file means that an element
        declares more bytes than the file has, which MPEG streams never report.
    """
    return _ERROR_FINDERS[format_name](file, start, end)


def count_file_headers(file: BinaryIO, format_name: str) -> int:
    """Return the number of files concatenated in `file`, whose `format_name` is mov or asf."""
    file_size, headers = file.seek(0, io.SEEK_END), list[bytes]()

    def parse_header(header: bytes, offset: int) -> tuple[int, int] | None:
        headers.append(header)
        if format_name == "mov":
            return _parse_box_header(file_size, header, offset)
        size = int.from_bytes(header[16:], "little")
        return (offset + size,) * 2 if size >= _MAX_HEADER_SIZE else None

    _walk_elements(file, file_size, parse_header)
    return sum(header[4:8] == b"ftyp" or header[:16] == _ASF_HEADER_GUID for header in headers)


def has_lost_packets(file: BinaryIO, pid: int, start: int, end: int) -> bool:
    """Return whether a transport stream was spliced between offsets `start` and `end`.

    A splice breaks either the spacing of the packets or the continuity counter of `pid`.
    """
    offset, previous_counter = start, None
    while offset <= end and (sync := _TS_SYNC.search(read_bytes(file, offset, _TS_WINDOW_SIZE))):
        if sync.start() not in (0, 4, 16):
            return True
        header = int.from_bytes(sync.string[sync.start() :][:4])
        if header >> 8 & 0x1FFF == pid:
            if previous_counter is not None and (header - previous_counter) % 16 > 1:
                return True
            previous_counter = header % 16
        offset += sync.start() + _TS_PACKET_SIZE
    return False


def read_bytes(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes of `file` from `offset`."""
    file.seek(offset)
    return file.read(byte_count)


def _walk_elements(
    file: BinaryIO, end: int, parse_header: Callable[[bytes, int], tuple[int, int] | None]
) -> int | None:
    """Follow length-prefixed elements from offset 0.

    `parse_header(header, offset)` returns (the next offset to visit, the element's end), or None
    for an invalid header.
    """
    file_size, offset, declared_end = file.seek(0, io.SEEK_END), 0, 0
    while offset < end:
        if not (offsets := parse_header(read_bytes(file, offset, _MAX_HEADER_SIZE), offset)):
            return declared_end if declared_end > file_size else offset
        offset, declared_end = offsets[0], max(declared_end, offsets[1])
    return declared_end if declared_end > file_size == end else None


def _find_matroska_error(file: BinaryIO, start: int, end: int) -> int | None:
    segment_ends = set[int]()

    def parse_header(header: bytes, offset: int) -> tuple[int, int] | None:
        id_length = 9 - header[0].bit_length()
        element_id = int.from_bytes(header[:id_length])
        if element_id not in _MATROSKA_IDS or not any(header[id_length : id_length + 1]):
            return (end, 0) if offset in segment_ends else None  # a trailer is not damage
        size_length = 9 - header[id_length].bit_length()
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        body = offset + id_length + size_length
        is_parent = element_id in (_SEGMENT, _CLUSTER)
        if is_parent and size == unknown_size:
            return body, body
        if element_id == _SEGMENT:
            segment_ends.add(body + size)
        return body if is_parent and body + size > start else body + size, body + size

    return _walk_elements(file, end, parse_header)


def _find_mp4_error(file: BinaryIO, _start: int, end: int) -> int | None:
    return _walk_elements(file, end, partial(_parse_box_header, end))


def _parse_box_header(end: int, header: bytes, offset: int) -> tuple[int, int] | None:
    size = int.from_bytes(header[:4])
    size = int.from_bytes(header[8:16]) if size == 1 else size or end - offset
    return (offset + size,) * 2 if size >= 8 and _FOURCC.match(header, 4) else None


def _find_avi_error(file: BinaryIO, start: int, end: int) -> int | None:
    def parse_header(header: bytes, offset: int) -> tuple[int, int] | None:
        if not _FOURCC.match(header):
            return None
        size = int.from_bytes(header[4:8], "little")
        chunk_end = offset + 8 + size
        if header[:4] in (b"RIFF", b"LIST"):
            if size in (0, 0xFFFFFFFF):  # the muxer could not seek back to write the size
                return offset + 12, offset + 12
            if chunk_end > start:
                return offset + 12, chunk_end
        return chunk_end + size % 2, chunk_end

    return _walk_elements(file, end, parse_header)


def _find_asf_error(file: BinaryIO, start: int, end: int) -> int | None:
    file_size = file.seek(0, io.SEEK_END)
    data_start = int.from_bytes(read_bytes(file, 16, 8), "little")
    header = read_bytes(file, 0, min(data_start, start))
    properties = header.partition(_ASF_FILE_PROPERTIES_GUID)[2]
    if not (packet_size := int.from_bytes(properties[76:80], "little")):
        return None
    data_size = int.from_bytes(read_bytes(file, data_start + 16, 8), "little")
    data_end = data_start + data_size if data_size > _ASF_DATA_HEADER_SIZE else file_size
    if data_end > file_size == end:
        return data_end
    first_packet = data_start + _ASF_DATA_HEADER_SIZE
    error_correction_flags = read_bytes(file, first_packet, 1)
    offsets = range(start - (start - first_packet) % packet_size, min(end, data_end), packet_size)
    for offset in offsets:
        if not (prefix := read_bytes(file, offset, 16)).startswith(error_correction_flags):
            return None if prefix == _ASF_INDEX_GUID else offset
        if offset + packet_size > file_size:
            return offset + packet_size
    return None


def _find_transport_stream_error(file: BinaryIO, start: int, end: int) -> int | None:
    # The window spans a partial packet, which ends a recording that another was appended to.
    offset = start
    while offset < end and len(window := read_bytes(file, offset, _TS_WINDOW_SIZE)) > 3 * 204:
        if not (sync := _TS_SYNC.search(window)):
            return offset + 2 * _TS_PACKET_SIZE  # after the last two packets of the valid run
        offset += sync.start() + _TS_PACKET_SIZE
    return None


def _find_program_stream_error(file: BinaryIO, start: int, end: int) -> int | None:
    offset = start
    while offset < end and len(window := read_bytes(file, offset, 64)) == 64:
        if not (start_code := _PS_START_CODE.search(window, 0, 48)):
            return offset
        offset += start_code.end()
        if start_code[0][3] > 0xBA:  # end codes and pack headers have no length field
            offset += 2 + int.from_bytes(window[start_code.end() :][:2])
    return None


_ERROR_FINDERS: dict[str, Callable[[BinaryIO, int, int], int | None]] = {
    "matroska": _find_matroska_error,
    "mov": _find_mp4_error,
    "avi": _find_avi_error,
    "asf": _find_asf_error,
    "mpegts": _find_transport_stream_error,
    "mpeg": _find_program_stream_error,
}
