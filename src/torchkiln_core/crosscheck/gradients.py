"""Match the gradients at a call's node of autograd's graph with its tensors, and with eager's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..accuracy.outputs import tensors_in
from .reference import Reference, Root, Run, fill_with_zeros, gradients_as_parts
from .safety import Unchecked

_COMPILED = "CompiledFunctionBackward"
Edge = tuple[Any, int]  # a node of autograd's graph, and one of its inputs


def edges_of(args: Sequence[Any]) -> dict[int, Edge]:
    """Where the gradient of each input goes. Take them before the graph can change an input."""
    wanted = (p for p, each in enumerate(args) if getattr(each, "requires_grad", False))
    with torch.enable_grad():
        return {p: tuple(torch.autograd.graph.get_gradient_edge(args[p]))[:2] for p in wanted}


def _leading_to(tensor: Any) -> list[tuple[Edge, bool]]:
    """How a tensor may hang on the compiled node: itself, by its base, or as a changed input."""
    found = [((tensor.grad_fn, tensor.output_nr), False)]
    if tensor._base is not None:
        found.append(((tensor._base.grad_fn, tensor._base.output_nr), True))
    if type(tensor.grad_fn).__name__ == "CopyBackwards":
        found.append((tensor.grad_fn.next_functions[1], False))
    return found


class Wiring(NamedTuple):
    """Which tensors of a call the gradients at its node of autograd's graph belong to."""

    roots: dict[int, Root]  # by the place among those that arrive
    inputs: dict[int, int]  # the input's position, by the place among those that leave


def find_node(values: Sequence[Any], edges: Mapping[int, Edge]) -> tuple[Any, Wiring] | None:
    """`values` are a call's inputs and then its results. None if no gradient will pass."""
    roots: dict[Any, dict[int, Root]] = {}
    # The nodes that made the inputs are older than this call's.
    earlier = {node for node, _ in edges.values()}
    bases = (each._base for each in tensors_in([values[p] for p in edges]))
    earlier |= {base.grad_fn for base in bases if base is not None}
    for position, value in enumerate(values):
        is_changed = position not in edges or value.grad_fn is not edges[position][0]
        if getattr(value, "grad_fn", None) is not None and is_changed:
            for (node, place), is_base in _leading_to(value):
                if type(node).__name__ == _COMPILED and node not in earlier:
                    roots.setdefault(node, {}).setdefault(place, Root(position, is_base))
    if not roots:
        return None
    (node, arriving), *others = roots.items()
    positions = {edge: position for position, edge in edges.items()}
    leaving = {place: edge for place, edge in enumerate(node.next_functions) if edge[0] is not None}
    if others or len(positions) < len(edges) or not positions.keys() >= set(leaving.values()):
        raise Unchecked("its gradients can't be matched with its inputs")
    return node, Wiring(arriving, {place: positions[edge] for place, edge in leaving.items()})


class Passage:
    """One backward pass through one call. This runs in the thread of `safety.apart`."""

    def __init__(
        self, reference: Reference, wiring: Wiring, leaving: Sequence[Any], arriving: Sequence[Any]
    ) -> None:
        self._reference, self._wiring, self._leaving = reference, wiring, leaving
        given = {place: each for place, each in enumerate(arriving) if each is not None}
        if not given.keys() <= wiring.roots.keys():
            raise Unchecked("its gradients can't be matched with its outputs")
        self.arriving = {wiring.roots[place]: each for place, each in given.items()}
        reference.inputs.require_unchanged()
        self.eager: Run = reference.backward(self.arriving)

    def is_all_zero(self) -> bool:
        """As behind a gate that starts closed."""
        return not any(each.any() for each in self.arriving.values())

    def has_overflowed(self) -> bool:
        """As in the first steps under a gradient scaler, which then discards them."""
        return not all(each.isfinite().all() for each in self.eager.gradients.values())

    def fault(self) -> str | None:
        compiled = {p: self._leaving[place] for place, p in self._wiring.inputs.items()}
        compiled = {position: each for position, each in compiled.items() if each is not None}
        fill_with_zeros(compiled, self.eager.gradients)
        wrong = self._reference.fault(self.eager, gradients_as_parts(compiled), self.arriving)
        return str(wrong) if wrong else None

    def eagers(self) -> tuple[Any, ...]:
        """What should leave the node. A hook can't add a gradient where the node gave none."""
        right, lacking = list(self._leaving), dict(self.eager.gradients)
        for place, position in self._wiring.inputs.items():
            if right[place] is not None:
                right[place] = lacking.pop(position, None)
        if any(each.any() for each in lacking.values()):
            raise Unchecked("the compiled code leaves out a gradient")
        return tuple(right)
