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


def _explain(error: object) -> None:
    if not isinstance(error, Exception):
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


def _at_exit(owner: int) -> None:
    if os.getpid() == owner and not hasattr(sys, "ps1"):
        _explain(getattr(sys, "last_value", None))  # set when an exception ends the program


def explain_at_exit(_job: Job) -> None:
    """Names the cause if the job dies of a failure that `torchkiln explain` knows.

    In a notebook, which outlives its errors, it is said after the cell.
    """
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("post_run_cell", lambda cell: _explain(cell and cell.error_in_exec))
    else:
        atexit.register(_at_exit, os.getpid())
