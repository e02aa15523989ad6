"""Act when compiling has gone quiet, so that a job which is killed later has lost nothing."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import Callable

from ..util.background import Background, leave_signals_to_the_job

QUIET_AFTER = 1.5  # seconds
AGAIN_AFTER = 30.0  # the CUDA driver compiles during the first steps, and tells nobody
WAIT_AT_A_FORK = 2.0


def times_to_act(last_change: float, acted_at: float, delays: Sequence[float]) -> list[float]:
    return [last_change + delay for delay in delays if last_change + delay > acted_at]


class Debounce:
    """Calls `act` in a thread, which exists only while a call is due."""

    def __init__(self, act: Callable[[], None]) -> None:
        self._act = act
        self.delays = [QUIET_AFTER, AGAIN_AFTER]  # from the last change to each call
        self._start_afresh()
        os.register_at_fork(before=self._act_now_and_end, after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._last_change = 0.0
        self._thread: Background | None = None
        self._must_end = threading.Event()
        self._lock = threading.Lock()

    def changed(self) -> None:
        with self._lock:
            self._last_change = time.monotonic()
            if self._thread is None:
                self._must_end.clear()
                thread = Background(self._wait_and_act)
                self._thread = thread if thread.start() else None

    def _wait_and_act(self) -> None:
        leave_signals_to_the_job()
        acted_at = 0.0
        while True:
            with self._lock:
                due = times_to_act(self._last_change, acted_at, self.delays)
                if not due or (self._must_end.is_set() and acted_at > self._last_change):
                    self._thread = None
                    return
            # A change during the wait brings the next call forward, so the wait is a short one.
            wait = min(due[0] - time.monotonic(), QUIET_AFTER)
            if wait <= 0 or self._must_end.is_set():
                acted_at = time.monotonic()
                self._act()
            else:
                self._must_end.wait(wait)

    def _act_now_and_end(self) -> None:
        """Python warns a program that forks while it has a second thread."""
        if thread := self._thread:
            self._must_end.set()
            thread.has_ended(WAIT_AT_A_FORK)
