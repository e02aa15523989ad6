"""Run the user's command until its processes have seen enough, and collect what they found."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..check_in_job import FOLDER, STEPS_FILE
from ..host.resources import read_text
from ..util.errors import KilnError
from ..util.process import announce

_SECONDS_FOR_OTHER_RANKS = 20


class Ending(NamedTuple):
    status: int | None  # None if it was stopped
    processes: list[dict[str, Any]]  # what each one found


def _findings(folder: Path) -> list[dict[str, Any]]:
    found = [json.loads(path.read_text()) for path in folder.glob("[0-9]*.json")]
    return sorted(found, key=lambda each: (str(each["rank"]), each["pid"]))


def _descendants(pid: int) -> list[int]:
    """Parents first. A launcher may give each rank a session of its own."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        if fields := read_text(f"/proc/{name}/stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(name))
    found = [pid]
    for each in found:
        found += children.get(each, [])
    return found


def _kill(child: subprocess.Popen[bytes]) -> None:
    """SIGTERM would make many scripts save. All are held first, so that none sees another go."""
    family = _descendants(child.pid)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in family:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
    child.wait()


def _wait(child: subprocess.Popen[bytes], folder: Path) -> int | None:
    first_stop = None
    while child.poll() is None:
        are_stopped = [bool(each["stopped"]) for each in _findings(folder)]
        if any(are_stopped):
            first_stop = first_stop or time.monotonic()
            if all(are_stopped) or time.monotonic() > first_stop + _SECONDS_FOR_OTHER_RANKS:
                return None
        time.sleep(0.1)
    return child.returncode


def run(command: Sequence[str], steps: int) -> Ending:
    """Its output goes to stderr, so that stdout has the report alone."""
    with tempfile.TemporaryDirectory(prefix="torchkiln-check-") as name:
        (Path(name) / STEPS_FILE).write_text(str(steps))
        announce(command)
        try:
            # In a session of its own, it does not get our Ctrl-C, at which it might save.
            child = subprocess.Popen(
                command, env={**os.environ, FOLDER: name}, stdout=sys.stderr, start_new_session=True
            )
        except OSError as error:
            fix = "Name the program too, as in `torchkiln check -- python train.py`."
            raise KilnError(f"{command[0]} can't be started: {error.strerror}", fix) from None
        try:
            status = _wait(child, Path(name))
        finally:
            if child.poll() is None:
                _kill(child)
        return Ending(status, _findings(Path(name)))
