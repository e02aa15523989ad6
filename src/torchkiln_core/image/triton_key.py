"""Triton's hash of itself, as the build recorded it, for as long as its files are unchanged."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping

from . import layout

_HASHED = (".py", ".so")  # by Triton, for its key


def hashed_files(site: str) -> Iterator[os.DirEntry[str]]:
    folders = [f"{site}/triton"]
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name.endswith(_HASHED):
                yield entry
            elif entry.is_dir() and entry.name not in ("__pycache__", "include"):
                folders.append(entry.path)


def state_of_files(site: str) -> tuple[str, float]:
    """A hash of the names, sizes and times of those files, and the time of the newest.

    Only a `.py` file's time is hashed, since only those are the same in every build.
    """
    lines, newest = [], 0.0
    for entry in hashed_files(site):
        info = entry.stat()
        time = int(info.st_mtime) if entry.name.endswith(".py") else 0
        lines.append(f"{entry.path} {info.st_size} {time}")
        newest = max(newest, info.st_mtime)
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest(), newest


def _written() -> str | None:
    """What images/scripts/stack/record-keys.py wrote."""
    with open(layout.KEYS) as file:
        return next(iter(json.load(file)["triton"].values()), None)


def recorded(site: str, state_at_the_build: str) -> str | None:
    state, newest = state_of_files(site)
    is_unchanged = state == state_at_the_build and newest <= os.stat(layout.STACK).st_mtime
    return _written() if is_unchanged else None


def drop_if_outdated(before: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """Given two manifests' files, forget the key if Triton has changed.

    This goes by content: a derived image's build may reset the times, and record them anew.
    """
    changed = (path for path, _ in before.items() ^ now.items() if path.endswith(_HASHED))
    is_outdated = any("/site-packages/triton/" in path for path in changed)
    if not (is_outdated and os.path.exists(layout.KEYS) and _written()):
        return False
    with open(layout.KEYS, "w") as file:
        json.dump({"triton": {}}, file)
    return True
