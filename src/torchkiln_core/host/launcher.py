"""What started this process: a container engine, and a launcher of ranks such as torchrun."""

from __future__ import annotations

import os
from collections.abc import Mapping

# What each engine leaves in a container. Apptainer is first, since a sandbox that was made from a
# Docker image may also hold /.dockerenv.
_MARKS = {"/.singularity.d": "apptainer", "/run/.containerenv": "podman", "/.dockerenv": "docker"}
LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def engine() -> str | None:
    """`apptainer`, `podman` or `docker`. None outside a container, and under any other engine."""
    return next((name for mark, name in _MARKS.items() if os.path.exists(mark)), None)


def local_rank(env: Mapping[str, str]) -> str | None:
    """This process's number among the ranks on its node, or None if no launcher started it."""
    return next((env[name] for name in LOCAL_RANK if env.get(name)), None)
