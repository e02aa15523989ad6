"""Keeps what a process compiles: its record, a snapshot, and what it shares with the team."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from ..host.launcher import local_rank
from ..image import block_lists
from ..util import deadline
from ..util.errors import KilnError
from ..util.notices import tell
from . import debounce, listener, this_job
from .job_record import JobRecord
from .listener import Report
from .shared import offer
from .warm_start import WarmStart

# A job that had a cache, and still compiled for this many seconds, is told of `torchkiln why`.
WORTH_A_WORD = 10
SECONDS_AT_EXIT = 120


@dataclass
class Keeper:
    warm_start: WarmStart
    share_to: Path | None
    record: JobRecord | None
    was_warm: bool
    started: int = field(default_factory=time.time_ns)
    _is_active: bool = False
    _reports: int = 0
    _said: set[str] = field(default_factory=set)
    _earlier_work: set[str] | None = None  # files that other jobs saved, which we must not share
    _saving: threading.Lock = field(default_factory=threading.Lock)

    def _say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            tell(text)

    def start(self, *, at_once: bool) -> None:
        """Listen for compiles, and save whenever they pause and when the process exits.

        The thread that saves starts now with `at_once`, and otherwise with the first graph, since
        most child processes compile none.
        """
        listener.listen(self._hear)
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=self._in_a_fork)
        if at_once:
            self._activate()

    def _in_a_fork(self) -> None:
        self._is_active, self._saving = False, threading.Lock()
        self._reports = 0
        if self.record:
            self.record = self.record.for_a_fork()

    def _activate(self) -> None:
        if not self._is_active:
            self._is_active = True
            debounce.watch(self._look, self.keep)

    def _look(self) -> object:
        return self._reports, debounce.signs_in(str(self.warm_start.live))

    def _hear(self, report: Report) -> None:
        try:
            if not self._reports:
                path = self.warm_start.live / offer.STARTS
                with contextlib.suppress(OSError), path.open("a") as starts:
                    # A file's time comes from a clock that lags by a few milliseconds.
                    starts.write(f"{time.time_ns() - 20_000_000}\n")
                self._activate()
            self._reports += 1
            if report.kind == "details":
                this_job.fetch(report.key, whole=True)
            with contextlib.suppress(OSError):  # a full disk, or a cleaner
                if self.record:
                    self.record.hear(report)
        except Exception as error:
            self._say_once("fault", f"a graph was not recorded: {error!r}. Please report this.")

    def _try(self, failure: str, step: Callable[[], object]) -> None:
        try:
            step()
        except OSError as error:
            self._say_once(failure, f"{failure}: {error.strerror or error}")
        except KilnError as error:
            self._say_once(failure, error.cause)

    def _write_record(self, record: JobRecord) -> None:
        live, store = self.warm_start
        record.add_times()
        if not record.graphs:
            return
        with contextlib.suppress(OSError):
            record.write(str(live.parent))
            if any(each.status == "miss" for each in record.graphs):
                block_lists.record(live)
                if store:
                    record.write(str(store.parents[1]))
        is_first_rank = local_rank(os.environ) in (None, "0")
        if self.was_warm and record.lost_seconds > WORTH_A_WORD and is_first_rank:
            cost = f"this job has spent {record.lost_seconds:.0f} s on graphs that no cache had"
            self._say_once("why", f"{cost}; `torchkiln why` says what differs")

    def _share(self, top: Path) -> None:
        if self._earlier_work is None:
            self._earlier_work = self.warm_start.saved_before(self.started)
        if offer.offer(self.warm_start.live, top, self.started, self._earlier_work):
            self._say_once(
                "shared", f"shared this job's compiled code: {offer.REVEALS.format(top)}"
            )

    def keep(self) -> None:
        with self._saving:
            if self.record:
                self._write_record(self.record)
            if store := self.warm_start.store:
                self._try(f"no snapshot was saved in {store.parents[1]}", self.warm_start.save)
            if top := self.share_to:
                self._try(f"nothing was shared in {top}", lambda: self._share(top))

    def _at_exit(self) -> None:
        if self._is_active:
            self.finish()
        elif self.record:  # it may have compiled with torch's caches switched off
            self._write_record(self.record)

    def finish(self) -> None:
        def work() -> None:
            with deadline.waiting_for("its compiled code to be saved"):
                self.keep()

        if not deadline.Deadline(SECONDS_AT_EXIT, "this job").run(work):
            tell(f"after {SECONDS_AT_EXIT} s, this job gave up saving its compiled code")
