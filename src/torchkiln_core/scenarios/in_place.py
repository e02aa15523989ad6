"""Scenarios from inside a container, where there is no engine: only variables and files to set."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from .. import folders, manifest
from ..certificate import Check
from ..errors import say
from ..progress import Progress
from ..relaunch import python_calling
from . import judge
from .declare import PYTHON_BIN, SITE, Scenario

# Nothing else of the user's gets through: some jobs damage the cache that they are pointed at.
_INHERITED = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "USER")


def why_not(scenario: Scenario, has_gpu: bool) -> str | None:
    needs_engine = (
        *(scenario.unknown_uid, scenario.read_only, scenario.small_tmp, scenario.tmpfs),
        *(scenario.cpus, scenario.hidden, scenario.driver and not has_gpu),
    )
    if any(needs_engine) and not scenario.founding:
        return "only an engine can create this: run `torchkiln certify TARGET` on the host"
    return None


def _read_only(home: Path) -> str:
    """Permissions do not hold root back. Containers mount /sys read-only."""
    return str(home) if folders.write_problem(str(home)) or home.name != "home" else "/sys"


def variables(scenario: Scenario, site: Path, own: Path) -> dict[str, str]:
    def placed(value: str) -> str:
        if value.startswith("/tmp/"):  # the node's own /tmp is shared with other users
            return f"{own}{value[4:]}"
        return value.replace(SITE, str(site)).replace(PYTHON_BIN, os.path.dirname(sys.executable))

    home = _read_only(site / scenario.home) if scenario.home else str(own)
    env = {"HOME": home, "TMPDIR": str(own), "TORCHKILN_CACHE": str(own)}
    env |= {"CUDA_VISIBLE_DEVICES": ""} if scenario.without_gpu else {}
    return env | {name: placed(value) for name, value in scenario.env.items()}


def _run(command: Sequence[str], env: Mapping[str, str], own: Path, stop: Event) -> judge.Outcome:
    started = time.monotonic()
    with (own / "stdout").open("w") as out, (own / "stderr").open("w") as err:
        job = subprocess.Popen(
            command, env=env, cwd=own, stdout=out, stderr=err, start_new_session=True
        )
    try:
        while job.poll() is None and time.monotonic() - started < judge.TIME_LIMIT:
            if stop.wait(0.1):
                break
        status = job.poll()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    said = [(own / name).read_text(errors="replace") for name in ("stdout", "stderr")]
    return judge.Outcome(status, said[0], said[1], time.monotonic() - started)


def _check(
    scenario: Scenario, own: Path, base: Mapping[str, str], has_gpu: bool, stop: Event
) -> Check:
    if reason := why_not(scenario, has_gpu):
        return Check(scenario.id, "skipped", reason)
    own.mkdir()
    env = variables(scenario, own.with_name("site"), own)
    command = [sys.executable, "-m", f"{__package__}.jobs", *scenario.job.split()]
    outcome = _run(command, {**base, **env}, own, stop)
    status, detail = judge.judge(scenario, env, outcome)
    if status == "passed" and scenario.hidden:
        detail += f" (from inside, {', '.join(scenario.hidden)} is off PATH, but not hidden)"
    line = shlex.join([*(f"{name}={value}" for name, value in env.items()), *command])
    texts = [each.replace(str(own.parent), "TMP") for each in (line, *judge.repairs_said(outcome))]
    figures = {"command": texts[0], "repairs": texts[1:]}
    required = judge.is_required(scenario, status)
    return Check(scenario.id, status, detail, figures, required, round(outcome.seconds, 1))


def run_scenarios(
    scenarios: Sequence[Scenario], facts: Mapping[str, Any], scratch: Path
) -> list[Check]:
    say(f"compiling under {len(scenarios)} hostile condition(s)")
    site = scratch / "site"
    site.mkdir()
    recorded = manifest.load()
    base = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    base |= recorded.env if recorded else {"PATH": os.environ.get("PATH", os.defpath)}
    make = python_calling("scenarios.site", "make_here")
    made = subprocess.run(make, cwd=site, env={**base, "TMPDIR": str(scratch)}, capture_output=True)
    if made.returncode:
        cause = made.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return [Check("scenarios", "failed", f"their files could not be made: {cause}")]
    (site / "home").chmod(0o555)
    progress = Progress(len(scenarios))
    shared = (base, bool(facts["gpus"]), progress.cancelled)
    # Short names, since sockets are made under TMPDIR.
    jobs = {s.id: partial(_check, s, scratch / str(n), *shared) for n, s in enumerate(scenarios)}
    return progress.run(jobs, judge.at_once(facts))
