"""The driver's library, and the CUDA toolkit."""

from __future__ import annotations

import contextlib
import os
from functools import partial

from ...compat import releases
from ...host import driver, probes
from ...util.versions import dotted, release
from ..inherited import checksum
from ..job import Job
from .compilers import nvcc_problem
from .libraries import preload

# What libcuda and torch open by name, from the driver's folder.
_COMPANIONS = (driver.NVML, "libnvidia-ptxjitcompiler.so.1")


def _folder_with_only(job: Job, library: str) -> str:
    """A folder with this library alone: its neighbours must not shadow a site's MPI or RDMA."""
    if job.cache.private is None:
        return os.path.dirname(library)
    folder = job.cache.make_folder(f"{job.cache.private.path}/libcuda-{checksum(library)}")
    if job.act:
        with contextlib.suppress(FileExistsError):
            os.symlink(library, f"{folder}/{driver.LIBCUDA}")
    return folder


def _folder_to_link(job: Job, library: str) -> str | None:
    """The driver's library under both of its names, where there is no stub."""
    if job.cache.private is None:
        return None
    folder = job.cache.make_folder(f"{job.cache.private.path}/link-{checksum(library)}")
    for name in ("libcuda.so", driver.LIBCUDA) if job.act else ():
        with contextlib.suppress(FileExistsError):
            os.symlink(library, f"{folder}/{name}")
    return folder


def find_libcuda(job: Job) -> None:
    """Loads the driver from where the runtime put it, passing over stubs, and gives Triton a
    libcuda to link against. A driver that is too old gets a warning.
    """
    found = job.gpus.driver
    if found and (found.rejected or not found.on_loader_path):
        folder = os.path.dirname(found.path)
        for name in _COMPANIONS:
            with contextlib.suppress(OSError):
                preload(job, f"{folder}/{name}")
        if not found.on_loader_path:
            entries = filter(None, [job.env.get("LD_LIBRARY_PATH"), folder])
            why = "the runtime put the driver where the loader does not look"
            job.settings.change("LD_LIBRARY_PATH", ":".join(entries), why, loud=False)
        if found.rejected:
            job.settings.prepend(
                "LD_LIBRARY_PATH", _folder_with_only(job, found.path), found.rejected[0]
            )
    # Triton only links against this; the loader finds the real one. So it needs no ldconfig, and
    # no unversioned name from the host.
    why = "a libcuda to link against, whatever the host provides"
    tools = job.packages.tools
    if link := tools.link_libcuda or (found and _folder_to_link(job, found.path)):
        job.settings.settle("TRITON_LIBCUDA_PATH", link, why, probes.link_problem)
    if (
        found
        and job.packages.are_the_images
        and found.cuda[0] < release(job.packages.stack.cuda)[0]
    ):
        job.warn(
            f"this driver supports CUDA {dotted(found.cuda)}, and this {tools.place}'s torch needs "
            f"{job.packages.stack.cuda}: it will see no GPU. "
            + releases.advice(driver.architectures(), found.cuda)
        )


def _toolkit_problem(job: Job, home: str) -> str | None:
    if job.packages.cuda_home in (home, os.path.realpath(home)):
        return None
    problem = job.probe([home], partial(nvcc_problem, job, f"{home}/bin/nvcc"))
    if not problem and not os.path.exists(f"{home}/include/cuda_runtime.h"):
        return "has no headers"
    return problem


def check_cuda_home(job: Job) -> None:
    """Keeps a CUDA_HOME that has an nvcc of torch's major release which builds for the GPU, and
    replaces any other.
    """
    why, tools = "the toolkit of torch's own CUDA release", job.packages.tools
    if ours := job.packages.cuda_home:
        job.settings.settle("CUDA_HOME", ours, why, partial(_toolkit_problem, job))
        if "CUDA_PATH" in job.env:
            job.settings.settle("CUDA_PATH", ours, why, partial(_toolkit_problem, job))
    elif tools.cuda_home:
        job.warn(
            f"torch is now for CUDA {job.packages.stack.cuda}, and this environment's nvcc is "
            f"{tools.nvcc_release}. For CUDA extensions, run `torchkiln enable` again"
        )
