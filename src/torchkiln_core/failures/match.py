"""Which kinds a text shows.

The time is linear in the text. It is read in pieces; a piece is searched once for each literal
message, and at most once for exceptions; and patterns otherwise see only bounded windows.

A log also holds troubles that the job survived. So a message that is not itself an error, such as
a warning, is weighed against the next exception, and is a guess if that is about another thing.
So is a failed import, since libraries print the tracebacks of those that they can do without.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from .catalog import KINDS
from .declare import COMPILING, Kind, Sign
from .text import LONGEST_LINE, PIECE, pieces

BEFORE, AFTER = 16_000, 500  # bytes around a message: room for the tracebacks of several ranks
# A message that floods a piece is tried only at the start and at the end of the flood.
_MOST_BYTES = 1 << 16  # of different lines that hold one literal
_MOST_REPEATS = 4  # of one line
_MOST_TRIES = 16  # of the lines that fit one sign
_STEP = LONGEST_LINE // 4
_DIGITS = b"0123456789"
_PASTED_LINES = 10
# Libraries warn of optional parts that they can't load, and then go on.
WARNING = r"Warning: |\bWARN(?:ING)?\b|\] ?W\d{4}|^W\d{4}|: W |dlerror: "
FRAME = r'File "|^-{1,6}> \d'
OTHER_PATH = r": '/(?!home\b|users\b)"
_SURVIVED = rf"{WARNING}|Error caught"
_NCCL_ERROR = "NCCL WARN"  # NCCL has no higher level
_ERROR = r"(?i)error|fatal"
_EXCEPTION = re.compile(rb"(?m)Error(?<=\wError)(?::|$)|Exception: |CompilerFailed: ")
_MESSAGE_BYTES = 300  # how far an exception's message may run on below its first line
# These say only that a compiler or a worker failed, whose own words came before.
_PASSED_ON = (
    r"(CalledProcess|ChildFailed|Compile|Link)Error|CompilerFailed|Error (building|compiling)|"
    r"Ninja build"
)
_OF_AN_IMPORT = r"ImportError|ModuleNotFoundError|undefined symbol|cannot open shared object"
# An exception after one of these follows from the one before it, or ends another of its ranks.
_CONSEQUENCE = r"During handling of the|direct cause of the|Dist\w+Error|Connection (closed|reset)"

_SIGNS: dict[str, list[tuple[Kind, Sign]]] = {}
for _kind in KINDS.values():
    for _sign in _kind.signs:
        _SIGNS.setdefault(_sign.text, []).append((_kind, _sign))
_LONGEST_WORD = {
    text: max(text.encode().translate(None, _DIGITS).split(), key=len) for text in _SIGNS
}
_ORDER = {name: place for place, name in enumerate(KINDS)}
_compiled = cache(re.compile)  # there are more patterns than re's own cache holds

Span = tuple[int, int]


class Match(NamedTuple):
    kind: Kind
    line: str
    number: int
    certain: bool = True
    survived: bool = False  # the line is a warning, or tells of an error that was caught

    @property
    def fix(self) -> str:
        fitting = (hint.advice for hint in self.kind.hints if _holds(hint.line, self.line))
        return f"{next(fitting, '')} {self.kind.fix}".lstrip()


class _Claim(NamedTuple):
    kind: Kind
    sign: Sign
    certain: bool


def _holds(pattern: str, text: str) -> bool:
    return not pattern or _compiled(pattern).search(text) is not None


def _fits(sign: Sign, line: str) -> bool:
    return _holds(sign.line, line) and not (sign.unless and _holds(sign.unless, line))


def _was_survived(line: str) -> bool:
    return _NCCL_ERROR not in line and _holds(_SURVIVED, line)


def _ends(spans: list[Span], count: int) -> list[Span]:
    return spans if len(spans) <= 2 * count else spans[:count] + spans[-count:]


class _Piece:
    """A piece of the log, which begins at `start`, after the end of the piece before it."""

    def __init__(self, data: bytes, start: int) -> None:
        self.data, self.start = data, start
        # A log has few different words, so most messages are ruled out without a search of it.
        words = b" ".join(set(data[start:].translate(None, _DIGITS).split()))
        self.texts = [text for text, word in _LONGEST_WORD.items() if word in words]
        self._claims: dict[Span, _Claim | None] = {}
        self._company: dict[tuple[str, Span], bool] = {}

    def line(self, span: Span) -> str:
        return self.data[span[0] : span[1]].decode(errors="replace")

    def _window(self, at: int) -> tuple[Span, int]:
        """The line at a place, and where to search on. A long line is seen on a fixed grid."""
        cell = at - at % _STEP
        low, high = max(0, cell - 2 * _STEP), min(len(self.data), cell + 3 * _STEP)
        begin, end = self.data.rfind(b"\n", low, at) + 1 or low, self.data.find(b"\n", at, high)
        return ((begin, end), end) if end >= 0 else ((begin, high), cell + _STEP)

    def _windows(self, text: bytes) -> Iterator[Span]:
        start = self.start
        while (at := self.data.find(text, start)) >= 0:
            span, start = self._window(at)
            yield span

    def exception_in(self, start: int, end: int) -> Span | None:
        """The line of the first exception that was not merely warned of."""
        while found := _EXCEPTION.search(self.data, start, end):
            span, start = self._window(found.start())
            if not _was_survived(self.line(span)):
                return span
        return None

    def is_error(self, span: Span) -> bool:
        """Whether the line is an error, a traceback's code, or more of an exception's message."""
        line, before = self.line(span), max(0, span[0] - _MESSAGE_BYTES)
        if _was_survived(line):
            return False
        previous = self.line((before, span[0])).rstrip("\n").rpartition("\n")[2]
        if _holds(_ERROR, line) or _holds(FRAME, previous):
            return True
        return self.exception_in(before, span[0]) is not None

    def lines_with(self, text: str) -> list[Span]:
        # Lines that differ only in rank, time or step are one message.
        messages: dict[int, list[Span]] = {}
        for begin, end in self._windows(text.encode()):
            message = hash(self.data[begin:end].translate(None, _DIGITS))
            messages.setdefault(message, []).append((begin, end))
        spans = sorted(span for each in messages.values() for span in _ends(each, _MOST_REPEATS))
        size = sum(end - begin for begin, end in spans)
        return _ends(spans, max(1, len(spans) * _MOST_BYTES // size)) if spans else []

    def has_company(self, sign: Sign, span: Span) -> bool:
        """Whether the text around the line holds the sign's `near` pattern."""
        key = (sign.near, span)
        if sign.near and key not in self._company:
            around = self.line((max(0, span[0] - BEFORE), span[1] + AFTER))
            self._company[key] = _holds(sign.near, around)
        return self._company.get(key, True)

    def claim(self, span: Span) -> _Claim | None:
        """A line goes to one kind: a cause before a symptom, then a proof before a guess."""
        if span not in self._claims:
            line = self.line(span)
            signs = [pair for text in self.texts if text in line for pair in _SIGNS[text]]
            signs.sort(key=lambda pair: (pair[0].general, not pair[1].certain, _ORDER[pair[0].id]))
            claims = (
                _Claim(kind, sign, sign.certain and not (kind.general and _holds(WARNING, line)))
                for kind, sign in signs
                if _fits(sign, line) and self.has_company(sign, span)
            )
            self._claims[span] = next(claims, None)
        return self._claims[span]

    def claims(self, proven: set[str]) -> list[tuple[Span, _Claim]]:
        """The claimed lines, in order. Kinds that are proven already are not looked for."""
        spans: set[Span] = set()
        for text in self.texts:
            signs = [sign for kind, sign in _SIGNS[text] if kind.id not in proven]
            lines = {span: self.line(span) for span in self.lines_with(text)} if signs else {}
            for sign in signs:
                fitting = [span for span, line in lines.items() if _fits(sign, line)]
                spans.update(
                    span for span in _ends(fitting, _MOST_TRIES) if self.has_company(sign, span)
                )
        return [(span, claim) for span in sorted(spans) if (claim := self.claim(span))]


