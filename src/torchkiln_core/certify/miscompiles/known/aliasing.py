"""Arguments and results that share memory."""

from __future__ import annotations

from typing import Any, Callable

from ..declare import GPU, Results, miscompile


@miscompile("https://github.com/pytorch/pytorch/issues/139789")
def overlap_not_noticed(device: str) -> Results:
    """code compiled for separate arguments is reused for overlapping ones, and misses a write"""
    import torch

    def bump_and_multiply(left: Any, right: Any) -> Any:
        return left.add_(5) * right

    def second_call(function: Callable[..., Any]) -> Any:
        function(torch.ones(6, device=device), torch.ones(6, device=device))
        shared = torch.arange(10.0, device=device)
        return function(shared[:6], shared[4:])

    return Results(second_call(torch.compile(bump_and_multiply)), second_call(bump_and_multiply))


@miscompile("https://github.com/pytorch/pytorch/issues/198095")
def view_of_overlapping_argument(device: str) -> Results:
    """a view of an argument that is a slice of another comes from the wrong rows"""
    import torch

    def decay_and_peek(cache: Any, recent: Any) -> Any:
        cache.mul_(0.5)
        return recent[1]

    def call(function: Callable[..., Any]) -> Any:
        cache = torch.arange(40.0, device=device).reshape(5, 8).clone()
        return function(cache, cache[2:])

    return Results(call(torch.compile(decay_and_peek)), call(decay_and_peek))


@miscompile("https://github.com/pytorch/pytorch/issues/197893")
def temperature_one_alias(device: str) -> Results:
    """dividing by one returns the input itself, so a write to the result changes the input"""
    import torch

    def cool(logits: Any) -> Any:
        return logits / logits.new_full((len(logits), 1), 1.0)

    def after_masking(function: Callable[..., Any]) -> Any:
        logits = torch.arange(40.0, device=device).view(4, 10).clone()
        function(logits)[:, :5] = -9
        return logits

    return Results(after_masking(torch.compile(cool)), after_masking(cool))


@miscompile("https://github.com/pytorch/pytorch/pull/191002", GPU)
def shifted_labels(device: str) -> Results:
    """a slice of an input that starts at an odd offset comes from the start of its memory"""
    import torch

    def first_half(ids: Any) -> Any:
        return ids[:, : ids.shape[1] // 2]

    def inputs_and_labels(function: Callable[..., Any]) -> list[Any]:
        batches = [torch.arange(2 * size, device=device).view(2, size) for size in (65, 129, 193)]
        return [function(ids) for batch in batches for ids in (batch[:, :-1], batch[:, 1:])]

    compiled = [inputs_and_labels(torch.compile(first_half, dynamic=d)) for d in (None, True)]
    return Results(compiled, [inputs_and_labels(first_half) for _ in compiled])
