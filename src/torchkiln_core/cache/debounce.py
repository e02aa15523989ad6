"""Notice when compiling has gone quiet, so that a job which is killed later has lost nothing."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from dataclasses import dataclass
from typing import Callable

from ..util import deadline

LOOK_EVERY = 0.5  # seconds
QUIET_AFTER = 1.5
AGAIN_AFTER = 30.0  # autotuning writes its results later, and where we do not look
# Each new graph, kernel or extension adds a name to one of these folders. Walking the whole cache
# to look for changes would slow the job.
_SIGNS = ("inductor/aotautograd", "inductor/locks", "graphs", "triton", "built")


def signs_in(live: str) -> list[int]:
    """The times of the folders that change whenever something is compiled."""
    times = []
    for name in _SIGNS:
        with contextlib.suppress(OSError):
            times.append(os.stat(f"{live}/{name}").st_mtime_ns)
    return times


@dataclass
class Quiet:
    """Decides when to save: soon after the changes have stopped, and once more a while later."""

    last_seen: object
    due: tuple[float, ...] = ()

    def is_due(self, seen: object, now: float) -> bool:
        if seen != self.last_seen:
            self.last_seen, self.due = seen, (now + QUIET_AFTER, now + AGAIN_AFTER)
        if not self.due or now < self.due[0]:
            return False
        self.due = tuple(each for each in self.due if each > now)
        return True


def watch(look: Callable[[], object], when_quiet: Callable[[], None]) -> None:
    """Call `when_quiet` whenever the result of `look` has stopped changing.

    The thread blocks all signals, so that the job's own handlers get them as before.
    """
    quiet = Quiet(look())

    def loop() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            time.sleep(LOOK_EVERY)
            if quiet.is_due(look(), time.monotonic()):
                when_quiet()

    deadline.start(threading.Thread(target=loop, name="torchkiln-saver", daemon=True))
