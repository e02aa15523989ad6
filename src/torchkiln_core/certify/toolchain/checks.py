"""Checks of the toolchain. Each builds something real, and loads or runs it where it can."""

from __future__ import annotations

import ctypes
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

from ...compat import releases
from ...util import process
from ...util.check import Failed
from ...util.versions import release
from ..facts import cuda_tool, cuda_tool_version
from . import cubins

Facts = Mapping[str, Any]
Figures = dict[str, Any]

PROBES: dict[str, Callable[[Facts], Figures]] = {}


def _probe(function: Callable[[Facts], Figures]) -> Callable[[Facts], Figures]:
    PROBES[function.__name__.replace("_", "-")] = function
    return function


def probe(name: str, facts: Facts) -> Figures:
    return PROBES[name](facts)


def _run(*command: str) -> str:
    if not (result := process.run(command)).ok:
        raise Failed(f"{command[0]} exited with {result.status}\n{result.complaint}")
    return result.stdout


def _library(compiler: str, name: str, source: str, *flags: str) -> ctypes.CDLL:
    Path(name).write_text(source)
    _run(compiler, name, "-O2", "-shared", "-fPIC", "-o", f"{name}.so", *flags)
    return ctypes.PyDLL(os.path.abspath(f"{name}.so"))


def _expect(got: object, wanted: object, what: str) -> None:
    if got != wanted:
        raise Failed(f"{what} gave {got!r} instead of {wanted!r}")


@_probe
def c_compiler(facts: Facts) -> Figures:
    """C code that uses Python's headers builds and runs."""
    source = """
        #include <Python.h>
        #include <stdlib.h>
        int parse(void) { return (int)PyLong_AsLong(PyLong_FromLong(atol("42"))); }
    """
    include = f"-I{sysconfig.get_paths()['include']}"
    _expect(_library(os.environ.get("CC", "gcc"), "a.c", source, include).parse(), 42, "C code")
    return {"detail": "built and ran C with the libc and Python headers"}


@_probe
def cxx_compiler(facts: Facts) -> Figures:
    """C++17 with OpenMP builds and runs."""
    source = """
        #include <numeric>
        #include <omp.h>
        #include <vector>
        extern "C" int total() {
            std::vector<int> values(100);
            #pragma omp parallel for num_threads(2)
            for (int i = 0; i < 100; i++) values[i] = i + 1;
            return std::accumulate(values.begin(), values.end(), 0);
        }
    """
    library = _library(os.environ.get("CXX", "g++"), "a.cpp", source, "-std=c++17", "-fopenmp")
    _expect(library.total(), 5050, "C++ code")
    return {"detail": "built and ran C++17 with OpenMP"}


@_probe
def cuda_release(facts: Facts) -> Figures:
    """nvcc and ptxas are from torch's release of CUDA."""
    wanted = facts["versions"].get("cuda", "")
    for name in ("nvcc", "ptxas"):
        version = cuda_tool_version(cuda_tool(name))
        if version is None:
            raise Failed(f"{cuda_tool(name)} is missing or does not run")
        if release(version) != release(wanted):
            raise Failed(f"{name} is {version}, and torch was built with CUDA {wanted or 'off'}")
    return {"detail": f"nvcc and ptxas are of torch's CUDA {wanted}"}


@_probe
def torch_kernels(facts: Facts) -> Figures:
    """torch's own kernels serve every GPU that the variant claims."""
    built = facts["torch_built_for"]
    served = {name: releases.kernels_for(int(name[3:]), built) for name in facts["architectures"]}
    if missing := [name for name, kernels in served.items() if not kernels]:
        raise Failed(f"torch has no kernels for {' '.join(missing)}, only {' '.join(built)}")
    from_ptx = [name for name, kernels in served.items() if str(kernels).startswith("compute")]
    slow = f"; for {' '.join(from_ptx)} as PTX, which the driver compiles" if from_ptx else ""
    return {"detail": f"torch's own kernels serve every claimed GPU{slow}", "kernels": served}


@_probe
def nvcc(facts: Facts) -> Figures:
    """A program with cuBLAS builds for every such GPU. If there is one, it runs."""
    source = """
        #include <cstdio>
        #include <cublas_v2.h>
        #include <cuda.h>
        #include <cuda/std/cstdint>
        __global__ void answer(cuda::std::int32_t* out) { *out = 42; }
        int main() {
            int *device, host = 0, major;
            if (cuInit(0) || cublasGetProperty(MAJOR_VERSION, &major)) return 1;
            cudaMalloc(&device, sizeof host);
            answer<<<1, 1>>>(device);
            cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
            printf("%d", host);
        }
    """
    Path("a.cu").write_text(source)
    targets = [f"-gencode=arch=compute_{name[3:]},code={name}" for name in facts["architectures"]]
    _run(cuda_tool("nvcc"), "a.cu", "-o", "a.out", "-lcublas", "-lcuda", *targets)
    detail = f"built a program with cuBLAS for {len(targets)} architectures"
    if not facts["gpus"]:
        return {"detail": f"{detail}; not run, for want of a GPU"}
    _expect(_run("./a.out"), "42", "the CUDA program")
    return {"detail": f"{detail}, and ran it"}


@_probe
def triton_cubins(facts: Facts) -> Figures:
    """Triton assembles a kernel for every such GPU, with the ptxas that a job would get."""
    if not facts["architectures"]:
        raise Failed("this torch claims no GPU architecture")
    paths = cubins.assemble_all([int(name[3:]) for name in facts["architectures"]])
    assemblers = {name: cuda_tool_version(paths[name]) for name in facts["architectures"]}
    used = ", ".join(sorted({str(version) for version in assemblers.values()}))
    return {"detail": f"{' '.join(assemblers)}, by ptxas {used}", "ptxas": assemblers}


@_probe
def triton_helper(facts: Facts) -> Figures:
    """Triton's C helper links. If there is a driver, it loads."""
    from . import triton_steps

    triton_steps.build_helper(load=bool(facts["driver"]))
    if facts["driver"]:
        return {"detail": "Triton built its C helper, and loaded it against the driver"}
    return {"detail": "Triton's C helper was linked; not loaded, for want of a driver"}


@_probe
def tools(facts: Facts) -> Figures:
    """ninja, git, openssl, ldconfig, pip and setuptools run."""
    commands = {
        "ninja": ("ninja", "--version"),
        "git": ("git", "--version"),
        "openssl": ("openssl", "version"),
        "ldconfig": ("/sbin/ldconfig", "-p"),
        "pip": (sys.executable, "-m", "pip", "--version"),
        "setuptools": (sys.executable, "-c", "import setuptools"),
    }
    for command in commands.values():
        _run(*command)
    return {"detail": f"{', '.join(commands)} run"}


@_probe
def system_libraries(facts: Facts) -> Figures:
    """libaio links, and the RDMA libraries load."""
    source = "#include <libaio.h>\nint size(void) { return io_setup ? sizeof(struct iocb) : 0; }"
    _expect(_library("gcc", "aio.c", source, "-laio").size(), 64, "libaio")
    for name in ("libibverbs.so.1", "libmlx5.so.1", "librdmacm.so.1"):
        ctypes.CDLL(name)
    return {"detail": "libaio links, and the RDMA libraries load"}
