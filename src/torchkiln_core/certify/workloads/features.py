"""The workloads that try one feature of the compiler. Only their own processes import this."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch

from ...compat import arch_list
from .declare import Case, Setting, compiled
from .models.small import BiasTanh, WindowAttention, mlp


def aot_inductor(setting: Setting) -> Case:
    """An exported model, compiled to an AOTInductor package. The warm process only loads it."""
    width = 128 if setting.small else 2048
    with torch.device(setting.device):
        model, inputs = mlp(width, layers=4), (torch.randn(width, width),)
    package = os.path.join(setting.folder, "model.pt2")

    def load(model: Any) -> Any:
        # Loading a package needs this module, and does not import it.
        from torch._inductor import codecache  # noqa: F401

        if not os.path.exists(package):
            program = torch.export.export(model, inputs)
            torch._inductor.aoti_compile_and_package(program, package_path=package)
        return torch._inductor.aoti_load_package(package)

    # On the CPU the kernels are inside the package's library, which has no eager path.
    kernels = r"__call__ .*package\.py" if setting.device == "cpu" else None
    return Case(model, [inputs], compile=load, kernels=kernels)


BINDING = """
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

void launch(const float* x, const float* bias, float* out, long count, int width, cudaStream_t);

torch::Tensor bias_tanh(torch::Tensor x, torch::Tensor bias) {
    auto out = torch::empty_like(x);
    launch(x.data_ptr<float>(), bias.data_ptr<float>(), out.data_ptr<float>(), x.numel(),
           bias.numel(), c10::cuda::getCurrentCUDAStream());
    return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("bias_tanh", &bias_tanh); }
"""
KERNEL = """
#include <ATen/cuda/Exceptions.h>

__global__ void bias_tanh_kernel(const float* x, const float* bias, float* out, long n, int width) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = tanhf(x[i] + bias[i % width]);
}

void launch(const float* x, const float* bias, float* out, long n, int width, cudaStream_t stream) {
    bias_tanh_kernel<<<(n + 255) / 256, 256, 0, stream>>>(x, bias, out, n, width);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""


def cuda_extension(setting: Setting) -> Case:
    """A CUDA extension, built by nvcc and ninja through torch. With no GPU it is only loaded."""

    def load(_: Any) -> Any:
        from torch.utils import cpp_extension

        if setting.device == "cpu":
            newest = int(setting.architectures[-1][3:])
            os.environ[arch_list.VARIABLE] = arch_list.text_for([newest])
        sources = {Path(setting.folder, "bind.cpp"): BINDING, Path(setting.folder, "k.cu"): KERNEL}
        for path, text in sources.items():
            if not path.exists():
                path.write_text(text)
        return cpp_extension.load("bias_tanh", [str(path) for path in sources]).bias_tanh

    with torch.device(setting.device):
        inputs = (torch.randn(8 if setting.small else 4096, 4096), torch.randn(4096))
    return Case(BiasTanh(), [inputs], compile=load, kernels="bias_tanh_kernel", repeats=10)


def _with_flex(model: Any) -> Any:
    from torch.nn.attention import flex_attention as flex

    def visible(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return model.visible(batch, head, query, key)

    length = model.q.shape[2]
    mask = flex.create_block_mask(visible, None, None, length, length, device=model.q.device.type)
    attend = compiled()(flex.flex_attention)
    return lambda weights: model.finish(attend(model.q, model.k, model.v, block_mask=mask), weights)


def flex_attention(setting: Setting) -> Case:
    """Sliding-window FlexAttention, against masked SDPA. On a GPU, its backward pass too.
    Version 1 has 2,048 tokens and heads of 64, and version 2 has twice both.
    """
    shape, window = ((1, 2, 256, 64), 64) if setting.small else ((2, 16, 2048, 64), 256)
    if setting.large:
        shape, window = (1, 16, 4096, 128), 512
    dtype = torch.float32 if setting.small else setting.half
    with torch.device(setting.device):
        model, weights = WindowAttention(shape, window).to(dtype), torch.randn(shape)
    model.requires_grad_(not setting.small)  # it has no backward pass on the CPU
    return Case(model, [(weights,)], compile=_with_flex, train=not setting.small)


def matmul_autotune(setting: Setting) -> Case:
    """A product of two 4096² matrices with its bias and GELU, under `max-autotune`."""
    size, dtype = (128, torch.float32) if setting.small else (4096, setting.half)
    with torch.device(setting.device):
        model = torch.nn.Sequential(torch.nn.Linear(size, size), torch.nn.GELU()).to(dtype)
        inputs = (torch.randn(size, size, dtype=dtype),)
    return Case(model, [inputs], compile=compiled(mode="max-autotune"), repeats=10)


def triton_kernel(setting: Setting) -> Case:
    """A hand-written SwiGLU kernel, through Triton's own JIT and launcher."""
    from .models.triton_kernels import SwiGLU, swiglu

    inputs = [torch.randn(2047, 11008, device=setting.device) for _ in range(2)]
    return Case(SwiGLU(), [inputs], compile=lambda _: swiglu, kernels="swiglu_kernel", repeats=10)
