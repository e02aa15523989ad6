"""Limits on this process under which torch or its compilers are known to fail."""

from __future__ import annotations

import mmap
import os
import re
import resource
from collections.abc import Iterator
from typing import NamedTuple

from .resources import GB, cgroup_values, read_text

_MB = GB >> 10


class Limit(NamedTuple):
    kind: int
    name: str  # as a shell sets it
    least: int
    unit: str
    risk: str


LIMITS = (
    Limit(resource.RLIMIT_AS, "address space (ulimit -v)", 16 * GB, "MB", "map its libraries"),
    Limit(resource.RLIMIT_DATA, "data size (ulimit -d)", 4 * GB, "MB", "allocate memory"),
    Limit(resource.RLIMIT_FSIZE, "file size (ulimit -f)", 256 * _MB, "MB", "write compiled code"),
    Limit(resource.RLIMIT_STACK, "stack size (ulimit -s)", 2 * _MB, "MB", "trace a model"),
    Limit(resource.RLIMIT_NOFILE, "open files (ulimit -n)", 256, "", "start its workers"),
    Limit(resource.RLIMIT_NPROC, "processes (ulimit -u)", 128, "", "start threads and compilers"),
    Limit(resource.RLIMIT_CPU, "CPU time (ulimit -t)", 120, "s", "finish a compile"),
)
_SYSTEM_FILES = ("/dev/null", "/dev/urandom", "/proc/cpuinfo", "/proc/self/maps")
_LEAST_MEMORY, _LEAST_TASKS = 3 * GB // 2, 128


def too_low() -> Iterator[str]:
    for each in LIMITS:
        if 0 <= (value := resource.getrlimit(each.kind)[0]) < each.least:
            amount = f"{value / _MB if each.unit == 'MB' else value:.4g} {each.unit}".strip()
            yield f"the limit on {each.name} is {amount}, so torch may fail to {each.risk}"
    if (tasks := min(cgroup_values("pids.max"), default=_LEAST_TASKS)) < _LEAST_TASKS:
        yield f"the limit on processes (pids.max) is {tasks}, so threads may fail to start"
    memory = min(cgroup_values("memory.max", "memory.limit_in_bytes"), default=_LEAST_MEMORY)
    if memory < _LEAST_MEMORY:
        yield f"the memory limit is {memory // _MB} MB, so the job or a compiler may be killed"
    if (mask := re.search(r"Umask:\s*(\d+)", read_text("/proc/self/status"))) and (
        int(mask[1], 8) & 0o700
    ):
        yield f"the umask {mask[1]} keeps this user out of the folders that a compiler makes"


def sandbox_problems() -> Iterator[str]:
    if not os.access("/dev/shm", os.W_OK):
        yield "/dev/shm can't be written, so worker processes can't start"
    if missing := [path for path in _SYSTEM_FILES if not os.access(path, os.R_OK)]:
        yield f"this sandbox hides {', '.join(missing)}, which torch or its compilers read"
    try:
        mmap.mmap(-1, 1, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC).close()
    except PermissionError:
        yield (
            "this job may not have executable memory (systemd's MemoryDenyWriteExecute, or "
            "SELinux), so torch's convolutions and some matrix products will fail on the CPU"
        )


def why_no_threads() -> str:
    """The likeliest reason why a thread could not be started."""
    stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
    if stack >= GB:
        return f"each would take the whole stack limit, {stack // _MB} MB: run `ulimit -s 8192`"
    reasons = "the limit on processes (ulimit -u, pids.max) or on memory is reached"
    if re.search(r"Seccomp:\s*2", read_text("/proc/self/status")):
        return f"either {reasons}, or an old runtime's seccomp profile refuses clone3"
    return reasons
