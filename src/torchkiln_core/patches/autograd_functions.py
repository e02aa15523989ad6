"""Cures for how Dynamo captures an `autograd.Function`."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from typing import Any, Callable

_UNDER_A_TRANSFORM = (
    "torchkiln: an autograd.Function is not compiled under torch.func's derivatives, since Dynamo "
    "would ignore its backward"
)
_GIVEN_TWICE = (
    "torchkiln: an autograd.Function that uses `is` is not compiled if it gets one tensor twice, "
    "since Dynamo would drop a gradient"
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


def _tests_identity(forward: Any) -> bool:
    steps = dis.get_instructions(inspect.unwrap(forward))
    return any(each.opname == "IS_OP" for each in steps)


def applying(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call_apply(self: Any, translator: Any, args: list[Any], kwargs: Any) -> Any:
        if _is_being_differentiated_by_torch_func():
            raise sys.modules["torch._dynamo.exc"].Unsupported(_UNDER_A_TRANSFORM)
        distinct = _distinct(translator, args)
        has_a_view = any(ours is not theirs for ours, theirs in zip(distinct, args))
        if has_a_view and _tests_identity(self.fn_cls.forward):
            raise sys.modules["torch._dynamo.exc"].Unsupported(_GIVEN_TWICE)
        return original(self, translator, distinct, kwargs)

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
