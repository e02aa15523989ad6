"""Packages on PYTHONPATH or in ~/.local that would be imported instead of the image's.

The entry stays on sys.path, with the user's own code. Only what would break is passed over.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from typing import NamedTuple

from ...driver import numbers
from ...stack import normal_name
from .. import foreign_entries
from ..session import Session
from ..suspects import NEEDED, PINNED, distribution_of


class Shadow(NamedTuple):
    name: str
    entry: str
    version: str | None  # None without metadata
    python_tags: tuple[str, ...]  # of its wheel, such as cp311


def objection(shadow: Shadow, ours: str | None, floor: str | None, python: str) -> str | None:
    """What the metadata alone shows. `ours` is given only if no other version will do."""
    tags = shadow.python_tags
    if tags and not any(tag in (python, "abi3", "none") for tag in tags):
        return f"is built for {tags[0]}, and this Python is {python}"
    if ours and (shadow.version or "").partition("+")[0] != ours.partition("+")[0]:
        return f"is {shadow.version or 'of no known version'}, and this torch needs {ours}"
    if floor and shadow.version and numbers(shadow.version) < numbers(floor):
        return f"is {shadow.version}, and torch needs {floor} or later"
    return None


def _find(name: str) -> Shadow | None:
    foreign = foreign_entries()
    spec = PathFinder.find_spec(name, foreign) if foreign else None
    if spec is None or spec.origin is None:  # a namespace package hides nothing
        return None
    entry = next(entry for entry in foreign if spec.origin.startswith(entry + "/"))
    distribution = distribution_of(name)
    for folder in sorted(os.listdir(entry) if os.path.isdir(entry) else []):
        project, _, version = folder.removesuffix(".dist-info").partition("-")
        if folder.endswith(".dist-info") and normal_name(project) == distribution:
            try:
                with open(f"{entry}/{folder}/WHEEL") as file:
                    tags = [line.split("-")[1] for line in file if line.startswith("Tag: ")]
            except OSError:
                tags = []
            return Shadow(name, entry, version, tuple(tags))
    return Shadow(name, entry, None, ())


def _fails_to_import(session: Session, shadow: Shadow, attribute: str) -> str | None:
    def attempt() -> str | None:
        code = f"import {shadow.name}; {shadow.name}.{attribute}"
        ok, said = session.run([sys.executable, "-B", "-c", code], TORCHKILN="off")
        return None if ok else f"can't be used ({said})"

    return session.probe([shadow.entry, shadow.name], attempt)


def _judge(session: Session, shadow: Shadow) -> str | None:
    python = "cp{}{}".format(*sys.version_info)
    stack = session.stack
    if shadow.name in NEEDED:
        distribution, attribute = NEEDED[shadow.name]
        problem = objection(shadow, None, stack.floors.get(distribution), python)
        # What pip installed for this Python is meant. Anything else has to show that it works.
        trusted = shadow.version and shadow.python_tags
        return problem or (None if trusted else _fails_to_import(session, shadow, attribute))
    if shadow.name == "torch":
        if not any(os.path.exists(f"{shadow.entry}/torch/_C{end}") for end in EXTENSION_SUFFIXES):
            return "is not built for this Python"
        if problem := _fails_to_import(session, shadow, "compile"):
            return problem
        session.warn(
            f"torch comes from {shadow.entry}, so the image's certificate does not cover this job; "
            "PYTHONNOUSERSITE=1 leaves ~/.local out"
        )
        return None
    if _find("torch") and not is_hidden(session, "torch"):
        return None  # it goes with the user's own torch
    return objection(shadow, stack.versions.get(PINNED[shadow.name]), None, python)


def is_hidden(session: Session, name: str) -> bool:
    """Whether `name` must be imported from the image although a foreign entry has it."""
    if name not in session.shadow_verdicts and (name in PINNED or name in NEEDED):
        session.shadow_verdicts[name] = None
        if (shadow := _find(name)) and (problem := _judge(session, shadow)):
            session.repair = "python-path"
            action = "using" if session.act else "would use"
            session.warn(f"{name} in {shadow.entry} {problem}; {action} the image's")
            session.shadow_verdicts[name] = problem if session.act else None
    return bool(session.shadow_verdicts.get(name))


def judge_the_stack(session: Session) -> None:
    """Later repairs need to know whose torch and Triton will run."""
    for name in ("torch", "triton"):
        is_hidden(session, name)


def drop_standard_libraries(session: Session, entries: list[str]) -> None:
    def is_part(entry: str) -> bool:
        return os.path.abspath(entry).removesuffix("/lib-dynload") in entries

    session.repair = "python-path"
    kept = [entry for entry in session.env.get("PYTHONPATH", "").split(":") if not is_part(entry)]
    why = f"{entries[0]} on PYTHONPATH is another Python's standard library"
    session.change("PYTHONPATH", ":".join(kept), why)
    if session.act:
        sys.path[:] = [entry for entry in sys.path if not is_part(entry)]
