"""A shared cache holds code that jobs run, so who can write to it matters."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from ...util.files import real

OPEN_TO_ALL = "any user can write to it, and jobs run its code"


def is_open_to_all(path: Path) -> bool:
    return bool(os.stat(path).st_mode & stat.S_IWOTH)


def objection(folder: Path) -> str | None:
    """Why the folder is refused. Raises OSError if it can't be examined."""
    if is_open_to_all(folder := real(folder)):
        return f"{OPEN_TO_ALL}; `chmod o-w {folder}` mends that"
    for parent in folder.parents:
        # In a sticky folder, such as /tmp, only an entry's owner can replace it.
        if is_open_to_all(parent) and not parent.stat().st_mode & stat.S_ISVTX:
            return f"any user can replace it in {parent}, and jobs run its code"
    return None
