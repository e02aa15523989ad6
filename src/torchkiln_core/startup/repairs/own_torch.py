"""A torch of the user's own, such as a venv's, that the image's nvcc can't build extensions for."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from ...host.resources import read_text
from ...image import layout
from ...util.versions import release
from ..inherited import checksum
from ..job import Job


def compare_cuda(job: Job) -> None:
    """Warns once if your own torch is for another major release of CUDA than nvcc. `torch.compile`
    then works, but CUDA extensions can't be built.

    torch.compile needs no nvcc, so this is said once for each torch, and not in every job.
    """
    origin, ours = job.packages.origin_of("torch") or ".", job.packages.stack.cuda
    has_own_nvcc = job.env.get("CUDA_HOME", layout.CUDA_HOME) != layout.CUDA_HOME
    if origin == job.packages.stack.site or has_own_nvcc or not job.packages.tools.is_an_images:
        return
    found = re.search(r"(?m)^cuda\b.*= *['\"]([\d.]+)", read_text(f"{origin}/torch/version.py"))
    if not found or release(found[1])[0] == release(ours)[0]:
        return
    if job.cache.private and job.act:
        said = Path(job.cache.private.path, "tried", checksum("cuda", origin, found[1], ours))
        if said.exists():
            return
        with contextlib.suppress(OSError):
            job.cache.make_folder(str(said.parent))
            said.touch()
    job.warn(
        f"the torch in {origin} is for CUDA {found[1]}, and this image's nvcc is {ours}: "
        "torch.compile works, but CUDA extensions can't be built. "
        "`torchkiln build .` makes an image for your project's own torch"
    )
