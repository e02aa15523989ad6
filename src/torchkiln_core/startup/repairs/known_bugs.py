"""Faults of a torch release that give wrong results in silence, and that a variable avoids."""

from __future__ import annotations

from typing import NamedTuple

from ...util.versions import numbers
from ..job import Job


class Avoidance(NamedTuple):
    miscompile: str  # its id in torchkiln_core.certify.miscompiles
    first: tuple[int, ...]  # the first torch that has it
    mended: tuple[int, ...]  # the first that is known not to
    variable: str
    value: str


AVOIDANCES = (
    # It takes one CPU thread to show, which is what torchrun gives each rank.
    Avoidance(
        "embedding-gradient-one-thread", (2, 5), (2, 7, 1), "TORCHINDUCTOR_CPP_DYNAMIC_THREADS", "1"
    ),
    # The price is a fusion that speeds up the backward pass of norms over very many rows.
    Avoidance(
        "modulated-norm-gradient", (2, 10), (2, 16), "TORCHINDUCTOR_MIX_ORDER_REDUCTION", "0"
    ),
)


def avoid(job: Job) -> None:
    """Sets two variables that each avoid a miscompile, in the releases of torch that have it."""
    torch = numbers(job.packages.version_of("torch"))[:3]
    for each in AVOIDANCES:
        # A nightly build of the release that mends the fault may be older than the mend.
        is_early_build = torch[:2] == each.mended and "dev" in job.packages.version_of("torch")
        if not (each.first <= torch < each.mended or is_early_build):
            job.settings.withdraw(each.variable, f"this torch does not have {each.miscompile}")
        elif job.settings.users(each.variable) is None:
            job.settings.supply(each.variable, each.value, f"it avoids {each.miscompile}")
