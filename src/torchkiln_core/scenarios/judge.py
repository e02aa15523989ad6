"""Which scenarios a certification runs, how many at once, and what each one's outcome means."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import resources
from ..bench.child import name_cause
from ..bench.suite import Options, require_known
from ..certificate import Check
from .catalog import SCENARIOS
from .declare import UNTRIED, Scenario

TIME_LIMIT = 600
JOB_GB = 2.5
JOB_GPU_GB = 1.5


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None: stopped at its time limit
    stdout: str
    stderr: str
    seconds: float


def require_checks(options: Options) -> None:
    require_known(options, SCENARIOS)


def suite_part(options: Options) -> tuple[str, ...]:
    """`--only` for the suite. The scenarios need its facts, which the check `gpu` brings."""
    return ("gpu", *(n for n in options.only if n not in SCENARIOS)) if options.only else ()


def choose(options: Options, broken: Sequence[str]) -> tuple[list[Scenario], list[Check]]:
    """Those to run, and the skipped. `broken` are the required checks that have failed."""
    if options.quick and not options.only:
        founding = (scenario for scenario in SCENARIOS.values() if scenario.founding)
        return [], [Check(scenario.id, "skipped", "not part of --quick") for scenario in founding]
    chosen = [each for each in SCENARIOS.values() if not options.only or each.id in options.only]
    if broken:  # with the plain start broken, every scenario would only repeat that
        reason = f"{broken[0]} failed"
        return [], [Check(each.id, "skipped", reason, required=each.founding) for each in chosen]
    return chosen, []


def at_once(facts: Mapping[str, Any]) -> int:
    cores, memory = resources.usable()
    room = [memory / resources.GB / JOB_GB, *(g["free_gb"] / JOB_GPU_GB for g in facts["gpus"][:1])]
    return int(min(cores, *room))


def repairs_said(outcome: Outcome) -> list[str]:
    return [line for line in outcome.stderr.splitlines() if line.startswith("torchkiln: ")]


def _last_error(outcome: Outcome) -> str:
    if outcome.status is None:
        return f"stopped at its time limit of {TIME_LIMIT} s"
    errors = re.findall(r"^(?:\[rank\d+\]: )?([\w.]+(?:Error|Exception)\b.*)", outcome.stderr, re.M)
    errors = [error for error in errors if "ChildFailedError" not in error]
    last = errors or outcome.stderr.strip().splitlines() or [f"exit status {outcome.status}"]
    return name_cause(last[-1], re.sub(r"(?m)^torchkiln: .*", "", outcome.stderr))


def judge(scenario: Scenario, given: Mapping[str, str | None], outcome: Outcome) -> tuple[str, str]:
    """`given` are the variables that the job was started with."""
    if outcome.status != 0:
        return "failed", _last_error(outcome)
    try:
        result = json.loads(outcome.stdout)
    except ValueError:
        return "failed", f"something else wrote to the job's stdout: {outcome.stdout[:200]!r}"
    if lost := [name for name in scenario.keeps if result["env"].get(name) != given[name]]:
        return "failed", f"{', '.join(lost)} worked, and was replaced all the same"
    # The second is how the first release's images say it.
    if result["did"].startswith((UNTRIED, "without DeepSpeed")):
        return "skipped", result["did"].removeprefix(UNTRIED)
    return "passed", f"{scenario.summary}: {result['did']}"


def is_required(scenario: Scenario, status: str) -> bool:
    """Of one that was started."""
    return scenario.founding and not (status == "skipped" and scenario.may_lack_packages)


def judge_control(scenario: Scenario, outcome: Outcome) -> tuple[str, str]:
    how = f"with {', '.join(scenario.sabotage)} hidden" if scenario.sabotage else "with repairs off"
    if outcome.status == 0:
        return "failed", f"it passes {how} too, so the scenario proves nothing here"
    if not re.search(scenario.control_says, outcome.stderr):
        return "failed", f"it fails {how}, but for another reason: {_last_error(outcome)}"
    return "passed", f"it fails {how}: {_last_error(outcome)}"
