"""What cu130's Triton does before it launches a kernel: it builds a cubin and a C helper.

This is the scenarios' job `driver triton` without importing torch, which takes most of its time.
"""

import ctypes
import os
import tempfile
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver
from triton.runtime.build import _build


@triton.jit
def double(values):
    place = values + tl.arange(0, 128)
    tl.store(place, tl.load(place) * 2)


source = triton.compiler.ASTSource(double, {"values": "*fp32"}, {})
assert triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"]

if os.path.exists("/usr/local/nvidia/lib64/libcuda.so.1"):
    if status := ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(ctypes.c_int())):
        raise RuntimeError(f"libcuda is a stub: error {status}")
    driver.CudaUtils()
else:
    with tempfile.TemporaryDirectory() as folder:
        # With no driver to link against, an empty linker script stands in.
        Path(folder, "libcuda.so.1").write_text("/* no driver */")
        helper = f"{driver.dirname}/driver.c"
        _build("cuda_utils", helper, folder, [folder], driver.include_dirs, driver.libraries, [])
