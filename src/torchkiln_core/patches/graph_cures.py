"""Cures that change a graph on its way from Dynamo to Inductor."""

from __future__ import annotations

import sys
from typing import Any

from ..util.graphs import Around

_CASTS = {"to", "type", "type_as", "half", "bfloat16"}


def traced(node: Any) -> Any:
    return getattr(node, "meta", {}).get("example_value")


def called_by(node: Any) -> str:
    is_a_call = node.op.startswith("call")
    return str(getattr(node.target, "__name__", node.target)) if is_a_call else ""


def has_memory(value: Any) -> bool:
    """A subclass, or a tensor under `vmap`, has no bits or memory of its own."""
    return type(value).__name__ == "FakeTensor" and value.layout == sys.modules["torch"].strided


def _bytes_a_value(node: Any) -> int:
    """0 unless it is a tensor of a floating type."""
    dtype: Any = getattr(traced(node), "dtype", None)
    return int(dtype.itemsize) if getattr(dtype, "is_floating_point", False) else 0


def _is_rounded_and_widened(node: Any) -> bool:
    return (
        node.op == "call_method"
        and node.target in _CASTS
        and _bytes_a_value(node) == 2
        and _bytes_a_value(node.args[0]) > 2
        and has_memory(traced(node))
        and not traced(node).requires_grad
        and any(_bytes_a_value(user) > 2 for user in node.users)
    )


def keep_explicit_rounding(original: Any, backend: Any, module: Any, *a: Any, **k: Any) -> Any:
    """Inductor must round a value to get at its bits."""
    graph, int16 = module.graph, sys.modules["torch"].int16
    has_tangents = any("dual" in called_by(node) for node in graph.nodes)  # bits would lose them
    casts = [] if has_tangents else list(filter(_is_rounded_and_widened, graph.nodes))
    for cast in casts:
        readers = list(cast.users)
        with graph.inserting_before(cast.next):
            bits = graph.call_method("view", (cast, int16))
            same_bits = graph.call_method("bitwise_or", (bits, 0))
            rounded = graph.call_method("view", (same_bits, traced(cast).dtype))
        for node in (bits, same_bits, rounded):  # without this, AOTAutograd's cache is passed by
            node.meta = dict(cast.meta)
        for reader in readers:
            reader.replace_input_with(cast, rounded)
    if casts:
        module.recompile()
    return original(backend, module, *a, **k)


def keep_waits(original: Any, backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    cuda = sys.modules["torch"].cuda
    waits = any("synchronize" in called_by(node) for node in module.graph.nodes)
    if not (waits and cuda.is_initialized()):
        return original(backend, module, *args, **kwargs)
    for node in module.graph.nodes:
        if node.kwargs.get("non_blocking"):
            node.update_kwarg("non_blocking", False)
        elif node.target == "copy_" and node.args[2:]:
            node.update_arg(2, False)
    module.recompile()
    compiled = original(backend, module, *args, **kwargs)

    def after_waiting(*inputs: Any) -> Any:
        if not cuda.is_current_stream_capturing():
            cuda.synchronize()
        return compiled(*inputs)

    return Around(compiled, after_waiting)
