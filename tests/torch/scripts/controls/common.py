"""How a control is declared and run, and the steps that several share."""

import importlib
import inspect
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import sympy  # noqa: F401 (every side would import it)
import torch

from torchkiln_core.image import stack
from torchkiln_core.patches import status
from torchkiln_core.patches.apply import Patcher
from torchkiln_core.startup.runner import this_runner
from torchkiln_core.util.versions import release

FOLDERS = {name: f"{stack.load().site}/{name}" for name in ("torch", "triton")}
TORCH, TRITON = (release(status.version_of(*each)) for each in FOLDERS.items())
THOROUGH = "--thorough" in sys.argv
ANSWER = 'extern "C" int answer() { return 42; }'


class Control(NamedTuple):
    patch: str
    function: Any
    fails_with: str | None  # None for a shortcut, whose control returns its work and its answer
    bites: bool  # False where this release does not have the fault
    needs_gpu: bool


CONTROLS = []


def control(patch, fails_with=None, *, exists=True, bites=True, needs_gpu=False):
    """`exists` says whether this release has what the control is about."""

    def add(function):
        if exists:
            CONTROLS.append(Control(patch, function, fails_with, bites, needs_gpu))
        return function

    return add


def forked(function, *arguments):
    """Call it in a process of its own. Returns {"value": ...} or {"error": ...}."""
    with tempfile.TemporaryFile("w+") as file:
        if not (pid := os.fork()):
            try:
                outcome = {"value": function(*arguments)}
            except BaseException:
                outcome = {"error": traceback.format_exc()}
            json.dump(outcome, file)
            file.flush()
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        file.seek(0)
        return {"error": f"it ended with status {code}"} if code else json.load(file)


def as_earlier_job(function):
    outcome = forked(function)
    assert "value" in outcome, outcome["error"]
    return outcome["value"]


def patch_torch_itself_again():
    """torch was imported before this process chose what to skip."""
    back_end = torch._TorchCompileInductorWrapper
    back_end.__call__ = inspect.unwrap(back_end.__call__)
    Patcher(this_runner().job.compiled).execute(torch, lambda _: None)


def finds_a_gpu():
    return torch.cuda.is_available()


def codecache():
    return importlib.import_module("torch._inductor.codecache")


def inductors_folder():
    return Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])


def jobs_cache(live):
    """The JobCache that the patches were given, moved to this live cache."""
    cache = this_runner().job.compiled
    cache.live = Path(live).absolute()
    cache.live.mkdir(exist_ok=True)
    return cache


def cut(*paths, size=100):
    assert paths, "there is nothing to cut"
    for path in paths:
        os.truncate(path, min(size, os.path.getsize(path) // 2))


def own_triton_cache():
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=os.getcwd(), prefix="triton-")
    return Path(os.environ["TRITON_CACHE_DIR"])


def assemble():
    from torchkiln_core.certify.toolchain import triton_steps

    return triton_steps.assemble(80)


def compiles_afresh(size):
    """Run a graph that needs no generated kernel, as a new job would. Whether it was a miss."""
    import torch._dynamo

    torch._dynamo.reset()
    modules = codecache().PyCodeCache
    (getattr(modules, "cache_clear", None) or modules.clear)()
    counters = torch._dynamo.utils.counters
    misses, x = counters["inductor"]["fxgraph_cache_miss"], torch.ones(size, size)
    assert torch.compile(lambda x: torch.mm(x, x), dynamic=False)(x)[0, 0] == size
    return counters["inductor"]["fxgraph_cache_miss"] > misses
