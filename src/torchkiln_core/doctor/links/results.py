"""With --miscompiles: which of the known silent faults this environment has."""

from __future__ import annotations

import threading
from pathlib import Path

from ... import resources
from ...errors import say
from ..declare import link
from ..finding import Finding, Held, Reports, Skipped
from ..subject import Subject

SECONDS = 300  # for each
_MOST_WORKERS = 4


@link("miscompiles", "miscompiles")
def check(subject: Subject) -> Reports:
    from ...bench.declare import Failed
    from ...bench.trials import RIGHT, WRONG
    from ...miscompiles.attempt import try_all
    from ...miscompiles.known import MISCOMPILES

    if subject.faulty or not subject.scratch:
        yield Skipped("mend the above first")
        return
    say("trying the known miscompiles; this can take a few minutes")
    devices = ["cpu", "cuda"] if subject.stack.get("gpus") else ["cpu"]
    env = subject.isolated() | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    options = {"cancelled": threading.Event(), "env": env, "python": subject.python}
    workers = min(_MOST_WORKERS, resources.usable()[0])
    try:
        found = try_all(devices, Path(subject.folder(), "trials"), workers, SECONDS, **options)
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
    yield Held(f"none of the {tried} that ran is present") if tried else Skipped("none could run")
