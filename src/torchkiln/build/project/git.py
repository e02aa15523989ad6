"""What git says of a folder, whoever owns it, without running what its settings name."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Listing:
    """Paths from the folder that was asked about."""

    tracked: frozenset[str]
    ignored: frozenset[str]  # a folder stands for all that is in it


def _top_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def _ask(folder: Path, *arguments: str) -> bytes | None:
    """git refuses another owner's checkout, since its settings could name programs to run.

    Naming the checkout lifts that refusal. The two ways in which a command that only reads starts
    a program are closed instead: the file system monitor, and fetching a partial clone's objects.
    """
    if not (top := _top_of(folder)):
        return None
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {name: value for name, value in os.environ.items() if name.startswith("GIT_CONFIG")}
    env["GIT_ALLOW_PROTOCOL"] = "none"
    command = ["git", f"--git-dir={top}/.git", f"--work-tree={top}", "-c", "core.fsmonitor="]
    try:
        # As bytes, since a file's name need not be text.
        done = subprocess.run([*command, *arguments], cwd=folder, env=env, capture_output=True)
    except FileNotFoundError:  # git is not installed
        return None
    return done.stdout if done.returncode == 0 else None


def listing_of(folder: Path) -> Listing | None:
    """None if the folder is in no checkout that git can read."""
    tracked = _ask(folder, "ls-files", "-z", "--cached")
    ignored = _ask(folder, "ls-files", "-z", "-o", "--ignored", "--exclude-standard", "--directory")
    if tracked is None or ignored is None:
        return None
    return Listing(_names(tracked), _names(ignored))


def _names(output: bytes) -> frozenset[str]:
    return frozenset(name.rstrip("/") for name in os.fsdecode(output).split("\0") if name)


def version_of(folder: Path) -> str:
    """The number in the nearest tag."""
    tag = _ask(folder, "describe", "--tags", "--abbrev=0") or b""
    found = re.search(r"\d+(\.\d+)+", os.fsdecode(tag))
    return found[0] if found else "0.0.0"
