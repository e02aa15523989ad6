"""Run the repairs when a library is about to be imported, all under one deadline."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from typing import Callable

from ..host import cpu
from ..patches import apply as patches
from ..util import deadline
from ..util.notices import tell
from ..util.switches import mode
from .foreign_packages import distribution_of
from .hook import TRIGGERS, Hook, foreign_entries
from .inherited import STATE
from .job import Job
from .messages import report
from .repairs import REPAIRS, python_path

SECONDS = 45.0  # unless TORCHKILN_DEADLINE says otherwise


def _allowed_seconds() -> float:
    text = os.environ.get("TORCHKILN_DEADLINE") or str(cpu.allowing_for_emulation(SECONDS))
    if text.replace(".", "", 1).isdecimal() and float(text) > 0:
        return float(text)
    tell(f"TORCHKILN_DEADLINE={text} is not a number of seconds; taking {SECONDS:g}")
    return SECONDS


class Runner:
    """Runs the repairs.

    They work on a copy of the variables, so that one which hangs can't change the job's later on.
    """

    def __init__(self) -> None:
        self.job = Job(dict(os.environ), act=mode() == "on")
        self.lock = threading.RLock()
        self.importing: set[str] = set()
        self._deadline = deadline.Deadline(_allowed_seconds())
        self._stages_done: set[str] = set()

    def within_deadline(self, work: Callable[[], None]) -> None:
        job, before = self.job, dict(os.environ)
        if self._deadline.is_over:
            return
        if job.act:
            job.env.clear()
            job.env.update(before)  # the program may have set some since the last stage
        if not self._deadline.run(work):
            tell(
                f"after {self._deadline.seconds:g} s start-up gave up waiting for "
                f"{self._deadline.step[0]}, and left out the remaining repairs. "
                "TORCHKILN_DEADLINE=SECONDS allows more time"
            )
        after = dict(job.env)
        for name in {*before, *after} if job.act else {STATE} & after.keys():
            if name not in after:
                os.environ.pop(name, None)
            elif after[name] != before.get(name):
                os.environ[name] = after[name]

    def repair(
        self,
        stages: Collection[str],
        fault: Callable[[Exception], None],
        after_each: Callable[[Job], None] = report,
    ) -> None:
        job, due = self.job, set(stages) - self._stages_done
        for repair in REPAIRS:
            if (
                repair.stage in due
                and repair.name not in job.skipped
                and not self._deadline.is_over
            ):
                job.settings.repair = repair.name
                with deadline.waiting_for(f"the repair `{repair.name}`"):
                    try:
                        repair.run(job)
                        after_each(job)
                    except Exception as error:
                        fault(error)
        self._stages_done |= due


this_runner = functools.cache(Runner)  # made at the first import, after the program's own settings


def _start_over_if_busy() -> None:
    """After a fork in the middle of the repairs, let the child run them afresh.

    The thread that was repairing is gone there, and its locks would stay taken.
    """
    if this_runner.cache_info().currsize and this_runner().importing:
        for name in this_runner().importing:
            importlib.import_module("_frozen_importlib")._module_locks.pop(name, None)
        this_runner.cache_clear()


os.register_at_fork(after_in_child=_start_over_if_busy)


def drop_standard_libraries(entries: list[str]) -> None:
    job = Job(os.environ, act=mode() == "on")
    if "python-path" not in job.skipped:
        python_path.drop_standard_libraries(job, entries)
        report(job)


def before_import(hook: Hook, name: str) -> ModuleSpec | None:
    """A spec for the image's own `name` if a foreign one must be passed over; otherwise None."""
    if "." in name or deadline.applies():  # it is watched only to be patched, or we import it
        return None
    runner, stages = this_runner(), TRIGGERS.get(name, ())
    job = runner.job

    def work() -> None:
        runner.repair(["base", *stages] if stages else [], hook.fault)
        try:
            if "python-path" not in job.skipped:
                with deadline.waiting_for(f"a look at {name} on PYTHONPATH"):
                    python_path.is_hidden(job, name)
                    report(job)
        except Exception as error:
            hook.fault(error)

    runner.importing.add(name)
    try:
        with runner.lock:
            runner.within_deadline(work)
    finally:
        runner.importing.discard(name)
    if "stack" in stages and job.act:
        hook.watched |= patches.modules()
        hook.execute = patches.execute
    if not job.packages.hidden.get(name):
        return None
    hook.hidden[distribution_of(name)] = job.packages.stack.site
    foreign = foreign_entries()
    return PathFinder.find_spec(name, [entry for entry in sys.path if entry not in foreign])
