"""A video that is cut short is known by the lengths that its container declares.

FFmpeg takes a missing end for the end of the video. A declared duration or frame count would not
do as a test: a browser writes neither, and a trimmed or variable-rate clip rightly differs from it.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_SEGMENT = b"\x18\x53\x80\x67"
_ASF_HEADER, _ASF_DATA = b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75"
_MXF_HEADER = bytes.fromhex("020501010d0102010102")
_LONGEST_HEADER = 27 + 255  # This is an Ogg page's.


def is_cut_short(path: Path, container: str) -> bool:
    """Return whether the file ends inside one of its parts. `container` is FFmpeg's name for it."""
    name = container.partition(",")[0]
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if name == "mpegts":
            return _ends_inside_a_packet(file, size)
        if name == "matroska":
            return _ends_inside_an_element(file, size)
        return name in _PART_LENGTHS and _ends_inside_a_part(file, size, _PART_LENGTHS[name])


def _ends_inside_a_part(file: BinaryIO, size: int, length_of: Callable[[bytes], int]) -> bool:
    """Step from part to part. A length of 0 means an open end, or a trailer of some other kind."""
    position = 0
    while position < size and (length := length_of(_read(file, position, _LONGEST_HEADER))):
        position += length
    return position > size + 8  # Some writers count a header twice, or omit the last padding.


def _mp4_box(head: bytes) -> int:
    length = int.from_bytes(head[:4])
    if length == 1:
        length = int.from_bytes(head[8:16])
    # Cameras append data of their own, so only standard boxes are believed.
    known = (b"ftyp", b"mdat", b"moov", b"moof", b"free", b"skip", b"wide", b"uuid", b"sidx")
    return length if head[4:8] in (*known, b"styp", b"meta", b"pnot") else 0


def _avi_chunk(head: bytes) -> int:
    length = int.from_bytes(head[4:8], "little")
    return 8 + length + length % 2 if head[:4] == b"RIFF" and length < 2**32 - 1 else 0


def _asf_object(head: bytes) -> int:
    return int.from_bytes(head[16:24], "little") if head[:4] in (_ASF_HEADER, _ASF_DATA) else 0


def _flv_tag(head: bytes) -> int:
    if head[:3] == b"FLV":
        return int.from_bytes(head[5:9]) + 4
    return 15 + int.from_bytes(head[1:4]) if head[0] in (8, 9, 18) else 0


def _ogg_page(head: bytes) -> int:
    count = int.from_bytes(head[26:27])
    return 27 + count + sum(head[27 : 27 + count]) if head[:4] == b"OggS" else 0


def _mpeg_packet(head: bytes) -> int:
    if len(head) < 14 or head[:3] != b"\0\0\1" or head[3] < 0xBA:
        return 0
    if head[3] == 0xBA:  # A pack's header has one form in MPEG-2, and another in MPEG-1.
        return 14 + (head[13] & 7) if head[4] >> 6 == 1 else 12
    return 6 + int.from_bytes(head[4:6])


def _mxf_packet(head: bytes) -> int:
    if len(head) < 17 or head[:4] != b"\x06\x0e\x2b\x34":
        return 0
    start = 17 + max(0, head[16] - 128)
    length = start + (int.from_bytes(head[17:start]) if head[16] >= 128 else head[16])
    if head[4:14] == _MXF_HEADER:  # A finished file's first packet says where its footer is.
        return max(length, int.from_bytes(head[start + 24 : start + 32]))
    return length


_PART_LENGTHS = {
    "mxf": _mxf_packet,
    "mov": _mp4_box,
    "avi": _avi_chunk,
    "asf": _asf_object,
    "flv": _flv_tag,
    "ogg": _ogg_page,
    "mpeg": _mpeg_packet,
}


def _ends_inside_a_packet(file: BinaryIO, size: int) -> bool:
    """A transport packet is 188 bytes from 0x47, with 4 more before it or 16 more after it."""
    tail = _read(file, max(0, size - 1024), 1024)
    forms = ((188, 188), (188, 192), (204, 204))
    return any(tail) and not any(tail[-last::-step][:3] == b"\x47" * 3 for last, step in forms)


def _ends_inside_an_element(file: BinaryIO, size: int) -> bool:
    """Step through Matroska's elements. A live recording leaves its outer lengths unknown."""
    position, promised = 0, -1
    while position < size and position != promised:
        head = _read(file, position, 12).ljust(12, b"\xff")
        name = head[: 9 - head[0].bit_length()]
        if len(name) > 4 or not head[len(name)]:
            break
        width = 9 - head[len(name)].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[len(name) : len(name) + width]) & unknown
        position += len(name) + width
        if length == unknown:
            continue
        if name == _SEGMENT:
            promised = position + length
        else:
            position += length
    return position > size or position < promised


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)
