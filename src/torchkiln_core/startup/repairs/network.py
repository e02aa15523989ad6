"""Say so if a job on several nodes will not get their fast network. Nothing is changed."""

from __future__ import annotations

import sys

from ...host import fabric, launcher
from ..job import Job


def check_fabric(job: Job) -> None:
    """Says why, if a job on several nodes will use sockets and not their fast network."""
    if launcher.local_rank(job.env) != "0" or not job.gpus.are_visible:
        return
    nccl = fabric.settings(job.env)
    # NCCL_NET can stop the ranks of one node too.
    found = fabric.find() if launcher.spans_nodes(job.env) else None

    def problem() -> str | None:
        obstacle = fabric.obstacle(found, nccl, fabric.loader(sys.executable, job.env))
        return obstacle and f"{fabric.in_words(found, nccl, obstacle)}. {obstacle.fix}"

    if (found or fabric.wanted_plugin(nccl)) and (line := job.probe(["the network"], problem)):
        job.warn(line)
