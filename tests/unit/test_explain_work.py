"""The time that `explain` takes is linear in its input. Nothing here is timed."""

import sys

import pytest

from torchkiln_core.failures import match, text
from torchkiln_core.failures.catalog import KINDS

if sys.version_info >= (3, 11):
    from re import _parser
else:
    import sre_parse as _parser

WIDE, WIDEST = 60, 1000


def wide_repeats(node):
    """The most wide repeats on one path through a parsed pattern."""
    if isinstance(node, _parser.SubPattern):
        return sum(map(wide_repeats, node))
    if not isinstance(node, tuple):
        return 0
    if node[0] is _parser.BRANCH:
        return max(map(wide_repeats, node[1][1]))
    if node[0] is _parser.MAX_REPEAT or node[0] is _parser.MIN_REPEAT:
        _, most, body = node[1]
        inner = wide_repeats(body)
        return 2 if most > WIDEST else inner * most + (most > WIDE)
    return sum(map(wide_repeats, node))


@pytest.mark.parametrize("pattern", [r"a.*b", r"(x|(?!\w+))", r".{0,99}a.{0,99}", r"(.{0,99}){2}"])
def test_a_pattern_that_can_stall_is_recognised(pattern):
    assert wide_repeats(_parser.parse(pattern)) > 1


def test_no_pattern_can_stall():
    patterns = {match.WARNING, match.FRAME, match.OTHER_PATH}
    for kind in KINDS.values():
        patterns.update(hint.line for hint in kind.hints)
        patterns.update(each for sign in kind.signs for each in (sign.line, sign.near, sign.unless))
    assert [each for each in patterns if wide_repeats(_parser.parse(each)) > 1] == []


@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize("message", ["No such file or directory: '/triton", "Stale file handle"])
def test_patterns_see_a_bounded_part_of_a_piece(monkeypatch, message, ending):
    def work(count):
        seen = []
        monkeypatch.setattr(match, "_holds", lambda pattern, line: seen.append(len(line)))
        # Letters, because lines that differ only in digits count as one.
        words = (
            str(n).translate(dict(zip(range(48, 58), "abcdefghij", strict=True)))
            for n in range(count)
        )
        data = "".join(f"{message} {word:x<40}{ending}" for word in words).encode()
        match.find(text.pieces([data]))
        return sum(seen)

    assert 0 < work(6_000) < 1.2 * work(2_000)
