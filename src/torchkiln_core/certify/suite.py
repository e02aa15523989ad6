"""Choose the checks, and run each in its own process."""

from __future__ import annotations

import difflib
import math
import os
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable

from ..cache import roots
from ..host import cpu, resources
from ..util.check import Check, Failed
from ..util.errors import KilnError, say
from ..util.files import sha256_of
from ..util.progress import Progress
from ..util.relaunch import torchrun
from . import child, patches, schedule
from .certificate import Report
from .context import Run
from .miscompiles import check as miscompiles
from .operators import check as operators
from .toolchain.checks import PROBES
from .workloads import own
from .workloads.catalog import WORKLOADS
from .workloads.declare import Workload, device_of, gpu_gb_of, suits, why_skipped

TIME_LIMIT = 600.0
PROCESS_GB = 2.5  # a process that has imported torch and compiled something
PROCESS_GPU_GB = 1.0  # the same, for small tensors on the GPU
# These run after all timing is done.
UNTIMED_CHECKS = {
    miscompiles.ID: miscompiles.check,
    operators.ID: operators.check,
    patches.APPLIED: patches.check_applied,
    patches.UNPATCHED: patches.check_unpatched,
}
_MAY_BE_SKIPPED = (patches.APPLIED, patches.UNPATCHED)  # an image may have no patches


@dataclass(frozen=True)
class Options:
    quick: bool = False
    require_gpu: bool = False
    only: tuple[str, ...] = ()
    timeout: float | None = None
    workloads: tuple[str, ...] = ()  # the user's own files

    @property
    def own(self) -> dict[str, Workload]:
        return own.declared(self.workloads)

    @property
    def scope(self) -> str:
        return "quick" if self.quick or self.only else "full"

    def flags(self) -> list[str]:
        """For `bench` or `certify` in an image. The workloads' files have other paths there."""
        flags = []
        if self.quick:
            flags.append("--quick")
        if self.require_gpu:
            flags.append("--require-gpu")
        if self.timeout:
            flags.append(f"--timeout={self.timeout}")
        return flags + [f"--only={name}" for name in self.only]


def check_ids() -> list[str]:
    return [*PROBES, *WORKLOADS, *UNTIMED_CHECKS]


def require_known(options: Options, others: Collection[str] = ()) -> None:
    known = ["gpu", *check_ids(), *options.own, *others]
    for name in options.only:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."
            raise KilnError(f"there is no check {name!r}", fix)


def _timed(name: str, required: bool, work: Callable[[], Check]) -> Check:
    started = time.monotonic()
    try:
        check = work()
    except Failed as failure:
        check = Check(name, "failed", str(failure))
    return replace(check, required=required, seconds=round(time.monotonic() - started, 1))


def _checked(name: str, required: bool, work: Callable[[], Mapping[str, Any]]) -> Check:
    def passed() -> Check:
        figures = dict(work())
        return Check(name, "passed", figures.pop("detail"), figures)

    return _timed(name, required, passed)


def _run_probe(run: Run, name: str, turns: schedule.Turns) -> Check:
    arguments = {"name": name, "facts": run.facts}
    with turns.enter(name):
        return _checked(
            name, True, lambda: run.call(name, "run", ".toolchain.checks:probe", arguments)
        )


def _ranks(workload: Workload, facts: Mapping[str, Any]) -> int:
    return max(2, len(facts["gpus"])) if workload.distributed else 1


def _run_workload(run: Run, workload: Workload, turns: schedule.Turns) -> Check:
    def step(name: str, **options: Any) -> dict[str, Any]:
        launcher = torchrun(_ranks(workload, run.facts)) if workload.distributed else ()
        arguments = {"name": workload.file or workload.id, "facts": run.facts}
        target = f".workloads.measure:{name}"
        return dict(run.call(workload.id, name, target, arguments, launcher=launcher, **options))

    def work(get_turn: Callable[[], None]) -> dict[str, Any]:
        figures = step("cold") | {"compiled_side_by_side": turns.side_by_side}
        if workload.build_only_without_gpu and not run.facts["gpus"]:
            return figures | {"detail": "compiled and loaded; not launched, for want of a GPU"}
        source = {"sha256": sha256_of(workload.file)} if workload.file else {}
        return figures | step("warm", get_turn=get_turn) | source

    with turns.enter(workload.id) as get_turn:
        return _checked(workload.id, workload.quick, lambda: work(get_turn))


