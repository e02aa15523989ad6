"""Cures that change a graph, or how it is called, between Dynamo and Inductor."""

from __future__ import annotations

import sys
from typing import Any, Callable

from ..util.graphs import Around

_CASTS = {"to", "type", "type_as", "half", "bfloat16"}


def _traced(node: Any) -> Any:
    return getattr(node, "meta", {}).get("example_value")


def _is_plain(traced: Any) -> bool:
    """A subclass, or a tensor under `vmap`, has no bits or memory of its own."""
    return type(traced).__name__ == "FakeTensor" and traced.layout == sys.modules["torch"].strided


def _bytes_a_value(node: Any) -> int:
    """0 unless it is a tensor of a floating type."""
    dtype: Any = getattr(_traced(node), "dtype", None)
    return int(dtype.itemsize) if getattr(dtype, "is_floating_point", False) else 0


def _is_rounded_and_widened(node: Any) -> bool:
    return (
        node.op == "call_method"
        and node.target in _CASTS
        and _bytes_a_value(node) == 2
        and _bytes_a_value(node.args[0]) > 2
        and _is_plain(_traced(node))
        and not _traced(node).requires_grad
        and any(_bytes_a_value(user) > 2 for user in node.users)
    )


def keep_explicit_rounding(original: Any, backend: Any, module: Any, *a: Any, **k: Any) -> Any:
    """Inductor must round a value to get at its bits."""
    graph, int16 = module.graph, sys.modules["torch"].int16
    casts = list(filter(_is_rounded_and_widened, graph.nodes))
    for cast in casts:
        readers = list(cast.users)
        with graph.inserting_before(cast.next):
            bits = graph.call_method("view", (cast, int16))
            same_bits = graph.call_method("bitwise_or", (bits, 0))
            rounded = graph.call_method("view", (same_bits, _traced(cast).dtype))
        rounded.meta = dict(cast.meta)
        for reader in readers:
            reader.replace_input_with(cast, rounded)
    if casts:
        module.recompile()
    return original(backend, module, *a, **k)


def _is_a_wait(node: Any) -> bool:
    name = getattr(node.target, "__name__", node.target)
    return node.op.startswith("call") and "synchronize" in str(name)


def keep_waits(original: Any, backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    cuda = sys.modules["torch"].cuda
    if not (any(map(_is_a_wait, module.graph.nodes)) and cuda.is_initialized()):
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


def _is_changed(node: Any) -> bool:
    return not _traced(node).is_inference() and bool(_traced(node)._version)


def _is_passed_in(node: Any, example: Any) -> bool:
    """A module's parameters and buffers are the same in each call, and too many to look at."""
    from ..crosscheck.graph import is_plain

    attributes = node.meta.get("tensor_dict") or {}
    is_static = "_dynamo_static_input_type" in attributes
    return _traced(node) is not None and is_plain(example) and not is_static


def _sharing_among(positions: list[int], changed: set[int]) -> Callable[[Any], bool]:
    def is_shared(inputs: Any) -> bool:
        storages = [inputs[position].untyped_storage()._cdata for position in positions]
        if len(set(storages)) == len(storages):
            return False
        pairs = zip(positions, storages)
        return any(position in changed and storages.count(each) > 1 for position, each in pairs)

    return is_shared


def notice_overlaps(
    original: Any, backend: Any, module: Any, examples: Any, *args: Any, **kwargs: Any
) -> Any:
    from ..crosscheck.graph import Graph

    nodes = [node for node in module.graph.nodes if node.op == "placeholder"]
    passed_in = [p for p, node in enumerate(nodes) if _is_passed_in(node, examples[p])]
    changed = {position for position in passed_in if _is_changed(nodes[position])}
    is_shared = _sharing_among(passed_in, changed)
    if len(passed_in) < 2 or not changed or is_shared(examples):
        return original(backend, module, examples, *args, **kwargs)
    graph = Graph(module)
    compiled = original(backend, module, examples, *args, **kwargs)

    def call(*inputs: Any) -> Any:
        return graph.eager(*inputs, *graph.held) if is_shared(inputs) else compiled(*inputs)

    return Around(compiled, call)


def _is_a_copy_onto_itself(node: Any) -> bool:
    """Such as `x.copy_(x.mT.clone())`, or `x[1:] = x[:-1].clone()`."""
    name = getattr(node.target, "__name__", node.target)
    if name not in ("copy_", "setitem") or len(node.args) < 2:
        return False
    source = node.args[1] if name == "copy_" else node.args[-1]
    if getattr(source, "target", None) not in ("clone", "contiguous"):
        return False
    written, read = _traced(node.args[0]), _traced(source.args[0])
    if not (_is_plain(written) and _is_plain(read)):
        return False
    return bool(written.untyped_storage()._cdata == read.untyped_storage()._cdata)


def keep_self_copies(original: Any, backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    from ..crosscheck.graph import Graph

    inputs = [_traced(node) for node in module.graph.nodes if node.op == "placeholder"]
    for node in filter(_is_a_copy_onto_itself, module.graph.nodes):
        written = _traced(node.args[0])
        if any(each is written or each is written._base for each in inputs if each is not None):
            graph = Graph(module)
            return graph.as_torch_calls_it(graph.eager)
    return original(backend, module, *args, **kwargs)
