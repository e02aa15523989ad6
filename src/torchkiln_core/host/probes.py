"""Trying a compiler, a toolkit or a library for real. The repairs and the doctor share these."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..util import deadline, process
from ..util.process import Result
from ..util.versions import Version
from . import cpu, elf
from .driver import LIBCUDA

SECONDS = 60
_C = '#include <stdlib.h>\n#include <Python.h>\nint probe(void) { return atoi("0"); }\n'
_CXX = """
#if !defined(__clang__) && __GNUC__ < OLDEST_GCC
#error torch needs a later GCC
#endif
#include <cmath>
#include <iostream>
#include <omp.h>
#include <string_view>
void probe(std::string_view text) { std::cout << std::string(text); }
"""


class TooSlow(Exception):
    """A program did not end in time. That proves nothing either way."""


def run(command: Sequence[str], env: Mapping[str, str] | None = None) -> Result:
    if not (seconds := min(cpu.allowing_for_emulation(SECONDS), deadline.seconds_left())):
        raise TooSlow(f"no time was left to try {command[0]}")
    with deadline.waiting_for(f"a trial of {command[0]}"):
        result = process.run(command, env, timeout=seconds)
    if result.status is None:
        raise TooSlow(f"{command[0]} did not end within {seconds:.0f} s")
    return result


def which(program: str, env: Mapping[str, str]) -> str | None:
    return shutil.which(program, path=env.get("PATH", os.defpath))


def _build(command: Sequence[str], path: str, source: str, env: Mapping[str, str]) -> Result:
    with open(path, "w") as file:
        file.write(source)
    folder = os.path.dirname(path)
    result = run(
        [command[0], path, *command[1:], "-o", f"{folder}/probe.so"], {**env, "LC_ALL": "C"}
    )
    return result._replace(stderr=result.stderr.replace(folder + "/", ""))


def build_c(compiler: str, folder: str, env: Mapping[str, str], *flags: str) -> Result:
    """Make `folder`/probe.so, with Triton's flags. `flags` must lead to Python.h."""
    command = [compiler, "-O3", "-shared", "-fPIC", "-Wno-psabi", *flags]
    return _build(command, f"{folder}/probe.c", _C, env)


def oldest_gcc(torch: Version) -> int:
    return 10 if torch >= (2, 13) else 9  # torch is C++20 from then on


def build_cxx(compiler: str, folder: str, env: Mapping[str, str], torch: Version) -> Result:
    """Make `folder`/probe.so from C++, with what this torch's Inductor asks of the compiler."""
    standard = "-std=c++20" if torch >= (2, 13) else "-std=c++17"
    command = [
        compiler,
        standard,
        f"-DOLDEST_GCC={oldest_gcc(torch)}",
        "-fopenmp",
        "-shared",
        "-fPIC",
    ]
    return _build(command, f"{folder}/probe.cpp", _CXX, env)


def build_cuda(
    nvcc: str,
    folder: str,
    env: Mapping[str, str],
    gpu: int,
    *flags: str,
    headers: Sequence[str] = (),
) -> Result:
    source = "".join(f"#include <{name}>\n" for name in ("cuda_runtime.h", *headers))
    source += "__global__ void probe(int* out) { *out = 1; }\n"
    command = [nvcc, f"-arch=sm_{gpu}", "-shared", "-Xcompiler=-fPIC", *flags]
    return _build(command, f"{folder}/probe.cu", source, env)


def cuda_home(env: Mapping[str, str]) -> str:
    """Where torch's extension builder looks."""
    nvcc = which("nvcc", env) or ""
    on_path = os.path.dirname(os.path.dirname(nvcc))
    return env.get("CUDA_HOME") or env.get("CUDA_PATH") or on_path or "/usr/local/cuda"


def nvcc_release(nvcc: str, env: Mapping[str, str]) -> Result:
    """Ask nvcc for its release. The result's stdout is the release alone, such as 13.0."""
    result = run([nvcc, "--version"], env)
    if result.ok and (found := re.search(r"release (\d+\.\d+)", result.stdout)):
        return Result(0, found[1])
    return Result(1, stderr="it names no release") if result.ok else result


class Ptxas(NamedTuple):
    path: str
    version: Version
    targets: Sequence[str]  # such as sm_90a
    default_for: str | None = None  # Triton's own copies: the variable that would replace this one


def examine_ptxas(path: str) -> Ptxas | None:
    if not (found := re.search(r"release (\d+)\.(\d+)", run([path, "--version"]).stdout)):
        return None
    targets = sorted(set(re.findall(r"'(sm_\d+[a-z]?)'", run([path, "--help"]).stdout)))
    return Ptxas(path, (int(found[1]), int(found[2])), targets)


def build_with_ninja(ninja: str, folder: str, env: Mapping[str, str]) -> Result:
    with open(f"{folder}/build.ninja", "w") as file:
        file.write("rule nothing\n  command = :\nbuild probe: nothing\n")
    return run([ninja, "-C", folder], env)


def gpus_of_nvcc(nvcc: str, env: Mapping[str, str]) -> list[int]:
    """The architectures that it builds for."""
    listing = run([nvcc, "--list-gpu-arch"], env).stdout
    return [int(number) for number in re.findall(r"compute_(\d+)", listing)]


def link_problem(folder: str) -> str | None:
    """Why Triton can't link against the libcuda in this folder."""
    paths = [path for n in ("libcuda.so", LIBCUDA) if os.path.exists(path := f"{folder}/{n}")]
    if not paths:
        return "holds no libcuda"
    bad = [path for path in paths if not elf.mentions(path, "cuModuleGetFunction")]
    return f"holds a {os.path.basename(bad[0])} that is not the driver's" if bad else None


def other_builds(ours: Mapping[str, str], folders: Iterable[str]) -> dict[str, str]:
    """Find the files in `folders` that would be loaded in place of our libraries.

    `ours` gives our file for each library's name. A file of the same size counts as the same build.
    """
    first: dict[str, str] = {}
    for folder in filter(os.path.isdir, folders):
        with contextlib.suppress(OSError):
            for name in ours.keys() & os.listdir(folder):
                if os.path.exists(path := os.path.join(folder, name)):
                    first.setdefault(name, path)
    return {
        name: first[name]
        for name in ours
        if name in first and os.path.getsize(first[name]) != os.path.getsize(ours[name])
    }
