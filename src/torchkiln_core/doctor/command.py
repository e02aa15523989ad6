"""`torchkiln doctor`."""

from __future__ import annotations

import argparse
import importlib.machinery
import json
import os
import shutil
import sys

from ..errors import CHECK_FAILED, KilnError

SUMMARY = "say whether torch.compile works here, and if not, why and what to type"


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise ValueError
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--python", metavar="PATH", help="examine this Python, or this venv or conda folder")
    add("--require-gpu", action="store_true", help="count a missing GPU as a fault")
    add("--no-compile", action="store_true", help="leave out the last, slow step")
    add("--miscompiles", action="store_true", help="also try the known silent faults: minutes")
    add("--timeout", type=_seconds, default=40, metavar="SECONDS", help="for importing torch: 40")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="for tools")
    form("--short", action="store_true", help="for a bug report: no paths, names or tokens")
    form("--exports", action="store_true", help='the fixes: eval "$(torchkiln doctor --exports)"')
    parser.set_defaults(run=run)


def _python(named: str | None) -> str:
    """By default this one; but torchkiln may be installed apart from the user's torch."""
    if named is None:
        if importlib.machinery.PathFinder.find_spec("torch"):
            return sys.executable
        return shutil.which("python") or shutil.which("python3") or sys.executable
    if not (found := shutil.which(f"{named}/bin/python" if os.path.isdir(named) else named)):
        raise KilnError(f"{named} is not a Python", "Give --python its path, or its venv's folder.")
    return os.path.abspath(found)


def run(args: argparse.Namespace) -> int:
    from . import render
    from .examine import examine

    diagnosis = examine(
        _python(args.python),
        os.environ,
        timeout=args.timeout,
        require_gpu=args.require_gpu,
        compiling=not (args.no_compile or args.exports),
        miscompiles=args.miscompiles,
    )
    data = render.as_data(diagnosis)
    if args.json:
        text = json.dumps(data, indent=1)
    elif args.short:
        text = render.as_short(data, diagnosis.subject.facts["user"])
    else:
        text = render.as_exports(data) if args.exports else render.as_text(data)
    sys.stdout.buffer.write(os.fsencode(text + "\n"))  # a path may be in no encoding at all
    return 0 if diagnosis.works else CHECK_FAILED
