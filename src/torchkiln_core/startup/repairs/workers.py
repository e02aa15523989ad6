"""Size compile workers to this rank's share. torch counts the CPUs that it sees, and no more."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ...host import resources
from ...host.resources import GB
from ..job import Job

# A variable, the memory that each of its workers needs, and the most that are of use.
POOLS = (("TORCHINDUCTOR_COMPILE_THREADS", GB, 32), ("MAX_JOBS", 2 * GB, 1024))


def local_ranks(env: Mapping[str, str]) -> tuple[int, bool]:
    """The ranks on this node, and whether their launcher may have pinned each to its own CPUs."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"):
        if re.fullmatch(r"[1-9][0-9]{0,5}", env.get(name, "")):
            return int(env[name]), name != "LOCAL_WORLD_SIZE"
    # Such as 4(x2),3: the most on any node will do.
    counts = re.findall(r"(?:^|,)([1-9][0-9]{0,5})", env.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return max(map(int, counts), default=1), True


def cpu_share(usable: int, affinity: int, node: int, ranks: int, maybe_pinned: bool) -> int:
    pinned = maybe_pinned and usable == affinity and affinity * ranks <= node
    return usable if pinned else max(1, usable // ranks)


def pool_size(cpus: int, memory: int, each: int, most: int) -> int:
    """Half of a rank's memory is left to the rank itself."""
    return max(1, min(cpus, most, memory // 2 // each))


def count_problem(value: str) -> str | None:
    return None if re.fullmatch(r"\s*[0-9]+\s*", value) else "is not a number"


def share(env: Mapping[str, str]) -> tuple[int, int, str]:
    """This rank's CPUs and memory, and what they are a share of."""
    usable, memory = resources.usable()
    ranks, maybe_pinned = local_ranks(env)
    cpus = cpu_share(usable, len(os.sched_getaffinity(0)), os.cpu_count() or 1, ranks, maybe_pinned)
    return cpus, memory // ranks, f"{usable} CPUs and {memory / GB:.0f} GB for {ranks} rank(s)"


def fewest_compile_workers(usable: int, ranks: int, memory: int) -> int:
    """Two for each of several ranks, where there is room, and otherwise one.

    Ranks need the same kernels in the same order. With one worker each, all wait for one kernel.
    """
    return 2 if ranks > 1 and usable > 1 and memory >= 2 * GB else 1


def size_workers(job: Job) -> None:
    """Fits the compile workers and MAX_JOBS to this rank's CPUs and memory, unless you set them."""
    cpus, memory, why = share(job.env)
    fewest = fewest_compile_workers(resources.usable()[0], local_ranks(job.env)[0], memory)
    for (name, each, most), least in zip(POOLS, (fewest, 1)):
        size = max(least, pool_size(cpus, memory, each, most))
        job.settings.settle(name, str(size), why, count_problem)
