"""Start from saved, baked and shared snapshots, and keep what the job compiles."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ...cache import shared, this_job
from ...cache.pruning import DEFAULT_CAP
from ...image import block_lists, layout
from ...util.deadline import waiting_for
from ..job import Job
from .caches import cap_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...cache.warm_start import WarmStart


def _cap(job: Job) -> int:
    return job.cache.cap(DEFAULT_CAP) if (cap := cap_of(job)) is None else cap


def _warn_of_own_folders(job: Job, what: str) -> None:
    if own := [n for n in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR") if job.settings.users(n)]:
        job.warn(f"{own[0]} is set, so {what} do not cover that cache")


def _is_a_worker(job: Job, live: str) -> bool:
    """Compile workers and data loaders leave the snapshots to the process that started them."""
    return job.inherited.knows("shares", live, str(os.getppid()))


def _warm_start(job: Job, live: str) -> WarmStart:
    from ...cache.warm_start import WarmStart  # zipfile is slow to import

    return WarmStart.of(live, None if "snapshots" in job.skipped else job.cache.store)


def restore(job: Job) -> None:
    live, store = job.cache.live, job.cache.store
    if not (live and (store or os.path.isdir(layout.BAKED_SNAPSHOTS))):
        return
    _warn_of_own_folders(job, "snapshots and baked code")
    if not job.act or _is_a_worker(job, live):
        return
    warm_start = _warm_start(job, live)
    with waiting_for(f"the snapshots in {store or layout.BAKED_SNAPSHOTS} to be unpacked"):
        restored = warm_start.restore(_cap(job))
    if restored.error:
        job.warn(
            f"not all compiled code was restored into {live}: {restored.error}. This job "
            "compiles the rest, and the next tries again; check the space, quota and permissions"
        )
    if why := warm_start.why_none_fits():
        job.warn(why)
    for path in restored.damaged:
        job.warn(f"{path} is damaged, and was passed over; `torchkiln cache prune` mends that")


def _shared_folders(job: Job) -> list[Path]:
    return list(map(Path, shared.folders_in(job.env)))


def open_shared(job: Job) -> None:
    if not (job.act and (tops := _shared_folders(job)) and (live := job.cache.live)):
        return
    from ...cache.shared import fetch

    _warn_of_own_folders(job, "shared caches")
    with waiting_for(f"the shared cache {job.env[shared.READ_FROM]}"):
        this_job.shared = fetch.SharedCaches(tops, Path(live), _cap(job), job.warn)
        this_job.fetch(block_lists.key())


def _has_graphs(job: Job, live: str) -> bool:
    """Whether any cache that this job can see has some, though perhaps for another CPU."""
    private = Path(live).parent
    folders = (Path(job.cache.store or private, "snapshots"), Path(layout.BAKED_SNAPSHOTS))
    with waiting_for("the snapshots to be listed"), contextlib.suppress(OSError):
        return (
            any(private.glob("*/inductor/fxgraph/*"))
            or any(any(folder.glob("*/*.zip")) for folder in folders)
            or any(any(top.glob(f"{shared.PREFIX}*")) for top in _shared_folders(job))
        )
    return False


def keep_what_is_compiled(job: Job) -> None:
    if not (job.act and (live := job.cache.live)):
        return
    from ...cache.autosave import Keeper
    from ...cache.job_record import JobRecord

    this_job.live, warm_start = live, _warm_start(job, live)
    looked_in = [*filter(None, [job.cache.store]), *map(str, _shared_folders(job))]
    share_to = job.env.get(shared.OFFER_TO) if "shared-cache" not in job.skipped else None
    keeper = Keeper(
        warm_start,
        Path(share_to).absolute() if share_to else None,
        JobRecord(live, looked_in),
        _has_graphs(job, live),
    )
    keeper.start(at_once=bool(warm_start.store or share_to) and not _is_a_worker(job, live))
    job.inherited.remember("shares", live, str(os.getpid()))
