"""What the cross-check has cured in this process. A certificate must not hide that."""

from __future__ import annotations

from typing import Callable

from ..cache.job_record import CURED, CrossCheck
from ..startup import runner


def _so_far() -> list[CrossCheck]:
    """An image that torchkiln did not build has no hook, and so no cross-check."""
    import torch  # noqa: F401 (the hook starts when torch is imported)

    has_run = runner.this_runner.cache_info().currsize
    return runner.this_runner().job.compiled.cross_checks if has_run else []


def watch() -> Callable[[], list[str]]:
    """Returns a function that says what was wrong with each graph that was compiled since."""
    start = len(_so_far())
    return lambda: [each.detail for each in _so_far()[start:] if each.status == CURED]
