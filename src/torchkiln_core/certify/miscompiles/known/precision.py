"""Code that computes in another precision than the program asks for."""

from __future__ import annotations

from typing import Any, Callable

from ..declare import Results, miscompile


@miscompile("https://github.com/pytorch/pytorch/issues/153044")
def amp_float32_head(device: str) -> Results:
    """a layer that turns autocast off gets a float16 backward pass, which overflows"""
    import torch

    def score(features: Any, weight: Any) -> Any:
        with torch.autocast(device, enabled=False):
            return features.abs() @ weight

    def scaled_gradient(forward: Callable[..., Any]) -> Any:
        weight = torch.ones(16, 1, device=device, requires_grad=True)
        with torch.autocast(device, torch.float16):
            scores = forward(features, weight)
        return torch.autograd.grad(scores.sum() * 4096, weight)

    features = torch.randn(200, 16, device=device)
    return Results(scaled_gradient(torch.compile(score)), scaled_gradient(score))


@miscompile("https://github.com/pytorch/pytorch/pull/181564")
def autocast_dtype_cache(device: str) -> Results:
    """under bfloat16 autocast, the cache serves the graph that was compiled for float16"""
    import torch

    def under_each(multiply: Callable[..., Any]) -> list[Any]:
        results = []
        # Only float16 can tell the first from 1, and only bfloat16 can hold the second.
        for dtype, value in ((torch.float16, 1 + 2**-9), (torch.bfloat16, 2.0**18)):
            with torch.autocast(device, dtype):
                results.append(multiply(value * torch.eye(12, device=device)) - 1)
        return results

    def square(matrix: Any) -> Any:
        return (matrix @ matrix.sign()).float()

    return Results(under_each(torch.compile(square)), under_each(square))


@miscompile("https://github.com/pytorch/pytorch/issues/179561")
def bfloat16_residual_lost(device: str) -> Results:
    """a cast to bfloat16 and back is dropped, so what it rounds away comes out as zero"""
    import torch

    def split(values: Any) -> Any:
        coarse = values.to(torch.bfloat16)
        return coarse, values - coarse.float()

    values = torch.randn(512, device=device)
    return Results(torch.compile(split)(values), split(values))
