"""`torchkiln cache info|verify|prune`."""

from __future__ import annotations

import json
import os

from ..errors import CHECK_FAILED, KilnError
from ..folders import MB
from ..startup.session import Session
from . import upkeep


def _find() -> tuple[Session, str]:
    session = Session(os.environ, act=False)
    if session.private is None:
        raise KilnError("there is no folder for a cache", "Set TORCHKILN_CACHE to a writable one.")
    return session, session.private.path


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
    if as_json:
        place = {"folder": private, "live": session.live, "file_system": session.private.kind}
        print(json.dumps(place | {"free": session.private.free, "cap": cap, "sizes": sizes}))
        return 0
    print(f"{private} ({session.private.kind}, {session.private.free // MB} MB free)")
    for name, size in sizes.items():
        mark = "  (this image and CPU)" if f"{private}/{name}" == session.live else ""
        print(f"  {name}  {size / MB:.1f} MB{mark}")
    print(f"{sum(sizes.values()) / MB:.1f} MB of compiled code; the cap is {cap / MB:.0f} MB")
    return 0


def verify() -> int:
    paths = [path for each in upkeep.namespaces(_find()[1]) for path in upkeep.damaged(each)]
    for path in paths:
        print(f"damaged: {path}")
    print(
        f"{len(paths)} damaged file(s)"
        + ("; `torchkiln cache prune` removes them" if paths else "")
    )
    return CHECK_FAILED if paths else 0


def prune(size: str | None) -> int:
    result = upkeep.prune(_find()[1], _cap(size), mend=True)
    busy = f"; {result.busy} folder(s) that a running job uses were left" if result.busy else ""
    print(f"freed {result.freed / MB:.1f} MB, {result.left / MB:.1f} MB are left{busy}")
    return 0
