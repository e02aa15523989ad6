"""Which snapshots hold a key, without opening each of a thousand.

The index only saves time. A snapshot that it lacks is read, and a line for one that has gone is
ignored. So writers need no lock: where two race, the next puts back what was lost.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import integrity, snapshots
from . import PREFIX, trust

FILE = "index"
# The name of an empty member: this snapshot goes with that key, though it has no file of it.
GOES_WITH = "goes-with/"
NO_GRAPH = "no-graph"  # what a snapshot goes with if its cache had no graph
_GRAPH = r"inductor/(?:aotautograd|fxgraph/\w+)/([^/]+)/.*"
_KEYED = re.compile(
    rf"{_GRAPH}|(?:triton|built|reads)/([^/]+)/.*|inductor/\w\w/([^./]+)[^/]*\.so|({GOES_WITH}.+)"
)


def key_of(name: str) -> str | None:
    """What torch, Triton or we look this file up by."""
    return found[found.lastindex or 0] if (found := _KEYED.fullmatch(name)) else None


def is_of_a_graph(name: str) -> bool:
    return bool(re.fullmatch(_GRAPH, name))


def graph_named_by(name: str) -> str | None:
    """The key of the graph that this file belongs to, or whose card it is.

    A card is written as the compile starts, and so names a graph that has no files yet.
    """
    found = re.fullmatch(rf"{_GRAPH}|graphs/(.+)\.json", name)
    return (found[1] or found[2]) if found else None


def _short(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:12]


def _keys_in(snapshot: Path) -> str:
    with contextlib.suppress(*snapshots.UNREADABLE), zipfile.ZipFile(snapshot) as archive:
        return " ".join(sorted({_short(key) for key in map(key_of, archive.namelist()) if key}))
    return ""


def _read(folder: Path) -> dict[str, str]:
    """Each snapshot's keys, by its name."""
    written = {}
    with contextlib.suppress(FileNotFoundError):
        lines = (folder / FILE).read_text(errors="replace").split("\n")[:-1]
        written = {name: keys for name, _, keys in (line.partition(" ") for line in lines)}
    names = (name for name in os.listdir(folder) if name.endswith(".zip"))
    return {name: written.get(name) or _keys_in(folder / name) for name in names}


def rewrite(folder: Path) -> None:
    new = folder / f"{os.urandom(8).hex()}.tmp"
    try:
        new.write_text("".join(f"{name} {keys}\n" for name, keys in _read(folder).items()))
        with contextlib.suppress(OSError):  # some file systems have no modes
            new.chmod(0o644)
        new.replace(folder / FILE)
    finally:
        integrity.discard(str(new))


def offers_in(top: Path, cache: str = "*") -> Iterator[Path]:
    """Each user's folder for the live cache of that name. Raises OSError if `top` can't be read."""
    for name in sorted(name for name in os.listdir(top) if name.startswith(PREFIX)):
        yield from (top / name).glob(cache)


class Index:
    """The keys in several users' folders. One that any user can write is listed in `refused`."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.refused: list[Path] = []
        found: list[tuple[Path, str]] = []
        for folder in folders:
            if trust.is_open_to_all(folder) or trust.is_open_to_all(folder.parent):
                self.refused.append(folder)
                continue
            with contextlib.suppress(PermissionError):  # its owner has closed it
                found += [(folder / name, keys) for name, keys in _read(folder).items()]
        self._newest_first = sorted(found, key=lambda each: each[0].name, reverse=True)

    @property
    def snapshots(self) -> list[Path]:
        return [path for path, _ in self._newest_first]

    def holding(self, key: str) -> list[Path]:
        short = _short(key)
        return [path for path, keys in self._newest_first if short in keys]

    def holding_any(self, keys: Iterable[str]) -> list[Path]:
        shorts = set(map(_short, keys))
        return [path for path, held in self._newest_first if not shorts.isdisjoint(held.split())]
