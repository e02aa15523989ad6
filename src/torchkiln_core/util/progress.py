"""Run checks in threads, and keep the user told."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Callable

from . import process
from .check import Check
from .errors import say

QUIET_SECONDS = 15


@contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool of threads. Their processes are stopped if the main thread fails or is interrupted."""
    with ThreadPoolExecutor(max(1, count)) as pool:
        try:
            yield pool
        except BaseException:
            if threading.current_thread() is threading.main_thread():
                process.stopping.set()
                pool.shutdown(cancel_futures=True)
                process.stopping.clear()
            raise


class Progress:
    def __init__(self, total: int) -> None:
        self.queued: set[str] = set()  # checks that have a thread, but wait for a CPU or a turn
        self._total = total
        self._done = 0
        self._started = time.monotonic()

    def _say(self, text: str) -> None:
        say(f"[{time.monotonic() - self._started:4.0f} s {self._done:2}/{self._total}] {text}")

    def finished(self, check: Check) -> Check:
        self._done += 1
        self._say(f"{check.id}: {check.status}" + (f": {check.detail}" if check.blocks else ""))
        return check

    def run(self, jobs: Mapping[str, Callable[[], Check]], workers: int) -> list[Check]:
        with threads(workers) as pool:
            names = {pool.submit(job): name for name, job in jobs.items()}
            pending = set(names)
            while pending:
                done, pending = wait(pending, QUIET_SECONDS, FIRST_COMPLETED)
                for future in done:
                    self.finished(future.result())
                running = {names[future] for future in pending if future.running()} - self.queued
                if running and not done:
                    self._say(f"running {', '.join(sorted(running))}")
        return [future.result() for future in names]
