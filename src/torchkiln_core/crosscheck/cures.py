"""The ways of running a graph, the fastest first."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import torch

from . import random_numbers, safety
from .graph import Graph
from .verdicts import Facts


class Way(NamedTuple):
    words: str  # they follow "it now runs"
    options: Mapping[str, Any]  # Inductor's; a release may lack some


_NO_REWRITES = {"pattern_matcher": False, "joint_graph_constant_folding": False}
_FEW_OPTIMISATIONS = {
    **dict.fromkeys(("comprehensive_padding", "shape_padding", "layout_optimization"), False),
    **dict.fromkeys(("split_reductions", "triton.mix_order_reduction", "online_softmax"), False),
    **dict.fromkeys(("inplace_buffers", "allow_buffer_reuse", "reorder_for_locality"), False),
    **dict.fromkeys(("max_autotune", "epilogue_fusion", "loop_ordering_after_fusion"), False),
}
WAYS = (
    Way("as it was compiled", {}),
    Way("compiled without Inductor's rewrites", _NO_REWRITES),
    Way("compiled with fewer of Inductor's optimisations", _NO_REWRITES | _FEW_OPTIMISATIONS),
    Way("eagerly", {}),
)
EAGER = len(WAYS) - 1
# For the same graph, compiled to draw eager's random numbers, and run in a thread of ours.
TWIN = {"fallback_random": True, "triton.cudagraphs": False}


def compiled_again(graph: Graph, options: Mapping[str, Any]) -> Callable[..., Any]:
    """Dynamo traces the graph once more, so that it guards whatever the new code assumes."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    known = config.get_config_copy()
    patches = {name: value for name, value in options.items() if name in known}

    def backend(module: Any, example_inputs: Any) -> Any:
        return compile_fx(module, example_inputs, config_patches=patches)

    function = graph.to_trace_again()
    return torch.compile(function, backend=backend, dynamic=graph.is_dynamic, fullgraph=True)  # type: ignore[no-any-return]


def is_in_a_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def eagerly(graph: Graph, facts: Facts) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        # A reentrant checkpoint runs one graph inside an autograd.Function, and another in the
        # backward pass. They must drop the same values, even if only one of them is replaced.
        is_checkpointed = not torch._C._is_fwd_grad_enabled() or is_in_a_backward_pass()
        drawing: Any = contextlib.nullcontext()
        if facts.is_random and is_checkpointed and not safety.has_saved_tensor_hooks():
            mode = random_numbers.AsInductor(facts.seeds)
            drawing = random_numbers.drawing_as(mode, on_gpu=bool(graph.gpus))
        with drawing:
            return graph.eager(*args)

    return run
