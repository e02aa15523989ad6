"""`torchkiln cache info|verify|prune|save|restore|share`."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..host import folders
from ..host.folders import MB
from ..image.packages import Packages
from ..util.errors import CHECK_FAILED, KilnError, say
from . import confidential, pruning, roots, saving, shared, snapshots, stores
from .location import Location
from .snapshots import File
from .store import Store
from .unpacking import Unpacker

Variables = Mapping[str, str]  # those that a job would have


def _find(env: Variables, folder: str | None = None) -> tuple[Location, str]:
    named = (
        {"TORCHKILN_CACHE": os.path.abspath(folder), "TORCHKILN_SNAPSHOTS": "on"} if folder else {}
    )
    cache = Location({**env, **named}, Packages())
    if cache.private is None and cache.passed_over:  # every place is full
        return cache, cache.passed_over[0]
    if cache.private is None:
        raise KilnError("there is no folder for a cache", "Set TORCHKILN_CACHE to a writable one.")
    return cache, cache.private.path


def _all(cache: Location) -> list[str]:
    return [*cache.passed_over, *([cache.private.path] if cache.private else [])]


def _sizes(private: str) -> dict[str, int]:
    return {n.name: sum(e.size for e in pruning.entries(n)) for n in pruning.namespaces(private)}


def _stores(cache: Location) -> list[Store]:
    return list(map(Store, pruning.namespaces(f"{cache.store}/snapshots"))) if cache.store else []


def _packed(cache: Location) -> list[Path]:
    return [path for store in _stores(cache) for path in store.snapshots()]


def _cap(cache: Location, size: str | None = None) -> int:
    try:
        return cache.cap(size)
    except ValueError as error:
        raise KilnError(str(error), "Correct --size, or TORCHKILN_CACHE_SIZE.") from None


def info(env: Variables, as_json: bool) -> int:
    cache, private = _find(env)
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


def verify(env: Variables, _unused: None = None) -> int:
    cache, _ = _find(env)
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


def prune(env: Variables, size: str | None) -> int:
    cache, _ = _find(env)
    cap = _cap(cache, size)
    if cache.store:
        before = len(_packed(cache))
        merged = [store.compact(cap) for store in _stores(cache)]
        full = "" if all(merged) else "; there was no room to merge them"
        print(f"{before} snapshot(s) are now {len(_packed(cache))}{full}")
    for private in _all(cache):
        freed, left, busy = pruning.prune(private, cap, mend=True)
        in_use = f"; {busy} folder(s) that a running job uses were left" if busy else ""
        print(f"freed {freed / MB:.1f} MB, {left / MB:.1f} MB are left in {private}{in_use}")
    return 0


def _with_store(env: Variables, folder: str | None) -> tuple[Location, str, str]:
    cache, private = _find(env, folder)
    if cache.uses_snapshots and not cache.store:
        root = cache.env["TORCHKILN_CACHE"]
        raise KilnError(
            f"{root} {roots.why_not_private(root)}", "Mend that, or name another folder."
        )
    if not cache.store:
        fix = "Name one, or set TORCHKILN_CACHE to a folder on a network file system."
        raise KilnError("there is no folder for snapshots", fix)
    return cache, private, cache.store


def _has_frozen_graphs(where: Path, files: Iterable[File]) -> bool:
    """Freezing writes small parameters into kernels, and nothing there tells them from constants.

    The patch `parameters-stay-out` keeps such graphs out of a cache. Without it, they get in.
    """
    for file in (each for each in files if each.name.endswith(".py")):
        with contextlib.suppress(*snapshots.UNREADABLE), file.open() as content:
            if any(b"_frozen_param" in piece for piece in confidential.pieces_of(content)):
                say(f"{where} is left out: it has frozen graphs, whose code can hold parameters")
                return True
    return False


def _fit_to_leave(private: str) -> list[Path]:
    lives = pruning.namespaces(private)
    return [live for live in lives if not _has_frozen_graphs(live, snapshots.files_under(live))]


def save(env: Variables, folder: str | None) -> int:
    _, private, saved_in = _with_store(env, folder)
    lines = []
    for live in _fit_to_leave(private):
        saver = saving.for_own_snapshots(live, stores.own(saved_in, live.name))
        if path := saver.save(snapshots.files_under(live)):
            lines.append(f"saved {path}, {path.stat().st_size / MB:.1f} MB")
    print("\n".join(lines) or f"nothing new in {private}")
    return 0


def _share_store(store: Store, top: Path, private: str, read_from: list[str]) -> Path | None:
    """Offer a user's own snapshots, which jobs on other nodes may have saved."""
    paths = store.snapshots()
    if _has_frozen_graphs(store.folder, store.files(paths)):
        return None
    saver = saving.for_team(Path(private, store.folder.name), top, read_from)
    held = {file.identity for each in saver.stores for file in each.files(each.snapshots())}
    return saver.store.add(file for file in store.files(paths) if file.identity not in held)


