"""If the job dies while it imports torch or compiles, name the cause where the host is to blame."""

from __future__ import annotations

import atexit
import os
import sys
import traceback

from ...util.notices import tell
from ..job import Job
from ..shadowing import shadowing_file

_MOST_TEXT = 200_000


def _explain(owner: int) -> None:
    error = getattr(sys, "last_value", None)  # Python sets it when an exception ends the program
    if not isinstance(error, Exception) or os.getpid() != owner or hasattr(sys, "ps1"):
        return
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    if line := shadowing_file(text):
        tell(line)
        return
    try:
        from ...failures.crash import advice  # only now, since the catalog is large
    except (ImportError, MemoryError, OSError):  # the job may have died for want of memory or files
        return
    for line in advice(text[-_MOST_TEXT:]):
        tell(line)


def explain_at_exit(_job: Job) -> None:
    atexit.register(_explain, os.getpid())
