"""Gradients that are wrong although the forward result is right."""

from __future__ import annotations

from typing import Any, Callable

from ..declare import CPU, Results, compiled_and_eager, miscompile


def _gradients(function: Callable[..., Any], *inputs: Any) -> Results:
    """The gradient of the sum of the result for the first input, compiled and eager."""
    import torch

    def gradient(forward: Callable[..., Any]) -> Any:
        leaf = inputs[0].clone().requires_grad_()
        forward(leaf, *inputs[1:]).sum().backward()
        return leaf.grad

    return Results(gradient(torch.compile(function)), gradient(function))


@miscompile("https://github.com/pytorch/pytorch/pull/147961", CPU)
def embedding_gradient_one_thread(device: str) -> Results:
    """compiled for one thread, an embedding's gradient keeps only one use of each token"""
    import torch

    def embed(table: Any, tokens: Any) -> Any:
        return torch.nn.functional.embedding(tokens, table) * 2

    torch.set_num_threads(1)
    return _gradients(embed, torch.randn(5, 32), torch.arange(24) % 5)


@miscompile("https://github.com/pytorch/pytorch/issues/180164")
def slice_scatter_gradient(device: str) -> Results:
    """the gradient of a summed slice_scatter ignores which elements were replaced"""
    import torch

    def total_with_prefix(sequence: Any, prefix: Any) -> Any:
        return sequence.slice_scatter(prefix, dim=1, end=3).sum(1)

    sequence, prefix = torch.randn(2, 9, 16, device=device), torch.randn(2, 3, 16, device=device)
    return _gradients(total_with_prefix, sequence, prefix)


@miscompile("https://github.com/pytorch/pytorch/issues/198119")
def average_pool_edge_gradient(device: str) -> Results:
    """with ceil_mode, average pooling's gradient is too small in the windows at the edge"""
    import torch

    def pool(image: Any) -> Any:
        return torch.nn.functional.avg_pool2d(image, 2, ceil_mode=True)

    return _gradients(pool, torch.randn(1, 2, 5, 5, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/183604")
def function_same_tensor_twice(device: str) -> Results:
    """an autograd.Function given one tensor twice loses one of its two gradients"""
    import torch

    class Blend(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, first: Any, second: Any) -> Any:
            return 0.25 * first + 0.75 * second

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return 0.25 * gradient, 0.75 * gradient

    return _gradients(lambda x: Blend.apply(x, x), torch.randn(8, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/180642")
def function_updates_result(device: str) -> Results:
    """an autograd.Function whose forward updates its result in place gets a wrong gradient"""
    import torch

    class Affine(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            result = x * 3
            result += 1
            return result

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return gradient * 3

    return _gradients(lambda x: Affine.apply(x), torch.randn(8, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/193279")
def func_grad_ignores_backward(device: str) -> Results:
    """torch.func.grad ignores the backward of an autograd.Function"""
    import torch

    class StraightThrough(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(x: Any) -> Any:
            return x.round()

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            pass

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return gradient

    def loss(x: Any) -> Any:
        return (StraightThrough.apply(x) * x).sum()

    return compiled_and_eager(torch.func.grad(loss), torch.randn(8, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/190758")
def dropout_mask_redrawn(device: str) -> Results:
    """under an activation memory budget, backward draws a new dropout mask"""
    import torch
    from torch._functorch import config

    ones = torch.ones(256, device=device, requires_grad=True)
    with config.patch(activation_memory_budget=0.0):
        kept = torch.compile(lambda x: torch.nn.functional.dropout(x, 0.5))(ones)
        kept.sum().backward()
    # For an input of ones, the result and the gradient are both the scaled mask.
    return Results(ones.grad, kept.detach())


@miscompile("https://github.com/pytorch/pytorch/issues/181581", refusal="double backward")
def gradient_penalty_lost(device: str) -> Results:
    """a penalty on the gradient of a frozen network adds nothing to the gradients"""
    import torch

    weight, points = torch.randn(6, 10, device=device), torch.randn(20, 6, device=device)

    def critic(x: Any) -> Any:
        return (x @ weight).tanh().sum()

    def penalised(forward: Callable[..., Any]) -> Any:
        x = points.clone().requires_grad_()
        value = forward(x)
        [slope] = torch.autograd.grad(value, x, create_graph=True)
        return torch.autograd.grad(value + slope.square().sum(), x)

    return Results(penalised(torch.compile(critic)), penalised(critic))


@miscompile("https://github.com/pytorch/pytorch/issues/131794", is_intended=True)
def unused_head_trained(device: str) -> Results:
    """an output that the loss leaves out gives gradients of zero, so weight decay still acts"""
    import torch

    def heads(x: Any, used: Any, idle: Any) -> Any:
        return x * used, x * idle

    def idle_after_a_step(forward: Callable[..., Any]) -> Any:
        weights = [torch.ones(8, device=device, requires_grad=True) for _ in range(2)]
        forward(torch.ones(8, device=device), *weights)[0].sum().backward()
        torch.optim.SGD(weights, lr=0.5, weight_decay=0.5).step()
        return weights[1]

    return Results(idle_after_a_step(torch.compile(heads)), idle_after_a_step(heads))


@miscompile("https://github.com/pytorch/pytorch/issues/187284")
def tangent_dropped(device: str) -> Results:
    """under forward-mode AD, the result has no tangent"""
    import torch
    from torch.autograd import forward_ad

    def tangent(function: Callable[..., Any]) -> Any:
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            found = forward_ad.unpack_dual(function(dual)).tangent
        return torch.zeros_like(x) if found is None else found

    x = torch.randn(8, device=device)
    return Results(tangent(torch.compile(lambda x: x.exp() + x)), tangent(lambda x: x.exp() + x))


@miscompile("https://github.com/pytorch/pytorch/issues/172386")
def compiled_pullback_is_zero(device: str) -> Results:
    """the function that torch.func.vjp returns gives zeros once it is compiled"""
    import torch

    _, pullback = torch.func.vjp(torch.tanh, torch.randn(8, device=device))
    cotangent = torch.randn(8, device=device)
    return Results(torch.compile(pullback)(cotangent), pullback(cotangent))
