"""Faults of a torch release that give wrong results in silence, and that a variable avoids."""

from __future__ import annotations

from ...driver import numbers
from ..session import Session


def avoid(session: Session) -> None:
    name = "TORCHINDUCTOR_CPP_DYNAMIC_THREADS"
    torch = numbers(session.stack.versions["torch"])[:3]
    affected = session.stack_is_ours and (2, 5) <= torch < (2, 7, 1)
    if affected and session.users(name) is None:
        # As under torchrun. An embedding's gradient then loses all but one use of each token.
        why = "compiled for one CPU thread, this torch overwrites where it should accumulate"
        session.default(name, "1", why)
