"""Say what the repairs did: each line once a node."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping

from . import tell
from .session import STATE, Change, Session, token

LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_DAY = 24 * 3600


def local_rank(env: Mapping[str, str]) -> str | None:
    return next((env[name] for name in LOCAL_RANK if env.get(name)), None)


def _job(env: Mapping[str, str]) -> list[str]:
    """What the ranks of one launch share, and no other launch does."""
    if env.get("SLURM_STEP_ID") and not env.get("LOCAL_RANK"):
        return [env.get("SLURM_JOB_ID", ""), env["SLURM_STEP_ID"]]
    with open(f"/proc/{os.getppid()}/stat") as file:
        return [str(os.getppid()), file.read().rpartition(")")[2].split()[19]]  # its start time


def _is_first_to_say(session: Session, text: str) -> bool:
    """Ranks race to make a marker. Where they can't, the first rank speaks for all."""
    rank = local_rank(session.env)
    if rank is None or not session.act or session.private is None:
        return rank in (None, "0")
    try:
        folder = session.make_folder(f"{session.private.path}/said")
        marker = token(os.uname().nodename, *_job(session.env), text)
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


def report(session: Session) -> None:
    for change in session.changes:
        text = _line(change, session.act)
        fact = ("said", os.uname().nodename, text)
        if change.loud and not session.knows(*fact):
            session.remember(*fact)  # so that child processes keep quiet
            if _is_first_to_say(session, text):
                tell(text)
    session.changes.clear()
    if STATE in session.env:
        os.environ[STATE] = session.env[STATE]
