"""How a link of the chain is declared."""

from __future__ import annotations

from typing import Callable, Literal, NamedTuple

from .finding import Reports
from .subject import Subject

# In their order. `tools` are tried beside the import.
Stage = Literal["python", "before", "import", "tools", "after", "miscompiles", "compile"]
Run = Callable[[Subject], Reports]


class Link(NamedTuple):
    name: str
    stage: Stage
    run: Run


DECLARED: list[Link] = []


def link(name: str, stage: Stage) -> Callable[[Run], Run]:
    """The function yields its findings, and last what held or why it was skipped."""

    def declare(run: Run) -> Run:
        DECLARED.append(Link(name, stage, run))
        return run

    return declare
