"""The caches of the kernel libraries that inference servers use."""

from __future__ import annotations

import shlex

from ...cache import ccache_launcher, entries, known
from ...host import probes
from ..job import Job
from . import caches


def _compile_flashinfer_through_ccache(job: Job, live: str) -> None:
    ccache = probes.which("ccache", job.env)
    if not (ccache and job.compiled.holds(job.env.get("FLASHINFER_WORKSPACE_BASE", "/"))):
        return
    launcher = shlex.join(ccache_launcher.words(ccache, live, "flashinfer"))
    for name in ("FLASHINFER_CXX_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"):
        if job.settings.users(name) is None:  # FlashInfer writes it into a build.ninja
            job.settings.supply(name, launcher.replace("$", "$$"), "ccache keeps the objects")
    job.compiled.fetch("flashinfer")


def place_their_caches(job: Job) -> None:
    """Puts DeepGEMM's and SGLang's kernels into the cache, and has FlashInfer use ccache."""
    if not (live := job.cache.live) or "cache" in job.skipped:
        return
    _compile_flashinfer_through_ccache(job, live)
    for cache in known.OF_SERVERS:
        if any(job.settings.users(name) for name in cache.yields_to):
            job.settings.withdraw(cache.variable, "it follows the folder that you set")
            continue
        caches.place(job, cache, live)
        if job.act and job.compiled.holds(folder := job.env[cache.variable]):
            entries.discard_unfinished(cache, folder)
            job.compiled.fetch_unseen(cache.folder)
    job.compiled.expect_unseen_compiles()
