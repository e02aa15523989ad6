"""Save what a pool's workers compiled, from a parent that never imported torch.

Workers end without Python's exit handlers, often the moment that their last task is done.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..cache import pruning, shared, stores
from ..cache.autosave import Autosave
from ..cache.location import Location
from ..cache.saving import Journal
from ..image.packages import Packages
from ..util.switches import skipped


def save(env: Mapping[str, str]) -> None:
    cache, off = Location(env, Packages()), skipped()
    for live in pruning.namespaces(cache.private.path) if cache.private else ():
        autosave = Autosave(live)
        if cache.store and "snapshots" not in off:
            autosave.own_store = stores.own(cache.store, live.name)
        if env.get(shared.OFFER_TO) and "shared-cache" not in off:
            autosave.share_to = Path(env[shared.OFFER_TO])
            autosave.journal = Journal(live, env[shared.JOB])
        autosave.save_at_exit()
