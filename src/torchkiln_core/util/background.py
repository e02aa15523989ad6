"""A thread that the job does not see.

Programs wait for their own threads by joining all of `threading.enumerate()`, and would wait for
ever for one of ours. So this is built on `_thread`. Its work must not call
`threading.current_thread()`, as `logging` does, since that would put it on the list.
"""

from __future__ import annotations

import _thread
import os
import signal
import time
from typing import Callable


class Background:
    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._running = _thread.allocate_lock()
        self._kernels_id = 0

    def _run(self) -> None:
        self._kernels_id = _thread.get_native_id()
        try:
            self._work()
        finally:
            self._running.release()

    def start(self) -> bool:
        """False if the job is at its limit of processes, or Python is exiting."""
        self._running.acquire()
        try:
            _thread.start_new_thread(self._run, ())
        except RuntimeError:
            self._running.release()
            return False
        return True

    def has_ended(self, patience: float = 0) -> bool:
        """Wait for that many seconds at most."""
        if not self._running.acquire(timeout=max(0, patience)):
            return False
        self._running.release()
        # Python warns at a fork if the kernel lists another thread, which it does a moment longer.
        for _ in range(100):
            if not os.path.exists(f"/proc/self/task/{self._kernels_id}"):
                break
            time.sleep(0.0002)
        return True


def leave_signals_to_the_job() -> None:
    """Call this in a thread that lives beside the job, so that no signal is delivered to it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
