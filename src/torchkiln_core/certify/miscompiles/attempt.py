"""Try the known miscompiles in one environment."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from ...accuracy import outputs, rule
from ...util.check import Failed
from .. import cured, trials
from ..trials import NOT_RUN, RIGHT, WRONG, Outcome
from .known import MISCOMPILES

# Wide enough for bfloat16's rounding. These faults are far larger.
_RULE = rule.Rule(tolerance=1e-2, multiplier=0.0, shared_nan=True)
Outcomes = dict[str, dict[str, Outcome]]  # by id, and then by device


def try_one(name: str, device: str) -> Outcome:
    """In a child process."""
    warnings.simplefilter("ignore")
    known, cures = MISCOMPILES[name], cured.watch()
    try:
        compiled, expected = map(outputs.read, known.program(device))
    # An error is no miscompile, since a miscompile is silent.
    except Exception as error:
        if known.refusal and known.refusal in str(error):
            return Outcome(RIGHT, "it raises a clear error")
        return Outcome(NOT_RUN, trials.first_line(error))
    try:
        rule.require_close(expected, compiled, _RULE)
    except Failed as failure:
        return Outcome(WRONG, str(failure))
    return Outcome(RIGHT, "the cross-check cures it" if cures() else "")


def try_all(devices: Sequence[str], pool: trials.Pool) -> Outcomes:
    """Each one, on those of `devices` that it concerns."""
    cases = [(m.id, device) for m in MISCOMPILES.values() for device in m.devices]
    cases = [case for case in cases if case[1] in devices]
    found = pool.run(".miscompiles.attempt:try_one", cases)
    outcomes: Outcomes = {name: {} for name in MISCOMPILES}
    for (name, device), each in zip(cases, found):
        crashed = isinstance(each, Failed)
        outcomes[name][device] = Outcome(NOT_RUN, str(each)) if crashed else Outcome(*each)
    return outcomes
