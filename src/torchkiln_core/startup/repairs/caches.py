"""TMPDIR, and every variable that says where compiled code goes."""

from __future__ import annotations

import atexit
import os
import sys
from functools import partial

from ... import folders
from ...cache import place, upkeep
from ...folders import MB
from ..session import NETWORK_RISK, Session

VARIABLES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",  # DeepSpeed's autotune tables go here too
    "TORCH_EXTENSIONS_DIR": "extensions",
    "CUDA_CACHE_PATH": "driver",
    "PYTORCH_KERNEL_CACHE_PATH": "jiterator",
    "VLLM_CACHE_ROOT": "vllm",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
PRECOMPILE = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"
LONGEST_TMPDIR = 70  # multiprocessing adds 32 bytes, and a socket's path may have 107
TEMPORARY_ROOM = 256 * MB  # nvcc's and gcc's intermediate files


def flag_to_add() -> str:
    if os.path.isdir("/.singularity.d"):
        return "Add `--bind DIR:/cache` to apptainer, with DIR on the node's own disk"
    return (
        "Add `-v torchkiln-cache:/cache` to the run command (in Kubernetes, an emptyDir at /cache)"
    )


def _other_tmpdir(session: Session, free: int) -> str | None:
    """A folder with more room than `free`. Sockets are made in it, so its path must be short."""
    ours = [f"{session.private.path}/tmp"] if session.private else []
    short = [path for path in ours if len(os.fsencode(path)) <= LONGEST_TMPDIR]
    usual = (path for path in ("/tmp", *short, "/var/tmp", "/dev/shm", *ours))
    found = [
        folders.examine(path, session.mounts)
        for path in usual
        if path in ours or os.path.isdir(path)
    ]
    fit = [folder for folder in found if not place.unfit(folder) and folder.free > free]
    roomy = [folder for folder in fit if folder.free >= TEMPORARY_ROOM]
    return session.make_folder((roomy or fit)[0].path) if fit else None


def provide_tmpdir(session: Session) -> None:
    theirs = session.env.get("TMPDIR")
    path = theirs or "/tmp"
    folder = folders.examine(path, session.mounts)
    problem = folder.problem if os.path.isdir(path) else "does not exist"
    if not problem and folder.free >= (place.LEAST if theirs else TEMPORARY_ROOM):
        return
    if other := _other_tmpdir(session, 0 if problem else folder.free):
        problem = problem or f"has only {folder.free // MB} MB free"
        session.change("TMPDIR", other, f"{'TMPDIR=' if theirs else ''}{path} {problem}")
        tempfile = sys.modules.get("tempfile")
        if session.act and tempfile and tempfile.tempdir == path:
            vars(tempfile)["tempdir"] = None


def _judge(session: Session, name: str, path: str) -> str | None:
    folder = folders.examine(path, session.mounts)
    if problem := place.unfit(folder):
        return problem
    if folder.is_network:
        session.warn(f"{name}={path} is on {folder.kind}: {NETWORK_RISK}")
    elif os.path.isdir(path) and os.stat(path).st_mode & 0o002:
        session.warn(f"{name}={path} can be written by any user, whose code this job would run")
    session.make_folder(path)  # DeepSpeed runs `df` on it before it makes it
    return None


def _users_triton_folder(session: Session) -> str | None:
    """Left alone, Triton's cache follows either of these."""
    for name, below in (("TORCHINDUCTOR_CACHE_DIR", "triton"), ("TRITON_HOME", ".triton/cache")):
        if parent := session.users(name):
            folder = os.path.abspath(os.path.join(parent, below))
            if not place.unfit(folders.examine(folder, session.mounts)):
                return folder
    return None


def cap_of(session: Session) -> int | None:
    """None if it can't be read. The default may be less than was meant, so nothing is pruned."""
    try:
        return upkeep.parse_size(session.env.get("TORCHKILN_CACHE_SIZE") or upkeep.DEFAULT_CAP)
    except ValueError as error:
        session.warn(f"TORCHKILN_CACHE_SIZE: {error}; until it is corrected, nothing is pruned")
        return None


def place_caches(session: Session) -> None:
    private, live = session.private, session.live
    if private is None or live is None:
        if any(folders.write_problem(session.env.get(name) or "/") for name in list(VARIABLES)[:2]):
            session.warn(
                f"there is no local folder to write, so nothing can be compiled. {flag_to_add()}"
            )
        return
    if private.free < TEMPORARY_ROOM:
        session.warn(
            f"the cache, {private.path}, has only {private.free // MB} MB free. {flag_to_add()}"
        )
        if session.users(PRECOMPILE) is None:
            session.default(PRECOMPILE, "0", "one takes 120 MB")
    if not private.path.endswith(f"-{os.geteuid()}"):
        session.warn(
            f"{private.path.rpartition('.')[0]} is not private to this user; the cache is "
            f"{private.path}. In Kubernetes, set fsGroupChangePolicy: OnRootMismatch"
        )
    for name, part in VARIABLES.items():
        folder, why = f"{live}/{part}", "local, private, and for this toolchain and CPU alone"
        if name == "TRITON_CACHE_DIR" and (theirs := _users_triton_folder(session)):
            folder, why = theirs, "it follows the folder that you set"
        session.settle(name, session.make_folder(folder), why, partial(_judge, session, name))
    cap = cap_of(session)
    # Compile workers leave it to the process that started them.
    if session.act and not session.knows("holds", live, str(os.getppid())):
        if cap is None:
            upkeep.hold(session.make_folder(live))
        else:
            upkeep.prune_if_overdue(session.make_folder(live), cap)
            atexit.register(upkeep.release_and_prune, upkeep.hold(live), live, cap, os.getpid())
        session.remember("holds", live, str(os.getpid()))
