"""PATH, CC and CXX: a compiler of the user's stays if it builds what Triton and Inductor build."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import os
import sysconfig
import tempfile
from functools import partial
from pathlib import Path
from typing import Callable

from ...compat import arch_list
from ...host import probes, variables
from ...util.versions import release
from ..inherited import checksum
from ..job import Job

# In this order, since each compiler uses those before it. Each has a folder under `Tools.first`.
_NO_WRAPPER = "TORCH_NO_COMPILER_WRAPPER"
TOOLS = {
    **dict.fromkeys(("as", "ld", "ninja", "openssl"), ""),
    "gcc": "c",
    "cc": "c",
    "g++": "cpp",
    "c++": "cpp",
    "nvcc": "",
}


def scratch_folder(job: Job) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=job.env.get("TMPDIR") if job.act else None)


def python_headers() -> str:
    """The flag for them. As Triton does, it passes over Debian's own scheme of paths."""
    return f"-I{sysconfig.get_paths('posix_prefix')['include']}"


def supply_python_headers(job: Job) -> None:
    """In an enabled environment whose Python has no headers, adds the fetched ones to CPATH."""
    headers = job.packages.tools.python_headers
    if headers and headers not in job.env.get("CPATH", "").split(":"):
        value = ":".join(filter(None, [job.env.get("CPATH"), headers]))
        job.settings.change("CPATH", value, "this Python has no headers of its own", loud=False)


def _build_problem(job: Job, compiler: str, language: str) -> str | None:
    with scratch_folder(job) as folder:
        if language == "c":
            result = probes.build_c(compiler, folder, job.env, python_headers())
        else:
            torch = release(job.packages.stack.versions["torch"])
            result = probes.build_cxx(compiler, folder, job.env, torch)
        if not result.ok:
            return f"can't compile ({result.first_error})"
        try:
            if language == "c":  # C++ would pull in an OpenMP library before torch's own
                _ctypes.dlclose(ctypes.CDLL(f"{folder}/probe.so")._handle)
        except OSError:
            return "builds libraries that do not load"
    return None


def _is_trusted(job: Job, path: str) -> bool:
    return os.path.dirname(os.path.realpath(path)) in job.packages.tools.trusted


def _tried(job: Job, path: str, purpose: str, find_problem: Callable[[], str | None]) -> str | None:
    """Outside an image every job has the host's tools, so a node remembers those that passed."""
    if job.packages.tools.is_an_images or not job.cache.private:
        return job.probe([path, purpose], find_problem)
    real, node = os.path.realpath(path), os.uname().nodename
    heeded = sorted(f"{k}={v}" for k, v in job.env.items() if variables.READ_BY_TOOLS.fullmatch(k))
    state = [node, real, str(os.path.getmtime(real)), purpose, job.packages.stack.toolchain]
    if (passed := Path(job.cache.private.path, "tried", checksum(*state, *heeded))).exists():
        return None

    def attempt() -> str | None:
        if (problem := find_problem()) is None and job.act:
            with contextlib.suppress(OSError):
                job.cache.make_folder(str(passed.parent))
                passed.touch()
        return problem

    return job.probe([path, purpose], attempt)


def _compiler_problem(job: Job, language: str, compiler: str) -> str | None:
    path, tools = probes.which(compiler, job.env), job.packages.tools
    if path is None:  # Triton takes `ccache gcc` for one word, too
        return f"is not a program {'in this container' if tools.is_an_images else 'here'}"
    ours = tools.cc if language == "c" else tools.cxx
    if os.path.realpath(path) == os.path.realpath(ours) and _is_trusted(job, ours):
        return None
    return _tried(job, path, language, partial(_build_problem, job, path, language))


