"""Save a live cache's new files as a snapshot, and offer a job's own work to its team."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path

from . import shared, snapshots, stores
from .locks import locked
from .pruning import JOBS
from .snapshots import File
from .store import Store

PATIENCE = 10  # seconds


class Journal:
    """What one job has compiled, whichever of its processes did it, and whatever ran beside it.

    The job's folder has a list of those files' names. The CUDA driver and torch's jiterator can't
    be seen to write, so they get their caches in that folder too.
    """

    def __init__(self, live: Path, job: str) -> None:
        self.folder = live / JOBS / job
        self._live, self._list = live, self.folder / "compiled.txt"
        self._noted: set[str] = set()

    def note(self, name: str) -> None:
        """`name` is a file or a folder in the live cache, which need not be finished yet."""
        if name.startswith("vllm/"):  # vLLM has a folder for each model, and writes there unseen
            name = "/".join(name.split("/")[:3])
        if name not in self._noted and snapshots.belongs(f"{name}/file"):
            self._noted.add(name)
            with contextlib.suppress(OSError):
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                with self._list.open("a") as file:
                    file.write(f"{name}\n")

    def files(self) -> list[File]:
        files = list(snapshots.files_under(self.folder))
        with contextlib.suppress(FileNotFoundError):
            for name in dict.fromkeys(self._list.read_text().split("\n")[:-1]):
                files += snapshots.files_under(self._live, name)
        return files


class Saver:
    """Adds to one store what neither it nor some others hold. `save` raises OSError."""

    def __init__(self, live: Path, store: Store, others: Iterable[Store]) -> None:
        self.store, self.stores = store, [store, *others]
        self._live = live
        self._dealt_with: set[tuple[str, int]] = set()

    def save(self, files: Iterable[File]) -> Path | None:
        new = [file for file in files if file.identity not in self._dealt_with]
        if not new:
            return None
        # The lock only spares a node's ranks from saving the same. A suspended one may hold it.
        with locked(f"{self._live}/.saving.lock", PATIENCE):
            self.store.read_index()
            lacking = new
            for store in self.stores:
                lacking = store.lacking(lacking) if lacking else []
            made = self.store.add(lacking) if lacking else None
        # A file that was not packed may have been unfinished, so it is looked at again.
        self._dealt_with |= {file.identity for file in new} - {file.identity for file in lacking}
        return made


def for_own_snapshots(live: Path, store: Store) -> Saver:
    return Saver(live, store, [stores.baked(live.name)])


def for_team(live: Path, top: Path, read_from: Iterable[str]) -> Saver:
    """What came from a team's folder that this user reads is not passed on. Raises KilnError."""
    shared.prepare(top)
    mine = Store(shared.own_folder(top, live.name), is_shared=True)
    tops = dict.fromkeys([top, *map(Path, read_from)])
    others = [each for top in tops for each in stores.of_team(top, live.name, lambda _: None)]
    return Saver(live, mine, others)
