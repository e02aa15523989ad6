"""Why a job has just died. The start-up hook runs this, with the traceback on stdin.

A small job of the same kind, from the scenarios, shows whether a variable is to blame.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from collections.abc import Collection, Mapping

from ..cache.location import VARIABLES
from ..diagnose.explain.match import find
from ..host import variables
from ..util import process
from ..util.notices import tell
from ..util.relaunch import PACKAGE

# The families that torch, Triton and the packages under them read, short of what launchers set.
_READ_BY_THE_STACK = re.compile(
    r"(?!TORCHKILN|TORCHELASTIC|TORCH_NCCL|CUDA_(HOME|VISIBLE)|PYTHON(HOME|UNBUFFERED))"
    r"_?((PY)?TORCH|AOT|INDUCTOR|ATEN|TRITON|MLIR|LLVM|PTXAS|CUDA|PYTHON|SETUPTOOLS|DISTUTILS"
    r"|NPY|NUMPY|SYMPY|MPMATH|G?OMP|MKL|KMP|OPENBLAS|DNNL|ONEDNN|LC_|LANG|MAX_JOBS|C(XX)?FLAGS)\w*"
)
_FRAME = re.compile(r'File "[^"]*/site-packages/([^"]+?)(?:/__init__)?\.py", line \d+, in (\S+)')
_THE_MODELS_FAULT = re.compile(r"torch\._dynamo\.exc\.(Unsupported|TorchRuntimeError|UserError)")
# A part of the stack, and the scenarios' job that uses it. The first in the traceback's files wins.
_JOBS = {
    "torch/utils/cpp_extension": "torch-extension",
    "torch/_inductor": "graph",
    "torch/_dynamo": "graph",
    "triton/": "triton",
    "torch/cuda/": "graph",
}


def small_job(traceback: str) -> list[str] | None:
    """Python's arguments for a job that does what failed; None if the fault lies elsewhere."""
    frames = _FRAME.findall(traceback)
    imports = [file for file, function in frames if function == "<module>"]
    if ours := [file for file in imports if file.partition("/")[0] in ("torch", "triton")]:
        return ["-c", f"import {ours[0].replace('/', '.')}"]
    # A compiled model runs through these two, whatever goes wrong in it.
    files = [file for file, _ in frames if not file.endswith(("/eval_frame", "/output_code"))]
    is_compiling = re.search(r"InductorError|BackendCompilerFailed|InternalTorchDynamo", traceback)
    parts = (job for part, job in _JOBS.items() if any(file.startswith(part) for file in files))
    part = next(parts, "graph" if is_compiling else None)
    if part is None or _THE_MODELS_FAULT.search(traceback):
        return None
    return ["-m", f"{PACKAGE}.certify.scenarios.jobs", part]


def suspects(env: Mapping[str, str], users: Collection[str]) -> list[str]:
    """The user's variables that could be to blame.

    A plain number of threads and a UTF-8 locale are left out, since nearly every job has those.
    """
    named = (name for name in users if name in env and _READ_BY_THE_STACK.fullmatch(name))
    usual = re.compile(r"\w+_NUM_THREADS=[1-9]\d*|(LANG|LC_\w+)=.*UTF-?8", re.IGNORECASE)
    return [name for name in named if not usual.fullmatch(f"{name}={env[name]}")]


def _works(job: list[str], env: Mapping[str, str]) -> bool:
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        caches = {name: f"{folder}/{part}" for name, part in VARIABLES.items()}
        # The trial must really compile, and must leave no record that `torchkiln why` would
        # take for the user's own job.
        skip = f"{env.get('TORCHKILN_SKIP', '')},explain,snapshots,shared-cache,saving"
        env = {**env, **caches, "TORCHKILN_SKIP": skip}
        # In our own session, so that it ends with us if we run out of time.
        return process.run([sys.executable, *job], env, start_new_session=False).ok


def _blame_variables(traceback: str, users: Collection[str]) -> bool:
    env = dict(os.environ)
    if not (job := small_job(traceback)) or not (doubted := suspects(env, users)):
        return False
    tell("checking whether a variable caused this; TORCHKILN_SKIP=explain turns that off")
    keep = env.keys() - doubted
    if _works(job, env) or not (
        mended := variables.working_part(env, keep, lambda e: _works(job, e))
    ):
        tell("no variable is to blame")
        return False
    for name in (name for name in doubted if mended.get(name) != env[name]):
        culprit = variables.describe(name, env[name], mended.get(name))
        tell(f"{culprit} is the cause: a small job fails with it too, and works without it")
    return True


def known_cause(traceback: str) -> str | None:
    """A guess is worth a line only if the job died in importing torch or in compiling."""
    if not (matches := find([traceback.encode(errors="replace")])):
        return None
    kind, fix = matches[0].kind, matches[0].fix
    if matches[0].certain:
        return f"{kind.id}: {kind.cause} The usual fix: {fix}"
    if small_job(traceback):
        check = f" To check: {kind.check}" if kind.check else ""
        return f"perhaps {kind.id}: {kind.cause}{check} The usual fix: {fix}"
    return None


def main() -> None:
    crash = json.load(sys.stdin)
    if not _blame_variables(crash["traceback"], crash["users"]) and (
        line := known_cause(crash["traceback"])
    ):
        tell(line)
