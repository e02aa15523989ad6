"""Packages on PYTHONPATH or in ~/.local that would be imported instead of the image's.

The entry stays on sys.path, with the user's own code. Only what would break is passed over.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from typing import NamedTuple

from ...driver import numbers
from ...stack import normal_name
from .. import foreign_entries
from ..session import Session
from ..suspects import NEEDED, PINNED, distribution_of

# What shows that another build of one of the stack's own packages works with the rest.
TRIALS = {
    "torch": "import torch._dynamo",
    "torchvision": "import torchvision; torchvision.extension._assert_has_ops()",
    "triton": (
        "import triton.compiler.compiler, torch\n"
        "if torch.__version__ < '2.4': import torch._inductor.triton_heuristics\n"
        "else: import triton.backends.nvidia.compiler, torch._inductor.runtime.triton_heuristics"
    ),
}
_ALONE = """
import sys
from importlib.machinery import PathFinder
class One:
    def find_spec(name, *_):
        return PathFinder.find_spec(name, [{entry!r}]) if name == {name!r} else None
sys.meta_path.insert(0, One)
sys.path.sort(key={foreign!r}.__contains__)
"""


class Shadow(NamedTuple):
    name: str
    entry: str
    version: str | None  # None without metadata
    python_tags: tuple[str, ...]  # of its wheel, such as cp311


def objection(shadow: Shadow, floor: str | None, python: str) -> str | None:
    """What the metadata alone shows."""
    tags = shadow.python_tags
    if tags and not any(tag in (python, "abi3", "none") for tag in tags):
        return f"is built for {tags[0]}, and this Python is {python}"
    if floor and shadow.version and numbers(shadow.version) < numbers(floor):
        return f"is {shadow.version}, and torch needs {floor} or later"
    return None


def _find(session: Session, name: str) -> Shadow | None:
    foreign = [entry for entry in foreign_entries() if not session.knows("meant", entry)]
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


def _fails(session: Session, shadow: Shadow, code: str) -> str | None:
    """Try one foreign package, with the rest from the image: a broken neighbour isn't its fault."""
    # A torch brings its own Triton and CUDA libraries, so it is tried with its neighbours.
    alone = _ALONE.format(name=shadow.name, entry=shadow.entry, foreign=foreign_entries())
    command = [sys.executable, "-B", "-c", ("" if shadow.name == "torch" else alone) + code]

    def attempt() -> str | None:
        ok, said = session.run(command, TORCHKILN="off")
        return None if ok else f"does not work here ({said})"

    return session.probe([f"{shadow.entry}/{shadow.name}"], attempt)


def _judge(session: Session, shadow: Shadow) -> str | None:
    name, stack = shadow.name, session.stack
    distribution = distribution_of(name)
    if problem := objection(
        shadow, stack.floors.get(distribution), "cp{}{}".format(*sys.version_info)
    ):
        return problem
    if name in NEEDED:
        # What pip installed for this Python is meant. Anything else has to show that it works.
        installed = shadow.version and shadow.python_tags
        return (
            None if installed else _fails(session, shadow, f"from {name} import {NEEDED[name][1]}")
        )
    if name != "torch" and _find(session, "torch") and not is_hidden(session, "torch"):
        return None  # it goes with the user's own torch
    if name not in TRIALS:
        return "belongs to another torch"
    if problem := _fails(session, shadow, TRIALS[name]):
        return problem
    session.warn(
        f"{name} comes from {shadow.entry}, so the image's certificate does not cover this job"
    )
    return None


def is_hidden(session: Session, name: str) -> bool:
    """Whether `name` must be imported from the image although a foreign entry has it."""
    if name not in session.hidden and (name in PINNED or name in NEEDED):
        session.hidden[name] = False
        if not (shadow := _find(session, name)):
            return False
        if session.knows("hidden", shadow.entry, name):
            session.hidden[name] = True
        elif problem := _judge(session, shadow):
            action = "using" if session.act else "would use"
            session.warn(f"{name} in {shadow.entry} {problem}; {action} the image's")
            if session.act:
                session.hidden[name] = True
                session.remember("hidden", shadow.entry, name)
    return session.hidden.get(name, False)


def judge_the_stack(session: Session) -> None:
    """Later repairs need to know whose torch and Triton will run."""
    for name in ("torch", "triton"):
        is_hidden(session, name)
    # Inductor hands its workers all of sys.path as PYTHONPATH. They must import what we do.
    ours = (sys.prefix, sys.base_prefix)
    for entry in {os.path.abspath(entry) for entry in sys.path if entry} - set(foreign_entries()):
        if not entry.startswith(ours):
            session.remember("meant", entry)


def drop_standard_libraries(session: Session, entries: list[str]) -> None:
    def is_part(entry: str) -> bool:
        return os.path.abspath(entry).removesuffix("/lib-dynload") in entries

    session.repair = "python-path"
    kept = [entry for entry in session.env.get("PYTHONPATH", "").split(":") if not is_part(entry)]
    why = f"{entries[0]} on PYTHONPATH is another Python's standard library"
    session.change("PYTHONPATH", ":".join(kept), why)
    if session.act:
        sys.path[:] = [entry for entry in sys.path if not is_part(entry)]
