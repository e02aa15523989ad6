"""`torchkiln env`: the repaired settings, for a shell to evaluate."""

from __future__ import annotations

import os
import re
import shlex

from . import mode, tell
from .repairs import REPAIRS
from .runner import run_repairs
from .session import STATE, Session


def _comment(text: str) -> str:
    return "# " + " ".join(text.splitlines())


def shell_lines() -> list[str]:
    if mode() == "off":
        return ["# TORCHKILN=off: nothing is repaired"]
    session = Session(os.environ, act=mode() == "on")
    run_repairs(session, {repair.stage for repair in REPAIRS}, lambda error: tell(repr(error)))
    lines = []
    for change in session.changes:
        lines.append(_comment(f"{change.repair}: {change.why}"))
        if change.name:
            export = f"unset {change.name}"
            if change.value is not None:
                export = f"export {change.name}={shlex.quote(change.value)}"
            # One of Triton 3.3's variables has a hyphen, which no shell can export.
            usable = session.act and re.fullmatch(r"\w+", change.name)
            lines.append(export if usable else _comment(export))
    if session.act and STATE in session.env:
        lines.append("# lets each Python process tell these settings from yours")
        lines.append(f"export {STATE}={shlex.quote(session.env[STATE])}")
    return lines
