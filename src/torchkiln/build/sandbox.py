"""Whether a sandbox folder is still as torchkiln wrote it, so that replacing it loses nothing."""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from torchkiln_core.image import manifest
from torchkiln_core.util.errors import KilnError

# The content digest leaves this folder out.
RECORD = "/.singularity.d/torchkiln-files.json"


def _walk(root: Path, folder: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for name in os.listdir(f"{root}{folder}"):
        path = f"{folder}/{name}"
        info = os.lstat(f"{root}{path}")
        yield path, info
        if stat.S_ISDIR(info.st_mode):
            yield from _walk(root, path)


def _listing(root: Path) -> dict[str, str]:
    """Sizes and times, since hashing gigabytes would double the time that a sandbox takes."""
    return {
        path: "folder"
        if stat.S_ISDIR(info.st_mode)
        else f"{info.st_mode:o} {info.st_size} {info.st_mtime_ns}"
        for path, info in _walk(root)
        if path != RECORD
    }


def record(root: Path) -> None:
    """The last step of writing a sandbox."""
    path = Path(f"{root}{RECORD}")
    path.unlink(missing_ok=True)
    path.write_text(json.dumps(_listing(root)))


def _compare(recorded: dict[str, str], found: dict[str, str]) -> str:
    return manifest.compare(
        manifest.Manifest(recorded, {}), manifest.Manifest(found, {})
    ).describe()


def changes(root: Path) -> str:
    """How the sandbox differs from what was written; empty if it does not."""
    path = Path(f"{root}{RECORD}")
    try:
        if not path.exists():
            return "it has no record of its files"
        return _compare(dict(json.loads(path.read_text())), _listing(root))
    except OSError as error:
        return f"{error.filename} can't be read: {error.strerror}"
    except (ValueError, TypeError, KilnError):
        return "the record of its files is damaged"


def require_untouched(root: Path) -> None:
    if difference := changes(root):
        raise KilnError(
            f"replacing the sandbox {root} could delete your work ({difference})",
            "Give --out another path, or take out what you need and remove the sandbox yourself.",
        )
