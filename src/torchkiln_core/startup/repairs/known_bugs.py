"""Faults of a torch release that give wrong results in silence, and that a variable avoids."""

from __future__ import annotations

from typing import NamedTuple

from ...driver import numbers
from ..session import Session


class Avoidance(NamedTuple):
    miscompile: str  # its id in torchkiln_core.miscompiles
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


def avoid(session: Session) -> None:
    torch = numbers(session.stack.versions["torch"])[:3]
    for each in AVOIDANCES:
        affected = session.stack_is_ours and each.first <= torch < each.mended
        if affected and session.users(each.variable) is None:
            session.default(each.variable, each.value, f"it avoids {each.miscompile}")
