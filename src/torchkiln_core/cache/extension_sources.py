"""What an extension's objects were built from. ninja goes by times, which an installer may keep.

The record lies in the build folder, and gives each object's sources and headers with their hashes.
"""

from __future__ import annotations

import contextlib
import json
import os
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from ..util import process
from ..util.files import sha256_of, write_atomically

RECORD = ".torchkiln-sources.json"


def _hash(folder: str, path: str) -> str | None:
    try:
        return sha256_of(os.path.join(folder, path))
    except OSError:
        return None


def _changed_objects(folder: str, record: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [
        name
        for name, sources in record.items()
        if any(_hash(folder, path) != known for path, known in sources.items())
    ]


def outdate_changed(folder: str) -> None:
    """Make ninja build each object again whose sources have changed, whatever their times."""
    with contextlib.suppress(OSError, ValueError):
        for name in _changed_objects(folder, json.loads(Path(folder, RECORD).read_text())):
            with contextlib.suppress(FileNotFoundError):
                os.utime(Path(folder, name), (1, 1), follow_symlinks=False)


def of_objects(folder: str, torch: str) -> dict[str, dict[str, str | None]]:
    """For each object that ninja built, the hashes of its sources and headers.

    The toolchain's thousands of headers are left out, since each toolchain has a cache of its own.
    """
    fixed = ("/usr/include/", "/usr/lib/gcc/", "/usr/local/cuda", f"{torch}/include/")
    fixed_folders = (*fixed, sysconfig.get_paths()["include"])
    objects: dict[str, dict[str, str | None]] = {}
    sources: dict[str, str | None] = {}
    for line in process.run(["ninja", "-C", folder, "-t", "deps"], timeout=30).stdout.splitlines():
        if ": #deps " in line:
            sources = objects.setdefault(line.partition(": #deps ")[0], {})
        elif line.startswith("    ") and not line[4:].startswith(fixed_folders):
            sources[line[4:]] = _hash(folder, line[4:])
    return objects


def record(folder: str, torch: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.getmtime(f"{folder}/{RECORD}") > os.path.getmtime(f"{folder}/.ninja_deps"):
            return
    with contextlib.suppress(OSError):
        write_atomically(Path(folder, RECORD), json.dumps(of_objects(folder, torch)))
