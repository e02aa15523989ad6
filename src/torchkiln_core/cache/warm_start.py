"""A live cache with its saved and baked snapshots: what to restore, and when to save."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from ..image import layout
from . import snapshots
from .locks import locked
from .pruning import LEDGER

PATIENCE = 10  # seconds


class WarmStart(NamedTuple):
    live: Path
    store: Path | None

    @classmethod
    def of(cls, live: str | Path, store: str | None) -> WarmStart:
        """`store` is this uid's folder of snapshots, which has one folder for each live cache."""
        return cls(Path(live), Path(store, "snapshots", Path(live).name) if store else None)

    def _all(self) -> list[Path]:
        baked = snapshots.listed(Path(layout.BAKED_SNAPSHOTS, self.live.name))
        return [*baked, *(snapshots.listed(self.store) if self.store else [])]

    def _ledger(self) -> set[str]:
        try:
            return set((self.live / LEDGER).read_text().split())
        except FileNotFoundError:
            return set()

    def _pending(self) -> list[Path]:
        done = {line.lstrip("!") for line in self._ledger()}
        return [path for path in self._all() if path.name not in done]

    def _restore_pending(self, cap: int) -> snapshots.Restored:
        pending = self._pending()
        result = snapshots.restore(pending, self.live, snapshots.room_in(self.live, cap))
        # After a partial restore they all stay pending, so that the next job tries again.
        settled = result.damaged if result.left_out or result.error else pending
        with (self.live / LEDGER).open("a") as ledger:
            ledger.writelines(f"{'!' * (p in result.damaged)}{p.name}\n" for p in settled)
        return result

    def _lock(self) -> AbstractContextManager[bool]:
        """A lock that only spares work. If its holder is suspended, we go on without it."""
        return locked(f"{self.live}/{LEDGER}.lock", PATIENCE)

    def why_none_fits(self) -> str | None:
        """A message if there are snapshots of this variant, but none for this image and CPU."""
        image = self.live.name.rpartition("-")[0]  # the rest stands for the CPU and the compilers
        variant = image.rpartition("-")[0]
        parents = [Path(layout.BAKED_SNAPSHOTS), *([self.store.parent] if self.store else [])]
        others = [each for parent in parents for each in parent.glob(f"{variant}-*-*")]
        if self._all() or not (others := [each for each in others if snapshots.listed(each)]):
            return None
        same_image = [each for each in others if each.name.startswith(f"{image}-")]
        other = "a CPU with other features, or another CC or CXX" if same_image else "another image"
        return f"the snapshots in {(same_image or others)[0]} are for {other}, so none is used"

    def restore(self, cap: int) -> snapshots.Restored:
        """Unpack the snapshots that are new to this cache. One process does, and the rest wait."""
        for _ in range(5):
            try:
                if not self._pending():
                    return snapshots.Restored(0, [])
                with self._lock():
                    return self._restore_pending(cap)
            except OSError as error:
                failure = error
                if not isinstance(error, FileNotFoundError):  # a prune replaced them as we read
                    break
        return snapshots.Restored(0, [], error=failure)

    def saved_before(self, moment: int) -> set[str]:
        """The names of the files that earlier jobs compiled. A snapshot's name has its time."""
        earlier = (
            p for p in self._all() if not p.name[:20].isdecimal() or int(p.name[:20]) < moment
        )
        return {name for name, _ in snapshots.contents(earlier)}

    def save(self) -> Path | None:
        assert self.store
        with self._lock():
            ledger = self._ledger()
            sound = [path for path in self._all() if f"!{path.name}" not in ledger]
            return snapshots.save(self.live, self.store, sound)
