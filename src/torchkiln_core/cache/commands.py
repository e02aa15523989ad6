"""`torchkiln cache info|verify|prune|save|restore`."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..errors import CHECK_FAILED, KilnError
from ..folders import MB
from ..startup.session import Session
from . import snapshots, upkeep
from .sharing import Shared, store_of


def _find(folder: str | None = None) -> tuple[Session, str]:
    named = (
        {"TORCHKILN_CACHE": os.path.abspath(folder), "TORCHKILN_SNAPSHOTS": "on"} if folder else {}
    )
    session = Session({**os.environ, **named}, act=False)
    if session.private is None:
        raise KilnError("there is no folder for a cache", "Set TORCHKILN_CACHE to a writable one.")
    return session, session.private.path


def _stores(session: Session) -> list[Path]:
    return upkeep.namespaces(f"{session.store}/snapshots") if session.store else []


def _packed(session: Session) -> list[Path]:
    return [path for store in _stores(session) for path in snapshots.listed(store)]


def _cap(text: str | None) -> int:
    try:
        return upkeep.parse_size(text or os.getenv("TORCHKILN_CACHE_SIZE") or upkeep.DEFAULT_CAP)
    except ValueError as error:
        raise KilnError(str(error), "Correct --size, or TORCHKILN_CACHE_SIZE.") from None


def info(as_json: bool) -> int:
    session, private = _find()
    assert session.private
    cap = _cap(None)
    sizes = {n.name: sum(e.size for e in upkeep.entries(n)) for n in upkeep.namespaces(private)}
    packed = [path.stat().st_size for path in _packed(session)]
    if as_json:
        place = {"folder": private, "live": session.live, "file_system": session.private.kind}
        stored = session.store and {
            "folder": session.store,
            "count": len(packed),
            "bytes": sum(packed),
        }
        more = {"free": session.private.free, "cap": cap, "sizes": sizes, "snapshots": stored}
        print(json.dumps({**place, **more}))
        return 0
    print(f"{private} ({session.private.kind}, {session.private.free // MB} MB free)")
    for name, size in sizes.items():
        mark = "  (this image and CPU)" if f"{private}/{name}" == session.live else ""
        print(f"  {name}  {size / MB:.1f} MB{mark}")
    print(f"{sum(sizes.values()) / MB:.1f} MB of compiled code; the cap is {cap / MB:.0f} MB")
    if session.store:
        print(f"{len(packed)} snapshot(s), {sum(packed) / MB:.1f} MB, in {session.store}")
    return 0


def verify() -> int:
    session, private = _find()
    paths = [path for each in upkeep.namespaces(private) for path in upkeep.damaged(each)]
    paths += [path for path in _packed(session) if not snapshots.is_whole(path)]
    for path in paths:
        print(f"damaged: {path}")
    print(
        f"{len(paths)} damaged file(s)"
        + ("; `torchkiln cache prune` removes them" if paths else "")
    )
    return CHECK_FAILED if paths else 0


def prune(size: str | None) -> int:
    (session, private), cap = _find(), _cap(size)
    if session.store:
        before = len(_packed(session))
        for store in _stores(session):
            snapshots.compact(store, cap)
        print(f"{before} snapshot(s) are now {len(_packed(session))}")
    result = upkeep.prune(private, cap, mend=True)
    busy = f"; {result.busy} folder(s) that a running job uses were left" if result.busy else ""
    print(f"freed {result.freed / MB:.1f} MB, {result.left / MB:.1f} MB are left{busy}")
    return 0


def _with_store(folder: str | None) -> tuple[Session, str, str]:
    session, private = _find(folder)
    if not session.store:
        fix = "Name one, or set TORCHKILN_CACHE to a folder on a network file system."
        raise KilnError("there is no folder for snapshots", fix)
    return session, private, session.store


def save(folder: str | None) -> int:
    _, private, store = _with_store(folder)
    saved = [Shared(live, store_of(store, str(live))).save() for live in upkeep.namespaces(private)]
    lines = [f"saved {path}, {path.stat().st_size / MB:.1f} MB" for path in saved if path]
    print("\n".join(lines) or f"nothing new in {private}")
    return 0


def restore(folder: str | None) -> int:
    session, private, store = _with_store(folder)
    if folder and not os.path.isdir(folder):
        raise KilnError(f"{folder} is not a folder", "Name the one that `cache save` wrote to.")
    live, cap = Path(str(session.live)), _cap(None)
    for each in (Path(private), live):
        each.mkdir(0o700, parents=True, exist_ok=True)
    (live / upkeep.LEDGER).unlink(missing_ok=True)
    result = Shared(live, store_of(store, str(live))).restore(cap)
    for path in result.damaged:
        print(f"passed over, as damaged: {path}")
    if result.error:
        raise KilnError(
            f"only {result.files} file(s) were restored from {store} into {live}: {result.error}",
            "Check the space, quota and permissions of both folders, and restore again.",
        )
    print(f"restored {result.files} file(s) into {live}")
    if result.left_out:
        print(f"{result.left_out} more did not fit the cache's cap, or half of the free space")
    return 0
