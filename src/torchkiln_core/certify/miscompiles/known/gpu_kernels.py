"""Faults in the kernels that Inductor and Triton make for a GPU."""

from __future__ import annotations

from typing import Any, Callable

from ..declare import GPU, Results, compiled_and_eager, miscompile


@miscompile("https://github.com/pytorch/pytorch/issues/175966", GPU)
def arange_overflow(device: str) -> Results:
    """a 64-bit arange times a large constant overflows at 32 bits"""
    import torch

    def timestamps(start: Any) -> Any:
        nanoseconds = torch.tensor([10**9], device=device)
        return start + torch.arange(16, device=device) * nanoseconds

    return compiled_and_eager(timestamps, torch.ones(16, dtype=torch.int64, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/178871", GPU)
def unmasked_atomic_add(device: str) -> Results:
    """a scatter into one element also adds a broadcast term for threads past the end"""
    import torch

    def energy(atoms: Any, shift: Any, molecule: Any) -> Any:
        return atoms.new_zeros(1, 1).scatter_reduce(0, molecule[:, None], atoms + shift, "sum")

    molecule = torch.zeros(21, dtype=torch.int64, device=device)
    atoms, shift = torch.rand(21, 1, device=device), torch.ones(1, device=device)
    return compiled_and_eager(energy, atoms, shift, molecule)


@miscompile("https://github.com/pytorch/pytorch/issues/193061", GPU)
def modulated_norm_gradient(device: str) -> Results:
    """layer norms modulated by chunks of one table leave part of its gradient unwritten"""
    import torch

    def block(x: Any, table: Any) -> Any:
        pieces = table.chunk(4, dim=1)
        for shift, scale in (pieces[:2], pieces[2:]):
            x = x + torch.nn.functional.layer_norm(x, (1024,)) * (1 + scale) + shift
        return x

    # The fused reduction at fault is chosen only for many more rows than columns.
    x, upstream = (torch.randn(1, 32768, 1024, device=device) for _ in range(2))
    table = torch.randn(1, 4, 1024, device=device)

    def gradient(forward: Callable[..., Any]) -> Any:
        leaves = [x.detach().requires_grad_(), table.detach().requires_grad_()]
        return torch.autograd.grad(forward(*leaves), leaves, upstream)[1]

    # Compiled first, so that the unwritten memory cannot hold eager's right answer.
    return Results(gradient(torch.compile(block)), gradient(block))


@miscompile("https://github.com/pytorch/pytorch/issues/158212", GPU)
def flex_mask_negative_index(device: str) -> Results:
    """a FlexAttention mask that divides a negative index selects the wrong keys"""
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def visible(batch: Any, head: Any, query: Any, key: Any) -> Any:
        same_group = (query - 132) // 4 == (key - 132) // 4
        return same_group | ((key - 128) % 4 == 1)

    mask = create_block_mask(visible, None, None, 256, 256, device=device)

    def results(attend: Callable[..., Any]) -> Any:
        leaves = [x.detach().requires_grad_() for x in inputs]
        output = attend(*leaves, block_mask=mask)
        return output.detach(), *torch.autograd.grad(output.sum(), leaves)

    inputs = [torch.randn(1, 2, 256, 64, device=device) for _ in range(3)]
    return Results(results(torch.compile(flex_attention)), results(flex_attention))


@miscompile("https://github.com/triton-lang/triton/issues/7749", GPU)
def triton_negative_quotient(device: str) -> Results:
    """Triton takes the quotients of consecutive negative integers to be equal"""
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # triton.jit looks names up in the module

    @triton.jit
    def look_up(table, result):  # type: ignore[no-untyped-def]
        positions = tl.arange(0, 1024)
        tl.store(result + positions, tl.load(table + 32 + (positions - 512) // 32))

    table, result = torch.arange(64.0, device=device), torch.empty(1024, device=device)
    look_up[(1,)](table, result)
    quotients = (torch.arange(1024, device=device) - 512).div(32, rounding_mode="trunc")
    return Results(result, table[32 + quotients])


@miscompile("https://github.com/pytorch/pytorch/issues/179931", GPU)
def pooled_sum_wrong_stride(device: str) -> Results:
    """a sum over pooled features reads every sample but the first at a wrong offset"""
    import torch

    def score(features: Any) -> Any:
        pooled = torch.nn.functional.adaptive_avg_pool2d(features, 7)
        return pooled.flatten(1).sum(1)

    return compiled_and_eager(score, torch.randn(4, 35, 8, 8, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/192226", GPU)
def chunked_loss_ignored_rows(device: str) -> Results:
    """a Triton kernel that runs on chunks of one buffer leaves garbage in the rows that it skips"""
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # triton.jit looks names up in the module

    @triton.jit
    def copy_positive(source, target):  # type: ignore[no-untyped-def]
        value = tl.load(source + tl.program_id(0))
        if value > 0:
            tl.store(target + tl.program_id(0), value)

    globals()["copy_positive"] = copy_positive

    def by_chunks(values: Any) -> Any:
        result = torch.zeros_like(values)
        for start in range(0, 384, 128):
            chunk = result[start : start + 128]
            copy_positive[(128,)](values[start : start + 128], chunk)
            result[start : start + 128] = chunk
        return result

    values, compiled, results = torch.randn(384, device=device), torch.compile(by_chunks), []
    for _ in range(3):
        dirty = [torch.full((128,), 77.0, device=device) for _ in range(512)]
        del dirty  # memory that nothing writes is then not zero by luck
        results.append(compiled(values))
    return Results(results, [by_chunks(values) for _ in results])


@miscompile("https://github.com/pytorch/pytorch/issues/174695", GPU)
def async_copy_unsynced(device: str) -> Results:
    """the wait after a copy to the host is dropped, so the host reads it before it has arrived"""
    import torch

    def count_on_both(x: Any) -> Any:
        counts = ((x @ x @ x @ x)[:, :32] > 0).sum(0)  # the GPU is busy for milliseconds
        copied, done = counts.to("cpu", non_blocking=True), torch.Event()
        done.record()
        done.synchronize()
        return copied * 2, counts * 2

    compiled = torch.compile(count_on_both)
    pairs = [compiled(torch.randn(4096, 4096, device=device) / 64) for _ in range(8)]
    return Results([on_host for on_host, _ in pairs], [on_gpu.cpu() for _, on_gpu in pairs])
