"""What torch's two graph caches report to their loggers.

Its structured trace has the same facts, but listening to that makes torch print every graph and
guard, which slows each compile.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_REPORT = re.compile(
    r"(?:(?:Autograd|FX) graph cache hash (?P<details>details)"
    r"|(?:AOTAutograd|fx graph) cache (?P<state>hit|miss)) for key (?P<key>[\w%]+)(?::\n)?"
    r"|(?P<bypass>Bypassing) (?:autograd cache due to:|FX Graph Cache because) "
    r"|AOTAutograd cache (?P<unsaved>unable to serialize) compiled graph: "
)


class Report(NamedTuple):
    cache: str  # autograd or inductor
    kind: str  # details, which come before the look-up; hit; miss; or bypass
    key: str
    text: str  # the key's parts, or why the graph is not cached


def parse(cache: str, message: object, arguments: tuple[object, ...]) -> Report | None:
    if not (isinstance(message, str) and _REPORT.match(message)):
        return None
    text = message % arguments if arguments else message
    if not (found := _REPORT.match(text)):
        return None
    kind = found["details"] or found["state"] or "bypass"
    return Report(cache, kind, found["key"] or "", text[found.end() :].strip("'"))
