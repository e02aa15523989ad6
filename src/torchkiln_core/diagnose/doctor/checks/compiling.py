"""Last, a real compile, in empty caches."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ....failures.match import in_text
from ....util.errors import say
from ....util.progress import threads
from ..culprits import blame_variable
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports, Skipped
from ..subject import Subject

SECONDS = 600
_NEEDED = ("PYTHONPATH", "LD_LIBRARY_PATH", "CC", "CXX")  # earlier checks have tried these


def _compiles(subject: Subject, device: str, edits: Sequence[Edit]) -> bool:
    """In a cache of its own, so that no earlier attempt's kernel is found."""
    fresh = replace(subject, scratch=subject.folder())
    return fresh.ask("compile_on", device, edits=edits, seconds=SECONDS).result.ok


@doctor_check("compile", "compile")
def small_function(subject: Subject) -> Reports:
    """A small function compiles in empty caches, for the CPU and any GPU."""
    if subject.faulty or not subject.scratch:
        yield Skipped("mend the above first")
        return
    devices = ["cuda", "cpu"] if subject.stack.get("gpus") else ["cpu"]
    say("compiling a small function; this can take a minute")
    started = time.monotonic()
    with threads(len(devices)) as pool:
        answers = list(pool.map(partial(subject.ask, "compile_on", seconds=SECONDS), devices))
    for device, answer in zip(devices, answers):
        if answer.result.status is None:
            yield Finding("compile-fails", f"on {device}: it did not end within {SECONDS} s")
        elif not answer.result.ok:
            match = in_text(answer.result.stderr)
            evidence = f"on {device}: {match.line if match else answer.result.ending}"
            say("that failed; looking for a variable that is to blame")
            works = partial(_compiles, subject, device)
            blamed = blame_variable(subject, evidence, works, keep=_NEEDED)
            yield blamed or Finding(match.kind.id if match else "compile-fails", evidence)
    yield Passed(f"right results on {' and '.join(devices)}, in {time.monotonic() - started:.0f} s")
