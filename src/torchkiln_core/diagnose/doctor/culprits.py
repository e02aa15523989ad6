"""When something fails with the user's variables and works without them: which one is to blame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

from ...host import variables
from .finding import Edit, Finding
from .subject import OWN_FOLDERS, Subject

_KEPT = (
    *OWN_FOLDERS,
    "PATH",
    "USER",
    "PYTHONUSERBASE",
    "PYTHONHOME",
    "TORCHKILN",
    "TORCHKILN_SKIP",
)


def blame_variable(
    subject: Subject,
    failure: str,
    works: Callable[[Sequence[Edit]], bool],
    kinds: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
) -> Finding | None:
    """A finding that names the variables at fault, or None if none is.

    `failure` says what fails now, and `works` tries it with some edits. `kinds` gives the finding's
    id for the variables that have their own. Those in `keep` are never blamed.
    """

    def edits_to(env: Mapping[str, str]) -> tuple[Edit, ...]:
        changed = (name for name, value in subject.env.items() if env.get(name) != value)
        return tuple(Edit("set", n, env[n]) if n in env else Edit("unset", n) for n in changed)

    mended = variables.working_part(subject.env, (*_KEPT, *keep), lambda e: works(edits_to(e)))
    if mended is None or not (edits := edits_to(mended)):
        return None
    culprits = (variables.describe(e.name, subject.env[e.name], mended.get(e.name)) for e in edits)
    evidence = f"{' and '.join(culprits)} is at fault" + (f" ({failure})" if failure else "")
    return Finding((kinds or {}).get(edits[0].name, "variable-breaks-build"), evidence, edits)
