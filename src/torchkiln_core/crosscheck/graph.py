"""A graph as Dynamo captured it, and what its nodes say about it."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import operator
import os
import re
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, Callable

import torch
import torch.utils.checkpoint

from ..accuracy.outputs import tensors_in
from ..util.graphs import nodes_of
from . import random_numbers, safety

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
_NOT_THE_USERS = (
    *(f"{folder}/" for folder in (*torch.__path__, os.path.dirname(os.path.dirname(__file__)))),
    *(contextlib.__file__, "<frozen", "<eval_with_key"),
)


def storage_id(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def is_plain(value: Any) -> bool:
    """Whether it is a tensor whose values lie in its storage as its strides say."""
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and value.device.type in ("cpu", "cuda")
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


def _traced(nodes: Iterable[Any]) -> list[Any]:
    """The stand-ins for tensors that Dynamo traced these nodes with."""
    values = tensors_in([node.meta.get("example_value") for node in nodes])
    is_transformed = torch._C._functorch.is_functorch_wrapped_tensor  # such a one has no storage
    return [each for each in values if each.layout == torch.strided and not is_transformed(each)]


def _bytes(tensor: Any) -> int:
    size = tensor.untyped_storage().nbytes()
    # Asking for a symbol's value in the usual way would tie the graph to it.
    return size if isinstance(size, int) else int(size.node.hint or 0)


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def _users_line(graph: Any) -> str:
    """Its first operation in the user's code, or else the call that made it compile."""
    for node in graph.nodes:
        for file, line, function in _FRAME.findall(node.meta.get("stack_trace") or ""):
            if is_the_users(file):
                return f"{function} ({file}:{line})"
    for frame, line in traceback.walk_stack(None):
        if is_the_users(file := frame.f_code.co_filename):
            return f"the call at {file}:{line}"
    return "a graph"


class Graph:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._graph = copy.deepcopy(module.graph)  # the compiler may rewrite the one that it gets
        self.place = _users_line(self._graph)
        self.inputs = [node for node in self._graph.nodes if node.op == "placeholder"]
        # A graph may hold tensors, as an optimizer's holds its state. They count as further inputs.
        self.held: list[Any] = []
        for node in self._graph.nodes:
            if self._is_a_held_tensor(node) and self._place_among_held(node) is None:
                self.inputs.append(node)
                self.held.append(self._attribute(node))

    def _attribute(self, node: Any) -> Any:
        return operator.attrgetter(node.target)(self._module)

    def _is_a_held_tensor(self, node: Any) -> bool:
        return node.op == "get_attr" and isinstance(self._attribute(node), torch.Tensor)

    def _place_among_held(self, node: Any) -> int | None:
        tensor = self._attribute(node)
        return next((place for place, each in enumerate(self.held) if each is tensor), None)

    @property
    def nodes(self) -> list[Any]:
        return list(self._graph.nodes)

    @functools.cached_property
    def _names(self) -> set[str]:
        calls = (node.target for node in nodes_of(self._module) if node.op.startswith("call"))
        return {getattr(target, "__name__", str(target)) for target in calls}

    def calls(self, word: str) -> bool:
        return any(word in name for name in self._names)

    def digest(self) -> str:
        steps = [(n.op, getattr(n.target, "__name__", ""), n.name) for n in nodes_of(self._module)]
        return hashlib.sha256(repr(steps).encode()).hexdigest()

    def require_repeatable(self) -> None:
        if "set_" in self._names:
            raise safety.Unchecked("it gives a tensor other memory, which could not be undone")
        for inner in self._module.children():
            if isinstance(inner, torch.fx.GraphModule) and [*inner.parameters(), *inner.buffers()]:
                raise safety.Unchecked("a graph within it holds tensors of its own")
        for node in nodes_of(self._module):
            if node.op == "call_module":
                raise safety.Unchecked("it calls a module, whose hooks would run twice")
            safety.require_repeatable(node.target)

    def _as_function(self, checkpoint: Callable[..., Any]) -> Callable[..., Any]:
        """It takes the inputs, and then the tensors that the graph holds."""
        graph = copy.deepcopy(self._graph)
        first = next(node for node in graph.nodes if node.op != "placeholder")
        with graph.inserting_before(first):
            added = [graph.placeholder(f"held_{place}") for place in range(len(self.held))]
        for node in list(graph.nodes):
            if self._is_a_held_tensor(node):
                node.replace_all_uses_with(added[self._place_among_held(node) or 0])
                graph.erase_node(node)
            elif getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
                node.target = checkpoint
        return torch.fx.GraphModule(self._module, graph).forward  # type: ignore[no-any-return]

    @functools.cached_property
    def eager(self) -> Callable[..., Any]:
        return self._as_function(random_numbers.checkpoint)

    def to_trace_again(self) -> Callable[..., Any]:
        return self._as_function(_checkpoint)

    def as_torch_calls_it(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function(*args, *self.held)

    @functools.cached_property
    def is_dynamic(self) -> bool:
        return any(isinstance(n.meta.get("example_value"), torch.SymInt) for n in self.inputs)

    @functools.cached_property
    def gpus(self) -> list[Any]:
        devices = {each.device for each in _traced(nodes_of(self._module))}
        return [each for each in devices if each.type == "cuda"]

    def changed_inputs(self) -> set[int]:
        """As far as tracing shows. It sees into a graph within the graph, which a run does not."""
        traced = ((p, each) for p, node in enumerate(self.inputs) for each in _traced([node]))
        return {position for position, each in traced if not each.is_inference() and each._version}

    def passed_in(self, args: Sequence[Any]) -> list[int]:
        """The inputs that are tensors, and are not a module's parameters or buffers."""
        return [
            position
            for position, (node, value) in enumerate(zip(self.inputs, args))
            if is_plain(value)
            and "_dynamo_static_input_type" not in (node.meta.get("tensor_dict") or {})
        ]

    def has_a_differentiable_result(self) -> bool:
        results = (each for each in self.nodes[-1].args[0] if hasattr(each, "meta"))
        return any(each.requires_grad for each in _traced(results))

    def traced_storages(self) -> list[int | None]:
        """Of each input, and then each result. Equal numbers stand for shared memory."""
        nodes = [*self.inputs, *self.nodes[-1].args[0]]
        values = (_traced([each]) if hasattr(each, "meta") else [] for each in nodes)
        return [storage_id(each[0]) if each else None for each in values]

    def bytes_needed(self, inputs: Iterable[Any], *, keeps_all: bool) -> float:
        """About what an eager run needs beside its inputs. One for gradients keeps all it makes."""
        given = {storage_id(each): _bytes(each) for each in _traced(self.inputs)}
        made = {storage_id(each): _bytes(each) for each in _traced(nodes_of(self._module))}
        sizes = [size for key, size in made.items() if key not in given]
        needed = sum(sizes)
        if not keeps_all:
            needed = min(needed, sum(sorted(sizes)[-4:]))
        if not self.is_dynamic:
            return needed
        growth = [
            value.numel() / max(1, _bytes(traced) // traced.element_size())
            for node, value in zip(self.inputs, inputs)
            for traced in _traced([node])
        ]
        return needed * max(1.0, *growth) ** 2  # attention grows with the square of a length


def _checkpoint(body: Any, *inputs: Any, **_options: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(body.forward, *inputs, use_reentrant=False)
