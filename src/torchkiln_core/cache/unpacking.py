"""Unpack files from stores into a live cache."""

from __future__ import annotations

import os
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Callable

from . import entries, shared, snapshots
from .snapshots import File
from .store import Store

MOST_OPEN = 32  # snapshots; a job asks the same few for hundreds of keys


class Unpacker:
    """It never replaces a file. Its methods raise OSError if a file system fails."""

    def __init__(self, live: Path, cap: int, warn: Callable[[str], None]) -> None:
        self.live = live
        self.unpacked = 0
        self.left_out = 0  # files for which there was no room
        self._cap, self._warn = cap, warn
        self._open: dict[Path, dict[str, list[File]]] = {}
        self._opened_by = os.getpid()

    def _files_by_key(self, store: Store, path: Path) -> dict[str, list[File]]:
        # A forked child would share each file's position with its parent.
        if len(self._open) >= MOST_OPEN or self._opened_by != os.getpid():
            self._open, self._opened_by = {}, os.getpid()
        if path in self._open:
            return self._open[path]
        by_key = defaultdict(list)
        if store.is_shared and shared.is_open_to_all(path):
            self._warn(f"{path} is refused: {shared.OPEN_TO_ALL}")
        else:
            # Triton takes a kernel for finished once its list of files, `__grp__…`, is there.
            files = snapshots.files_in(zipfile.ZipFile(path))
            for file in sorted(files, key=lambda file: "/__grp__" in file.name):
                by_key[snapshots.key_of(file.name)].append(file)
        self._open[path] = by_key
        return by_key

    def name_damage(self, store: Store, path: Path) -> None:
        store.damaged.add(path)
        cure = (
            "its owner can delete it" if store.is_shared else "`torchkiln cache prune` mends that"
        )
        self._warn(f"{path} is damaged, and was passed over; {cure}")

    def _unpack(self, files: list[File], root: Path) -> None:
        room = snapshots.room_in(self.live, self._cap) if files else 0
        together = defaultdict(list)
        for file in files:
            together[entries.entry_of(file.name) or file.name].append(file)
        for name, its_files in together.items():
            if os.path.lexists(target := f"{root}/{name}"):
                continue
            if (cost := sum(snapshots.on_disk(file.size) for file in its_files)) > room:
                self.left_out += len(its_files)
                continue
            if its_files[0].name == name:
                snapshots.unpack(its_files[0], target)
            elif entries.is_whole(name, [file.name for file in its_files]):
                snapshots.unpack_together(its_files, name, str(root))
            else:
                continue
            self.unpacked += len(its_files)
            room -= cost
            self._cap -= cost

    def _take(self, store: Store, path: Path, key: str | None, root: Path) -> None:
        if path not in store.damaged:
            with snapshots.passing_over_damage(lambda: self.name_damage(store, path)):
                by_key = self._files_by_key(store, path)
                everything = (file for files in by_key.values() for file in files)
                self._unpack(list(everything) if key is None else by_key.get(key, []), root)

    def take(
        self, store: Store, key: str | None, root: Path | None = None, beside: str | None = None
    ) -> None:
        """Unpack the files of one key, or with None all files, into the live cache or `root`.

        With `beside`, take only what was saved by the processes that saved that other key.
        """
        for _ in range(5):
            try:
                if key is None:
                    paths = store.snapshots()
                else:
                    paths = store.holding_beside(key, beside) if beside else store.holding(key)
                for path in paths:
                    self._take(store, path, key, root or self.live)
            except FileNotFoundError:  # a prune has merged it, or its owner has taken it back
                os.makedirs(self.live, 0o700, exist_ok=True)  # or a cleaner has come
                store.read_index()
            else:
                return
