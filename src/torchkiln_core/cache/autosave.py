"""Keep what a process compiles: its record, a snapshot, and what it shares with the team."""

from __future__ import annotations

import contextlib
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from ..host.launcher import local_rank
from ..image import block_lists
from ..util import deadline
from ..util.errors import KilnError
from ..util.notices import tell
from . import saving, shared, snapshots
from .job_record import JobRecord
from .saving import Journal, Saver
from .store import Store

# A job that had a cache, and still compiled for this many seconds, is told of `torchkiln why`.
WORTH_A_WORD = 10
SECONDS_AT_EXIT = 120


@dataclass
class Autosave:
    live: Path
    own_store: Store | None = None
    share_to: Path | None = None
    journal: Journal | None = None
    record: JobRecord | None = None
    was_warm: bool = False
    _own_saver: Saver | None = None
    _team_saver: Saver | None = None
    _said: set[str] = field(default_factory=set)
    _saving: threading.Lock = field(default_factory=threading.Lock)

    def say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            tell(text)

    def in_a_fork(self) -> None:
        self._saving = threading.Lock()
        if self.record:
            self.record = self.record.for_a_fork()

    def _try(self, failure: str, step: Callable[..., object], *arguments: object) -> None:
        try:
            step(*arguments)
        except OSError as error:
            self.say_once(failure, f"{failure}: {error.strerror or error}")
        except KilnError as error:
            self.say_once(failure, error.cause)

    def write_record(self) -> None:
        if not (record := self.record):
            return
        record.add_times()
        if not record.graphs:
            return
        with contextlib.suppress(OSError):
            record.write(str(self.live.parent))
            if any(each.status == "miss" for each in record.graphs):
                name = block_lists.record(self.live)
                if self.journal:
                    self.journal.note(name)
                if self.own_store:
                    record.write(str(self.own_store.folder.parents[1]))
        is_first_rank = local_rank(os.environ) in (None, "0")
        if self.was_warm and record.lost_seconds > WORTH_A_WORD and is_first_rank:
            cost = f"this job has spent {record.lost_seconds:.0f} s on graphs that no cache had"
            self.say_once("why", f"{cost}; `torchkiln why` says what differs")

    def _save_snapshot(self, store: Store) -> None:
        self._own_saver = self._own_saver or saving.for_own_snapshots(self.live, store)
        files = list(snapshots.files_under(self.journal.folder)) if self.journal else []
        self._own_saver.save([*files, *snapshots.files_under(self.live)])

    def _share(self, top: Path, journal: Journal) -> None:
        read_from = shared.folders_in(os.environ)
        self._team_saver = self._team_saver or saving.for_team(self.live, top, read_from)
        if self._team_saver.save(journal.files()):
            self.say_once(
                "shared", f"shared this job's compiled code: {shared.REVEALS.format(top)}"
            )

    def save(self) -> None:
        with self._saving:
            self.write_record()
            if store := self.own_store:
                failure = f"no snapshot was saved in {store.folder.parents[1]}"
                self._try(failure, self._save_snapshot, store)
            if self.share_to and self.journal:
                failure = f"nothing was shared in {self.share_to}"
                self._try(failure, self._share, self.share_to, self.journal)

    def save_at_exit(self) -> None:
        def work() -> None:
            with deadline.waiting_for("its compiled code to be saved"):
                self.save()

        if not deadline.Deadline(SECONDS_AT_EXIT, "this job").run(work):
            tell(f"after {SECONDS_AT_EXIT} s, this job gave up saving its compiled code")
