"""With `mode="reduce-overhead"`, a replay writes over tensors that the program still holds."""

from __future__ import annotations

from typing import Any, Callable

from ..declare import GPU, Results, miscompile

_OVERWRITTEN = "has been overwritten by a subsequent run"
_UNTIL_REPLAYED = 4  # calls


@miscompile("https://github.com/pytorch/pytorch/issues/96693", GPU, refusal=_OVERWRITTEN)
def cudagraph_accumulation(device: str) -> Results:
    """under CUDA graphs, each micro-batch overwrites the gradient that it should add to"""
    import torch

    layer, batches = torch.nn.Linear(48, 48).to(device), torch.randn(3, 16, 48, device=device)

    def loss(batch: Any) -> Any:
        return layer(batch).tanh().sum()

    def summed(forward: Callable[..., Any], some: Any) -> Any:
        layer.zero_grad()
        for batch in some:
            forward(batch).backward()
        return layer.weight.grad.clone()

    expected, compiled = summed(loss, batches), torch.compile(loss, mode="reduce-overhead")
    for _ in range(_UNTIL_REPLAYED):
        summed(compiled, batches[:1])
    return Results(summed(compiled, batches), expected)


@miscompile("https://github.com/pytorch/pytorch/issues/122192", GPU, refusal=_OVERWRITTEN)
def cudagraph_kept_outputs(device: str) -> Results:
    """under CUDA graphs, predictions that are collected in a list all become the last one"""
    import torch

    batches = torch.randn(3, 16, 48, device=device)
    compiled = torch.compile(lambda batch: batch.softmax(1), mode="reduce-overhead")
    for _ in range(_UNTIL_REPLAYED):
        compiled(batches[0])
    return Results(torch.stack([compiled(batch) for batch in batches]), batches.softmax(2))
