"""torch can't differentiate a compiled backward pass. It says so only if that reads a weight."""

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


def refuse_to_be_differentiated(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Gradients are enabled here only with `create_graph`, and where torch has not refused."""
    torch, gradients = sys.modules["torch"], original(*args, **kwargs)
    if not torch.is_grad_enabled() or (node := torch._C._current_autograd_node()) is None:
        return gradients
    tensors = [each for each in gradients if isinstance(each, torch.Tensor)]
    guarded = iter(_refusal().apply(tensors, *_leaves_behind(node)) if tensors else ())
    return tuple(next(guarded) if isinstance(each, torch.Tensor) else each for each in gradients)
