"""A snapshot: one zip file of compiled code. Which files go into it, and writing and reading it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Callable, NamedTuple

from . import confidential, integrity, known

COMMENT = b"torchkiln snapshot 1"
# The last four are torchkiln's own folders. `built` is in stored snapshots alone.
_FOLDERS = [cache.travels for cache in known.CACHES.values() if cache.travels]
_FOLDERS += ["ccache", "built", "graphs", "reads"]
# The only hidden file is the one with which DeepGEMM marks a kernel as finished.
_COMPILED = re.compile(
    rf"({'|'.join(_FOLDERS)})(/[\w+=,@-][\w.+=,@-]*)+(/\.committed)?",
    re.ASCII,
)
_TEMPORARY = re.compile(r"\.(lock|guard|tmp|pyc)$|/tmp\.pid_")
# Up to torch 2.5, AOTInductor can leave the weights among the kernels, as one of these.
_WEIGHTS = re.compile(r"inductor/\w\w/.*(?<!\.main)(?<!\.optimized)\.(o|bin|S)$")
_KEY = re.compile(
    r"(?:inductor/(?:aotautograd|verdicts|fxgraph/\w+|\w\w)|triton|ccache|built|graphs|reads)/([^./]+)"
)
# Any other file is never changed, though two nodes' copies differ in the paths that they record.
_GROWS = re.compile(r"driver/index|inductor/(cache|dynamo)/.*")
UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
BLOCK = 4096


class File(NamedTuple):
    """A file of compiled code, in a live cache or in a snapshot."""

    name: str  # its path in a live cache
    size: int
    open: Callable[[], IO[bytes]]
    packed_size: int = 0  # if it is in a snapshot

    @property
    def identity(self) -> tuple[str, int]:
        """Two files with the same identity serve equally well."""
        return self.name, self.size if _GROWS.fullmatch(self.name) else 0


def belongs(name: str) -> bool:
    """Whether a relative path names compiled code, and can't lead out of the cache."""
    return bool(_COMPILED.fullmatch(name)) and not (_TEMPORARY.search(name) or _WEIGHTS.match(name))


def key_of(name: str) -> str:
    """What this file is looked up by. Where no look-up can be seen, it is its topmost folder."""
    return found[1] if (found := _KEY.match(name)) else name.partition("/")[0]


def raise_unless_damage(error: BaseException) -> None:
    """A quota, a permission or a failing disk says nothing about a snapshot's content."""
    # zipfile reports a failed read of the index as a bad zip file.
    cause = error.__context__ if isinstance(error, zipfile.BadZipFile) else error
    # A damaged offset ends in a seek to before the start, which is EINVAL.
    if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
        raise cause


@contextlib.contextmanager
def passing_over_damage(note: Callable[[], object] = lambda: None) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise_unless_damage(error)
        note()


def files_under(live: Path, part: str = "") -> Iterator[File]:
    """The compiled code in a live cache, or in the file or folder `part` of it."""
    top = os.path.join(live, part)
    found = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    for path in [top] if os.path.isfile(top) else found:
        name = path[len(str(live)) + 1 :]
        if belongs(name) and not os.path.islink(path):
            with contextlib.suppress(FileNotFoundError):
                yield File(name, os.path.getsize(path), partial(_open_if_whole, path))


def _open_if_whole(path: str) -> IO[bytes]:
    if integrity.is_damaged(path):  # a compiler may be half-way through it
        raise FileNotFoundError(errno.ENOENT, "it is not finished", path)
    return open(path, "rb")


def files_in(archive: zipfile.ZipFile) -> list[File]:
    if archive.comment != COMMENT:
        raise zipfile.BadZipFile("not a snapshot of this format")
    return [
        File(each.filename, each.file_size, partial(archive.open, each), each.compress_size)
        for each in archive.infolist()
        if belongs(each.filename)
    ]


def is_whole(path: Path) -> bool:
    with passing_over_damage(), zipfile.ZipFile(path) as archive:
        return bool(files_in(archive)) and archive.testzip() is None
    return False


def can_be_packed(file: File, secrets: list[bytes]) -> bool:
    """Whether it is there, is whole, and holds nothing confidential."""
    with contextlib.suppress(FileNotFoundError), passing_over_damage(), file.open() as content:
        return not confidential.is_in(file.name, content, secrets)
    return False


def write(out: IO[bytes], files: Iterable[File]) -> bool:
    """Pack each name once. Returns whether there was anything to pack."""
    secrets, packed = confidential.secrets_in(os.environ), set[str]()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = COMMENT
        for file in files:
            if file.name in packed or not can_be_packed(file, secrets):
                continue
            is_large = file.size > 1 << 30
            with contextlib.suppress(FileNotFoundError), file.open() as content:
                with archive.open(file.name, "w", force_zip64=is_large) as member:
                    shutil.copyfileobj(content, member)
                packed.add(file.name)
    return bool(packed)


def on_disk(size: int) -> int:
    """What a file takes in whole blocks, with one more for the folder that it may need."""
    return (size // BLOCK + 2) * BLOCK


def room_in(live: Path, cap: int) -> int:
    """What may be unpacked: up to the cap, or half of the free space or inodes."""
    space = os.statvfs(live)
    room = min(cap, space.f_bavail * space.f_frsize // 2) if space.f_blocks else cap
    # A small file and its folder take a block for each of their inodes.
    return min(room, space.f_favail // 2 * BLOCK) if space.f_files else room


def unpack(file: File, target: str) -> None:
    # A job waits while thousands of files are unpacked, and pathlib would add a third to that.
    if not os.path.isdir(folder := os.path.dirname(target)):
        os.makedirs(folder, 0o700, exist_ok=True)
    new = f"{folder}/.{os.urandom(6).hex()}.tmp"
    try:
        with file.open() as content, open(new, "wb") as out:
            shutil.copyfileobj(content, out)  # its checksum is checked at the end
        os.rename(new, target)
    except BaseException:
        integrity.discard(new)
        raise


def unpack_together(files: Iterable[File], entry: str, root: str) -> None:
    """The folder `entry` appears with all of these files at once."""
    target = f"{root}/{entry}"
    new = f"{os.path.dirname(target)}/.{os.urandom(6).hex()}.tmp"
    try:
        for file in files:
            unpack(file, new + file.name.removeprefix(entry))
        os.rename(new, target)
    except OSError:
        if not os.path.isdir(target):  # or else another process was quicker
            raise
    finally:
        shutil.rmtree(new, ignore_errors=True)
