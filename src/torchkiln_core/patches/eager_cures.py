"""Cures that run a graph eagerly, where nothing narrower is known to put it right."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Callable

from ..cache.job_cache import JobCache
from ..cache.job_record import UNCHECKED, CrossCheck
from ..util.graphs import Around
from .graph_cures import called_by, has_memory, traced


def _eagerly(cache: JobCache, module: Any, why: str) -> Callable[..., Any]:
    from ..crosscheck.graph import Graph

    graph = Graph(module)
    cache.cross_checks.append(CrossCheck(graph.place, UNCHECKED, f"it runs eagerly, since {why}"))
    return graph.as_torch_calls_it(graph.eager)


def keep_derivatives(
    cache: JobCache, original: Any, backend: Any, module: Any, examples: Any, *a: Any, **k: Any
) -> Any:
    torch = sys.modules["torch"]
    tensors = (each for each in examples if isinstance(each, torch.Tensor))
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        return _eagerly(cache, module, "its inputs come from a transform of torch.func")
    if torch.autograd.forward_ad._current_level >= 0:
        return _eagerly(cache, module, "compiled code has no forward-mode derivatives")
    return original(backend, module, examples, *a, **k)


def _may_overlap(whole: Any, index: Any, read: Any) -> bool:
    """Whether `whole[index]` may lie partly in `read`. Sizes that vary are not looked at."""
    from ..crosscheck.inputs import extent

    torch = sys.modules["torch"]
    sizes = [*whole.shape, *whole.stride(), *read.shape, *read.stride(), read.storage_offset()]
    if not all(isinstance(each, int) for each in (*sizes, whole.storage_offset())):
        return True
    if torch.fx.node.map_arg(index, lambda _: "a node") != index or isinstance(index, list):
        return True
    memory = torch.empty(extent(whole)[1], device="meta")
    written = memory.as_strided(whole.shape, whole.stride(), whole.storage_offset())[index]
    starts, ends = zip(extent(written), extent(read))
    return bool(max(starts) < min(ends))


def _is_a_copy_onto_itself(node: Any, inputs: Sequence[Any]) -> bool:
    """Such as `x.copy_(x.mT.clone())`, or `x[1:] = x[:-1].clone()`, where x is an input."""
    if called_by(node) not in ("copy_", "setitem") or len(node.args) < 2:
        return False
    index, source = (..., node.args[1]) if called_by(node) == "copy_" else node.args[1:3]
    if getattr(source, "target", None) not in ("clone", "contiguous"):
        return False
    whole, read = traced(node.args[0]), traced(source.args[0])
    if not (has_memory(whole) and has_memory(read)):
        return False
    is_an_input = any(each is whole or each is whole._base for each in inputs)
    is_the_same = whole.untyped_storage()._cdata == read.untyped_storage()._cdata
    return is_an_input and is_the_same and _may_overlap(whole, index, read)


def keep_self_copies(
    cache: JobCache, original: Any, backend: Any, module: Any, *args: Any, **kwargs: Any
) -> Any:
    placeholders = (node for node in module.graph.nodes if node.op == "placeholder")
    inputs = list(filter(has_memory, map(traced, placeholders)))
    if any(_is_a_copy_onto_itself(node, inputs) for node in module.graph.nodes):
        return _eagerly(cache, module, "it writes a clone of an input back into that input")
    return original(backend, module, *args, **kwargs)


def _is_shared(inputs: Sequence[Any], positions: list[int], changed: set[int]) -> bool:
    storages = [inputs[position].untyped_storage()._cdata for position in positions]
    if len(set(storages)) == len(storages):
        return False
    pairs = zip(positions, storages)
    return any(position in changed and storages.count(each) > 1 for position, each in pairs)


def notice_overlaps(
    original: Any, backend: Any, module: Any, examples: Any, *args: Any, **kwargs: Any
) -> Any:
    """A module's parameters and buffers are the same in each call, and too many to look at."""
    from ..crosscheck.graph import Graph

    inputs = (traced(node) for node in module.graph.nodes if node.op == "placeholder")
    if not any(has_memory(each) and not each.is_inference() and each._version for each in inputs):
        return original(backend, module, examples, *args, **kwargs)
    graph = Graph(module)
    positions = graph.passed_in(examples)
    changed = graph.changed_inputs() & set(positions)
    compiled = original(backend, module, examples, *args, **kwargs)
    if len(positions) < 2 or not changed or _is_shared(examples, positions, changed):
        return compiled

    def call(*inputs: Any) -> Any:
        if _is_shared(inputs, positions, changed):
            return graph.eager(*inputs, *graph.held)
        return compiled(*inputs)

    return Around(compiled, call)
