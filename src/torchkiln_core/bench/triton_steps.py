"""Triton's own build steps, without a GPU. Its inner interfaces change with most releases."""

from __future__ import annotations

import importlib
import inspect
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import triton

from ..compat import release
from .models.triton_kernels import swiglu_kernel

VERSION = release(triton.__version__)
_TYPES = {"gate": "*fp32", "up": "*fp32", "out": "*fp32", "count": "i32"}


def _module(name: str) -> Any:
    return importlib.import_module(f"triton.{name}")


def _assemble_before_3(capability: int) -> bytes:
    # It would go on to build and load a launcher, which needs a driver.
    with mock.patch.multiple(
        _module("compiler.compiler"),
        make_stub=lambda *_, **__: None,
        CompiledKernel=lambda function, launcher, metadata, asm: asm,
    ):
        types = dict(enumerate(_TYPES.values()))
        asm = triton.compile(swiglu_kernel, signature=types, constants={4: 1024}, cc=capability)
    return bytes(asm["cubin"])


def assemble(capability: int) -> bytes:
    """A cubin for this architecture."""
    if VERSION < (3, 0):
        return _assemble_before_3(capability)
    types = _TYPES | ({"BLOCK": "constexpr"} if VERSION >= (3, 3) else {})
    source = triton.compiler.ASTSource(swiglu_kernel, types, {"BLOCK": 1024})
    target = _module("backends.compiler").GPUTarget("cuda", capability, 32)
    return bytes(triton.compile(source, target=target).asm["cubin"])


def _link_helper(folder: str, libcuda: str) -> None:
    if VERSION < (3, 0):
        source = Path(triton.__file__).parent / "runtime/backends/cuda.c"
        build = _module("common.build")
        with mock.patch.object(build, "libcuda_dirs", lambda: [libcuda]):
            build._build("cuda_utils", str(source), folder)
        return
    driver, build = _module("backends.nvidia.driver"), _module("runtime.build")._build
    includes = getattr(driver, "include_dirs", None) or driver.include_dir
    flags: list[list[str]] = [[]] if "ccflags" in inspect.signature(build).parameters else []
    source = Path(driver.dirname, "driver.c")
    build("cuda_utils", str(source), folder, [libcuda], includes, driver.libraries, *flags)


def build_helper(*, load: bool) -> None:
    """Build the C module through which Triton calls the driver, with Triton's own command."""
    if load:
        _module("backends.nvidia.driver" if VERSION >= (3, 0) else "runtime.driver").CudaUtils()
        return
    with tempfile.TemporaryDirectory() as folder:
        # Where nothing names a libcuda to link against, an empty linker script stands in.
        for name in ("libcuda.so", "libcuda.so.1"):
            Path(folder, name).write_text("/* no driver */")
        _link_helper(folder, os.environ.get("TRITON_LIBCUDA_PATH") or folder)
