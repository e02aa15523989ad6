"""Hear what torch's two graph caches report to their loggers.

This changes no code of torch's, and no log's level or output. Its structured trace has the same
facts, but listening to that makes torch print every graph and guard, which slows each compile.
"""

from __future__ import annotations

import logging
import re
import sys
from typing import Any, Callable, NamedTuple

LOGGERS = {
    "torch._functorch._aot_autograd.autograd_cache": "autograd",
    "torch._inductor.codecache": "inductor",
}
# In torch 2.16 this function spells out a key only if the logger says that it is wanted.
_ASKS_BEFORE_DETAILS = "_get_debug_lines_for_cache_key"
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


def listen(hear: Callable[[Report], None]) -> None:
    """Call `hear` with each report, by giving torch's two loggers a subclass.

    A subclass sees every call, even after `logging.disable`. A handler or a filter would not.
    """

    def method(base: Any, name: str, cache: str) -> Callable[..., None]:
        def log(self: Any, msg: object, *args: object, **kwargs: Any) -> None:
            if report := parse(cache, msg, args):
                hear(report)
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            getattr(base, name)(self, msg, *args, **kwargs)

        return log

    def is_enabled(self: Any, level: int) -> bool:
        is_asked_for_details = sys._getframe(1).f_code.co_name == _ASKS_BEFORE_DETAILS
        return is_asked_for_details or bool(logging.Logger.isEnabledFor(self, level))

    for name, cache in LOGGERS.items():
        base = type(logger := logging.getLogger(name))
        methods = {level: method(base, level, cache) for level in ("debug", "info", "warning")}
        logger.__class__ = type(base.__name__, (base,), {**methods, "isEnabledFor": is_enabled})
