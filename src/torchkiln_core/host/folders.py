"""What a folder is good for, found by trying it."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import mmap
import os
import shutil
import socket
from collections.abc import Collection, Iterator, Sequence
from typing import Callable, NamedTuple

from ..util.deadline import waiting_for
from ..util.errors import Problem
from .mounts import Mount, read_mounts

MB = 1 << 20
NETWORK_KINDS = frozenset(
    {
        *("nfs", "nfs4", "lustre", "gpfs", "beegfs", "panfs", "wekafs", "ceph", "cifs", "smb3"),
        *("afs", "dvs", "pvfs2", "glusterfs", "sshfs", "gcsfuse", "s3fs", "juicefs", "daos"),
        *("ceph-fuse", "mountpoint-s3"),
    }
)
_UNLIMITED = 1 << 40
_USUAL_FILE = 128 << 10  # bytes: a kernel's files, and the folders that hold them, on average
# Folders on a mount that does not answer. Looking at one would hang.
_unresponsive: set[str] = set()
_DEAD = Problem("unresponsive", "does not answer")
_NOEXEC = Problem("noexec", "is mounted noexec")
_mounts = functools.cache(read_mounts)  # start-up asks about many folders


class Folder(NamedTuple):
    path: str
    problem: Problem | None  # why no compiled code can be kept there
    free: int
    kind: str  # of its file system
    inodes: int = _UNLIMITED  # that are free
    lacks: tuple[Problem, ...] = ()  # what only some uses need: "locks" and "sockets"

    @property
    def is_network(self) -> bool:
        return is_network(self.kind)

    def problem_for(self, size: int, needs: Collection[str] = ("locks",)) -> Problem | None:
        """Why `size` bytes of compiled code can't be kept here."""
        if self.problem:
            return self.problem
        if self.free < size:
            return Problem("full", f"has only {self.free // MB} MB free")
        if self.inodes < size // _USUAL_FILE:
            return Problem("full", f"has only {self.inodes} inodes free")
        return next((problem for problem in self.lacks if problem.id in needs), None)


def nearest_existing(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def is_inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def mount_of(path: str, mounts: Sequence[Mount] | None = None) -> Mount:
    """The mount that `path` lies on. Of several at one mount point, the last hides the others."""
    over = [mount for mount in reversed(mounts or _mounts()) if is_inside(path, mount.point)]
    return max(over, key=lambda mount: len(mount.point), default=Mount("", "", ""))


def kind_of(path: str, mounts: Sequence[Mount] | None = None) -> str:
    return str(mount_of(os.path.realpath(path), mounts).kind)


def is_network(kind: str) -> bool:
    return kind.rpartition(".")[2] in NETWORK_KINDS


def _unwritable(error: OSError) -> Problem:
    ids = {errno.ENOSPC: "full", errno.EDQUOT: "full", errno.EACCES: "denied"}
    return Problem(ids.get(error.errno or 0, "read-only"), f"can't be written ({error.strerror})")


def keep_away_from(dead: Collection[str]) -> None:
    """No probe of this process looks at these folders again."""
    _unresponsive.update(dead)


def answers(path: str) -> bool:
    return not any(is_inside(path, folder) for folder in _unresponsive)


def write_problem(path: str) -> Problem | None:
    """Write a byte where `path` is, or would be made. Leaves nothing."""
    if not answers(path):
        return _DEAD
    try:
        with _trial_folder(path) as folder, open(f"{folder}/file", "wb", buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        return _unwritable(error)
    return None


@contextlib.contextmanager
def _trial_folder(path: str) -> Iterator[str]:
    with waiting_for(f"the folder {path}"):
        folder = os.path.join(nearest_existing(path), f".torchkiln-probe-{os.urandom(6).hex()}")
        os.mkdir(folder)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _bind_socket(folder: str) -> None:
    """Bind a socket by way of the folder's descriptor, so that a long path does not matter."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)


def _use_as_compilers_do(folder: str) -> Iterator[Problem]:
    """Yield what fails of loading code, locking and binding a socket in the folder.

    Raises OSError if it can't even be written.
    """
    with open(f"{folder}/new", "w+b", buffering=0) as file:
        file.write(b"\0")
        os.rename(file.name, f"{folder}/library")
        as_code = mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC
        trials: dict[Problem, Callable[[], object]] = {
            _NOEXEC: lambda: mmap.mmap(file.fileno(), 1, *as_code).close(),
            Problem("locks", "can't lock files"): lambda: fcntl.flock(file, fcntl.LOCK_EX),
            Problem("sockets", "can't hold a socket"): lambda: _bind_socket(folder),
        }
        for problem, trial in trials.items():
            try:
                trial()
            except OSError:
                yield problem


def examine(path: str) -> Folder:
    """Try the folder, or the one in which it would be made. Leaves nothing."""
    if not answers(path):
        return Folder(path, _DEAD, 0, "")
    try:
        with _trial_folder(path) as folder:
            kind, space = kind_of(folder), os.statvfs(folder)
            lacks = tuple(_use_as_compilers_do(folder))
    except OSError as error:
        return Folder(path, _unwritable(error), 0, "")
    if _NOEXEC in lacks:
        return Folder(path, _NOEXEC, 0, kind)
    # Some file systems, such as ramfs and btrfs, count no blocks or no inodes at all.
    free = space.f_bavail * space.f_frsize if space.f_blocks else _UNLIMITED
    return Folder(path, None, free, kind, space.f_favail if space.f_files else _UNLIMITED, lacks)
