"""Paths that name a sound folder, in a way that a compiler can't use. The folder stays in use."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ...cache import folder_requirements, roots
from ...cache.known import VARIABLES
from ...host import folders, ownership
from ..inherited import checksum
from ..job import Job

FOR_TOOLS = (
    *(*VARIABLES, "TMPDIR", "TORCHKILN_CACHE", "CUDA_HOME", "CUDA_PATH", "TRITON_LIBCUDA_PATH"),
    *("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "CC", "CXX"),
)


def make_absolute(job: Job) -> None:
    """Makes relative paths absolute in the variables for caches and compilers.

    Inductor and ninja run compilers in other folders, and a job may change its own.
    """
    for name in FOR_TOOLS:
        value = job.env.get(name, "")
        is_a_command = name in ("CC", "CXX") and ("/" not in value or " " in value)
        if value and not os.path.isabs(value) and not is_a_command:
            absolute = os.path.abspath(os.path.expanduser(value))
            job.settings.change(name, absolute, f"{name}={value} is a relative path")


def _link_to(job: Job, name: str, target: str) -> str | None:
    """Make a link to `target`. Its name is the same in every job, since ninja records paths."""
    for root in ("/tmp", *roots.default_roots(job.env)):  # the cache may be emptied
        link = f"{(private := roots.private_folder(root))}/{checksum(target)}"
        if private and not (
            folder_requirements.path_problem(name, link) or folders.write_problem(private)
        ):
            if not job.act:
                return link
            with contextlib.suppress(OSError):
                os.makedirs(private, 0o700, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.symlink(target, link)
                if ownership.is_private(private) and os.readlink(link) == target:
                    return link
    return None


def link_if_unusable(job: Job, name: str) -> None:
    """Reach the folder through a link with a short, plain path."""
    if not (problem := folder_requirements.path_problem(name, value := job.env.get(name, ""))):
        return
    # The link leads to the topmost folder that hides the problem. A cleaner may remove those
    # below it, which can be made again through the link, while a dangling link would fail.
    for top in [*reversed(Path(value).parents), Path(value)]:
        below = Path(value).relative_to(top)
        if (name == "TMPDIR" and below.parts) or folder_requirements.path_problem(name, str(below)):
            continue
        if link := _link_to(job, name, str(top)):
            is_users = job.settings.users(name) is not None
            why = f"{name}={value} {problem}, so a link leads there"
            setter = job.settings.change if is_users else job.settings.supply
            setter(name, str(link / below), why, loud=is_users)
            return
        break
    job.warn(f"{name}={value} {problem}, and there is no folder for a link to it")
