"""Atomic outputs and file hashes."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import KilnError


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a path to create; it becomes `destination` only if the block succeeds.

    Its parent is a private folder on the same file system, which is always removed.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{destination.name}.", dir=destination.parent))
    try:
        new = folder / "new"
        yield new
        if new.is_dir() and destination.is_dir():
            destination.rename(folder / "old")
        os.replace(new, destination)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_atomically(path: Path, text: str) -> None:
    with staged(path) as new:
        new.write_text(text, encoding="utf-8")


def require_writable(folder: Path) -> None:
    """Find out now, not after minutes of work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise KilnError(
            f"{folder} can't be written: {error.strerror}", "Give --out another folder."
        ) from None


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
