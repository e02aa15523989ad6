"""Hand-written Triton kernels, and Triton's own build steps without a GPU."""

# No `from __future__ import annotations`: Triton reads the kernels' annotations.
import os
import tempfile
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def swiglu_kernel(gate, up, out, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    x = tl.load(gate + offsets, mask=inside)
    y = tl.load(up + offsets, mask=inside)
    tl.store(out + offsets, x * tl.sigmoid(x) * y, mask=inside)


class SwiGLU(torch.nn.Module):
    def forward(self, gate: Any, up: Any) -> Any:
        return torch.nn.functional.silu(gate) * up


def swiglu(gate: Any, up: Any) -> Any:
    out = torch.empty_like(gate)
    swiglu_kernel[(triton.cdiv(gate.numel(), 1024),)](gate, up, out, gate.numel(), BLOCK=1024)
    return out


def assemble(capability: int) -> tuple[bytes, str]:
    """A cubin for this architecture, and the ptxas that Triton chose for it."""
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import get_ptxas

    types = {"gate": "*fp32", "up": "*fp32", "out": "*fp32", "count": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(swiglu_kernel, types, {"BLOCK": 1024})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    return kernel.asm["cubin"], get_ptxas(capability).path


def build_helper(*, load: bool) -> None:
    """Build the C module through which Triton calls the driver, with Triton's own command."""
    from triton.backends.nvidia import driver
    from triton.runtime.build import _build

    if load:
        driver.CudaUtils()
        return
    source = os.path.join(driver.dirname, "driver.c")
    with tempfile.TemporaryDirectory() as folder:
        _build("cuda_utils", source, folder, [], driver.include_dirs, driver.libraries, [])
