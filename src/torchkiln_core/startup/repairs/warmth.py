"""Start from snapshots and the image's seeds, and save a snapshot at the end."""

from __future__ import annotations

import atexit
import os
from pathlib import Path

from ... import layout
from ...cache import upkeep
from .. import tell
from ..session import Session
from .caches import cap_of


def restore_and_save(session: Session) -> None:
    if not (session.live and (session.store or os.path.isdir(layout.SEEDS))):
        return
    if own := [n for n in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR") if session.users(n)]:
        session.warn(f"{own[0]} is set, so snapshots and baked code do not cover that cache")
    # Compile workers leave it to the process that started them.
    if not session.act or session.knows("shares", session.live, str(os.getppid())):
        return
    from ...cache.sharing import Shared, store_of

    shared = Shared(
        Path(session.live), store_of(session.store, session.live) if session.store else None
    )
    cap = cap_of(session)
    restored = shared.restore(upkeep.parse_size(upkeep.DEFAULT_CAP) if cap is None else cap)
    if restored.error:
        session.warn(
            f"not all compiled code was restored into {session.live}: {restored.error}. This job "
            "compiles the rest, and the next tries again; check the space, quota and permissions"
        )
    for path in restored.damaged:
        session.warn(f"{path} is damaged, and was passed over; `torchkiln cache prune` mends that")
    session.remember("shares", session.live, str(owner := os.getpid()))

    def save() -> None:
        try:
            if os.getpid() == owner:
                shared.save()
        except OSError as error:
            tell(f"no snapshot was saved in {session.store}: {error.strerror}")

    if session.store:
        atexit.register(save)