def _excerpt(line: str, sign: Sign) -> str:
    at = line.find(sign.text)
    part = line[max(0, at - 150) : at + 250].strip().lstrip("\ufeff")
    return "".join(character if character.isprintable() else " " for character in part)


def _matches(claim: _Claim, line: str, number: int) -> list[Match]:
    kinds = [claim.kind, *(KINDS[name] for name in claim.sign.then)]
    excerpt, survived = _excerpt(line, claim.sign), _was_survived(line)
    return [Match(kind, excerpt, number, claim.certain, survived) for kind in kinds]


def _pasted(data: bytes) -> list[Match]:
    """Guess from a few lines that were pasted without their traceback.

    Some messages count only near signs of a compile, which such a text can't show.
    """
    lines = data.decode(errors="replace").rstrip().split("\n")
    if len(lines) > _PASTED_LINES or any(_holds(FRAME, line) for line in lines):
        return []
    for number, line in enumerate(lines, 1):
        # A path in it says what it is about, and that has not been recognised.
        for kind in () if _holds(OTHER_PATH, line) else KINDS.values():
            for sign in kind.signs:
                if sign.near == COMPILING and sign.text in line and _fits(sign, line):
                    return _matches(_Claim(kind, sign, certain=False), line, number)
    return []


class _Findings:
    """The kinds found so far, in the log's order."""

    def __init__(self) -> None:
        self.found: dict[str, Match] = {}
        self.proven: set[str] = set()
        # Proofs that are not errors, until the next exception bears them out or overrules them.
        self._waiting: dict[str, Match] = {}
        self._overruled: set[str] = set()
        self._failed_imports: list[Match] = []  # proofs that a later exception may still overrule

    def _prove(self, match: Match) -> None:
        self.proven.add(match.kind.id)
        self._waiting.pop(match.kind.id, None)
        self.found.pop(match.kind.id, None)
        self.found[match.kind.id] = match

    def add(self, match: Match, is_error: bool) -> None:
        if match.kind.id in self.proven:
            return
        if match.certain and is_error:
            self._prove(match)
            if _holds(_OF_AN_IMPORT, match.line):
                self._failed_imports.append(match)
            return
        self.found.setdefault(match.kind.id, match._replace(certain=False))
        if match.certain:
            self._waiting.setdefault(match.kind.id, match)

    def _doubt_imports(self, piece: _Piece, start: int, end: int) -> None:
        """A process that later fails at another thing has survived its failed imports."""
        span = piece.exception_in(start, end) if self._failed_imports else None
        if span is None:
            return
        text = piece.line((max(0, start - 1), span[1] + _MESSAGE_BYTES))
        if _holds(_CONSEQUENCE, text) or _holds(_PASSED_ON, text):
            self._failed_imports.clear()
        elif _holds(FRAME, text) and not _holds(_OF_AN_IMPORT, piece.line(span)):
            for match in self._failed_imports:
                self.found[match.kind.id] = match._replace(certain=False, survived=True)
                self.proven.discard(match.kind.id)
                self._overruled.add(match.kind.id)
            self._failed_imports.clear()

    def weigh(self, piece: _Piece, start: int, end: int) -> None:
        """Settle the waiting proofs, if this part of the piece holds an exception."""
        self._doubt_imports(piece, start, end)
        span = piece.exception_in(start, end) if self._waiting else None
        if span is None:
            return
        claim = piece.claim(span)
        named = {claim.kind.id, *claim.sign.then} if claim else set()
        is_passed_on = _holds(_PASSED_ON, piece.line(span))
        for match in list(self._waiting.values()):
            agrees = not named.isdisjoint((match.kind.id, *match.kind.hides))
            if agrees or (is_passed_on and not match.survived):
                self._prove(match)
            else:
                self._overruled.add(match.kind.id)
        self._waiting.clear()

    def best(self) -> list[Match]:
        """Proven causes; failing those, proven symptoms, guesses, and what the job survived."""
        # No exception followed these, so they are all that the log complains of.
        standing = {name: m for name, m in self._waiting.items() if name not in self._overruled}
        found = list({**self.found, **standing}.values())
        hidden = {name for match in found if match.certain for name in match.kind.hides}
        left = [match for match in found if match.kind.id not in hidden]
        causes = [match for match in left if match.certain and not match.kind.general]
        return sorted(causes, key=lambda match: match.number) or sorted(left, key=self._rank)

    def _rank(self, match: Match) -> tuple[bool, bool]:
        is_aside = match.kind.id in self._overruled or (match.kind.general and match.survived)
        return not match.certain, is_aside


