"""Run checks in threads, and keep the user told."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Callable

from .certificate import Check
from .errors import say

QUIET_SECONDS = 15


class Progress:
    def __init__(self, total: int) -> None:
        self.cancelled = threading.Event()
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
        """On an interrupt, `cancelled` is set, and the jobs get to clean up."""
        with ThreadPoolExecutor(max(1, workers)) as pool:
            names = {pool.submit(job): name for name, job in jobs.items()}
            pending = set(names)
            try:
                while pending:
                    done, pending = wait(pending, QUIET_SECONDS, FIRST_COMPLETED)
                    for future in done:
                        self.finished(future.result())
                    if not done:
                        running = sorted(names[future] for future in pending if future.running())
                        self._say(f"waiting for {', '.join(running)}")
            except BaseException:
                self.cancelled.set()
                for future in pending:
                    future.cancel()
                raise
        return [future.result() for future in names]
