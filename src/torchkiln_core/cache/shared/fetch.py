"""Unpack from shared caches what this job is about to look up."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Callable

from ...util import deadline
from ...util.notices import tell
from .. import snapshots
from . import READ_FROM, index, trust

SECONDS = 60  # that a job waits for one look-up, before it goes on without the shared caches
MOST_HOLDERS = 4  # of one graph's key: it may have several entries, for other sizes
MOST_COMPANIONS = 32


def _folders(top: Path, cache: str, warn: Callable[[str], None]) -> list[Path]:
    try:
        if why := trust.objection(top):
            warn(f"the shared cache {top} is refused: {why}")
            return []
        found = list(index.offers_in(top, cache))
        variant = cache.rsplit("-", 2)[0]
        if not found and any(index.offers_in(top, f"{variant}-*")):
            warn(f"what is shared in {top} is for another image or CPU; see `torchkiln why`")
        return found
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        advice = ". Is it mounted in this container?" * is_missing
        warn(f"{READ_FROM}: {top} can't be read: {error.strerror}{advice}")
        return []


class SharedCaches:
    def __init__(
        self, tops: Sequence[Path], live: Path, cap: int, warn: Callable[[str], None]
    ) -> None:
        self._live, self._cap = live, cap
        self.index = index.Index(each for top in tops for each in _folders(top, live.name, warn))
        for folder in self.index.refused:
            warn(f"{folder} is refused: {trust.OPEN_TO_ALL}")
        self._asked: set[str] = set()
        self._done: set[Path] = set()  # unpacked whole, or of no use
        self._has_failed = False

    def unpack(
        self, paths: Sequence[Path], wanted: Callable[[str], bool] | None = None
    ) -> snapshots.Restored:
        refused = list(filter(trust.is_open_to_all, paths))
        sound = [path for path in paths if path not in refused]
        for path in refused:
            tell(f"{path} is refused: {trust.OPEN_TO_ALL}")
        result = snapshots.restore(
            sound, self._live, snapshots.room_in(self._live, self._cap), wanted
        )
        for path in result.damaged:
            tell(f"{path} is damaged, and was passed over; its owner can delete it")
        self._done.update(paths if wanted is None else [*result.damaged, *refused])
        return result

    def _give_up(self, why: object) -> None:
        if not self._has_failed:
            self._has_failed = True
            tell(f"a shared cache can't be read ({why}), so this job compiles what it lacks")

    def fetch(self, key: str, *, whole: bool) -> None:
        """Unpack the files of this key. With `whole`, unpack all that was compiled with them.

        A failure gets a message, and never ends the job.
        """
        if self._has_failed or key in self._asked:
            return
        self._asked.add(key)
        paths = self.index.holding(key)[: MOST_HOLDERS if whole else 1]
        paths += self.index.holding(index.GOES_WITH + key)[:MOST_COMPANIONS] if whole else []
        paths = [path for path in paths if path not in self._done]

        def work() -> None:
            with deadline.waiting_for(f"the shared cache {paths[0].parents[2]}"):
                for path in paths:
                    try:
                        wanted = None if whole else lambda name: index.key_of(name) == key
                        if error := self.unpack([path], wanted).error:
                            raise error
                    except FileNotFoundError:  # its owner has taken it back
                        continue
                    except OSError as error:
                        self._give_up(error)
                        return

        if paths and deadline.applies():
            work()
        elif paths and not deadline.Deadline(SECONDS, "this job").run(work):
            self._give_up(f"no answer in {SECONDS} s")
