"""Cures for how Dynamo captures an `autograd.Function`."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

_UNDER_A_TRANSFORM = (
    "torchkiln: an autograd.Function is not compiled under torch.func's derivatives, since Dynamo "
    "would ignore its backward"
)


def _is_being_differentiated_by_torch_func() -> bool:
    """Dynamo really enters each transform as it traces one."""
    functorch = sys.modules["torch"]._C._functorch
    kinds = (functorch.TransformType.Grad, functorch.TransformType.Jvp)
    return any(each.key() in kinds for each in functorch.get_interpreter_stack() or ())


def _distinct(translator: Any, args: list[Any]) -> list[Any]:
    tensor_variable = sys.modules["torch._dynamo.variables"].TensorVariable
    seen, distinct = set(), []
    for each in args:
        if isinstance(each, tensor_variable) and each.requires_grad:
            if (node := each.as_proxy().node) in seen:
                each = each.call_method(translator, "view_as", [each], {})
            seen.add(node)
        distinct.append(each)
    return distinct


def applying(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call_apply(self: Any, translator: Any, args: list[Any], kwargs: Any) -> Any:
        if _is_being_differentiated_by_torch_func():
            raise sys.modules["torch._dynamo.exc"].Unsupported(_UNDER_A_TRANSFORM)
        return original(self, translator, _distinct(translator, args), kwargs)

    return call_apply


def return_each_result_once(
    original: Any, self: Any, result: Any, graph: Any, free: Any, outputs: Any, *args: Any
) -> Any:
    """The graph also returns every intermediate value, and autograd heeds the last of two alike."""
    results = getattr(result, "items", [result])
    are_results = [any(each is one for one in results) for each in outputs]
    [end] = graph.find_nodes(op="output")
    nodes = list(end.args[0])
    values = [node.meta.get("example_value") for node in nodes]
    real = {id(value) for value, is_a_result in zip(values, are_results) if is_a_result}
    for place, (node, value, is_a_result) in enumerate(zip(nodes, values, are_results)):
        if id(value) in real and hasattr(value, "detach") and not is_a_result:
            with graph.inserting_before(end):
                nodes[place] = graph.call_method("detach", (node,))
            nodes[place].meta = dict(node.meta)
            end.args = (tuple(nodes),)
    return original(self, result, graph, free, outputs, *args)
