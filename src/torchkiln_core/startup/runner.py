"""Run the repairs when a library is about to be imported.

Those that keep results right come first, and always run. The others share one deadline.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from typing import Callable, NamedTuple

from ..host import cpu
from ..patches.apply import Patcher
from ..util import deadline
from ..util.notices import tell
from ..util.switches import mode
from .foreign_packages import foreign_entries
from .inherited import STATE
from .job import Job
from .messages import report
from .repairs import REPAIRS, RESULTS, python_path

SECONDS = 45.0  # unless TORCHKILN_DEADLINE says otherwise
Fault = Callable[[Exception], None]
AfterEach = Callable[[Job], None]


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

    def _on_a_copy_of_the_variables(self, work: Callable[[], None]) -> None:
        job, before = self.job, dict(os.environ)
        if job.act and not self._deadline.is_over:
            job.env.clear()
            job.env.update(before)  # the program may have set some since the last stage
        start = dict(job.env)
        work()
        after = dict(job.env)
        for name in {*start, *after} if job.act else {STATE} & after.keys():
            if name not in after:
                os.environ.pop(name, None)
            elif after[name] != start.get(name):
                os.environ[name] = after[name]

    def _within_deadline(self, work: Callable[[], None]) -> None:
        if not self._deadline.is_over and not self._deadline.run(work):
            tell(
                f"after {self._deadline.seconds:g} s start-up gave up waiting for "
                f"{self._deadline.step[0]}, and left out the remaining repairs, none of which "
                "bears on results. TORCHKILN_DEADLINE=SECONDS allows more time"
            )

    def _run_stages(self, stages: Collection[str], fault: Fault, after_each: AfterEach) -> None:
        job, due = self.job, set(stages) - self._stages_done
        for repair in REPAIRS:
            is_late = self._deadline.is_over and repair.stage != RESULTS
            if repair.stage in due and repair.name not in job.skipped and not is_late:
                job.settings.repair = repair.name
                with deadline.waiting_for(f"the repair `{repair.name}`"):
                    try:
                        repair.run(job)
                        after_each(job)
                    except Exception as error:
                        fault(error)
        self._stages_done |= due

    def repair(
        self, stages: Collection[str], fault: Fault, after_each: AfterEach = report, name: str = ""
    ) -> None:
        """Run these stages, unless they have run. `name` is the package that is being imported."""
        job = self.job

        def with_a_deadline() -> None:
            self._run_stages(set(stages) - {RESULTS}, fault, after_each)
            try:
                if "python-path" not in job.skipped:
                    with deadline.waiting_for(f"a look at {name} on PYTHONPATH"):
                        python_path.is_hidden(job, name)
                after_each(job)
            except Exception as error:
                fault(error)

        def work() -> None:
            # Their messages wait, since printing once for all ranks takes a look at the cache.
            self._run_stages({RESULTS} & set(stages), fault, lambda _: None)
            self._within_deadline(with_a_deadline)

        self._on_a_copy_of_the_variables(work)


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


class Prepared(NamedTuple):
    patcher: Patcher | None = None  # once torch or Triton is about to be imported
    ours: ModuleSpec | None = None  # the image's own package, if a foreign one must be passed over
    site: str = ""  # where that is


def before_import(name: str, stages: Collection[str], fault: Fault) -> Prepared:
    if "." in name or deadline.applies():  # it is watched only to be patched, or we import it
        return Prepared()
    runner = this_runner()
    job = runner.job
    runner.importing.add(name)
    try:
        with runner.lock:
            runner.repair(["base", *stages] if stages else [], fault, name=name)
    finally:
        runner.importing.discard(name)
    patcher = Patcher(job.compiled) if "stack" in stages and job.act else None
    if not job.packages.hidden.get(name):
        return Prepared(patcher)
    foreign = foreign_entries()
    ours = PathFinder.find_spec(name, [entry for entry in sys.path if entry not in foreign])
    return Prepared(patcher, ours, job.packages.stack.site)
