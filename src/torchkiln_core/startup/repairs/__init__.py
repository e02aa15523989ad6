"""The repairs, in the order in which they run. TORCHKILN_SKIP takes their names.

The first paragraph of each repair's docstring goes into the manual's reference.
"""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple

from ...patches.apply import switch_names
from ..job import Job
from . import (
    architectures,
    baked_kernels,
    caches,
    compilers,
    crashes,
    cuda,
    dead_mounts,
    forks,
    home,
    known_bugs,
    libraries,
    library_folders,
    network,
    openmp,
    own_torch,
    paths,
    process_state,
    ptxas,
    python_path,
    read_ahead,
    servers,
    stores,
    tool_variables,
    untested,
    workers,
)

# This stage keeps results right. It runs first and has no deadline, so its repairs must look at
# nothing of the user's but the torch and Triton that the job is about to import.
RESULTS = "results"


class Repair(NamedTuple):
    name: str
    stage: str  # base: before any watched library; otherwise see hook.TRIGGERS
    run: Callable[[Job], None]


def _with_cuda(run: Callable[[Job], None]) -> Callable[[Job], None]:
    """An enabled environment may have a torch for the CPU alone."""
    return functools.wraps(run)(lambda job: run(job) if job.packages.stack.cuda else None)


def _check_switches(job: Job) -> None:
    """Warns of a name in TORCHKILN_SKIP that it does not know."""
    names = [*dict.fromkeys(repair.name for repair in REPAIRS), *switch_names()]
    if unknown := job.skipped - set(names):
        job.warn(f"TORCHKILN_SKIP: {', '.join(sorted(unknown))} is not among {', '.join(names)}")


def _choose_torch_and_triton(job: Job) -> None:
    """Passes over a package on PYTHONPATH or in ~/.local that hides one which torch needs, if it is
    too old, is for another Python, or fails to import. Your own torch or Triton stays if it works,
    with a warning. Another Python's standard library is taken off the path.
    """
    python_path.choose_torch_and_triton(job)
    if any(job.packages.hidden.values()):  # the first stage went by a copy that does not work
        for repair in REPAIRS:
            if repair.stage == RESULTS and repair.name not in job.skipped:
                repair.run(job)


REPAIRS = (
    Repair("known-bugs", RESULTS, known_bugs.avoid),
    Repair("ptxas", RESULTS, ptxas.choose),
    Repair("openmp", RESULTS, openmp.keep_teams_whole),
    Repair("workers", RESULTS, workers.size_workers),
    Repair("dead-mounts", "base", dead_mounts.pass_over),
    Repair("switches", "base", _check_switches),
    Repair("relative-paths", "base", paths.make_absolute),
    Repair("user", "base", home.name_the_user),
    Repair("home", "base", home.provide_home),
    Repair("tmpdir", "base", caches.provide_tmpdir),
    Repair("hub", "hub", library_folders.redirect_hugging_face),
    Repair("baked-kernels", "hub", baked_kernels.offer),
    Repair("read-ahead", "stack", read_ahead.for_torch),
    Repair("limits", "stack", process_state.check_limits),
    Repair("allocator", "stack", process_state.check_allocator_settings),
    Repair("python-path", "stack", _choose_torch_and_triton),
    Repair("untested", "stack", untested.name_patches_that_are_off),
    Repair("libstdc++", "stack", libraries.prefer_our_libstdcxx),
    Repair("libcuda", "stack", _with_cuda(cuda.find_libcuda)),
    Repair("libraries", "stack", libraries.prefer_our_cuda),
    Repair("python-headers", "stack", compilers.supply_python_headers),
    Repair("tool-variables", "stack", tool_variables.mend),
    Repair("path", "stack", compilers.mend_path),
    Repair("compilers", "stack", compilers.check_variables),
    Repair("cuda-home", "stack", _with_cuda(cuda.check_cuda_home)),
    Repair("own-torch", "stack", own_torch.compare_cuda),
    Repair("ptxas", "stack", ptxas.check_users_choice),
    Repair("gpu", "kernels", _with_cuda(ptxas.check_gpus)),
    Repair("architectures", "stack", _with_cuda(architectures.list_architectures)),
    Repair("cache", "stack", caches.place_caches),
    Repair("snapshots", "stack", stores.open_snapshots),
    Repair("shared-cache", "stack", stores.open_shared),
    Repair("unpack-first", "stack", stores.fetch_what_is_read_unseen),
    Repair("read-recorded", "stack", read_ahead.for_this_job),
    Repair("saving", "stack", stores.keep_what_is_compiled),
    Repair("servers", "servers", servers.place_their_caches),
    Repair("forks", "stack", forks.prepare),
    Repair("fabric", "stack", network.check_fabric),
    Repair("home-files", "files", library_folders.redirect_other_files),
    Repair("home-files", "servers", library_folders.redirect_servers_files),
    Repair("explain", "stack", crashes.explain_at_exit),
)
