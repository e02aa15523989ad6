"""Trying a compiler, a toolkit or a library for real. The repairs and the doctor share these."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from . import compat, elf, layout
from .driver import LIBCUDA
from .ptxas import Version

SECONDS = 60
_C = '#include <stdlib.h>\n#include <Python.h>\nint probe(void) { return atoi("0"); }\n'
_CXX = """
#if !defined(__clang__) && __GNUC__ < OLDEST_GCC
#error torch needs a later GCC
#endif
#include <iostream>
#include <omp.h>
#include <string_view>
void probe(std::string_view text) { std::cout << std::string(text); }
"""


class Said(NamedTuple):
    ok: bool
    text: str  # its output, or else all of its complaint

    @property
    def gist(self) -> str:
        lines = self.text.strip().splitlines() or [""]
        telling = [
            line
            for line in lines
            if "error" in line.lower() and not line.startswith((" ", "torchkiln: ", "collect2"))
        ]
        return (telling or lines)[0].strip()[:200]


def run(command: Sequence[str], env: Mapping[str, str], seconds: float = SECONDS) -> Said:
    """Raises subprocess.TimeoutExpired."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except OSError as error:
        return Said(False, str(error.strerror))
    if done.returncode == 0:
        return Said(True, done.stdout)
    return Said(False, (done.stderr or done.stdout).strip() or f"exit status {done.returncode}")


def _build(command: Sequence[str], path: str, source: str, env: Mapping[str, str]) -> Said:
    with open(path, "w") as file:
        file.write(source)
    folder = os.path.dirname(path)
    said = run([command[0], path, *command[1:], "-o", f"{folder}/probe.so"], {**env, "LC_ALL": "C"})
    return Said(said.ok, said.text.replace(folder + "/", ""))


def build_c(compiler: str, folder: str, env: Mapping[str, str], *flags: str) -> Said:
    """Make `folder`/probe.so, with Triton's flags. `flags` must lead to Python.h."""
    command = [compiler, "-O3", "-shared", "-fPIC", "-Wno-psabi", *flags]
    return _build(command, f"{folder}/probe.c", _C, env)


def build_cxx(compiler: str, folder: str, env: Mapping[str, str], torch: Version) -> Said:
    """The same, with what this torch's Inductor asks of a C++ compiler."""
    standard = "-std=c++20" if torch >= (2, 13) else "-std=c++17"
    oldest = f"-DOLDEST_GCC={compat.oldest_gcc(torch)}"
    command = [compiler, standard, oldest, "-fopenmp", "-shared", "-fPIC"]
    return _build(command, f"{folder}/probe.cpp", _CXX, env)


def build_cuda(
    nvcc: str,
    folder: str,
    env: Mapping[str, str],
    gpu: int,
    *flags: str,
    headers: Sequence[str] = (),
) -> Said:
    source = "".join(f"#include <{name}>\n" for name in ("cuda_runtime.h", *headers))
    source += "__global__ void probe(int* out) { *out = 1; }\n"
    command = [nvcc, f"-arch=sm_{gpu}", "-shared", "-Xcompiler=-fPIC", *flags]
    return _build(command, f"{folder}/probe.cu", source, env)


def cuda_home(env: Mapping[str, str]) -> str:
    """Where torch's extension builder looks."""
    nvcc = shutil.which("nvcc", path=env.get("PATH", os.defpath)) or ""
    on_path = os.path.dirname(os.path.dirname(nvcc))
    return env.get("CUDA_HOME") or env.get("CUDA_PATH") or on_path or layout.CUDA_HOME


def nvcc_release(nvcc: str, env: Mapping[str, str]) -> Said:
    """Such as 13.0."""
    said = run([nvcc, "--version"], env)
    if not said.ok:
        return said
    found = re.search(r"release (\d+\.\d+)", said.text)
    return Said(True, found[1]) if found else Said(False, "it names no release")


def listed_gpus(architectures: str) -> list[int]:
    """Those that TORCH_CUDA_ARCH_LIST gives by number."""
    return [int(a + b) for a, b in re.findall(r"(?<![\d.])([0-9]{1,2})\.([0-9])", architectures)]


def link_problem(folder: str) -> str | None:
    """Why Triton can't link against the libcuda in this folder."""
    paths = [path for n in ("libcuda.so", LIBCUDA) if os.path.exists(path := f"{folder}/{n}")]
    if not paths:
        return "holds no libcuda"
    bad = [path for path in paths if not elf.mentions(path, "cuModuleGetFunction")]
    return f"holds a {os.path.basename(bad[0])} that is not the driver's" if bad else None


def other_builds(ours: Mapping[str, str], folders: Iterable[str]) -> dict[str, str]:
    """For each of these libraries, the first of its name in the folders, if its size differs."""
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
