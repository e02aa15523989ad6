"""The GPUs that extensions are built for."""

from __future__ import annotations

from ...compat import arch_list
from ...compat.arch_list import VARIABLE
from ...host import probes
from ..job import Job


def _check_users_list(job: Job, theirs: str) -> None:
    """A list that is inherited from another image often holds a GPU that this nvcc has dropped."""
    listed, known = arch_list.gpus(theirs), job.packages.stack.architectures
    if not set(listed) <= set(known):
        known = probes.gpus_of_nvcc(f"{probes.cuda_home(job.env)}/bin/nvcc", job.env) or listed
    dropped = ", ".join(f"sm_{gpu}" for gpu in listed if gpu not in known)
    if dropped or not arch_list.is_well_formed(theirs):
        problem = f"holds {dropped}, which this nvcc lacks" if dropped else "can't be read by torch"
        if rest := arch_list.only(theirs, known):
            job.settings.change(VARIABLE, rest, f"{VARIABLE}={theirs} {problem}")
        else:
            job.settings.unset(VARIABLE, f"{VARIABLE}={theirs} {problem}; it is unset")
    text = job.env.get(VARIABLE, "")
    if lacking := [gpu for gpu in job.gpus.architectures if arch_list.lacks(text, gpu)]:
        job.warn(f"{VARIABLE}={text} lacks sm_{lacking[0]}: extensions will not run on this GPU")


def list_architectures(job: Job) -> None:
    """Removes from TORCH_CUDA_ARCH_LIST what nvcc can't build for, and warns if it lacks this GPU.
    With no GPU, it sets that list and FORCE_CUDA, so that builds keep their CUDA code.
    """
    if job.packages.tools.is_an_images and not job.gpus.are_visible and "FORCE_CUDA" not in job.env:
        why = "many packages leave out their CUDA code if they are built where no GPU is visible"
        job.settings.supply("FORCE_CUDA", "1", why)
    if theirs := job.settings.users(VARIABLE):
        _check_users_list(job, theirs)
    if job.settings.users(VARIABLE):
        return
    if job.gpus.are_visible:
        job.settings.withdraw(VARIABLE, "it was set where no GPU was visible")
    else:
        listed = arch_list.text_for(job.packages.stack.architectures)
        why = "no GPU is visible for extensions to be built for"
        job.settings.supply(VARIABLE, f"{listed}+PTX", why)
