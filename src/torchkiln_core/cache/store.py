"""A store: a folder of snapshots for one live cache, with an index of their keys.

A user's own snapshots, the code that is baked into an image, and each user's part of a team's
cache are all stores. A snapshot is never changed: it appears whole under a name of its own, and
goes only once another holds all that it held.

The index has a line for each snapshot: its name, and short hashes of its keys. It only saves time.
A snapshot that it lacks is read, and a line for one that has gone is ignored. So writers need no
lock: where two race, the next puts back what was lost.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import math
import os
import re
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Callable

from . import confidential, integrity, shared, snapshots
from .snapshots import COMMENT, File, passing_over_damage

INDEX = "index"
SECONDS_FOR_AN_INDEX = 1.0  # that a job spends on snapshots which an index lacks
# A key has several holders if its graph was compiled for other sizes, or if it stands for a folder.
MOST_HOLDERS = 16
# Only a file with a name of our making is ever deleted from a store.
_OUR_STEM = re.compile(r"\d{20}-[0-9a-f]{16}")
_ABANDONED_AFTER = 3600  # seconds


def _short(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:12]


def _writer_of(name: str) -> str:
    return name.partition("-")[2][:8]


def _comment(path: Path) -> bytes:
    with passing_over_damage(), zipfile.ZipFile(path) as archive:
        return archive.comment
    return b""


def _files_of(path: Path) -> Iterator[File]:
    with zipfile.ZipFile(path) as archive:
        yield from snapshots.files_in(archive)


class Store:
    def __init__(self, folder: Path, *, is_shared: bool = False) -> None:
        self.folder, self.is_shared = folder, is_shared
        self.damaged: set[Path] = set()  # as far as this process has found
        self._writer = os.urandom(4).hex()  # it is in the name of each snapshot that is added here
        self._keys: dict[str, str] | None = None  # by each snapshot's name, the newest first

    def _names(self) -> list[str]:
        try:
            names = os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except PermissionError:
            if self.is_shared:  # its owner has closed it
                return []
            raise
        return sorted((name for name in names if name.endswith(".zip")), reverse=True)

    def snapshots(self) -> list[Path]:
        """The newest first, with those that are damaged or were renamed."""
        found = []
        for path in (self.folder / name for name in self._names()):
            with contextlib.suppress(OSError):
                if _OUR_STEM.fullmatch(path.stem) or _comment(path) == COMMENT:
                    found.append(path)
        return found

    def _keys_in(self, name: str) -> str | None:
        try:
            with zipfile.ZipFile(f"{self.folder}/{name}") as archive:
                if archive.comment == COMMENT:
                    return " ".join(map(_short, set(map(snapshots.key_of, archive.namelist()))))
        except snapshots.UNREADABLE as error:
            with contextlib.suppress(OSError):  # it has gone, or is closed to us
                snapshots.raise_unless_damage(error)
                if _OUR_STEM.fullmatch(name.removesuffix(".zip")):
                    self.damaged.add(self.folder / name)
        return None

    def read_index(
        self, seconds: float = SECONDS_FOR_AN_INDEX, *, may_write: bool = False
    ) -> dict[str, str]:
        """Spend that long at most on snapshots that the index lacks, beginning with the newest."""
        written: dict[str, str] = {}
        with contextlib.suppress(OSError):  # it is missing, or another node is replacing it
            lines = (self.folder / INDEX).read_text(errors="replace").split("\n")[:-1]
            written = {name: keys for name, _, keys in (line.partition(" ") for line in lines)}
        end, found = time.monotonic() + seconds, {}
        for name in self._names():
            keys = written.get(name)
            if not keys and time.monotonic() < end:
                keys = self._keys_in(name)
            if keys:
                found[name] = keys
        if may_write and found != written:
            text = "".join(f"{name} {keys}\n" for name, keys in found.items())
            with contextlib.suppress(OSError):
                self._put(INDEX, lambda out: out.write(os.fsencode(text)) >= 0)
        self._keys = found
        return found

    def _index(self) -> dict[str, str]:
        return self.read_index() if self._keys is None else self._keys

    def holding(self, key: str) -> list[Path]:
        short = _short(key)
        names = [name for name, keys in self._index().items() if short in keys]
        return [self.folder / name for name in names[:MOST_HOLDERS]]

    def holding_beside(self, key: str, other_key: str) -> list[Path]:
        """The snapshots with `key`, however old, from the processes that saved `other_key`."""
        writers, short = {_writer_of(path.name) for path in self.holding(other_key)}, _short(key)
        theirs = (name for name in self._index() if _writer_of(name) in writers)
        names = [name for name in theirs if short in self._index()[name]] if writers else []
        return [self.folder / name for name in names[:MOST_HOLDERS]]

    def holding_any(self, keys: Iterable[str]) -> list[Path]:
        """The same as `holding` for each, in one pass."""
        left, found = dict.fromkeys(map(_short, keys), MOST_HOLDERS), []
        for name, held in self._index().items():
            if wanted := [key for key in held.split() if left.get(key)]:
                found.append(self.folder / name)
                left.update({key: left[key] - 1 for key in wanted})
        return found

    def files(self, paths: Iterable[Path]) -> Iterator[File]:
        """Those that can still be read. Each can be opened until the next snapshot's are given."""
        for path in paths:
            with contextlib.suppress(FileNotFoundError), passing_over_damage():
                yield from _files_of(path)

    def lacking(self, files: list[File]) -> list[File]:
        holders = self.holding_any({snapshots.key_of(file.name) for file in files})
        sound = (path for path in holders if path not in self.damaged)
        held = {file.identity for file in self.files(sound)}
        return [file for file in files if file.identity not in held]

    def _make_folder(self) -> None:
        if self.is_shared:
            shared.make_own_folder(self.folder)
        else:  # ROOT/torchkiln-UID/snapshots/CACHE is private, whatever the umask
            self.folder.parents[2].mkdir(0o755, parents=True, exist_ok=True)
            for folder in (self.folder.parents[1], self.folder.parent, self.folder):
                folder.mkdir(0o700, exist_ok=True)

    def _put(self, name: str, write: Callable[[IO[bytes]], bool]) -> Path | None:
        """Write a file atomically, unless `write` returns False."""
        new = self.folder / f"{time.time_ns():020}-{os.urandom(8).hex()}.tmp"
        try:
            with os.fdopen(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as out:
                if not write(out):
                    return None
                out.flush()
                with contextlib.suppress(OSError):  # some file systems have no modes
                    os.fchmod(out.fileno(), 0o644 if self.is_shared else 0o600)
                os.fsync(out.fileno())
            return new.replace(self.folder / name)
        finally:
            integrity.discard(str(new))

    def add(self, files: Iterable[File], stamp: str = "") -> Path | None:
        """A new snapshot, of those files that hold nothing confidential, if there are any."""
        self._make_folder()
        name = f"{stamp or format(time.time_ns(), '020')}-{self._writer}{os.urandom(4).hex()}.zip"
        if made := self._put(name, lambda out: snapshots.write(out, files)):
            self.read_index(may_write=True)
        return made

    def _mergeable(self) -> list[Path]:
        """A copy that the user has named is never merged, nor is a snapshot of a later format."""
        found = []
        for path in self.snapshots():
            with contextlib.suppress(FileNotFoundError):
                if _OUR_STEM.fullmatch(path.stem):
                    comment = _comment(path)
                    if comment == COMMENT or not comment.startswith(COMMENT[:-1]):
                        found.append(path)
        return found

    def _newest_files(self, paths: list[Path], cap: int) -> Iterator[File]:
        counted = set[str]()
        for file in self.files(paths):
            if file.name not in counted:
                counted.add(file.name)
                cap -= file.packed_size
            if cap < 0:
                return
            yield file

    def _needs_no_merge(self, paths: list[Path], cap: int) -> bool:
        with contextlib.suppress(FileNotFoundError):  # merged by another prune
            if len(paths) == 1 and paths[0].stat().st_size <= cap and snapshots.is_whole(paths[0]):
                secrets = confidential.secrets_in(os.environ)
                return all(snapshots.can_be_packed(file, secrets) for file in self.files(paths))
        return not paths

    def compact(self, cap: int) -> bool:
        """Merge it into one snapshot of the newest `cap` bytes. Jobs may use it meanwhile.

        On a full disk whole snapshots are dropped instead, down to `cap`, and this returns False.
        """
        for path in (each for each in self.folder.glob("*.tmp") if _OUR_STEM.fullmatch(each.stem)):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    path.unlink()
        old, has_room = self._mergeable(), True
        try:
            if self._needs_no_merge(old, cap):
                old = []
            else:
                self.add(self._newest_files(old, cap), stamp=old[0].name.partition("-")[0])
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            old, has_room = _beyond(old, cap), cap == 0
        for path in old:
            integrity.discard(str(path))
        if not self.read_index(math.inf, may_write=True):
            integrity.discard(str(self.folder / INDEX))
        return has_room


def _beyond(newest_first: list[Path], cap: int) -> list[Path]:
    """The snapshots that do not fit into `cap` bytes."""
    beyond = []
    for path in newest_first:
        with contextlib.suppress(FileNotFoundError):
            cap -= path.stat().st_size
            if cap < 0:
                beyond.append(path)
    return beyond
