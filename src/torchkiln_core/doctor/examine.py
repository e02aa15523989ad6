"""Walk the chain."""

from __future__ import annotations

import contextlib
import copy
import subprocess
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .. import folders
from ..cache import place
from ..mounts import read_mounts
from .declare import Link, Stage
from .finding import Finding, Held, merged
from .links import CHAIN
from .subject import Subject, stop_children


class Tried(NamedTuple):
    link: str
    status: str  # ok, warning, failed or skipped
    detail: str
    findings: list[Finding]


class Diagnosis(NamedTuple):
    subject: Subject
    tried: list[Tried]
    seconds: float  # without the last compile

    @property
    def findings(self) -> list[Finding]:
        """In the chain's order, in which their fixes must be applied; one for each kind."""
        by_kind: dict[str, Finding] = {}
        for each in (finding for link in self.tried for finding in link.findings):
            by_kind[each.id] = merged(by_kind[each.id], each) if each.id in by_kind else each
        return list(by_kind.values())

    @property
    def works(self) -> bool:
        return not any(finding.fatal for finding in self.findings)


def _try(subject: Subject, link: Link) -> Tried:
    findings, status, detail = [], "skipped", ""
    try:
        for report in link.run(subject):
            if isinstance(report, Finding):
                findings.append(report)
                subject.faulty |= report.fatal
                for edit in report.edits:
                    edit.apply(subject.env)
            else:
                status, detail = "ok" if isinstance(report, Held) else "skipped", report.text
    except subprocess.TimeoutExpired as error:
        detail = f"{error.cmd[0]} did not end within {error.timeout:.0f} s"
    if findings:
        status = "failed" if any(finding.fatal for finding in findings) else "warning"
        detail = ", ".join(dict.fromkeys(finding.id for finding in findings))
    return Tried(link.name, status, detail, findings)


def _stage(subject: Subject, stage: Stage) -> list[Tried]:
    return [_try(subject, link) for link in CHAIN if link.stage == stage]


def _import_and_tools(subject: Subject) -> list[Tried]:
    """Side by side. If the import needed a fix, the tools are tried again with that."""
    before, twin = dict(subject.env), copy.deepcopy(subject)
    pool = ThreadPoolExecutor(1)
    ahead = pool.submit(_stage, twin, "tools")
    pool.shutdown(wait=False)
    imports, tools = _stage(subject, "import"), ahead.result()
    if subject.env != before:
        return imports + _stage(subject, "tools")
    subject.env, subject.compilers, subject.built = twin.env, twin.compilers, twin.built
    subject.faulty |= twin.faulty
    return imports + tools


def examine(
    python: str,
    env: Mapping[str, str],
    *,
    timeout: float,
    require_gpu: bool,
    compiling: bool,
    miscompiles: bool = False,
) -> Diagnosis:
    started, mounts = time.monotonic(), read_mounts()
    root = place.choose(folders.examine(path, mounts) for path in place.default_roots(env))
    with contextlib.ExitStack() as stack:
        scratch = None
        if root:
            where = folders.nearest_existing(root.path)
            scratch = stack.enter_context(tempfile.TemporaryDirectory("", "doctor-", where))
        stack.callback(stop_children)
        subject = Subject(python, dict(env), scratch, timeout, require_gpu, env=dict(env))
        tried = _stage(subject, "python")
        if not subject.package("torch") or subject.torch < (2, 0):
            return Diagnosis(subject, tried, time.monotonic() - started)
        tried += _stage(subject, "before") + _import_and_tools(subject) + _stage(subject, "after")
        seconds = time.monotonic() - started
        tried += _stage(subject, "miscompiles") if miscompiles else []
        return Diagnosis(
            subject, tried + (_stage(subject, "compile") if compiling else []), seconds
        )
