"""Turn uv's account of a conflict into the lines at fault, and a change that was seen to work."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln.matrix.project.files import Project
from torchkiln.matrix.project.requirements import Line
from torchkiln.matrix.project.servers import Servers
from torchkiln.util import uv
from torchkiln.util.process import ProgramFailed
from torchkiln_core.util.errors import KilnError

MOST_TRIED = 4


def _place(line: Line) -> str:
    return f"{os.path.relpath(line.path)}:{line.number}"


def _changes(
    project: Project, blamed: Sequence[Line], python: str, fixed: Sequence[str]
) -> Iterator[str]:
    """Each line is tried without its version, with all the other plain requirements as they are."""
    wanted = project.plain_requirements()
    indexes = " ".join(Servers(project).indexes) or None
    for line in blamed[:MOST_TRIED]:
        loose = Requirement(line.text)
        name, loose.specifier = canonicalize_name(loose.name), Requirement("any").specifier
        others = [str(each) for other, each in wanted.items() if other != line]
        with contextlib.suppress(ProgramFailed):
            pins = uv.pin(
                [*others, *fixed, str(loose)], python, "", index=indexes, only_wheels=False
            )
            extras = f"[{','.join(sorted(loose.extras))}]" if loose.extras else ""
            if version := uv.versions_in(pins).get(name):
                yield f"change {_place(line)} to `{loose.name}{extras}=={version}`"


def explained(
    failure: ProgramFailed, project: Project, python: str, fixed: Sequence[str] = ()
) -> KilnError:
    """`fixed` are the pins of a variant that the user named."""
    account = " ".join(failure.output.partition("No solution found")[2].partition("\n")[2].split())
    account = re.sub(r"^[^A-Za-z]*(cause: )?", "", account)
    words = {canonicalize_name(word) for word in re.findall(r"[\w.-]*\w", account)}
    blamed = [
        line
        for line, wanted in project.plain_requirements().items()
        if canonicalize_name(wanted.name) in words
    ]
    # A change to torch itself is proposed last.
    blamed.sort(key=lambda line: bool(re.match(r"torch\b(?!-)", line.text)))
    named = [f"`{line.text}` ({_place(line)})" for line in blamed]
    named += [f"the variant's `{pin}`" for pin in fixed if pin.partition("=")[0] in words]
    verb = "conflict" if len(named) > 1 else "can't be met"
    cause = f"{' and '.join(named) or 'the requirements'} {verb} on Python {python}"
    fix = ", or ".join(_changes(project, blamed, python, fixed))
    fix = fix or "change or remove one of the requirements that are named"
    return KilnError(f"{cause}\n  | {account:.1500}", f"To mend it, {fix}.")
