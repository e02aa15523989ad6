"""Say so if the job's torch or Triton is one in which some patches stay off."""

from __future__ import annotations

import os

from ...patches import status
from ...patches.catalog import PATCHES
from ..job import Job


def name_patches_that_are_off(job: Job) -> None:
    """Says once if some patches are off, because they were not tested on this torch or Triton."""
    off, packages = [], {}
    for patch in PATCHES.values():
        folder = job.packages.folder_of(patch.package)  # a torch for CPUs has no Triton
        if os.path.isdir(folder) and not {patch.id, patch.group} & job.skipped:
            found = status.in_code(patch, folder)
            if found.status == status.UNTESTED:
                off.append(patch.id)
                packages[patch.package] = job.packages.version_of(patch.package)
    if off:
        named = " and ".join(f"{name} {version}".strip() for name, version in packages.items())
        job.warn(
            f"{len(off)} patch(es) are off, since they were not tested on this {named}. A damaged "
            "cache can fail this job, and it may start more slowly; `torchkiln patches` lists them"
        )
