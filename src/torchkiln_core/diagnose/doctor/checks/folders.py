"""Each folder that this torch, Triton and DeepSpeed would write."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ....cache import folder_requirements, roots
from ....cache.known import VARIABLES
from ....cache.location import flag_to_add
from ....host import folders
from ....host.folders import MB, Folder
from ....util.errors import Problem
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports
from ..subject import Subject

_KINDS = {
    "spelling": "cache-path-unusable",
    "locks": "cache-without-locks",
    "sockets": "tmpdir-unfit-for-sockets",
}
_MISSING = Problem("missing", "does not exist")
_UNDER_HOME = ("triton-dump-dir-ignores-cache-dir", "deepspeed-autotune-cache", "home-unwritable")


class Use(NamedTuple):
    what: str
    variable: str  # that moves it
    path: str
    fatal: bool = True
    kind: str | None = None  # if it has one of its own
    room: int = roots.LEAST
    named: str | None = None  # the variable's value, if `path` lies below that


def _home(subject: Subject) -> str:
    return subject.given.get("HOME", os.path.expanduser("~")).rstrip("/")


def _temporary(subject: Subject) -> str | None:
    """The folder that Python's tempfile would choose, but never the working folder."""
    named = [subject.given.get(name, "") for name in ("TMPDIR", "TEMP", "TMP")]
    usual = filter(os.path.isdir, [*named, "/tmp", "/var/tmp", "/usr/tmp"])
    return next((path for path in usual if not folders.write_problem(path)), None)


def uses(subject: Subject) -> Iterator[Use]:
    env, home, triton = subject.given, _home(subject), subject.release_of("triton")
    tmp, default = _temporary(subject), f"torchinductor_{subject.facts['user']}"
    inductor = env.get("TORCHINDUCTOR_CACHE_DIR") or (tmp and f"{tmp}/{default}")
    if triton and (2, 2) <= triton < (3, 0):
        kind = "triton-dump-dir-ignores-cache-dir"
        yield Use("Triton's dump folder", "HOME", f"{home}/.triton/dump", kind=kind)
    own = env.get("TRITON_CACHE_DIR")
    if subject.package("deepspeed") and not own:
        table, kind = f"{home}/.triton/autotune", "deepspeed-autotune-cache"
        yield Use("DeepSpeed's autotune table", "TRITON_CACHE_DIR", table, kind=kind)
    if triton:
        parent = (triton >= (3, 2) and env.get("TRITON_HOME")) or home
        yield Use("Triton's cache", "TRITON_CACHE_DIR", own or f"{parent}/.triton/cache")
    if tmp:  # Inductor's precompiled header goes there, whatever its cache variable says
        header = subject.torch >= (2, 8)
        room = roots.ENOUGH if header else roots.LEAST
        yield Use(
            "the temporary folder",
            "TMPDIR",
            f"{tmp}/{default}" if header else tmp,
            room=room,
            named=tmp,
        )
    if inductor:
        yield Use("Inductor's cache", "TORCHINDUCTOR_CACHE_DIR", inductor)
    cache = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    extensions = env.get("TORCH_EXTENSIONS_DIR") or f"{cache}/torch_extensions"
    yield Use("the extensions' folder", "TORCH_EXTENSIONS_DIR", extensions, fatal=False)


def finding_for(use: Use, folder: Folder, *, in_closed_home: bool) -> Finding | None:
    where = f"{use.what}, {use.path}"
    problem = folder.problem_for(use.room, folder_requirements.of_folder(use.variable))
    if use.variable == "TORCHINDUCTOR_CACHE_DIR" and not os.path.isabs(use.path):
        problem = problem or Problem("spelling", "is relative, and g++ is run in another folder")
    if not (
        problem := problem or folder_requirements.path_problem(use.variable, use.named or use.path)
    ):
        if not folder.is_network or use.variable in ("HOME", "TMPDIR"):
            return None
        evidence = f"{where}, is on {folder.kind}"
        return Finding(use.kind or "shared-fs-cache-race", evidence, fatal=False)
    if problem.id in _KINDS:  # torch.compile itself needs neither a socket nor nvcc
        fatal = use.fatal and use.variable != "TMPDIR"
        return Finding(_KINDS[problem.id], f"{where}, {problem}", fatal=fatal)
    if problem.id == "noexec":
        kind = (
            None if use.kind else "cache-dir-noexec"
        )  # those with a kind of their own hold no code
    elif problem.id == "full":
        small_tmp = use.variable == "TMPDIR" and not folder.problem_for(roots.LEAST, ())
        kind = "apptainer-64mb-tmpfs" if small_tmp else "quota-full"
    elif use.kind or in_closed_home:
        kind = use.kind or "home-unwritable"
    else:
        kind = "cache-owned-by-other-user" if problem.id == "denied" else "cache-read-only"
    return Finding(kind, f"{where}, {problem}", fatal=use.fatal) if kind else None


