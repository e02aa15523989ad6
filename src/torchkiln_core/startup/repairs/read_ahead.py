"""Where the image is slow to read, have its blocks read in parallel before the job needs them."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...host import resources
from ...image import block_lists, layout
from ..job import Job
from . import workers

MOST_THREADS = 8
LARGE_BLOCK = 64 << 10


def is_slow_to_read(env: Mapping[str, str], block_size: int) -> bool:
    """squashfuse and network file systems report large blocks; the kernel's squashfs does not."""
    image = env.get("APPTAINER_CONTAINER") or env.get("SINGULARITY_CONTAINER") or ""
    return block_size >= LARGE_BLOCK or image.endswith((".sif", ".sqsh", ".sqfs", ".simg"))


def _threads(env: Mapping[str, str]) -> int:
    """How many threads read ahead. One CPU is left to the job.

    torchrun's ranks share a container and only one of them reads, so it counts the CPUs of all.
    """
    is_under_torchrun = "LOCAL_WORLD_SIZE" in env
    cpus = resources.usable()[0] if is_under_torchrun else workers.share(env)[0]
    return min(cpus - 1, MOST_THREADS)


def _start(job: Job, name: str, lists: Sequence[object]) -> None:
    if not (job.act and lists and job.cache.private) or job.inherited.knows("read-ahead", name):
        return
    image = os.stat(os.__file__)
    if not is_slow_to_read(job.env, image.st_blksize) or (threads := _threads(job.env)) < 1:
        return
    job.inherited.remember("read-ahead", name)
    folder = job.cache.make_folder(f"{job.cache.private.path}/read-ahead")
    with contextlib.suppress(OSError):
        # Each mount has its own memory. The file stays locked for as long as this process lives.
        lock = os.open(f"{folder}/{image.st_dev}-{name}", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        program = Path(block_lists.__file__).with_name("read_blocks.py")
        command = [sys.executable, "-IS", *map(str, [program, threads, *lists])]
        # The shell leaves the reader behind as an orphan, so that the job has no child of ours to
        # wait for. The reader ends when this pipe is closed, as it is when the job ends.
        its_end, our_end = os.pipe()
        nowhere = subprocess.DEVNULL
        in_background = ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 &', "sh", *command]
        subprocess.run(in_background, stdin=its_end, stdout=nowhere, stderr=nowhere)
        os.close(its_end)
        atexit.register(os.fdopen(our_end, "wb").close)


def for_torch(job: Job) -> None:
    """In a SIF, reads torch's files ahead of the job."""
    if os.path.exists(layout.READS):
        _start(job, "torch", [layout.READS])


def for_this_job(job: Job) -> None:
    """Also reads ahead what an earlier run of this script read.

    This runs after the snapshots, which bring their lists.
    """
    if job.cache.live and "read-ahead" not in job.skipped:
        _start(job, "job", block_lists.lists_in(Path(job.cache.live)))
