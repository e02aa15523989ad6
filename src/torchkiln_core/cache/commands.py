"""`torchkiln cache info|verify|prune|save|restore|share`."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

from ..host import folders
from ..host.folders import MB
from ..image.packages import Packages
from ..util.errors import CHECK_FAILED, KilnError, say
from . import pruning, snapshots
from .location import Location
from .shared import READ_FROM, fetch, index, offer, trust
from .warm_start import WarmStart


def _find(folder: str | None = None) -> tuple[Location, str]:
    named = (
        {"TORCHKILN_CACHE": os.path.abspath(folder), "TORCHKILN_SNAPSHOTS": "on"} if folder else {}
    )
    cache = Location({**os.environ, **named}, Packages())
    if cache.private is None and cache.passed_over:  # every place is full
        return cache, cache.passed_over[0]
    if cache.private is None:
        raise KilnError("there is no folder for a cache", "Set TORCHKILN_CACHE to a writable one.")
    return cache, cache.private.path


def _all(cache: Location) -> list[str]:
    return [*cache.passed_over, *([cache.private.path] if cache.private else [])]


def _sizes(private: str) -> dict[str, int]:
    return {n.name: sum(e.size for e in pruning.entries(n)) for n in pruning.namespaces(private)}


def _stores(cache: Location) -> list[Path]:
    return pruning.namespaces(f"{cache.store}/snapshots") if cache.store else []


def _packed(cache: Location) -> list[Path]:
    return [path for store in _stores(cache) for path in snapshots.listed(store)]


def _cap(cache: Location, size: str | None = None) -> int:
    try:
        return cache.cap(size)
    except ValueError as error:
        raise KilnError(str(error), "Correct --size, or TORCHKILN_CACHE_SIZE.") from None


def info(as_json: bool) -> int:
    cache, private = _find()
    chosen, cap, sizes = cache.private or folders.examine(private), _cap(cache), _sizes(private)
    others = {path: sum(_sizes(path).values()) for path in _all(cache) if path != private}
    packed = [path.stat().st_size for path in _packed(cache)]
    if as_json:
        place = {"folder": private, "live": cache.live, "file_system": chosen.kind}
        stored = cache.store and {
            "folder": cache.store,
            "count": len(packed),
            "bytes": sum(packed),
        }
        more = {"free": chosen.free, "cap": cap, "sizes": sizes, "snapshots": stored}
        print(json.dumps({**place, **more, "passed_over": others}))
        return 0
    print(f"{private} ({chosen.kind}, {chosen.free // MB} MB free)")
    for name, size in sizes.items():
        mark = "  (this image and CPU)" if f"{private}/{name}" == cache.live else ""
        print(f"  {name}  {size / MB:.1f} MB{mark}")
    print(f"{sum(sizes.values()) / MB:.1f} MB of compiled code; the cap is {cap / MB:.0f} MB")
    for path, size in others.items():
        print(f"{size / MB:.1f} MB more are in {path}, which jobs can't use now: it may be full")
    if cache.store:
        print(f"{len(packed)} snapshot(s), {sum(packed) / MB:.1f} MB, in {cache.store}")
    return 0


def verify(_unused: None = None) -> int:
    cache, _ = _find()
    lives = [live for private in _all(cache) for live in pruning.namespaces(private)]
    paths = [path for live in lives for path in pruning.damaged(live)]
    paths += [path for path in _packed(cache) if not snapshots.is_whole(path)]
    for path in paths:
        print(f"damaged: {path}")
    print(
        f"{len(paths)} damaged file(s)"
        + ("; `torchkiln cache prune` removes them" if paths else "")
    )
    return CHECK_FAILED if paths else 0


def prune(size: str | None) -> int:
    cache, _ = _find()
    cap = _cap(cache, size)
    if cache.store:
        before = len(_packed(cache))
        merged = [snapshots.compact(store, cap) for store in _stores(cache)]
        full = "" if all(merged) else "; there was no room to merge them"
        print(f"{before} snapshot(s) are now {len(_packed(cache))}{full}")
    for private in _all(cache):
        freed, left, busy = pruning.prune(private, cap, mend=True)
        in_use = f"; {busy} folder(s) that a running job uses were left" if busy else ""
        print(f"freed {freed / MB:.1f} MB, {left / MB:.1f} MB are left in {private}{in_use}")
    return 0


def _with_store(folder: str | None) -> tuple[Location, str, str]:
    cache, private = _find(folder)
    if not cache.store:
        fix = "Name one, or set TORCHKILN_CACHE to a folder on a network file system."
        raise KilnError("there is no folder for snapshots", fix)
    return cache, private, cache.store


def save(folder: str | None) -> int:
    _, private, store = _with_store(folder)
    saved = [WarmStart.of(live, store).save() for live in pruning.namespaces(private)]
    lines = [f"saved {path}, {path.stat().st_size / MB:.1f} MB" for path in saved if path]
    print("\n".join(lines) or f"nothing new in {private}")
    return 0


def share(folder: str) -> int:
    (cache, private), top = _find(), Path(os.path.abspath(folder))
    if os.path.lexists(top) and not top.is_dir():
        raise KilnError(f"{folder} is not a folder", "Name one that your team can read.")
    lives, stores = pruning.namespaces(private), _stores(cache)
    if not stores and not any(any(snapshots.compiled_files(live)) for live in lives):
        fix = "Run the job first, with the same cache: see `torchkiln cache info`."
        raise KilnError(f"there is no compiled code in {private}", fix)
    try:
        os.makedirs(private, 0o700, exist_ok=True)
        made: list[Path] = []
        for store in stores:
            with tempfile.TemporaryDirectory(dir=private) as scratch:
                made += offer.offer_saved(store, top, Path(scratch))
        made += [path for live in lives for path in offer.offer(live, top)]
    except OSError as error:
        fix = "Check that it is mounted, and that you or your group can write to it."
        raise KilnError(f"sharing in {top} failed: {error.strerror}", fix) from None
    size = sum(path.stat().st_size for path in made) / MB
    print(f"shared {len(made)} snapshot(s), {size:.1f} MB" if made else f"{top} has it all already")
    print(offer.REVEALS.format(top))
    print(f"to use it: export {READ_FROM}={top}")
    return 0


def _restore_shared(top: Path, live: Path, cap: int) -> snapshots.Restored:
    if not any(index.offers_in(top)):
        mine = f"torchkiln-{os.geteuid()}"
        owners = sorted(each.name for each in top.glob("torchkiln-[0-9]*"))
        if owners and not any(name.partition(".")[0] == mine for name in owners):
            fix = "Its owner can offer it with `torchkiln cache share DIR`."
            raise KilnError(f"{top / owners[0]} is another user's, and is private to them", fix)
        return snapshots.Restored(0, [])
    if why := trust.objection(top):
        raise KilnError(
            f"the shared cache {top} is refused: {why}", "Mend that, and restore again."
        )
    caches = fetch.SharedCaches([top], live, cap, say)
    return caches.unpack(caches.index.snapshots)


def restore(folder: str | None) -> int:
    cache, private, store = _with_store(folder)
    if folder and not os.path.isdir(folder):
        raise KilnError(f"{folder} is not a folder", "Name the one that `cache save` wrote to.")
    live, cap = Path(str(cache.live)), _cap(cache)
    for each in (Path(private), live):
        each.mkdir(0o700, parents=True, exist_ok=True)
    (live / pruning.LEDGER).unlink(missing_ok=True)
    warm_start = WarmStart.of(live, store)
    result = warm_start.restore(cap)
    if folder:
        more = _restore_shared(Path(os.path.abspath(folder)), live, cap)
        result = snapshots.Restored(
            result.files + more.files,
            result.damaged,
            result.left_out + more.left_out,
            result.error or more.error,
        )
    for path in result.damaged:
        print(f"passed over, as damaged: {path}")
    if result.error:
        raise KilnError(
            f"only {result.files} file(s) were restored from {store} into {live}: {result.error}",
            "Check the space, quota and permissions of both folders, and restore again.",
        )
    print(f"restored {result.files} file(s) into {live}")
    if why := warm_start.why_none_fits():
        print(why)
    if result.left_out:
        print(f"{result.left_out} more did not fit the cache's cap, or half of the free space")
    return 0
