"""Variables besides CC that make the image's own compilers fail, such as CPLUS_INCLUDE_PATH."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Callable

from ...host import probes, variables
from ...util.process import Result
from ...util.versions import release
from ..inherited import checksum
from ..job import Job
from .compilers import python_headers, scratch_folder

Build = Callable[[str, Mapping[str, str]], Result]  # takes a folder, and the variables
# gcc and binutils load these. LD_LIBRARY_PATH is nearly always set, and matters only if it has one.
_LOADED_BY_TOOLS = ("isl", "mpc", "mpfr", "gmp", "z", "zstd", "bfd-*", "ctf", "jansson", "c", "m")
# What gcc takes from LIBRARY_PATH for any program. nvcc names CUDA's folder itself.
_LINKED_BY_TOOLS = (
    *(f"lib{name}.*" for name in ("c", "m", "dl", "rt", "pthread", "stdc++", "gomp")),
    *("libgcc*", "*crt*.o", "specs", "*-linux-gnu"),
)
_HEADER_FOLDERS = (
    *("/usr/include", "/usr/include/*-linux-gnu", "/usr/include/c++/*"),
    "/usr/lib/gcc/*/*/include",
)
_TORCHS_HEADERS = ("ATen", "c10", "torch/csrc", "pybind11")


def _holds(folder: str, patterns: Iterable[str]) -> bool:
    return any(glob.glob(f"{glob.escape(folder)}/{pattern}") for pattern in patterns)


def _hides_headers(job: Job, folder: str) -> bool:
    """Whether it has a file or folder of the same name as one that the compilers would find."""
    if not job.packages.tools.is_an_images:  # we do not know where other compilers keep theirs
        return True
    python = (flag.removeprefix("-I") for flag in python_headers().split())
    ours = [*_HEADER_FOLDERS, f"{job.packages.cuda_home}/include", *python]
    names = {os.path.basename(path) for each in ours for path in glob.glob(f"{each}/*")}
    return _holds(folder, map(glob.escape, names))


def _can_matter(job: Job, name: str, entry: str) -> bool:
    if name == "LD_LIBRARY_PATH":
        return _holds(entry, (f"lib{each}.so*" for each in _LOADED_BY_TOOLS))
    if not (variables.is_list(name) and os.path.isabs(entry)):
        return True
    if name == "LIBRARY_PATH":  # gcc also searches the `lib` beside each entry
        return any(_holds(folder, _LINKED_BY_TOOLS) for folder in (entry, f"{entry}/../lib"))
    if name == "CPATH" or name.endswith("_INCLUDE_PATH"):
        return os.path.exists(entry) and _hides_headers(job, entry)
    return os.path.exists(entry)


def _suspects(job: Job) -> list[str]:
    """Each setting that a tool would heed, with the time of the folder that it names."""
    return [
        f"{name}={entry} {os.path.exists(entry) and os.path.getmtime(entry)}"
        for name, value in sorted(job.env.items())
        if variables.READ_BY_TOOLS.fullmatch(name)
        for entry in (filter(None, value.split(":")) if variables.is_list(name) else [value])
        if _can_matter(job, name, entry)
    ]


def _builds(job: Job) -> dict[str, Build]:
    stack, tools = job.packages.stack, job.packages.tools
    nvcc, torch = f"{job.packages.cuda_home}/bin/nvcc", release(stack.versions["torch"])
    builds: dict[str, Build] = {
        "gcc": lambda folder, env: probes.build_c(tools.cc, folder, env, python_headers()),
        "g++": lambda folder, env: probes.build_cxx(tools.cxx, folder, env, torch),
        "nvcc": lambda folder, env: probes.build_cuda(nvcc, folder, env, stack.architectures[-1]),
        "ninja": partial(probes.build_with_ninja, "ninja"),
    }
    if not (job.packages.cuda_home and stack.cuda):
        del builds["nvcc"]
    if not probes.which("ninja", {"PATH": ":".join(tools.folders)}):
        del builds["ninja"]
    return builds


def _mend_for(job: Job, tool: str, build: Build) -> bool:
    """Returns whether the tool worked as things were."""

    def attempt(env: Mapping[str, str]) -> Result:
        with scratch_folder(job) as folder:  # PATH has a repair of its own
            return build(folder, {**env, "PATH": ":".join(job.packages.tools.folders)})

    if (failure := attempt(job.env)).ok:
        return True
    mended = variables.working_part(job.env, ("TMPDIR", "HOME"), lambda env: attempt(env).ok)
    for name, before in list(job.env.items()) if mended is not None else ():
        if (after := (mended or {}).get(name)) != before:
            culprit = variables.describe(name, before, after)
            why = f"{culprit} makes {tool} fail ({failure.first_error})"
            if after is None:
                job.settings.unset(name, f"{why}; it is unset")
            else:
                job.settings.change(name, after, why)
    return False


def mend(job: Job) -> None:
    """Finds and removes a variable, or an entry of one, that makes gcc, g++, nvcc or ninja fail.
    The cache remembers settings that passed, and a module system's usual folders need no trial.
    """
    for entry in filter(None, job.env.get("CPATH", "").split(":")):
        if found := [each for each in _TORCHS_HEADERS if os.path.isdir(f"{entry}/{each}")]:
            job.warn(f"{entry} in CPATH holds {found[0]}, which extensions get in place of torch's")
    if not (suspects := _suspects(job)) or not job.cache.private:
        return
    passed = Path(
        job.cache.private.path, "tried", checksum(job.packages.stack.toolchain, *suspects)
    )

    def attempt() -> None:
        worked = [_mend_for(job, tool, build) for tool, build in _builds(job).items()]
        if all(worked) and job.act:
            with contextlib.suppress(OSError):
                job.cache.make_folder(str(passed.parent))
                passed.touch()

    if not passed.exists():
        job.probe(["the compilers' variables", *suspects], attempt)
