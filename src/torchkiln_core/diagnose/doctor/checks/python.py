"""The interpreter, and the name of its user."""

from __future__ import annotations

import os

from ....startup.foreign_packages import is_standard_library
from ....util.errors import KilnError
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports
from ..subject import Subject


def _leaks(subject: Subject) -> tuple[Edit, ...]:
    """What gives a Python the standard library of another."""
    entries = filter(is_standard_library, subject.env.get("PYTHONPATH", "").split(":"))
    home = [Edit("unset", "PYTHONHOME")] if subject.env.get("PYTHONHOME") else []
    return (*home, *(Edit("remove", "PYTHONPATH", entry) for entry in entries))


@doctor_check("python", "python")
def interpreter(subject: Subject) -> Reports:
    """Python starts, and has torch 2.0 or later."""
    answer = first = subject.ask("layout")
    if not answer.fields and (leaks := _leaks(subject)):
        answer = subject.ask("layout", edits=leaks)
    if not answer.fields:
        ending = "it did not answer in time" if first.timed_out else first.result.ending
        raise KilnError(
            f"{subject.python} is not a Python that starts: {ending}",
            "Give --python the path of a Python 3.8 or later.",
        )
    subject.facts = answer.fields
    if subject.facts["repairs"]:  # a job there gets the repaired variables
        subject.env = dict(subject.facts["env"])
        subject.repairs = [line.removeprefix("torchkiln: ") for line in answer.result.notices]
    if not first.fields:
        names = " and ".join(dict.fromkeys(edit.name for edit in leaks))
        yield Finding("host-pythonpath-leaks-in", f"Python fails with this {names}", leaks)
    if not subject.package("torch"):
        yield Finding("torch-missing", f"{subject.python} can't find torch")
    elif subject.torch < (2, 0):
        yield Finding("torch-too-old", f"this is torch {subject.versions['torch']}")
    yield Passed(f"{subject.facts['executable']} is {subject.versions['python']}")


@doctor_check("user", "before")
def user(subject: Subject) -> Reports:
    """The uid has a name."""
    uid = os.getuid()
    if not subject.facts["user"]:
        evidence = f"uid {uid} has no passwd entry, and USER is not set"
        edits = (Edit("set", "USER", f"uid{uid}"),)
        yield Finding("arbitrary-uid-no-passwd", evidence, edits, fatal=subject.torch < (2, 13))
    yield Passed(f"uid {uid} has a name")
