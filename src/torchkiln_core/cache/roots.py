"""Choose the root: the place that holds a user's cache.

ROOT/torchkiln-UID/            private to one uid
    v1-TOOLCHAIN-CPU/          compiled code: inductor/, triton/, extensions/, ...
    home/  tmp/                stand-ins for a HOME or TMPDIR that can't be used
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping

from ..host import folders, ownership
from ..host.folders import MB, Folder
from ..image import layout
from ..util.errors import Problem

FORMAT = "v1"
# Free space in a folder.
ROOMY = 1024 * MB  # with this much, no other folder is looked for
ENOUGH = 256 * MB  # for a precompiled header of 120 MB, or nvcc's and gcc's intermediate files
LEAST = 16 * MB  # with less, the folder is not used
# What Slurm, PBS, LSF, Grid Engine and HTCondor sites call a job's own disk.
SCRATCH_VARIABLES = (
    *("SLURM_TMPDIR", "PBS_JOBFS", "LOCAL_SCRATCH", "L_SCRATCH_JOB", "LSCRATCH"),
    *("__LSF_JOB_TMPDIR__", "_CONDOR_SCRATCH_DIR", "TMPDIR"),
)


def private_folder(root: str) -> str | None:
    """Our folder under `root`. One that someone else owns or can write is passed over."""
    if ownership.how_others_could_swap(root):
        return None
    for suffix in ("", *(f".{number}" for number in range(1, 10))):
        path = os.path.join(os.path.abspath(root), f"torchkiln-{os.geteuid()}{suffix}")
        if not os.path.lexists(path) or ownership.is_private(path):
            return path
    return None


def why_not_private(root: str) -> str:
    return ownership.how_others_could_swap(root) or "holds only folders that others can write"


def examine_root(root: str) -> Folder:
    if not folders.answers(root):
        return folders.examine(root)
    if private := private_folder(root):
        return folders.examine(private)
    return Folder(root, Problem("denied", why_not_private(root)), 0, "")


def default_roots(env: Mapping[str, str]) -> Iterator[str]:
    # Skip a TMPDIR that the repairs set: it lies inside one of the other roots.
    scratch = [env.get(name, "") for name in SCRATCH_VARIABLES]
    scratch = [path for path in scratch if f"/torchkiln-{os.geteuid()}" not in path]
    home = env.get("HOME", "").rstrip("/")
    home_cache = [home + "/.cache"] if folders.answers(home) and os.path.isdir(home) else []
    roots = [layout.CACHE_VOLUME, *scratch, "/tmp", "/var/tmp"]
    usable = (root for root in dict.fromkeys(roots) if os.path.isabs(root))
    yield from filter(os.path.isdir, filter(folders.answers, usable))
    yield from home_cache
    if os.path.isdir("/dev/shm"):  # last, since it takes the job's memory
        yield "/dev/shm"


def choose(candidates: Iterable[Folder]) -> Folder | None:
    """The first that is usable, local and roomy; otherwise the roomiest usable, local one."""
    cramped = []
    for folder in candidates:
        if not folder.problem_for(LEAST) and not folder.is_network:
            if not folder.problem_for(ROOMY):
                return folder
            cramped.append(folder)
    return max(cramped, key=lambda folder: folder.free, default=None)


def scratch_root(env: Mapping[str, str]) -> Folder | None:
    """Where to build and load throwaway code. A small or noexec /tmp won't do for that."""
    return choose(map(folders.examine, default_roots(env)))
