"""Open the stores that the job takes compiled code from, and keep what it compiles."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from pathlib import Path

from ...cache import known, shared, stores
from ...cache.autosave import Autosave
from ...cache.job_record import JobRecord
from ...cache.known import FOR_GRAPHS
from ...cache.pruning import DEFAULT_CAP
from ...cache.store import Store
from ...cache.unpacking import Unpacker
from ...image import block_lists, layout
from ...patches.declare import SHARING
from ...util.deadline import waiting_for
from ...util.notices import tell
from ..job import Job
from .caches import cap_of, journal_of

# With one of these skipped, a job's look-ups go unseen, so its own snapshots are unpacked whole.
_ON_DEMAND = {SHARING, "shared-graphs", "shared-kernels"}


def _warn_of_own_folders(job: Job, what: str) -> None:
    own = [name for name in FOR_GRAPHS if job.settings.users(name)]
    if own and "/torchkiln-job-" not in job.env[own[0]]:  # as a parent with frozen weights sets it
        job.warn(f"{own[0]} is set, so {what} do not cover that cache")


def _is_a_worker(job: Job, live: str) -> bool:
    """Compile workers and data loaders leave the saving to the process that started them."""
    return job.inherited.knows("saves", live, str(os.getppid()))


def _open(job: Job, live: str, store: Store, *, is_ours: bool = False) -> None:
    """Read its index, so that the job can unpack from it what it looks up."""
    if not job.compiled.unpacker:
        if (cap := cap_of(job)) is None:
            cap = job.cache.cap(DEFAULT_CAP)
        job.compiled.unpacker = Unpacker(Path(live), cap, tell)
    try:
        with waiting_for(f"the snapshots in {store.folder}"):
            store.read_index(may_write=is_ours)
            if not store.is_shared and _ON_DEMAND & job.skipped:
                job.compiled.unpacker.take(store, None)
    except OSError as error:
        job.warn(f"{store.folder} can't be used ({error}), so this job compiles what it lacks")
        return
    job.compiled.stores.append(store)
    for path in sorted(store.damaged) if not _is_a_worker(job, live) else ():
        job.compiled.unpacker.name_damage(store, path)


def _own_store(job: Job, live: str) -> Store | None:
    if job.cache.store and "snapshots" not in job.skipped:
        return stores.own(job.cache.store, os.path.basename(live))
    return None


def open_snapshots(job: Job) -> None:
    """Opens your snapshots and the baked code, and warns if all are for another CPU or image."""
    live = job.cache.live
    if not (live and (job.cache.store or os.path.isdir(layout.BAKED_SNAPSHOTS))):
        return
    _warn_of_own_folders(job, "snapshots and baked code")
    if not job.act:
        return
    baked, own = stores.baked(os.path.basename(live)), _own_store(job, live)
    if own:
        _open(job, live, own, is_ours=True)
    _open(job, live, baked)
    if why := stores.why_none_fits([baked, own] if own else [baked]):
        job.warn(why)


def open_shared(job: Job) -> None:
    """Opens a team's cache, and warns if it is refused, unreadable, or for another CPU or image."""
    if not (job.act and (tops := shared.folders_in(job.env)) and (live := job.cache.live)):
        return
    _warn_of_own_folders(job, "shared caches")
    with waiting_for(f"the shared cache {job.env[shared.READ_FROM]}"):
        for top in tops:
            for store in stores.of_team(Path(top), os.path.basename(live), job.warn):
                _open(job, live, store)


def fetch_what_is_read_unseen(job: Job) -> None:
    """Unpacks what no look-up announces, such as the CUDA driver's cache."""
    if not (job.act and (live := job.cache.live)) or _is_a_worker(job, live):
        return
    for cache in known.OF_EVERY_JOB:
        if cache.is_unseen:
            job.compiled.fetch_unseen(cache.folder)
    job.compiled.fetch("inductor")  # the timings of autotuning
    job.compiled.fetch(block_lists.key())
    if job.compiled.stores and importlib.util.find_spec("vllm"):
        job.compiled.fetch("vllm")


def _has_graphs(job: Job, live: str) -> bool:
    """Whether any cache that this job can see has some, though perhaps for another CPU."""
    private, tops = Path(live).parent, map(Path, shared.folders_in(job.env))
    folders = (Path(job.cache.store or private, "snapshots"), Path(layout.BAKED_SNAPSHOTS))
    with waiting_for("the snapshots to be listed"), contextlib.suppress(OSError):
        return (
            any(private.glob("*/inductor/fxgraph/*"))
            or any(any(folder.glob("*/*.zip")) for folder in folders)
            or any(any(top.glob(f"{shared.PREFIX}*")) for top in tops)
        )
    return False


def keep_what_is_compiled(job: Job) -> None:
    """Saves and shares what the job compiles, and keeps the record that `torchkiln why` reads."""
    if not (job.act and (live := job.cache.live)):
        return
    looked_in = [*filter(None, [job.cache.store]), *shared.folders_in(job.env)]
    record = JobRecord(live, looked_in, cross_checks=job.compiled.cross_checks)
    autosave = Autosave(Path(live), record=record)
    autosave.was_warm = _has_graphs(job, live)
    if own := _own_store(job, live):
        # The one that was opened knows which snapshots are damaged, and so must be saved again.
        opened = (each for each in job.compiled.stores if each.folder == own.folder)
        autosave.own_store = next(opened, own)
    if journal := journal_of(job):
        autosave.share_to, autosave.journal = Path(job.env[shared.OFFER_TO]).absolute(), journal
    job.compiled.save_with(autosave, is_a_worker=_is_a_worker(job, live))
    job.inherited.remember("saves", live, str(os.getpid()))
