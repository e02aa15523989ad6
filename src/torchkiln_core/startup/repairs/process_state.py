"""What ends torch with no useful message: limits, a deleted working folder, a malformed setting."""

from __future__ import annotations

import os
import re

from ...host import limits
from ...util.background import Background
from ..job import Job

_OPTION = r"\s*\w+\s*:\s*(\[[^\]]*\]|[^,:\[\]\s]+)\s*"


def check_limits(job: Job) -> None:
    """Warns of a limit, umask or sandbox under which torch or a compiler is known to fail."""
    for problem in (*limits.too_low(), *limits.sandbox_problems()):
        job.warn(problem)
    if (trial := Background(lambda: None)).start():
        trial.has_ended(patience=1)
    else:
        job.warn(f"no thread can be started, and compiling needs some: {limits.why_no_threads()}")
    try:
        os.getcwd()
    except OSError:
        job.warn("the working folder has been deleted, and torch can't load in it: `cd` elsewhere")


def check_allocator_settings(job: Job) -> None:
    """Unsets a malformed PYTORCH_ALLOC_CONF, on which torch would abort as it loads."""
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        value = job.env.get(name, "")
        if value.strip() and not re.fullmatch(f"{_OPTION}(,{_OPTION})*,?", value):
            job.settings.unset(
                name, f"{name}={value} is not of the form KEY:VALUE,...; it is unset"
            )
