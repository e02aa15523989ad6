"""What torch's two graph caches, and Dynamo, report to their loggers.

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


_LIMIT = "torch._dynamo hit config."
# What a guard compares with may be the job's own text, so it is left out.
_GIVEN_UP = re.compile(
    r"function: '.*' \((.*)\)\n +last reason: (?:\d+/\d+: )?(.*?)(?: ==| #|\n|$)"
)


class Report(NamedTuple):
    cache: str  # autograd, inductor or dynamo
    kind: str  # details, which come before the look-up; hit; miss; bypass; or limit
    key: str  # for the limit of recompiles, the function's file and line
    text: str  # the key's parts, why the graph is not cached, or what last made it recompile


def parse(cache: str, message: object, arguments: tuple[object, ...]) -> Report | None:
    if isinstance(message, str) and message.startswith(_LIMIT):
        limit = _GIVEN_UP.search(message % arguments)
        return Report(cache, "limit", limit[1], limit[2].strip()[:200]) if limit else None
    if not (isinstance(message, str) and _REPORT.match(message)):
        return None
    text = message % arguments if arguments else message
    if not (found := _REPORT.match(text)):
        return None
    kind = found["details"] or found["state"] or "bypass"
    return Report(cache, kind, found["key"] or "", text[found.end() :].strip("'"))
