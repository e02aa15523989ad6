"""The repairs, in the order in which they run. TORCHKILN_SKIP takes their names."""

from __future__ import annotations

from typing import Callable, NamedTuple

from ...patches.apply import switch_names
from ..job import Job
from . import (
    architectures,
    caches,
    compilers,
    crashes,
    cuda,
    dead_mounts,
    home,
    known_bugs,
    libraries,
    openmp,
    own_torch,
    paths,
    process_state,
    python_path,
    read_ahead,
    snapshots,
    tool_variables,
    workers,
)


class Repair(NamedTuple):
    name: str
    stage: str  # base: before any watched library; otherwise see hook.TRIGGERS
    run: Callable[[Job], None]


def _check_switches(job: Job) -> None:
    names = [*dict.fromkeys(repair.name for repair in REPAIRS[1:]), *switch_names()]
    if unknown := job.skipped - set(names):
        job.warn(f"TORCHKILN_SKIP: {', '.join(sorted(unknown))} is not among {', '.join(names)}")


REPAIRS = (
    Repair("switches", "base", _check_switches),
    Repair("dead-mounts", "base", dead_mounts.pass_over),
    Repair("relative-paths", "base", paths.make_absolute),
    Repair("user", "base", home.name_the_user),
    Repair("home", "base", home.provide_home),
    Repair("tmpdir", "base", caches.provide_tmpdir),
    Repair("hub", "hub", home.redirect_hugging_face),
    Repair("read-ahead", "stack", read_ahead.for_torch),
    Repair("limits", "stack", process_state.check_limits),
    Repair("allocator", "stack", process_state.check_allocator_settings),
    Repair("openmp", "stack", openmp.keep_teams_whole),
    Repair("python-path", "stack", python_path.choose_torch_and_triton),
    Repair("libstdc++", "stack", libraries.prefer_our_libstdcxx),
    Repair("libcuda", "stack", cuda.find_libcuda),
    Repair("libraries", "stack", libraries.prefer_our_cuda),
    Repair("tool-variables", "stack", tool_variables.mend),
    Repair("path", "stack", compilers.mend_path),
    Repair("compilers", "stack", compilers.check_variables),
    Repair("cuda-home", "stack", cuda.check_cuda_home),
    Repair("own-torch", "stack", own_torch.compare_cuda),
    Repair("ptxas", "stack", cuda.choose_ptxas),
    Repair("gpu", "kernels", cuda.check_gpus),
    Repair("architectures", "stack", architectures.list_architectures),
    Repair("cache", "stack", caches.place_caches),
    Repair("snapshots", "stack", snapshots.restore),
    Repair("shared-cache", "stack", snapshots.open_shared),
    Repair("read-recorded", "stack", read_ahead.for_this_job),
    Repair("saving", "stack", snapshots.keep_what_is_compiled),
    Repair("home-files", "files", home.redirect_other_files),
    Repair("workers", "stack", workers.size_workers),
    Repair("known-bugs", "stack", known_bugs.avoid),
    Repair("explain", "stack", crashes.explain_at_exit),
)
