"""Scenarios from inside a container, where there is no engine: only variables and files to set."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...host import cpu, folders
from ...image import manifest
from ...util import process
from ...util.check import Check
from ...util.relaunch import python_calling
from . import host_files, runner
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
    """A home that can't be written. Root ignores permissions, so it gets the read-only /sys."""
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


def run_scenarios(
    scenarios: Sequence[Scenario], facts: Mapping[str, Any], scratch: Path
) -> list[Check]:
    (site := scratch / "site").mkdir()
    recorded = manifest.load()
    base = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    base |= recorded.env if recorded else {"PATH": os.environ.get("PATH", os.defpath)}
    make = python_calling(host_files.__name__, "make_here")
    if not (made := process.run(make, {**base, "TMPDIR": str(scratch)}, cwd=site)).ok:
        return [Check("scenarios", "failed", f"their files could not be made: {made.ending}")]
    (site / "home").chmod(0o555)

    def start(scenario: Scenario, _is_control: bool) -> runner.Attempt | str:
        if reason := why_not(scenario, bool(facts["gpus"])):
            return reason
        # The folder's name is a number, since the paths of sockets in it must be short.
        (own := scratch / str(scenarios.index(scenario))).mkdir()
        env = variables(scenario, site, own)
        command = [sys.executable, "-m", f"{__package__}.jobs", *scenario.job.split()]
        result = process.run(
            command, base | env, cwd=own, timeout=cpu.allowing_for_emulation(runner.TIME_LIMIT)
        )
        line = shlex.join([*(f"{name}={value}" for name, value in env.items()), *command])
        line, stderr = (text.replace(str(scratch), "TMP") for text in (line, result.stderr))
        hidden = ", ".join(scenario.hidden)
        note = f" (from inside, {hidden} is off PATH, but not hidden)" if hidden else ""
        return runner.Attempt(result._replace(stderr=stderr), env, line, note)

    return runner.run(scenarios, start, facts)
