"""Atomic outputs and file hashes."""

from __future__ import annotations

import atexit
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from .errors import KilnError


def real(path: Path) -> Path:
    """The path with its links followed. `Path.resolve` raises on a loop before Python 3.13."""
    return Path(os.path.realpath(path))


def _descriptor_behind(path: Path) -> int | None:
    """The open file of this process that a name such as /dev/stdout stands for."""
    for _ in range(40):  # as many links as Linux follows
        if not path.is_symlink():
            break
        if os.path.realpath(path.parent) == os.path.realpath("/proc/self/fd"):
            return int(path.name)
        path = path.parent / os.readlink(path)
    return None


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which is written into and not replaced.

    Raises KilnError for a disk or a socket.
    """
    if _descriptor_behind(path) is not None:
        return True
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISBLK(mode) or stat.S_ISSOCK(mode):
        kind = "a disk" if stat.S_ISBLK(mode) else "a socket"
        raise KilnError(f"{path} is {kind}, not a file to write", "Give --out another path.")
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)


@contextmanager
def _then_copied_into(stream: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        new = Path(folder, "new")
        yield new
        # Opening /dev/stdout anew would empty a file that the shell appends to.
        descriptor = _descriptor_behind(stream)
        target = stream if descriptor is None else os.dup(descriptor)
        with new.open("rb") as source, open(target, "wb") as out:
            shutil.copyfileobj(source, out)


@contextmanager
def _then_renamed_to(destination: Path) -> Iterator[Path]:
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{destination.name}.", dir=destination.parent))
    new, old = folder / "new", folder / "old"
    try:
        yield new
        if destination.is_dir():
            if not new.is_dir():
                raise KilnError(f"{destination} is a folder", "Give --out the name of a file.")
            destination.rename(old)
        os.replace(new, destination)
    finally:
        if old.exists() and new.exists():  # stopped between the two renames
            old.rename(destination)
        shutil.rmtree(folder, ignore_errors=True)


def staged(destination: Path) -> AbstractContextManager[Path]:
    """Yield a path to create; it becomes `destination` only if the block succeeds.

    Its parent is a private folder, which is always removed. A link is followed, and a device or a
    pipe is written into. A folder replaces a folder: the caller must know that nothing is lost.
    """
    if is_stream(destination):
        return _then_copied_into(destination)
    return _then_renamed_to(real(destination))


def write_atomically(path: Path, text: str) -> None:
    with staged(path) as new:
        new.write_text(text, encoding="utf-8")


def require_writable(folder: Path) -> None:
    """Raise KilnError now, and not after minutes of work, if the folder can't be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except FileExistsError:
        raise KilnError(f"{folder} is not a folder", "Give --out a folder.") from None
    except OSError as error:
        raise KilnError(
            f"{folder} can't be written: {error.strerror}", "Give --out another folder."
        ) from None


def remove_at_exit(folder: str) -> None:
    """When this process ends, and not when a fork of it does."""
    owner = os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
