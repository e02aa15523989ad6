"""A log as people save it, in pieces of clean UTF-8."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from typing import IO, cast

PIECE = 1 << 20
LONGEST_LINE = 4096
# Also as `cat -v`, CI viewers and JSON show them.
_COLOUR = re.compile(rb"(?:\x1b|\^\[|\\u001b|\\x1b)\[[0-9;?]{0,32}[A-Za-z]")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def wide_encoding(head: bytes) -> str | None:
    """The encoding of a log in UTF-16 or UTF-32. None for any other.

    The messages are ASCII, so every other encoding that matters can be read as UTF-8.
    """
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = (head[start:512:2] for start in (0, 1))
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) * 0.7 and letters.count(0) < len(letters) * 0.3:
            return encoding
    return None


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    reader = io.BufferedReader(cast(io.RawIOBase, stream))
    unpacked = gzip.GzipFile(fileobj=reader) if reader.peek(2)[:2] == b"\x1f\x8b" else reader
    block = unpacked.read(PIECE)
    encoding = wide_encoding(block)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    while block:
        yield decoder.decode(block).encode(errors="replace") if decoder else block
        try:
            block = unpacked.read(PIECE)
        except EOFError:  # the job was killed while its log was packed
            return


def _clean(piece: bytes) -> bytes:
    piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece
    coloured = b"\x1b" in piece or b"^[[" in piece or b"1b[" in piece
    return _COLOUR.sub(b"", piece) if coloured else piece


def pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """The log in pieces that end with a line. Those of a very long line overlap instead.

    So no message is cut in two.
    """
    rest = b""
    for block in _blocks(stream):
        block = rest + block
        end = block.rfind(b"\n") + 1
        if len(block) - end > LONGEST_LINE:
            piece, rest = block, block[-LONGEST_LINE:]
        else:
            piece, rest = block[:end], block[end:]
        yield _clean(piece)
    yield _clean(rest)
