"""A log in pieces that can be searched one by one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

PIECE = 1 << 20
LONGEST_LINE = 4096
# Also as `cat -v`, CI viewers and JSON show them.
_COLOUR = re.compile(rb"(?:\x1b|\^\[|\\u001b|\\x1b)\[[0-9;?]{0,32}[A-Za-z]")


def _clean(piece: bytes) -> bytes:
    piece = piece.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    is_coloured = b"\x1b" in piece or b"^[[" in piece or b"1b[" in piece
    return _COLOUR.sub(b"", piece) if is_coloured else piece


def pieces(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The log in pieces that end with a line. Those of a very long line overlap instead.

    So no message is cut in two.
    """
    rest = b""
    for block in blocks:
        block = rest + block
        end = block.rfind(b"\n") + 1
        if len(block) - end > LONGEST_LINE:
            piece, rest = block, block[-LONGEST_LINE:]
        else:
            piece, rest = block[:end], block[end:]
        yield _clean(piece)
    yield _clean(rest)
