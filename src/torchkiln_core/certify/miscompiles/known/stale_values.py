"""Compiled code that keeps using a Python value after the value has changed."""

from __future__ import annotations

from typing import Any, Callable

from ..declare import Results, miscompile


def _each_call(function: Callable[..., Any], x: Any, settings: list[Any]) -> Results:
    """Call one compiled function with each setting in turn, and the eager one likewise."""
    import torch

    compiled = torch.compile(function)
    return Results(
        [compiled(x, setting) for setting in settings],
        [function(x, setting) for setting in settings],
    )


@miscompile("https://github.com/pytorch/pytorch/issues/197889")
def stale_float_argument(device: str) -> Results:
    """a float argument that changes between calls stays at an earlier value in a norm's eps"""
    import torch

    def normalize(x: Any, noise: float) -> Any:
        return torch.nn.functional.layer_norm(x * noise, (8,), eps=noise + 0.01)

    return _each_call(normalize, torch.randn(2, 8, device=device), [0.25, 0.5, 4.0])


@miscompile("https://github.com/pytorch/pytorch/issues/178365")
def stale_default_argument(device: str) -> Results:
    """functions that differ only in a default argument all run with the first one's default"""
    import torch

    shifts = [lambda x, offset=offset: x + offset for offset in (1, 5)]
    return _each_call(lambda x, shift: shift(x), torch.randn(8, device=device), shifts)


@miscompile("https://github.com/pytorch/pytorch/issues/194976")
def swiglu_limit_stale(device: str) -> Results:
    """a clamped activation keeps an earlier layer's limit when it is given another"""
    import torch

    def activation(x: Any, limit: float) -> Any:
        gate, value = x.chunk(2, dim=-1)
        return torch.nn.functional.silu(gate.clamp(max=limit)) * value.clamp(-limit, limit)

    x = (8 * torch.randn(4, 32, device=device)).requires_grad_()

    def each_limit(forward: Callable[..., Any]) -> list[Any]:
        results = []
        for limit in (6.0, 2.0, 9.0, 4.0):
            results.append(forward(x, limit))
            results[-1].sum().backward()  # until then, the graph is not in the cache
        return results

    return Results(each_limit(torch.compile(activation)), each_limit(activation))


@miscompile("https://github.com/pytorch/pytorch/issues/117265")
def hook_added_later(device: str) -> Results:
    """a hook that is added to a module after its first compiled call never runs"""
    import torch

    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Softplus())
    compiled, x = torch.compile(model), torch.randn(8, device=device)
    compiled(x)
    model[0].register_forward_hook(lambda _module, _inputs, output: -output)
    return Results(compiled(x), model(x))
