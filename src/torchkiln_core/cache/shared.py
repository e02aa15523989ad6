"""A team's folder: the variables that name it, how it is made, and when it is refused.

DIR/torchkiln-shared-UID/CACHE/ is the store of one user, for one toolchain and type of CPU.
"""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path

from ..host import ownership
from ..util.errors import KilnError

READ_FROM, OFFER_TO = "TORCHKILN_SHARED_CACHE", "TORCHKILN_SHARE_TO"
JOB = "TORCHKILN_JOB"  # what the processes of one job that shares have in common
PREFIX = "torchkiln-shared-"
# The variables for a process that must neither read a shared cache nor write to one.
SWITCHED_OFF = {READ_FROM: "", OFFER_TO: ""}
OPEN_TO_ALL = "any user can write to it, and jobs run its code"
REVEALS = (
    "whoever can read {} can see your models' structure, names and shapes, the paths and lines of "
    "your code, constants in its graphs, your extensions, and torch's settings; not the parameters"
)


def folders_in(env: Mapping[str, str]) -> list[str]:
    """The shared caches that a job with these variables reads."""
    return [os.path.abspath(each) for each in env.get(READ_FROM, "").split(":") if each]


def begin_job(env: MutableMapping[str, str]) -> None:
    """Give a job that shares its id. A child that shares to another folder is another job."""
    if folder := env.get(OFFER_TO):
        destination = f"{zlib.crc32(os.fsencode(folder)):08x}"
        if not (env.get(JOB, "").isalnum() and env[JOB].endswith(destination)):
            env[JOB] = os.urandom(8).hex() + destination


def is_open_to_all(path: Path) -> bool:
    return bool(os.stat(path).st_mode & stat.S_IWOTH)


def why_refused(top: Path) -> str | None:
    """Raises OSError if the folder can't be examined."""
    folder = os.path.realpath(top)
    if is_open_to_all(Path(folder)):
        return f"{OPEN_TO_ALL}; `chmod o-w {folder}` mends that"
    if parent := ownership.open_to_anyone(folder):
        return f"any user can replace it in {parent}, and jobs run its code"
    return None


def _make(folder: Path, mode: int) -> None:
    """Make it with this mode whatever the umask, and keep a setgid bit that it inherits."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode, parents=True)
        made = folder.stat().st_mode
        if made & 0o777 != mode:
            with contextlib.suppress(OSError):  # some file systems have no modes
                folder.chmod(mode | made & stat.S_ISGID)


def make_top(top: Path) -> None:
    """If the team's folder is missing, make one that only its group can read."""
    _make(top, 0o750)


def prepare(top: Path) -> None:
    make_top(top)
    if why := why_refused(top):
        raise KilnError(f"nothing was shared in {top}: {why}", "Mend that, or name another folder.")


def own_folder(top: Path, cache: str) -> Path:
    return top / f"{PREFIX}{os.geteuid()}" / cache


def make_own_folder(folder: Path) -> None:
    """It hides nothing from those who get this far: the team's folder decides who does."""
    for each in (folder.parent, folder):
        _make(each, 0o755)


def offers_in(top: Path, cache: str = "*") -> Iterator[Path]:
    """Each user's folder for the live cache of that name. Raises OSError if `top` can't be read."""
    for name in sorted(name for name in os.listdir(top) if name.startswith(PREFIX)):
        yield from (top / name).glob(cache)
