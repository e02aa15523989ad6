"""An extension's build folder after a killed build. Nothing is deleted: it may be the user's.

torch's lock is an empty file named `lock`. The builder keeps it open, and removes it at the end. A
killed build leaves it behind, and the next one waits for ever.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import signal
import stat
import time
from typing import NamedTuple

from ..host import folders
from ..host.mounts import read_mounts
from . import integrity

# A guarded builder writes this into the lock, and holds a kernel lock on GUARD while it lives.
MARK = b"torchkiln: an extension is being built here\n"
GUARD = ".guard"
# torch closes the lock before it removes it, so a live lock can be closed for a moment.
SECOND_LOOK = 1.0  # seconds


class Lock(NamedTuple):
    """What can be observed of a file that is in a build's way."""

    is_marked: bool
    is_guarded: bool | None  # whether a process holds its guard; None if there is no telling
    is_open: bool | None  # in any process or container of this machine; None as above
    looks_like_torchs: bool
    is_in_our_cache: bool


def is_stale(lock: Lock) -> bool:
    """True only if the file is proven to be a build's lock, and its builder to be gone."""
    if lock.is_guarded or lock.is_open:
        return False
    if lock.is_marked and lock.is_guarded is False:
        return True
    return lock.is_open is False and (lock.looks_like_torchs or lock.is_in_our_cache)


def is_local(path: str) -> bool:
    """Whether every process that can reach `path` runs under this kernel."""
    kind = folders.kind_of(path, read_mounts())  # afresh: an automounter may have added it
    is_a_hosts = kind in ("virtiofs", "vboxsf", "fakeowner", "fuse.grpcfuse")  # seen from a VM
    return not (is_a_hosts or folders.is_network(kind))


def _is_open_elsewhere(descriptor: int) -> bool | None:
    """The kernel grants a write lease only on a file that nobody else has open."""
    try:
        # Opening a leased file signals the lease's holder, by default with the fatal SIGIO.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:  # another user's file, or a file system without leases
        return None
    return False


def _is_guarded(path: str) -> bool | None:
    try:
        with open(path + GUARD, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def _identity_if_stale(path: str, holds_guard: bool) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        info = os.lstat(path)
        if stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                lock = Lock(
                    is_marked=file.read(len(MARK) + 1) == MARK,
                    is_guarded=False if holds_guard else _is_guarded(path),
                    is_open=_is_open_elsewhere(file.fileno()),
                    # torch names no mode, so its lock is executable, as few empty files are.
                    looks_like_torchs=not info.st_size and bool(info.st_mode & stat.S_IXUSR),
                    is_in_our_cache=integrity.is_in_our_cache(path),
                )
            if is_stale(lock):
                return info.st_ino, info.st_ctime_ns
    return None


def is_abandoned(path: str, *, holds_guard: bool = False) -> bool:
    first = _identity_if_stale(path, holds_guard)
    if first is None or not is_local(path):
        return False
    time.sleep(SECOND_LOOK)
    return first == _identity_if_stale(path, holds_guard)


def mark(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "wb") as file:
        file.write(MARK)


def outdate_damaged_outputs(folder: str) -> None:
    """Make each damaged output look older than its sources, so that ninja builds it again."""
    with contextlib.suppress(OSError):
        with open(os.path.join(folder, "build.ninja"), errors="replace") as file:
            outputs = re.findall(
                r"^build ([^/\s]+\.s?o): (?:\w*compile|\w*link) ", file.read(), re.M
            )
        for path in (os.path.join(folder, name) for name in outputs):
            if integrity.is_damaged(path):
                os.utime(path, (1, 1), follow_symlinks=False)
