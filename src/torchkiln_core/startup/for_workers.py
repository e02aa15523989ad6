"""Save what a pool's workers compiled, from a parent that never imported torch.

Workers end without Python's exit handlers, often the moment that their last task is done.
"""

from __future__ import annotations

import os
from pathlib import Path

from ..cache import pruning
from ..cache.autosave import Keeper
from ..cache.location import Location
from ..cache.warm_start import WarmStart
from ..image.packages import Packages
from ..util.switches import skipped


def save(started: int, share_to: str | None) -> None:
    cache, off = Location(os.environ, Packages()), skipped()
    folder = Path(share_to) if share_to and "shared-cache" not in off else None
    for live in pruning.namespaces(cache.private.path) if cache.private else ():
        warm_start = WarmStart.of(live, None if "snapshots" in off else cache.store)
        Keeper(warm_start, folder, None, False, started).finish()
