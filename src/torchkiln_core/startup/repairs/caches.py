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
    "CUPY_CACHE_DIR": "cupy",
}
TEMPORARY_ROOM = 256 * MB  # nvcc's and gcc's intermediate files


def _flag_to_add() -> str:
    if os.path.isdir("/.singularity.d"):
        return "Add `--bind DIR:/cache` to apptainer, with DIR on the node's own disk"
    return (
        "Add `-v torchkiln-cache:/cache` to the run command (in Kubernetes, an emptyDir at /cache)"
    )


def provide_tmpdir(session: Session) -> None:
    theirs = session.env.get("TMPDIR")
    path = theirs or "/tmp"
    folder = folders.examine(path, session.mounts)
    problem = folder.problem if os.path.isdir(path) else "does not exist"
    small = not problem and folder.free < (place.LEAST if theirs else TEMPORARY_ROOM)
    if (problem or small) and session.private and session.private.free > folder.free * small:
        problem = problem or f"has only {folder.free // MB} MB free"
        why = f"{'TMPDIR=' if theirs else ''}{path} {problem}"
        session.change("TMPDIR", session.make_folder(f"{session.private.path}/tmp"), why)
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


def _cap(session: Session) -> int:
    try:
        return upkeep.parse_size(session.env.get("TORCHKILN_CACHE_SIZE") or upkeep.DEFAULT_CAP)
    except ValueError as error:
        session.warn(f"TORCHKILN_CACHE_SIZE: {error}; the cap is {upkeep.DEFAULT_CAP}")
        return upkeep.parse_size(upkeep.DEFAULT_CAP)


def place_caches(session: Session) -> None:
    private, live = session.private, session.live
    if private is None or live is None:
        if any(folders.write_problem(session.env.get(name) or "/") for name in list(VARIABLES)[:2]):
            session.warn(
                f"there is no local folder to write, so nothing can be compiled. {_flag_to_add()}"
            )
        return
    if private.free < TEMPORARY_ROOM:
        session.warn(
            f"the cache, {private.path}, has only {private.free // MB} MB free. {_flag_to_add()}"
        )
        if session.users("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS") is None:
            session.default("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0", "one takes 120 MB")
    for name, part in VARIABLES.items():
        folder = session.make_folder(f"{live}/{part}")
        why = "local, private, and for this toolchain and CPU alone"
        session.settle(name, folder, why, partial(_judge, session, name))
    cap = _cap(session)
    # Compile workers leave it to the process that started them.
    if session.act and not session.knows("holds", live, str(os.getppid())):
        atexit.register(upkeep.release_and_prune, upkeep.hold(live), live, cap, os.getpid())
        session.remember("holds", live, str(os.getpid()))