def spare_folder(subject: Subject) -> Folder | None:
    return roots.choose(map(roots.examine_root, roots.default_roots(subject.given)))


def making(subject: Subject, part: str) -> tuple[str, tuple[str, ...]] | None:
    """A folder of this user's own for a fix to name, and the line that makes it."""
    if not (spare := spare_folder(subject)):
        return None
    stack = "torch{torch}-python{python}".format(**subject.versions)
    path = f"{spare.path}/{part}" if part in ("tmp", "home") else f"{spare.path}/{stack}/{part}"
    return path, (f"(umask 077 && mkdir -p {shlex.quote(path)})",)


def _moved(subject: Subject, finding: Finding, variable: str) -> Finding:
    part = {"HOME": "home", "TMPDIR": "tmp", **VARIABLES}[variable]
    if not (made := making(subject, part)):
        return finding._replace(advice=f"There is no local folder to write. {flag_to_add()}.")
    edits = [Edit("set", variable, made[0])]
    # What the user has installed or downloaded under the old HOME must still be found.
    if variable == "HOME":
        kept = {"PYTHONUSERBASE": ".local", "HF_HOME": ".cache/huggingface"}
        paths = {
            n: f"{_home(subject)}/{below}" for n, below in kept.items() if n not in subject.env
        }
        edits += [Edit("set", name, path) for name, path in paths.items() if os.path.isdir(path)]
    return finding._replace(edits=tuple(edits), prepare=made[1])


def _in_an_image(subject: Subject) -> Reports:
    """The start-up repairs pass over folders that can't be used, so only the best is checked."""
    if not (spare := spare_folder(subject)):
        advice = f"{flag_to_add()}."
        yield Finding("cache-read-only", "no local folder can be written", advice=advice)
    elif spare.free < roots.ENOUGH:
        evidence = f"the roomiest local folder, {spare.path}, has {spare.free // MB} MB free"
        yield Finding("apptainer-64mb-tmpfs", evidence, advice=f"{flag_to_add()}.", fatal=False)
    yield Passed("the start-up repairs find a place for every cache")


@doctor_check("folders", "before")
def each_folder(subject: Subject) -> Reports:
    """Each folder that torch, Triton and DeepSpeed would use is tried as compilers use it."""
    if all(map(subject.is_repaired, ("home", "tmpdir", "cache"))):
        yield from _in_an_image(subject)
        return
    named = subject.given.get("TMPDIR")
    home = _home(subject)
    closed = folders.write_problem(home or "/")
    found = []
    if not _temporary(subject):
        problem = folders.write_problem("/tmp") or _MISSING
        kind = "quota-full" if problem.id == "full" else "tmpdir-missing-or-unbound"
        found.append((Finding(kind, f"/tmp {problem}"), "TMPDIR"))
    elif named and named != _temporary(subject):  # Python and gcc pass over it; nvcc does not
        problem = (os.path.isdir(named) and folders.write_problem(named)) or _MISSING
        finding = Finding("tmpdir-missing-or-unbound", f"TMPDIR={named} {problem}", fatal=False)
        found.append((finding, "TMPDIR"))
    for use in uses(subject):
        in_home = os.path.abspath(use.path).startswith(f"{home}/" if home else "/.")
        folder = folders.examine(use.path)
        if each := finding_for(use, folder, in_closed_home=in_home and bool(closed)):
            found.append((each, use.variable))
    # The folders under a closed home are one fault, named after the first.
    root = next((each.id for each, _ in found if closed and each.id in _UNDER_HOME), None)
    for finding, variable in found:
        named_so = finding._replace(id=root) if root and finding.id in _UNDER_HOME else finding
        yield _moved(subject, named_so, variable)
    yield Passed("each can be written and run from, and has room")
