"""Try the known miscompiles in one environment."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from .. import accuracy, outputs, trials
from ..trials import NOT_RUN, RIGHT, WRONG, Outcome
from ..workloads.declare import Failed
from .known import MISCOMPILES

# Wide enough for bfloat16's rounding. These faults are far larger.
_RULE = accuracy.Rule(tolerance=1e-2, multiplier=0.0, shared_nan=True)
Outcomes = dict[str, dict[str, Outcome]]  # by id, and then by device


def try_one(name: str, device: str) -> Outcome:
    """In a child process."""
    warnings.simplefilter("ignore")
    try:
        compiled, expected = map(outputs.read, MISCOMPILES[name].program(device))
    # An error is no miscompile, since a miscompile is silent.
    except Exception as error:
        return Outcome(NOT_RUN, trials.first_line(error))
    try:
        accuracy.require_close(expected, compiled, expected, _RULE)
    except Failed as failure:
        # There is no float64 run here for the rest of that message to speak of.
        return Outcome(WRONG, str(failure).partition(": its error against float64")[0])
    return Outcome(RIGHT)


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