def share(env: Variables, folder: str) -> int:
    (cache, private), top = _find(env), Path(os.path.abspath(folder))
    if os.path.lexists(top) and not top.is_dir():
        raise KilnError(f"{folder} is not a folder", "Name one that your team can read.")
    lives, read_from = pruning.namespaces(private), shared.folders_in(env)
    if not _stores(cache) and not any(any(snapshots.files_under(live)) for live in lives):
        fix = "Run the job first, with the same cache: see `torchkiln cache info`."
        raise KilnError(f"there is no compiled code in {private}", fix)
    try:
        made = [_share_store(store, top, private, read_from) for store in _stores(cache)]
        for live in _fit_to_leave(private):
            made.append(saving.for_team(live, top, read_from).save(snapshots.files_under(live)))
    except OSError as error:
        fix = "Check that it is mounted, and that you or your group can write to it."
        raise KilnError(f"sharing in {top} failed: {error.strerror}", fix) from None
    if sizes := [path.stat().st_size for path in made if path]:
        print(f"shared {len(sizes)} snapshot(s), {sum(sizes) / MB:.1f} MB")
    else:
        print(f"{top} has it all already")
    print(shared.REVEALS.format(top))
    print(f"to use it: export {shared.READ_FROM}={top}")
    return 0


def _stores_of_team(top: Path, cache: str) -> list[Store]:
    if not any(shared.offers_in(top)):
        mine = f"torchkiln-{os.geteuid()}"
        owners = sorted(each.name for each in top.glob("torchkiln-[0-9]*"))
        if owners and not any(name.partition(".")[0] == mine for name in owners):
            fix = "Its owner can offer it with `torchkiln cache share DIR`."
            raise KilnError(f"{top / owners[0]} is another user's, and is private to them", fix)
        return []
    if why := shared.why_refused(top):
        fix = "Mend that, and restore again."
        raise KilnError(f"the shared cache {top} is refused: {why}", fix)
    return stores.of_team(top, cache, say)


def restore(env: Variables, folder: str | None) -> int:
    cache, private = _find(env, folder)
    if folder and not os.path.isdir(folder):
        raise KilnError(f"{folder} is not a folder", "Name the one that `cache save` wrote to.")
    live = Path(str(cache.live))
    teams = _stores_of_team(Path(os.path.abspath(folder)), live.name) if folder else []
    mine = [stores.baked(live.name)]
    # A team's folder is open to its group, and so is no place for a user's own snapshots.
    if cache.store or not teams:
        mine.append(stores.own(_with_store(env, folder)[2], live.name))
    for each in (Path(private), live):
        each.mkdir(0o700, parents=True, exist_ok=True)
    unpacker = Unpacker(live, _cap(cache), print)
    for store in (*mine, *teams):
        try:
            unpacker.take(store, None)
        except OSError as error:
            raise KilnError(
                f"only {unpacker.unpacked} file(s) were restored from {store.folder} into {live}: "
                f"{error}",
                "Check the space, quota and permissions of both folders, and restore again.",
            ) from None
    print(f"restored {unpacker.unpacked} file(s) into {live}")
    if why := stores.why_none_fits(mine):
        print(why)
    if unpacker.left_out:
        print(f"{unpacker.left_out} more did not fit the cache's cap, or half of the free space")
    return 0