def find(text: Iterable[bytes]) -> list[Match]:
    """In the log's order, without the kinds that follow from another."""
    findings = _Findings()
    before, lines_so_far, size = b"", 0, 0
    for part in text:
        piece = _Piece(before + part, len(before))
        counted, weighed, number = piece.start, piece.start, lines_so_far + 1
        for span, claim in piece.claims(findings.proven):
            number += piece.data.count(b"\n", counted, span[0])
            counted = max(counted, span[0])
            findings.weigh(piece, weighed, span[1])
            weighed = max(weighed, span[1])
            if claim.kind.id not in findings.proven:
                for match in _matches(claim, piece.line(span), number):
                    findings.add(match, match.certain and piece.is_error(span))
        findings.weigh(piece, weighed, len(piece.data))
        before, size = piece.data[-BEFORE:], size + len(part)
        lines_so_far += part.count(b"\n")
    return findings.best() or (_pasted(before) if size < LONGEST_LINE else [])


def find_in_text(text: str) -> list[Match]:
    data = text.encode(errors="replace")
    return find(pieces(data[start : start + PIECE] for start in range(0, len(data), PIECE)))


def in_text(text: str) -> Match | None:
    """The first certain match in a program's output."""
    return next((match for match in find_in_text(text) if match.certain), None)
