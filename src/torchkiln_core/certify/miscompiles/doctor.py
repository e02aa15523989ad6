"""For `doctor --miscompiles`: which of the known silent faults an environment has."""

from __future__ import annotations

from pathlib import Path

from ...diagnose.doctor.declare import DoctorCheck
from ...diagnose.doctor.finding import Finding, Passed, Reports, Skipped
from ...diagnose.doctor.subject import Subject
from ...host import resources
from ...util.check import Failed
from ...util.errors import say
from ..trials import RIGHT, WRONG, Pool
from .attempt import try_all
from .known import MISCOMPILES

SECONDS = 300  # for each
_MOST_WORKERS = 4


def _try(subject: Subject) -> Reports:
    if subject.faulty or not subject.scratch:
        yield Skipped("mend the above first")
        return
    say("trying the known miscompiles; this can take a few minutes")
    devices = ["cpu", "cuda"] if subject.stack.get("gpus") else ["cpu"]
    env = subject.isolated() | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    folder, workers = Path(subject.folder(), "trials"), min(_MOST_WORKERS, resources.usable()[0])
    try:
        found = try_all(devices, Pool(folder, workers, SECONDS, env, subject.python))
    except Failed as failure:
        yield Skipped(f"they could not be tried: {failure}")
        return
    for name, outcomes in found.items():
        statuses = {outcome.status for outcome in outcomes.values()}
        status = "present" if WRONG in statuses else "absent" if RIGHT in statuses else "not-run"
        known = MISCOMPILES[name]
        subject.miscompiles.append(
            {"id": name, "status": status, "summary": known.summary, "upstream": known.upstream}
        )
    if present := [each["id"] for each in subject.miscompiles if each["status"] == "present"]:
        yield Finding("known-miscompile", f"present: {', '.join(present)}", fatal=False)
    tried = sum(each["status"] != "not-run" for each in subject.miscompiles)
    yield Passed(f"none of the {tried} that ran is present") if tried else Skipped("none could run")


CHECK = DoctorCheck("miscompiles", "after", _try)
