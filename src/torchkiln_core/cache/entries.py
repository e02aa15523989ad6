"""Folders that a library takes for finished as soon as they exist: see `Cache.entries`.

DeepGEMM ends the job if such a folder lacks a file. So each appears whole, or not at all.
"""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import shutil
from collections.abc import Collection
from pathlib import PurePosixPath

from .known import CACHES, Cache

_WITH_ENTRIES = {cache.folder: cache for cache in CACHES.values() if cache.entries}


def entry_of(name: str) -> str | None:
    """The entry in which this file of a live cache lies, if its cache has entries."""
    if not (cache := _WITH_ENTRIES.get(name.partition("/")[0])):
        return None
    pattern = f"{cache.folder}/{cache.entries}"
    entry = "/".join(name.split("/")[:-1][: pattern.count("/") + 1])
    return entry if PurePosixPath(f"/{entry}").match(f"/{pattern}") else None


def _has_its_files(cache: Cache, files: Collection[str]) -> bool:
    return all(fnmatch.filter(files, pattern) for pattern in cache.entry_has)


def is_whole(entry: str, names: Collection[str]) -> bool:
    """`entry` and `names` are paths in a live cache."""
    cache = _WITH_ENTRIES[entry.partition("/")[0]]
    return _has_its_files(cache, [name.removeprefix(f"{entry}/") for name in names])


def discard_unfinished(cache: Cache, folder: str) -> None:
    """A cleaner of /tmp removes the files that are never read, such as a kernel's source."""
    for entry in glob.glob(f"{glob.escape(folder)}/{cache.entries}"):  # it omits hidden ones
        with contextlib.suppress(OSError):
            if not _has_its_files(cache, os.listdir(entry)):
                shutil.rmtree(entry)
