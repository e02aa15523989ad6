"""torch can't differentiate a compiled backward pass, and does not always say so."""

from __future__ import annotations

import functools
import sys
from typing import Any

_REFUSAL = (
    "torch.compile with aot_autograd does not currently support double backward. "
    "Leave uncompiled the code whose gradient is differentiated"
)


@functools.cache
def _refusal() -> Any:
    class NoSecondDerivative(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(_: Any, gradients: list[Any], *_leaves: Any) -> tuple[Any, ...]:
            return tuple(each.detach() for each in gradients)

        @staticmethod
        def backward(*_: Any) -> None:
            raise RuntimeError(_REFUSAL)

    return NoSecondDerivative


def _leaves_behind(node: Any) -> list[Any]:
    """Autograd visits a node only on its way to one of these."""
    seen, waiting = {node}, [node]
    while waiting:
        earlier = {each for each, _ in waiting.pop().next_functions if each is not None} - seen
        seen |= earlier
        waiting += earlier
    return [each.variable for each in seen if type(each).__name__ == "AccumulateGrad"]


def _refused(node: Any, gradients: Any) -> tuple[Any, ...]:
    tensor = sys.modules["torch"].Tensor
    tensors = [each for each in gradients if isinstance(each, tensor)]
    ours = iter(_refusal().apply(tensors, *_leaves_behind(node)) if tensors else ())
    return tuple(next(ours) if isinstance(each, tensor) else each for each in gradients)


def _refusing(original: Any) -> Any:
    torch = sys.modules["torch"]
    refused = torch._dynamo.disable(_refused)

    @functools.wraps(original)
    def backward(node: Any, *args: Any) -> Any:
        # Gradients are enabled here only with `create_graph`. A backward pass that has saved
        # nothing does not depend on the inputs, so zero is its true derivative.
        needs_refusal = torch.is_grad_enabled() and bool(node._raw_saved_tensors)
        gradients = original(node, *args)
        return refused(node, gradients) if needs_refusal else gradients

    # Dynamo is still at work if a compiled function starts the backward pass.
    torch._dynamo.eval_frame.skip_code(backward.__code__)  # type: ignore[attr-defined]
    return backward


def refuse_to_be_differentiated(original: Any, *args: Any, **kwargs: Any) -> Any:
    """`original` defines a class for the graph, and returns only a wrapper around it."""
    function = sys.modules["torch"].autograd.Function
    earlier = set(function.__subclasses__())
    compiled = original(*args, **kwargs)
    for each in set(function.__subclasses__()) - earlier:
        if each.__name__ == "CompiledFunction":
            each.backward = staticmethod(_refusing(each.backward))
    return compiled
