"""Kernels of Hugging Face's library `kernels`, which `torchkiln bake` has put into the image."""

from __future__ import annotations

import glob
import socket
from urllib.parse import urlsplit

from ...image import layout
from ..inherited import checksum
from ..job import Job
from .library_folders import mirror

_SECONDS = 3


def _why_unreachable(hub: str) -> str | None:
    parts = urlsplit(hub)
    port = parts.port or (80 if parts.scheme == "http" else 443)
    try:
        socket.create_connection((parts.hostname, port), _SECONDS).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


def offer(job: Job) -> None:
    """Gives Hugging Face's `kernels` those that are baked into the image, and sets HF_HUB_OFFLINE
    if the hub does not answer within 3 s.

    The library asks its hub even for a kernel that it has, unless it is told to be offline.
    """
    baked = sorted(glob.glob(f"{layout.BAKED_KERNELS}/*/snapshots/*/*/*"))
    if not baked or job.settings.users("KERNELS_CACHE") or not job.cache.private:
        return
    # A folder that can be written, so that the job can still fetch other kernels.
    folder = job.cache.make_folder(f"{job.cache.private.path}/home/kernels-{checksum(str(baked))}")
    if job.act:
        mirror(layout.BAKED_KERNELS, folder, depth=20)
    job.settings.supply("KERNELS_CACHE", folder, "the image has baked kernels")
    has_proxy = any(name.lower() in ("https_proxy", "all_proxy") for name in job.env)
    if "HF_HUB_OFFLINE" not in job.env and not has_proxy:
        hub = job.env.get("HF_ENDPOINT") or "https://huggingface.co"
        if why := job.probe(["the hub", hub], lambda: _why_unreachable(hub)):
            job.settings.change("HF_HUB_OFFLINE", "1", f"the hub can't be reached ({why})")
