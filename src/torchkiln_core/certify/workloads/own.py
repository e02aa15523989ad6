"""A user's own workload: a file with a function `build(setting)`. It runs only in a child."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from functools import partial

from ...util.check import Failed
from ...util.errors import KilnError
from .declare import Case, Setting, Workload, compiled

_FORM = "It must define build(setting), and return (model, inputs) or a Case."


def _build(file: str, setting: Setting) -> Case:
    sys.path.insert(0, os.path.dirname(file))
    spec = importlib.util.spec_from_file_location("users_workload", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    built = module.build(setting) if hasattr(module, "build") else None
    if isinstance(built, Case):
        return built
    if not (isinstance(built, tuple) and len(built) == 2 and hasattr(built[0], "parameters")):
        raise Failed(f"{os.path.basename(file)} gives no model. {_FORM}")
    model, inputs = built[0].to(setting.device), built[1]
    inputs = inputs if isinstance(inputs, (tuple, list)) else [inputs]
    moved = [each.to(setting.device) if hasattr(each, "to") else each for each in inputs]
    return Case(model, [moved], compiled(fullgraph=False))


def declare(file: str) -> Workload:
    name = re.sub(r"[^a-z0-9]+", "-", os.path.basename(file)[:-3].lower()).strip("-")
    # It is part of every run, and required; but the suite knows nothing of its memory.
    return Workload(
        f"own-{name or 'model'}", partial(_build, file), quick=True, alone=True, file=file
    )


def declared(files: Sequence[str]) -> dict[str, Workload]:
    workloads: dict[str, Workload] = {}
    for file in files:
        if not (file.endswith(".py") and os.path.isfile(file)):
            raise KilnError(f"the workload {file} is not a Python file", _FORM)
        workload = declare(file)
        if workloads.setdefault(workload.id, workload).file != file:
            raise KilnError(f"two workloads would be called {workload.id}", "Rename one's file.")
    return workloads
