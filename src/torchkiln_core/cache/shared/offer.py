"""Put a live cache's compiled code into a shared folder."""

from __future__ import annotations

import bisect
import contextlib
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ...util.errors import KilnError
from .. import snapshots
from ..locks import locked
from . import PREFIX, folders_in, index, trust

STARTS = ".job-starts"  # in a live cache: a line for each job that compiled, with its time in ns
REVEALS = (
    "whoever can read {} can see your models' structure, names and shapes, the paths and lines of "
    "your code, constants in its graphs, your extensions, and torch's settings; not the parameters"
)


def make_readable(folder: Path) -> None:
    """Make a folder that anyone can read, whatever the umask.

    Who can get that far is decided by the folder that the user named.
    """
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        with contextlib.suppress(OSError):  # some file systems have no modes
            folder.chmod(0o755)


def _starts(live: Path) -> list[int]:
    with contextlib.suppress(FileNotFoundError):
        return sorted(int(word) for word in (live / STARTS).read_text().split() if word.isdigit())
    return []


def by_job(
    written: Mapping[str, int], new: Sequence[str], starts: Sequence[int]
) -> Iterator[tuple[list[str], str | None]]:
    """Split the new files into one batch for each job, so that a reader of one model gets no other.

    `written` has the time of every file, and `starts` the time at which each job began. A reader
    finds a batch by its graphs. A batch that has none, such as one of late autotuning, comes with
    the key of the last graph that was begun before it, and is found by that.
    """
    batches: dict[int, list[str]] = {}
    for name in sorted(new, key=written.__getitem__):
        batches.setdefault(bisect.bisect(starts, written[name]), []).append(name)
    graphs = sorted(
        (at, key) for name, at in written.items() if (key := index.graph_named_by(name))
    )
    for names in batches.values():
        earlier = [key for at, key in graphs if at <= written[names[-1]]]
        goes_with = earlier[-1] if earlier else index.NO_GRAPH
        yield names, None if any(map(index.is_of_a_graph, names)) else goes_with


def prepare(top: Path) -> None:
    make_readable(top)
    if why := trust.objection(top):
        raise KilnError(f"nothing was shared in {top}: {why}", "Mend that, or name another folder.")


def _shared_already(names: Iterable[str], cache: str, tops: Iterable[Path]) -> set[str]:
    """The names of the related files that the shared caches already hold.

    Content is not compared: two users' copies of one kernel differ in the paths that they record.
    """
    folders: list[Path] = []
    for top in tops:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            folders += index.offers_in(top, cache)
    keys = {
        key for name in names for key in (index.key_of(name), index.graph_named_by(name)) if key
    }
    keys |= {index.GOES_WITH + key for key in (*keys, index.NO_GRAPH)}
    return {name for name, _ in snapshots.contents(index.Index(folders).holding_any(keys))}


def _add_snapshots(
    live: Path, top: Path, written: Mapping[str, int], new: Sequence[str], starts: Sequence[int]
) -> list[Path]:
    """Pack those of the new files that no shared cache has yet. See `by_job` for the arguments."""
    tops = {top, *map(Path, folders_in(os.environ))}
    offered = _shared_already(written, live.name, tops) if new else set()
    if not (new := [name for name in new if name not in offered]):
        return []
    mine = top / f"{PREFIX}{os.geteuid()}" / live.name
    for folder in (mine.parent, mine):
        make_readable(folder)
    made = [
        snapshots.pack(live, names, mine, 0o644, f"{index.GOES_WITH}{key}" if key else "")
        for names, key in by_job(written, new, starts)
    ]
    index.rewrite(mine)
    return [path for path in made if path]


def offer(live: Path, top: Path, since: int = 0, left_out: Collection[str] = ()) -> list[Path]:
    """Offer the files that were written at the time `since`, in nanoseconds, or later.

    What came from a shared cache that this user reads is not passed on. Returns the new snapshots.
    Raises OSError and KilnError.
    """
    prepare(top)
    with locked(f"{live}/{STARTS}.lock", patience=10):  # it only spares work
        written = {}
        for name, _ in snapshots.compiled_files(live):
            with contextlib.suppress(FileNotFoundError):
                written[name] = (live / name).stat().st_mtime_ns
        new = [name for name, at in written.items() if at >= since and name not in left_out]
        return _add_snapshots(live, top, written, new, _starts(live))


def offer_saved(store: Path, top: Path, scratch: Path) -> list[Path]:
    """Offer a store's snapshots, which jobs on other nodes may have saved.

    They are unpacked in `scratch`. Each counts as one job, and its number serves as its time.
    """
    prepare(top)
    (live := scratch / store.name).mkdir()
    oldest_first = snapshots.listed(store)[::-1]
    written: dict[str, int] = {}
    for number, path in enumerate(oldest_first):
        snapshots.restore([path], live, snapshots.room_in(live, sys.maxsize))
        for name, _ in snapshots.contents([path]):
            if (live / name).exists():  # unless it is damaged, or there was no room for it
                written.setdefault(name, number)
    return _add_snapshots(live, top, written, list(written), range(len(oldest_first)))