def _workload_task(run: Run, workload: Workload) -> schedule.Task:
    on_gpu = device_of(workload, run.facts) == "cuda"
    return schedule.Task(
        workload.id,
        partial(_run_workload, run, workload),
        memory_gb=PROCESS_GB * _ranks(workload, run.facts),
        gpu_gb=gpu_gb_of(workload, run.facts) if on_gpu else 0,
        alone=workload.alone,
    )


def gpu_check(facts: Mapping[str, Any], required: bool) -> Check:
    if facts["gpus"]:
        names = ", ".join(f"{gpu['name']} ({gpu['architecture']})" for gpu in facts["gpus"])
        return Check("gpu", "passed", names, required=required)
    detail = f"torch sees no GPU: {facts['no_gpu_reason'] or 'none is visible'}"
    return Check("gpu", "failed" if required else "skipped", detail, required=required)


def _run_checks(
    run: Run, names: Sequence[str], workloads: Mapping[str, Workload], progress: Progress
) -> list[Check]:
    checks, tasks = [], []
    for workload in (workloads[name] for name in names if name in workloads):
        if reason := why_skipped(workload, run.facts):
            is_busy = suits(workload, run.facts)
            if is_busy:
                reason += ". Is another job using this GPU?"
            skipped = Check(workload.id, "skipped", reason, required=workload.quick or is_busy)
            checks.append(progress.finished(skipped))
        else:
            tasks.append(_workload_task(run, workload))
    tasks += [
        schedule.Task(name, partial(_run_probe, run, name)) for name in names if name in PROBES
    ]
    cores, memory = resources.usable()
    memory_gb = 0.8 * memory / resources.GB
    gpu_gb = 0.9 * run.facts["gpus"][0]["free_gb"] if run.facts["gpus"] else 0
    slots = max(1, min(cores, int(memory_gb / PROCESS_GB)))
    for wave in schedule.waves(tasks, memory_gb, gpu_gb):
        turns = schedule.Turns(len(wave), slots, progress.queued)
        checks += progress.run({task.id: partial(task.run, turns) for task in wave}, len(wave))
    # Side by side if there is room, so that none waits idly for its slowest trial.
    workers = min(slots, int(gpu_gb / PROCESS_GPU_GB)) if gpu_gb else slots
    shares = {miscompiles.ID: max(2, workers * 3 // 8), operators.ID: workers}
    shares[patches.UNPATCHED] = min(slots, len(patches.QUICK))
    spare_gpu_gb = gpu_gb - sum(gpu_gb_of(workload, run.facts) for workload in patches.QUICK)
    room = min(memory_gb / PROCESS_GB, spare_gpu_gb / PROCESS_GPU_GB if gpu_gb else math.inf)
    jobs = {
        name: partial(
            _timed, name, name not in _MAY_BE_SKIPPED, partial(check, run, shares.get(name) or 1)
        )
        for name, check in UNTIMED_CHECKS.items()
        if name in names
    }
    checks += progress.run(jobs, len(UNTIMED_CHECKS) if sum(shares.values()) <= room else 1)
    return sorted(checks, key=lambda check: names.index(check.id))


def scratch_root() -> str:
    if not (chosen := roots.scratch_root(os.environ)):
        raise KilnError("there is no local folder to compile in", "Mount one at /cache.")
    os.makedirs(chosen.path, exist_ok=True)
    return chosen.path


def run_suite(options: Options) -> Report:
    require_known(options)
    if options.only:
        names = [name for name in check_ids() if name in options.only]
    else:
        names = [*PROBES, *(w.id for w in WORKLOADS.values() if w.quick or not options.quick)]
        names += [] if options.quick else UNTIMED_CHECKS
    names += options.own
    progress = Progress(len(names))
    limit = options.timeout or cpu.allowing_for_emulation(TIME_LIMIT)
    with tempfile.TemporaryDirectory(prefix="torchkiln-bench-", dir=scratch_root()) as folder:
        say("reading the versions and the GPUs")
        try:
            facts = child.run(".facts:observe", {}, Path(folder, "facts"), TIME_LIMIT)
        except Failed as failure:
            return Report({}, [Check("import-torch", "failed", str(failure), required=True)])
        checks = [gpu_check(facts, options.require_gpu)]
        if not checks[0].blocks:
            say(f"running on {checks[0].detail if facts['gpus'] else 'the CPU, at small size'}")
            run = Run(facts, Path(folder), limit)
            checks += _run_checks(run, names, WORKLOADS | options.own, progress)
    return miscompiles.with_list(Report(facts, checks))
