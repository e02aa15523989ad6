"""`torchkiln explain`."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator

from ..failures import text
from ..failures.match import Match, find
from ..util.errors import CHECK_FAILED, KilnError

UNKNOWN = (
    "This text holds no failure that torchkiln knows.\n"
    "If a compiler failed, its own words come before the traceback: include them. "
    "Or run `torchkiln doctor` where it happened."
)
UNPROVEN = "This text does not prove a cause. For each message, the likeliest comes first."


def blocks(log: io.BufferedReader) -> Iterator[bytes]:
    """The log in UTF-8. It may be packed with gzip, or in UTF-16 as PowerShell saves it."""
    file = gzip.GzipFile(fileobj=log) if log.peek(2).startswith(b"\x1f\x8b") else log
    block = file.read(text.PIECE)
    is_utf_16 = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf_16 else "utf-8-sig")("replace")
    while block:
        yield decoder.decode(block).encode()
        try:
            block = file.read(text.PIECE)
        except EOFError:  # the job was killed while its log was packed
            return


def _read(name: str) -> list[Match]:
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise KilnError("explain needs a log", "Name a file, or pipe the text in.")
    try:
        with open(0 if name == "-" else name, "rb") as log:
            return find(text.pieces(blocks(log)))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise KilnError(
            f"{name} is a damaged gzip file", "Try `zcat FILE | torchkiln explain`."
        ) from None


def _paragraph(match: Match) -> str:
    kind = match.kind
    lines = [
        kind.id if match.certain else f"perhaps {kind.id}",
        f"line {match.number}: {match.line}",
        f"cause: {kind.cause}",
        *([f"check: {kind.check}"] if kind.check else []),
        f"fix: {match.fix}",
    ]
    return "\n  ".join(lines)


def run(log: str, as_json: bool) -> int:
    matches = _read(log)
    if as_json:
        findings = [
            {"id": m.kind.id, "certain": m.certain, "line": m.number, "evidence": m.line}
            | {"cause": m.kind.cause, "fix": m.fix, "check": m.kind.check}
            for m in matches
        ]
        print(json.dumps({"schema": 1, "findings": findings}, indent=1))
    else:
        if matches and not matches[0].certain:
            print(UNPROVEN, end="\n\n")
        print("\n\n".join(map(_paragraph, matches)) or UNKNOWN)
    return 0 if any(match.certain for match in matches) else CHECK_FAILED
