"""Keep a forked worker, as of a server that has loaded its model first, from hanging in OpenMP.

A child has none of its parent's threads, but GNU OpenMP waits for them at its first parallel loop.
"""

from __future__ import annotations

import ctypes
import os
import sys

from ..job import Job

_OMP_PAUSE_SOFT = 1  # ends the threads, and keeps the settings


def _end_openmps_threads() -> None:
    """The parent and the child each start new ones when they need them."""
    if library := getattr(sys.modules.get("torch._C"), "__file__", None):
        torch = ctypes.CDLL(library)  # a name is also looked for in the libraries that it needs
        if hasattr(torch, "omp_pause_resource_all"):
            torch.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def prepare(job: Job) -> None:
    """Ends OpenMP's idle threads before a fork, after which a worker would otherwise hang."""
    if job.act:
        os.register_at_fork(before=_end_openmps_threads)
