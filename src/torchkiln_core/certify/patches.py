"""Two checks: each patch that should be on was applied, and the image works without any."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from ..patches import apply, status
from ..patches.catalog import PATCHES
from ..patches.declare import Patch
from ..startup.hook import Hook
from ..util.check import Check, Failed
from ..util.progress import threads
from ..util.versions import release
from .context import Run
from .workloads.catalog import WORKLOADS
from .workloads.declare import Workload, why_skipped

APPLIED, UNPATCHED = "patches", "unpatched"
QUICK = [workload for workload in WORKLOADS.values() if workload.quick]
_NO_HOOK = "this image has no start-up hook"
_NOT_APPLIED = "not-applied"  # although the release is a tested one that needs it


def _observe_one(patch: Patch) -> tuple[str, str]:
    folder = None
    with contextlib.suppress(Exception):  # the toolchain's checks say why it does not import
        folder = importlib.import_module(patch.package).__path__[0]
    found = status.of(patch, folder)
    if found.status != status.ON:
        return _NOT_APPLIED if found.differs else found.status, found.detail
    for module in patch.own_modules_in(release(status.version_of(patch.package, folder))):
        with contextlib.suppress(Exception):
            importlib.import_module(module)
        if (patch.id, module) not in apply.applied:
            return _NOT_APPLIED, f"{module} was not patched"
    return found.status, found.detail


def observe() -> dict[str, tuple[str, str]]:
    """In a child: each patch's status and the reason. Empty unless this core's own hook runs."""
    if not any(isinstance(finder, Hook) for finder in sys.meta_path):
        return {}
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # old releases start their workers on import
    return {patch.id: _observe_one(patch) for patch in PATCHES.values()}


def having(facts: Mapping[str, Any], wanted: str) -> list[str]:
    """The ids of the patches that were observed with this status."""
    return [name for name, (found, _) in facts.get("patches", {}).items() if found == wanted]


def check_applied(run: Run, _workers: int) -> Check:
    if not (observed := run.facts["patches"]):
        return Check(APPLIED, "skipped", _NO_HOOK)
    if missing := having(run.facts, _NOT_APPLIED):
        raise Failed("; ".join(f"{name} did not apply: {observed[name][1]}" for name in missing))
    parts = [f"{len(having(run.facts, status.ON))} on"]
    for each in (status.NOT_NEEDED, status.OFF, status.UNTESTED):
        if names := having(run.facts, each):
            parts.append(f"{each}: {', '.join(names)}")
    return Check(APPLIED, "passed", "; ".join(parts))


def check_unpatched(run: Run, workers: int) -> Check:
    if not run.facts["patches"]:
        return Check(UNPATCHED, "skipped", _NO_HOOK)
    if reason := next(filter(None, (why_skipped(each, run.facts) for each in QUICK)), None):
        return Check(UNPATCHED, "skipped", reason)

    def attempt(workload: Workload) -> Any:
        check, arguments = f"{UNPATCHED}-{workload.id}", {"name": workload.id, "facts": run.facts}
        target = ".workloads.measure:unpatched"
        try:
            return run.call(check, "run", target, arguments, skip=",".join(PATCHES))
        except Failed as failure:
            raise Failed(f"with every patch off, {workload.id} fails: {failure}") from None

    with threads(workers) as pool:
        figures = dict(zip((each.id for each in QUICK), pool.map(attempt, QUICK)))
    detail = f"with every patch off, {' and '.join(figures)} compile and match eager"
    return Check(UNPATCHED, "passed", detail, figures)
