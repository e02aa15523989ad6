"""What earlier jobs left in the caches, and the limits of this one."""

from __future__ import annotations

import contextlib
import glob
import os
import shlex
import time
from collections.abc import Iterator

from ....cache import integrity
from ....host import resources
from ....host.folders import MB
from ....patches import status
from ....patches.catalog import PATCHES
from ....patches.declare import GUARDS
from ....startup.repairs import workers
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports, Skipped
from ..subject import Subject
from .compilers import torch_mentions
from .folders import uses

SCAN_SECONDS = 1.5
DOCKERS_SHM = 62 * MB  # Podman's is a little less than 64
ENOUGH_SHM = 512 * MB


def _is_open(path: str) -> bool:
    """Whether a process of this node has the file open, as a builder has its lock."""
    for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(descriptor) == os.path.realpath(path):
                return True
    return False


def _entries(folder: str) -> Iterator[str]:
    """The cached files in a folder.

    A cache variable may name a folder with other things in it, so this looks only in subfolders
    that are named as torch and Triton name theirs.
    """
    for parent, _, names in os.walk(folder):
        key = os.path.basename(parent)
        if parent != folder and (len(key) == 2 or len(key) >= 32):
            yield from (f"{parent}/{name}" for name in names if not name.endswith(".gch"))
        else:
            yield ""  # so that the caller can watch the time


def _is_guarded(subject: Subject) -> bool:
    """Whether every guard that this torch and Triton need is on."""
    guards = [patch for patch in PATCHES.values() if patch.group == GUARDS]
    return subject.is_repaired(GUARDS) and all(
        subject.is_repaired(patch.id)
        and status.in_code(patch, subject.package(patch.package)).status != status.UNTESTED
        for patch in guards
    )


@doctor_check("caches", "tools")
def caches(subject: Subject) -> Reports:
    """No cached file is damaged, and no build has left its lock. An image mends both itself."""
    if _is_guarded(subject):
        yield Skipped("torchkiln's guards mend damage as they meet it")
        return
    folders = {use.variable: use.path for use in uses(subject)}
    ends, whole, count = time.monotonic() + SCAN_SECONDS, True, 0
    for folder in filter(None, map(folders.get, ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"))):
        damaged = []
        for path in _entries(folder):
            if not (whole := time.monotonic() < ends):
                break
            count += bool(path)
            damaged += [path] if os.access(path, os.R_OK) and integrity.is_damaged(path) else []
        if damaged:
            evidence = f"{len(damaged)} damaged file(s), such as {damaged[0]}"
            variable = next(name for name, path in folders.items() if path == folder)
            advice = f"Or, with no job running, delete the old one: {folder}"
            edits = (Edit("set", variable, f"{folder.rstrip('/')}-new"),)
            yield Finding("corrupt-cache-entry", evidence, edits, advice)
    if torch_mentions(subject, "utils/cpp_extension.py", "FileBaton("):
        root = glob.escape(folders["TORCH_EXTENSIONS_DIR"])
        for lock in [*glob.glob(f"{root}/*/lock"), *glob.glob(f"{root}/*/*/lock")]:
            if not _is_open(lock):
                minutes = (time.time() - os.lstat(lock).st_mtime) / 60
                evidence = f"{lock} is {minutes:.0f} minutes old, and no process here holds it"
                advice = f"rm {shlex.quote(lock)}   # unless another node is building there"
                yield Finding("stale-extension-lock", evidence, advice=advice, fatal=False)
    yield Passed(f"{'all' if whole else 'the first'} {count} cached files are whole")


@doctor_check("shared memory", "after")
def shared_memory(subject: Subject) -> Reports:
    """`/dev/shm` is large enough for a job."""
    try:
        space = os.statvfs("/dev/shm")
    except OSError:
        yield Finding("tiny-dev-shm", "there is no /dev/shm", fatal=False)
        return
    size = space.f_blocks * space.f_frsize
    # Docker's default is worth a warning only where there is a GPU to train on.
    if 0 < size < (ENOUGH_SHM if subject.gpus else DOCKERS_SHM):
        yield Finding("tiny-dev-shm", f"/dev/shm has {size // MB} MB", fatal=False)
    detail = f"{size // MB} MB"
    if 0 < size < ENOUGH_SHM:
        detail += "; NCCL and DataLoader's workers may need --shm-size"
    yield Passed(detail)


@doctor_check("compile workers", "before")
def compile_workers(subject: Subject) -> Reports:
    """The compile workers fit the job's CPUs and memory."""
    (name, each, most), seen = workers.POOLS[0], len(os.sched_getaffinity(0))
    cpus, memory, why = workers.share(subject.env)
    fit, named = workers.pool_size(cpus, memory, each, most), subject.env.get(name)
    edits = tuple(
        Edit("set", variable, str(workers.pool_size(cpus, memory, size, limit)))
        for variable, size, limit in workers.POOLS
        if variable == name or variable not in subject.env
    )
    if named is not None and (problem := workers.count_problem(named)):
        yield Finding("compile-workers-exceed-cgroup", f"{name}={named} {problem}", edits)
    elif named is None and resources.is_limited() and min(seen, most) >= 2 * fit:
        evidence = f"Inductor will start {min(seen, most)} workers, with {why}"
        yield Finding("compile-workers-exceed-cgroup", evidence, edits, fatal=False)
    yield Passed(f"{named or min(seen, most)}, with {why}")
