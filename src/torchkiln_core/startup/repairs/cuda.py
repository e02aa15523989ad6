"""The driver's library, the CUDA toolkit, and ptxas."""

from __future__ import annotations

import contextlib
import os
from functools import partial

from ...compat import ptxas, releases
from ...host import driver, probes
from ...image import layout
from ...util.versions import dotted, release
from ..inherited import checksum
from ..job import Job
from .compilers import nvcc_problem
from .libraries import preload

# What libcuda and torch open by name, from the driver's folder.
_COMPANIONS = ("libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1")


def _folder_with_only(job: Job, library: str) -> str:
    """A folder with this library alone: its neighbours must not shadow a site's MPI or RDMA."""
    if job.cache.private is None:
        return os.path.dirname(library)
    folder = job.cache.make_folder(f"{job.cache.private.path}/libcuda-{checksum(library)}")
    if job.act:
        with contextlib.suppress(FileExistsError):
            os.symlink(library, f"{folder}/{driver.LIBCUDA}")
    return folder


def find_libcuda(job: Job) -> None:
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
    job.settings.settle("TRITON_LIBCUDA_PATH", layout.LINK_LIBCUDA, why, probes.link_problem)
    if (
        found
        and job.packages.are_the_images
        and found.cuda[0] < release(job.packages.stack.cuda)[0]
    ):
        job.warn(
            f"this driver supports CUDA {dotted(found.cuda)}, and this image's torch needs "
            f"{job.packages.stack.cuda}: it will see no GPU. "
            + releases.advice(driver.architectures(), found.cuda)
        )


def _toolkit_problem(job: Job, home: str) -> str | None:
    if os.path.realpath(home) == layout.CUDA_HOME:
        return None
    problem = job.probe([home], partial(nvcc_problem, job, f"{home}/bin/nvcc"))
    if not problem and not os.path.exists(f"{home}/include/cuda_runtime.h"):
        return "has no headers"
    return problem


def check_cuda_home(job: Job) -> None:
    why = "the toolkit of torch's own CUDA release"
    job.settings.settle("CUDA_HOME", layout.CUDA_HOME, why, partial(_toolkit_problem, job))
    if "CUDA_PATH" in job.env:
        job.settings.settle("CUDA_PATH", layout.CUDA_HOME, why, partial(_toolkit_problem, job))


def _present(job: Job, served: range) -> list[int]:
    return [gpu for gpu in job.gpus.architectures if gpu in served]


def _ptxas_problem(job: Job, served: range, claimed: list[int], path: str) -> str | None:
    def attempt() -> str | None:
        if not (theirs := probes.examine_ptxas(path)):
            return "is not a ptxas that runs"
        cuda = job.gpus.driver and job.gpus.driver.cuda
        gpus = _present(job, served)
        if fault := ptxas.fault_among(theirs, gpus, claimed, cuda, job.packages.stack.triton):
            return fault.text
        if wrong := [gpu for gpu in gpus if ptxas.miscompiles(theirs.version, gpu)]:
            job.warn(f"{_miscompiles(theirs, wrong[0])}. It stays, since you chose it")
        return None

    return job.probe([path, str(served)], attempt)


def _miscompiles(assembler: probes.Ptxas, gpu: int) -> str:
    return (
        f"{assembler.path} is CUDA {dotted(assembler.version)}, which on sm_{gpu} can "
        f"compute the maximum or minimum of three integers wrongly ({ptxas.INTEGER_MAX})"
    )


def choose_ptxas(job: Job) -> None:
    stack = job.packages.stack
    if not job.packages.are_the_images:
        for name in ptxas.variables(stack.triton):
            job.settings.withdraw(name, "this Triton is not the image's, and brings its own ptxas")
        return
    cuda = job.gpus.driver and job.gpus.driver.cuda
    choose = partial(ptxas.choose, stack.assemblers, driver=cuda, triton=stack.triton)
    for name, served in ptxas.variables(stack.triton).items():
        claimed = [gpu for gpu in stack.architectures if gpu in served]
        if not claimed:
            continue
        # Asking for the GPU is slow, and needless if every architecture would get the same.
        depends = len({each and each.path for each in (choose([gpu]) for gpu in claimed)}) > 1
        chosen = choose((depends and _present(job, served)) or claimed)
        path = (chosen or stack.assemblers[0]).path
        why = "Triton's own, unless that can't serve this GPU and driver, or is known to be wrong"
        job.settings.settle(name, path, why, partial(_ptxas_problem, job, served, claimed))


def check_gpus(job: Job) -> None:
    """Warn if no ptxas here is right for a GPU. This is slow, so it waits for Triton's import."""
    stack, found = job.packages.stack, job.gpus.driver
    if not (found and job.gpus.are_visible and job.packages.are_the_images):
        return
    if found.cuda[0] < release(stack.cuda)[0]:
        return  # find_libcuda has said so

    def attempt() -> str | None:
        for gpu in job.gpus.architectures:
            if not ptxas.choose(stack.assemblers, [gpu], found.cuda, stack.triton):
                reason = ptxas.objection(stack.assemblers[0], gpu, found.cuda, stack.triton)
                advice = releases.advice([gpu], found.cuda)
                return f"no ptxas here works for sm_{gpu}: the toolkit's {reason}. {advice}"
            variable = ptxas.variable_for(gpu, stack.triton)
            for each in stack.assemblers:
                is_our_choice = job.env.get(variable) == each.path
                is_our_choice &= job.settings.users(variable) is None
                if is_our_choice and ptxas.miscompiles(each.version, gpu):
                    return f"{_miscompiles(each, gpu)}. `torchkiln pick` says what would avoid that"
        return None

    if problem := job.probe(["the GPUs"], attempt):
        job.warn(problem)
