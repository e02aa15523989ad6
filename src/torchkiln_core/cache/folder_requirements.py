"""What each tool needs of the folder that a variable gives it, and of that folder's path."""

from __future__ import annotations

import os
import re

from ..util.errors import Problem
from .known import CACHES

_BAD_CHARACTERS = {
    **{cache.variable: cache.bad_characters for cache in CACHES.values() if cache.bad_characters},
    "TMPDIR": '"$`,',  # nvcc runs its steps through a shell
}
LONGEST_TMPDIR = 75  # multiprocessing adds 32 bytes, and a socket's path may have 107


def of_folder(variable: str) -> tuple[str, ...]:
    """What the tool needs of this variable's folder, as `Folder.problem_for` takes it."""
    if variable == "TMPDIR":
        return ("sockets",)
    return ("locks",) if variable in CACHES and CACHES[variable].needs_locks else ()


def path_problem(variable: str, path: str) -> Problem | None:
    """What is wrong with the way in which an absolute path is spelt."""
    if variable == "TMPDIR" and len(os.fsencode(path.rstrip("/"))) > LONGEST_TMPDIR:
        return Problem("sockets", "is too long for the sockets of worker processes")
    if variable in _BAD_CHARACTERS and (bad := re.search(f"[{_BAD_CHARACTERS[variable]}]", path)):
        return Problem("spelling", f"holds {bad[0]!r}, which would break a compiler's command")
    return None