def _binutils_problem(job: Job, name: str, path: str) -> str | None:
    """Our gcc runs whichever comes first on PATH, with flags that an old one does not know."""
    tools = job.packages.tools
    with scratch_folder(job) as folder:
        os.symlink(os.path.abspath(path), f"{folder}/{name}")
        env = {**job.env, "PATH": ":".join([folder, *tools.folders])}
        result = probes.build_c(tools.cc, folder, env, python_headers(), "-g")
    if result.ok:
        return None
    return f"does not work with the {tools.place}'s gcc ({result.first_error})"


def _tool_problem(job: Job, name: str, path: str) -> str | None:
    if TOOLS[name]:
        return _compiler_problem(job, TOOLS[name], path)
    if name == "nvcc":
        return nvcc_problem(job, path)
    if name in ("as", "ld"):
        return _binutils_problem(job, name, path)
    result = probes.run([path, "version" if name == "openssl" else "--version"], job.env)
    return None if result.ok else f"does not run ({result.first_error})"


def nvcc_problem(job: Job, path: str) -> str | None:
    result, ours = probes.nvcc_release(path, job.env), job.packages.stack.cuda
    if not result.ok:
        return f"has no nvcc that runs ({result.first_error})"
    if not job.packages.are_the_images or result.stdout == ours:
        return None
    if release(result.stdout)[0] != release(ours)[0]:
        return f"is CUDA {result.stdout}, and torch's is {ours}"
    # An earlier release of the same major may know neither the GPU nor our gcc.
    listed = arch_list.gpus(job.settings.users("TORCH_CUDA_ARCH_LIST") or "")
    gpu = max(listed or job.gpus.architectures or job.packages.stack.architectures)
    with scratch_folder(job) as folder:
        if not (built := probes.build_cuda(path, folder, job.env, gpu)).ok:
            return f"is CUDA {result.stdout}, and can't build for sm_{gpu} ({built.first_error})"
    job.warn(f"{path} is CUDA {result.stdout}, and torch's is {ours}")
    return None


def _say_that_none_works(job: Job, why: str) -> None:
    job.warn(f"{why}. `torchkiln enable --toolchain`, on a machine with a network, fetches another")


def mend_path(job: Job) -> None:
    """Appends the image's folders to PATH. If the gcc, g++, as, ld, ninja, openssl or nvcc that
    comes first is broken, puts the image's copy of that one tool in front.
    """
    entries, tools = [e for e in job.env.get("PATH", "").split(":") if e], job.packages.tools
    if missing := [folder for folder in tools.folders if folder not in entries]:
        why = "compilers, ninja and ldconfig are found through it"
        job.settings.change("PATH", ":".join([*entries, *missing]), why, loud=False)
    for name, language in TOOLS.items():
        path, ours = probes.which(name, job.env), f"{tools.first}/{name}/{name}"
        if name == "nvcc" and not job.packages.cuda_home:
            continue
        if path is None and name in ("gcc", "g++"):
            _say_that_none_works(job, f"there is no {name} here")
        if path is None or _is_trusted(job, path):
            continue
        has_another = os.path.exists(ours) and os.path.realpath(ours) != os.path.realpath(path)
        if not (has_another or language):
            continue
        if problem := _tried(job, path, name, partial(_tool_problem, job, name, path)):
            why = f"{path} on PATH {problem}"
            if has_another:
                # A folder with that one program, so that the site's others stay in front of ours.
                job.settings.prepend("PATH", os.path.dirname(ours), why)
            elif name in ("gcc", "g++"):
                _say_that_none_works(job, why)


def check_variables(job: Job) -> None:
    """Keeps a CC or CXX that builds with Triton's and Inductor's flags, and replaces any other."""
    tools = job.packages.tools
    if not tools.is_an_images and job.settings.users(_NO_WRAPPER) is None:  # an image has it set
        job.settings.supply(_NO_WRAPPER, "1", "torch's own use of ccache can give a stale object")
    for name, language, ours in (("CC", "c", tools.cc), ("CXX", "cpp", tools.cxx)):
        if name in job.env and os.path.exists(ours):
            job.settings.settle(name, ours, "", partial(_compiler_problem, job, language))
