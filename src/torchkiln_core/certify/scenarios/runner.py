"""Run the scenarios side by side, and say what each one's result means.

How a job is started is the caller's part: through an engine, or in this container.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Callable, NamedTuple, Union

from ...host import resources
from ...patches.status import UNTESTED
from ...util.check import Check
from ...util.errors import say
from ...util.process import Result
from ...util.progress import Progress
from .. import patches
from ..child import name_cause
from ..suite import Options, require_known
from ..toolchain.checks import PROBES
from .catalog import SCENARIOS
from .declare import UNTRIED, Scenario

TIME_LIMIT = 600
JOB_GB = 2.5
JOB_GPU_GB = 1.5


class Attempt(NamedTuple):
    result: Result
    env: Mapping[str, str | None]  # what the job was started with
    command: str  # for the certificate, and so with no path of this host
    note: str = ""  # how the condition fell short of the real one


# Given a scenario and whether to run its control, it runs the job or says why it can't.
Start = Callable[[Scenario, bool], Union[Attempt, str]]


def for_emulation(options: Options) -> Options:
    """The options for an emulated CPU, on which all the checks would take a day."""
    if options.only or options.quick:
        return options
    say("the CPU is emulated, so only the toolchain, a CPU graph and five scenarios are checked")
    founding = [name for name, each in SCENARIOS.items() if each.founding]
    return replace(options, only=(*PROBES, "cpu-graph", *founding))


def require_checks(options: Options) -> None:
    require_known(options, SCENARIOS)


def suite_part(options: Options) -> tuple[str, ...]:
    """`--only` for the suite. The scenarios need its facts, which the check `gpu` brings."""
    return ("gpu", *(n for n in options.only if n not in SCENARIOS)) if options.only else ()


def choose(options: Options, broken: Sequence[str]) -> tuple[list[Scenario], list[Check]]:
    """The scenarios to run, and a skipped check for each of the others that is reported.

    `broken` are the required checks that have failed.
    """
    if options.quick and not options.only:
        founding = (scenario for scenario in SCENARIOS.values() if scenario.founding)
        return [], [Check(scenario.id, "skipped", "not part of --quick") for scenario in founding]
    chosen = [each for each in SCENARIOS.values() if not options.only or each.id in options.only]
    if broken:  # with the plain start broken, every scenario would only repeat that
        reason = f"{broken[0]} failed"
        return [], [Check(each.id, "skipped", reason, required=each.founding) for each in chosen]
    return chosen, []


def _cause(result: Result) -> str:
    return name_cause(result.ending, re.sub(r"(?m)^torchkiln: .*", "", result.stderr))


def job_status(scenario: Scenario, attempt: Attempt) -> tuple[str, str]:
    if not attempt.result.ok:
        return "failed", _cause(attempt.result)
    try:
        report = json.loads(stdout := attempt.result.stdout)
    except ValueError:
        return "failed", f"something else wrote to the job's stdout: {stdout[:200]!r}"
    if lost := [name for name in scenario.keeps if report["env"].get(name) != attempt.env[name]]:
        return "failed", f"{', '.join(lost)} worked, and was replaced all the same"
    if report["did"].startswith(UNTRIED):
        return "skipped", report["did"].removeprefix(UNTRIED)
    return "passed", f"{scenario.summary}: {report['did']}{attempt.note}"


def control_status(scenario: Scenario, attempt: Attempt) -> tuple[str, str]:
    how = f"with {', '.join(scenario.sabotage)} hidden" if scenario.sabotage else "with repairs off"
    if attempt.result.ok:
        return "failed", f"it passes {how} too, so the scenario proves nothing here"
    if not re.search(scenario.control_says, attempt.result.stderr):
        return "failed", f"it fails {how}, but for another reason: {_cause(attempt.result)}"
    return "passed", f"it fails {how}: {_cause(attempt.result)}"


def run_one(start: Start, scenario: Scenario, name: str, untested: Sequence[str] = ()) -> Check:
    is_control = name != scenario.id
    if isinstance(attempt := start(scenario, is_control), str):
        return Check(name, "skipped", attempt, required=scenario.founding)
    status, detail = (control_status if is_control else job_status)(scenario, attempt)
    lacking = [patch for patch in scenario.patches if patch in untested]
    if status == "failed" and lacking and not is_control:
        status, detail = "skipped", f"it needs {', '.join(lacking)}, untested here: {detail}"
    if status == "failed" and os.environ.get("TORCHKILN_DEBUG"):
        say(attempt.result.stderr)
    figures = {"command": attempt.command, "repairs": attempt.result.notices}
    required = scenario.founding and not (status == "skipped" and scenario.may_lack_packages)
    return Check(name, status, detail, figures, required, round(attempt.result.seconds, 1))


def run(
    scenarios: Sequence[Scenario], start: Start, facts: Mapping[str, Any], *, controls: bool = False
) -> list[Check]:
    say(f"compiling under {len(scenarios)} hostile condition(s)")
    prefixes = ["", "control:"] if controls else [""]
    names = {prefix + each.id: each for each in scenarios for prefix in prefixes}
    cores, memory = resources.usable()
    room = [memory / resources.GB / JOB_GB, *(g["free_gb"] / JOB_GPU_GB for g in facts["gpus"][:1])]
    untested = patches.having(facts, UNTESTED)
    jobs = {name: partial(run_one, start, each, name, untested) for name, each in names.items()}
    return Progress(len(jobs)).run(jobs, int(min(cores, *room)))
