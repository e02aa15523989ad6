"""Run work that may hang, such as on a dead mount, and go on without it if it does.

No signal ends a wait for a dead mount, so the work gets a thread that can be left behind.
"""

from __future__ import annotations

import _imp
import contextlib
import math
import threading
import time
from collections.abc import Iterator
from typing import Callable

from .background import Background
from .notices import tell

SAY_AFTER = 5.0  # seconds
_RESERVE = 0.15  # the share of the time that slow steps leave for the quick ones after them
_current = threading.local()


class Deadline:
    """One allowance of time, which every call of `run` draws on."""

    def __init__(self, seconds: float, who: str = "start-up") -> None:
        self.seconds, self._who = seconds, who
        self.is_over = False
        self.step = ("", 0.0)  # what the work waits for, and since when
        self._left = seconds

    def run(self, work: Callable[[], None]) -> bool:
        """Returns whether the work ended in time."""
        started, said = time.monotonic(), set[str]()

        def in_thread() -> None:
            _current.deadline = self
            _current.end = started + self._left - _RESERVE * self.seconds
            try:
                work()
            finally:
                vars(_current).clear()

        thread = Background(in_thread)
        # Inside another import hook, a second thread could import nothing.
        if _imp.lock_held() or not thread.start():
            in_thread()
        while not thread.has_ended(0.1) and (now := time.monotonic()) - started < self._left:
            what, since = self.step
            if now - (since if said else started) >= SAY_AFTER and what not in said:
                said.add(what)
                tell(f"{self._who} is still waiting for {what}")
        self._left -= time.monotonic() - started
        self.is_over = not thread.has_ended()
        return not self.is_over


def applies() -> bool:
    """Whether this thread is running under a deadline."""
    return hasattr(_current, "deadline")


def seconds_left() -> float:
    """How long a slow step in this thread may still take. Without a deadline, for ever."""
    return max(0.0, float(getattr(_current, "end", math.inf)) - time.monotonic())


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Name what the block may hang on. If it takes long, the user is told that name."""
    deadline = getattr(_current, "deadline", Deadline(0))
    outer, deadline.step = deadline.step[0], (what, time.monotonic())
    try:
        yield
    finally:
        deadline.step = (outer, time.monotonic())
