"""Print what the repairs did. Of the ranks on a node, only one prints each line."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping

from ..host.launcher import local_rank
from ..util.notices import tell
from .inherited import checksum
from .job import Job
from .settings import Change

_DAY = 24 * 3600


def _job(env: Mapping[str, str]) -> list[str]:
    """What the ranks of one launch share, and no other launch does."""
    if env.get("SLURM_STEP_ID") and not env.get("LOCAL_RANK"):
        return [env.get("SLURM_JOB_ID", ""), env["SLURM_STEP_ID"]]
    with open(f"/proc/{os.getppid()}/stat") as file:
        return [str(os.getppid()), file.read().rpartition(")")[2].split()[19]]  # its start time


def _is_first_to_say(job: Job, text: str) -> bool:
    """The first rank to make a marker file prints the line. With no folder for it, rank 0 does."""
    rank = local_rank(job.env)
    if rank is None or not job.act or job.cache.private is None:
        return rank in (None, "0")
    try:
        folder = job.cache.make_folder(f"{job.cache.private.path}/said")
        marker = checksum(os.uname().nodename, *_job(job.env), text)
        os.close(os.open(f"{folder}/{marker}", os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        return rank == "0" and not isinstance(error, FileExistsError)
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            is_marker = re.fullmatch("[0-9a-f]{8}", entry.name) and not entry.stat().st_size
            if is_marker and entry.stat().st_mtime < time.time() - _DAY:
                os.unlink(entry)
    return True


def _line(change: Change, act: bool) -> str:
    if change.name is None or change.value is None:
        return change.why
    is_long_list = change.name.endswith("PATH") and len(change.value) > 100
    shown = change.value.split(":")[0] + ":..." if is_long_list else change.value
    return f"{change.why}; {'using' if act else 'would use'} {change.name}={shown}"


def report(job: Job) -> None:
    for change in job.settings.changes:
        text = _line(change, job.act)
        fact = ("said", os.uname().nodename, text)
        if change.loud and not job.inherited.knows(*fact):
            job.inherited.remember(*fact)  # so that child processes keep quiet
            if _is_first_to_say(job, text):
                tell(text)
    job.settings.changes.clear()
