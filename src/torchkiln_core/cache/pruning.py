"""List, verify and prune a user's compiled code. Models and tokens are never touched."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from . import integrity, known, locks, roots

DEFAULT_CAP = "10G"
# A bare number up to this is refused. Nobody means so few bytes, and it would empty the cache.
NEEDS_A_UNIT = 1_000_000
IN_USE = ".in-use"
JOBS = "jobs"  # in a live cache: folders that serve one running job each
# In these, an entry is a folder whose files belong together.
_BY_FOLDER = ("built", JOBS, *(c.folder for c in known.CACHES.values() if c.is_pruned_by_folder))


class Entry(NamedTuple):
    path: Path
    size: int
    used: float


def parse_size(text: str) -> int:
    """Bytes, from text such as 500M or 1.5GB. Raises ValueError."""
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?(?:([KMGT])I?)?(B?)", text.strip().upper())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500M or 10G")
    if not (match[2] or match[3]) and 0 < float(match[1]) <= NEEDS_A_UNIT:
        raise ValueError(f"{text!r} needs a unit, such as {match[1]}M or {match[1]}G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _made_by_us(private: str) -> list[Path]:
    """The live caches here. A folder of the user's that is merely named like one is left out."""
    return [
        path
        for path in namespaces(private)
        if any(os.path.lexists(path / name) for name in (IN_USE, "inductor", "triton"))
    ]


def namespaces(private: str) -> list[Path]:
    """The live caches in a user's folder: one for each toolchain and type of CPU."""
    found = Path(private).glob(f"{roots.FORMAT}-*")
    return sorted(path for path in found if path.is_dir() and not path.is_symlink())


def _files(path: Path) -> Iterator[Path]:
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        for folder, _, names in os.walk(path):
            yield from (Path(folder, name) for name in names)


def entries(namespace: Path) -> list[Entry]:
    found = []
    for part in (path for path in namespace.iterdir() if path.is_dir() and not path.is_symlink()):
        for path in list(part.iterdir()) if part.name in _BY_FOLDER else _files(part):
            with contextlib.suppress(FileNotFoundError):  # a running job renamed it
                infos = [file.lstat() for file in _files(path)]
                used = max((max(info.st_atime, info.st_mtime) for info in infos), default=0)
                found.append(Entry(path, sum(info.st_size for info in infos), used))
    return found


def damaged(namespace: Path) -> list[Path]:
    return sorted(path for path in _files(namespace) if integrity.is_damaged(str(path)))


def to_evict(removable: Sequence[Entry], total: int, cap: int) -> list[Entry]:
    """The least recently used entries whose removal brings `total` down to `cap`."""
    chosen = []
    for entry in sorted(removable, key=lambda entry: entry.used):
        if total <= cap and cap:
            break
        chosen.append(entry)
        total -= entry.size
    return chosen


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        integrity.discard(str(path))


class Pruned(NamedTuple):
    freed: int
    left: int
    busy: int  # namespaces that a running job uses, which are left alone


def _lock_if_idle(descriptor: int) -> bool:
    return locks.acquire(descriptor, fcntl.LOCK_EX, patience=0)


def prune(private: str, cap: int, *, mend: bool = False) -> Pruned:
    removable: list[Entry] = []
    total = busy = 0
    with contextlib.ExitStack() as held:
        for namespace in _made_by_us(private):
            lock = held.enter_context((namespace / IN_USE).open("a"))
            idle = _lock_if_idle(lock.fileno())
            if idle:
                _remove(namespace / JOBS)
            found = entries(namespace)  # first, since checking a file counts as a use of it
            if idle and mend:
                for path in damaged(namespace):
                    _remove(path)
            if idle:
                removable += found
            else:
                busy += 1
            total += sum(entry.size for entry in found)
        evicted = to_evict(removable, total, cap)
        for entry in evicted:
            _remove(entry.path)
    freed = sum(entry.size for entry in evicted)
    return Pruned(freed, total - freed, busy)


def hold(namespace: str) -> int:
    """Mark a namespace as in use until the descriptor is closed, or the process dies."""
    descriptor = os.open(os.path.join(namespace, IN_USE), os.O_RDWR | os.O_CREAT, 0o600)
    locks.acquire(descriptor, fcntl.LOCK_SH, patience=10)  # a process that prunes may be suspended
    return descriptor


def _prune_if_due(live: str, cap: int, patience: float) -> None:
    """Pruning is spaced out: if this scan takes 2 s, the next one waits 200 s."""
    private = os.path.dirname(live)
    stamp = Path(private, ".next-prune")
    with contextlib.suppress(OSError), open(os.path.join(live, IN_USE), "a") as lock:
        started = time.time()
        if not stamp.exists():
            stamp.touch()
        elif stamp.stat().st_mtime + patience <= started and _lock_if_idle(lock.fileno()):
            fcntl.flock(lock, fcntl.LOCK_UN)
            prune(private, cap)
            os.utime(stamp, (started, started + 100 * (time.time() - started)))


def prune_if_overdue(live: str, cap: int) -> None:
    """At a job's start, prune a cache whose pruning is a week overdue.

    Jobs normally prune as they exit, but some users' jobs are always killed.
    """
    _prune_if_due(live, cap, patience=7 * 24 * 3600)


def release_and_prune(descriptor: int, live: str, cap: int, owner: int) -> None:
    """At a job's end. The cache is pruned only if no other job is using it."""
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        _prune_if_due(live, cap, patience=0)
