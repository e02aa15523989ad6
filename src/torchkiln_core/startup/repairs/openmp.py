"""Settings under which OpenMP starts fewer threads than torch asks for.

Inductor's tuned CPU kernels give each thread a fixed share, and skip that of a thread that is
missing: https://github.com/pytorch/pytorch/issues/168965
"""

from __future__ import annotations

import os
import re

from ..job import Job

_RISK = "compiled CPU kernels can be wrong when they get fewer threads than they ask for"


def _number(text: str) -> int | None:
    """OMP_NUM_THREADS may list a number for each level of nesting. The first is the one in use."""
    found = re.fullmatch(r"\s*([1-9][0-9]{0,5})\s*(,.*)?", text)
    return int(found[1]) if found else None


def keep_teams_whole(job: Job) -> None:
    """Turns off OMP_DYNAMIC, and lowers a number of threads that is above OMP_THREAD_LIMIT."""
    if (value := job.env.get("OMP_DYNAMIC", "")).strip().lower() == "true":
        job.settings.change("OMP_DYNAMIC", "false", f"OMP_DYNAMIC={value} is unsafe: {_RISK}")
    if not (limit := _number(job.env.get("OMP_THREAD_LIMIT", ""))):
        return
    for name, default in (("OMP_NUM_THREADS", os.cpu_count() or 1), ("MKL_NUM_THREADS", 1)):
        if (_number(job.env.get(name, "")) or default) > limit:
            job.settings.change(name, str(limit), f"OMP_THREAD_LIMIT is {limit}, and {_RISK}")
