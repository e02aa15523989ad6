"""One process's view of its caches. The repairs set it up, and the patches tell it what happens."""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Callable

from ..util import deadline
from ..util.notices import tell
from .autosave import Autosave
from .debounce import Debounce
from .job_record import CrossCheck
from .reports import Report
from .store import Store
from .unpacking import Unpacker

SECONDS = 60  # that a job waits for one look-up, before it goes on without that store
_WHILE_A_SERVER_WARMS_UP = [60 * minutes for minutes in (2, 5, 10, 20, 40)]


class JobCache:
    def __init__(self) -> None:
        self.live: Path | None = None
        self.own_folder: Path | None = None  # of a job that shares
        self.stores: list[Store] = []
        self.unpacker: Unpacker | None = None
        self.keeps_graphs = True  # until the job compiles parameters into its code
        self.cross_checks: list[CrossCheck] = []
        self._heard: list[Report] | None = None
        self._asked: set[str] = set()
        self._autosave: Autosave | None = None
        self._debounce: Debounce | None = None
        self._is_saving = False

    def holds(self, path: str) -> bool:
        """Whether this path is in the live cache, and not in a folder that the user chose."""
        return bool(self.live) and os.path.realpath(path).startswith(f"{self._real_live()}/")

    def _real_live(self) -> str:
        return os.path.realpath(str(self.live))

    def _give_up(self, store: Store, why: object) -> None:
        if store in self.stores:
            self.stores.remove(store)
            tell(
                f"compiled code was not unpacked from {store.folder} ({why}), so this job compiles "
                "what it lacks; check the space, quota and permissions"
            )

    def _fetch_from(self, store: Store, take: Callable[[Store], None]) -> None:
        def work() -> None:
            with deadline.waiting_for(f"the snapshots in {store.folder}"):
                try:
                    take(store)
                except OSError as error:
                    self._give_up(store, error)

        if deadline.applies():
            work()
        elif not deadline.Deadline(SECONDS, "this job").run(work):
            self._give_up(store, f"no answer in {SECONDS} s")

    def fetch(self, key: str) -> None:
        """Call this before a key is looked up in the live cache. A failure never ends the job."""
        if self.unpacker and key not in self._asked:
            self._asked.add(key)
            for store in [each for each in self.stores if each.holding(key)]:
                self._fetch_from(store, partial(self.unpacker.take, key=key))

    def fetch_unseen(self, folder: str, beside: str | None = None) -> None:
        """Unpack a cache that announces no look-up. A job that shares has it in its own folder."""
        if not self.unpacker or (request := f"{folder} beside {beside}") in self._asked:
            return
        self._asked.add(request)
        for store in [each for each in self.stores if each.holding(beside or folder)]:
            # What lies in that folder is taken for this job's work, so nothing private may.
            if store.is_shared or not self.own_folder:
                take = partial(self.unpacker.take, key=folder, root=self.own_folder, beside=beside)
                self._fetch_from(store, take)

    def fetch_graph(self, key: str) -> None:
        """With what cuDNN compiled for it, which may be older than all that the start unpacked."""
        self.fetch(key)
        self.fetch_unseen("driver", beside=key)

    def save_with(self, autosave: Autosave, *, is_a_worker: bool) -> None:
        """Save whenever compiling pauses, and when the process exits.

        A worker leaves that to the process that started it, unless it compiles a graph itself.
        """
        self._autosave, self._debounce = autosave, Debounce(autosave.save)
        self._is_saving = bool(autosave.own_store or autosave.share_to) and not is_a_worker
        atexit.register(self._at_exit, autosave)
        os.register_at_fork(after_in_child=lambda: self._in_a_fork(autosave))

    def _in_a_fork(self, autosave: Autosave) -> None:
        self._is_saving = False
        autosave.in_a_fork()

    def _at_exit(self, autosave: Autosave) -> None:
        if self._is_saving:
            autosave.save_at_exit()
        else:  # it may have compiled with torch's caches switched off
            autosave.write_record()

    def note_compiled(self, path: str) -> None:
        """This process has written that file or folder, or is about to."""
        if self._autosave and self._autosave.journal and self.holds(path):
            self._autosave.journal.note(os.path.relpath(os.path.realpath(path), self._real_live()))
        self.save_soon()

    def save_soon(self) -> None:
        if self._debounce and self._is_saving:
            self._debounce.changed()

    def expect_unseen_compiles(self) -> None:
        """A server compiles for minutes without a sign, and is then ended by a signal."""
        if self._debounce:
            self._debounce.delays += _WHILE_A_SERVER_WARMS_UP
        self.save_soon()

    @contextlib.contextmanager
    def listening(self) -> Iterator[list[Report]]:
        """Gathers what torch's caches report meanwhile. Dynamo compiles one graph at a time."""
        outer, self._heard = self._heard, []
        try:
            yield self._heard
        finally:
            if outer is not None:
                outer += self._heard
            self._heard = outer

    def hear(self, report: Report) -> None:
        """torch has looked up a graph."""
        if self._heard is not None:
            self._heard.append(report)
        if not (self._autosave and self._debounce and (record := self._autosave.record)):
            return
        self._is_saving = True
        self._debounce.changed()
        if report.kind == "details" and not self.keeps_graphs:
            return
        try:
            with contextlib.suppress(OSError):  # a full disk, or a cleaner
                if written := record.hear(report):
                    self.note_compiled(str(written))
        except Exception as error:
            text = f"a graph was not recorded: {error!r}. Please report this."
            self._autosave.say_once("fault", text)
