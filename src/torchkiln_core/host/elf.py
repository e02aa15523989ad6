"""Just enough of ELF to tell a whole 64-bit file from a damaged one."""

from __future__ import annotations

import mmap
import os
import struct

_HEADER = struct.Struct("<5s11x16xQQ6xHHHH2x")


def is_whole(header: bytes, size: int) -> bool:
    """Whether an ELF file of this size has all that its header names.

    Linkers write the tables of sections and segments last, so a file that was cut short lacks one.
    """
    if len(header) < _HEADER.size:
        return False
    magic, segments, sections, segment_size, n_segments, section_size, n_sections = (
        _HEADER.unpack_from(header)
    )
    end = max(segments + segment_size * n_segments, sections + section_size * n_sections)
    return bool(magic == b"\x7fELF\x02" and 0 < end <= size)


def reads_whole(path: str) -> bool:
    """Raises OSError for a file that can't be read, which says nothing about its content."""
    with open(path, "rb") as file:
        return is_whole(file.read(_HEADER.size), os.fstat(file.fileno()).st_size)


def is_whole_file(path: str) -> bool:
    try:
        return reads_whole(path)
    except OSError:
        return False


def mentions(path: str, symbol: str) -> bool:
    """Whether a whole file's string tables hold this symbol or version name."""
    if not is_whole_file(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(symbol.encode() + b"\0") >= 0
