"""One call that the job makes of a graph, with what is needed to judge it and to undo it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import torch

from ..accuracy.outputs import tensors_in
from ..accuracy.rule import WrongForm
from . import aliasing, gradients, memory, random_numbers
from .graph import Graph
from .reference import INPUT, Conditions, Reference, Run, parts_of
from .verdicts import Facts

_NEARER = 10  # times, that eager comes with Inductor's random numbers than with its own


def _distance(one: Any, other: Any) -> float:
    return float((one.float() - other.float()).nan_to_num(0, 0, 0).norm())


class Fault(NamedTuple):
    text: str
    copied: Sequence[int] = ()  # the outputs to copy, if that is a cure
    is_in_an_input: bool = False
    is_in_values: bool = False  # so other random numbers would explain it


def _other_type(compiled: Sequence[Any], eager: Sequence[Any]) -> Fault | None:
    for number, pair in enumerate(zip(compiled, eager)):
        ours, theirs = (getattr(each, "dtype", None) for each in pair)
        if ours != theirs:
            return Fault(f"output {number} is {ours}, and eager's {theirs}")
    return None


def has_only_dummy_data(graph: Graph, args: Sequence[Any]) -> bool:
    """Zeros or ones, as in a warm-up, come out right from many a wrong graph."""
    tensors = [args[position].detach() for position in graph.passed_in(args)]
    varied = (bool((each != each.flatten()[0]).any()) for each in tensors if each.numel() > 1)
    return any(each.numel() > 1 for each in tensors) and not any(varied)


class Call:
    """`make` and `undo` run in the job's thread, and the rest in that of `safety.apart`."""

    reference: Reference

    def __init__(self, graph: Graph, facts: Facts, args: Sequence[Any]) -> None:
        self.args: Sequence[Any] = (*args, *graph.held)
        self._graph, self._facts, self._conditions = graph, facts, Conditions.now()
        may_record = self._conditions.records_gradients or graph.calls("set_grad_enabled")
        self.edges = gradients.edges_of(self.args) if may_record else {}
        self._eager: Run | None = None
        self._random_state_after: random_numbers.State = []
        self.has_real_data = True
        self.drew_as_many = True  # as the eager run that was given Inductor's numbers

    def prepare(self, *, with_outputs: bool) -> None:
        """Eager goes first, since it shows which inputs the compiled code is about to change."""
        self._graph.require_repeatable()
        self.has_real_data = not has_only_dummy_data(self._graph, self.args)
        self.reference = Reference(self._graph, self._facts, self.args, self._conditions)
        if with_outputs:
            self._eager = self.reference.forward()
            held = sum(
                each.numel() * each.element_size() for each in tensors_in(self._eager.results)
            )
            memory.require_room(self._graph.gpus, held)

    @property
    def changes_history(self) -> bool:
        """Whether autograd records a change of an input, which could not be undone."""
        layouts = self.reference.inputs.layouts
        return any(p in self.edges and not layouts[p].is_leaf for p in self._facts.written)

    def ends_as(self, run: Run) -> bool:
        return random_numbers.is_same(self._random_state_after, run.random_state)

    def make(self, function: Callable[..., Any], *, is_a_rehearsal: bool) -> Sequence[Any]:
        """In a rehearsal, the job's hooks on saved tensors see nothing."""
        hooks: Any = contextlib.nullcontext()
        if is_a_rehearsal:
            hooks = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None)
        with hooks:
            results = function(*self.args[: len(self.args) - len(self._graph.held)])
        self._random_state_after = random_numbers.state_of(self._graph.gpus)
        return results  # type: ignore[no-any-return]

    def undo(self) -> None:
        self._eager = None
        self.reference.inputs.put_back()
        torch.set_grad_enabled(self._conditions.records_gradients)
        if self._facts.is_random:
            random_numbers.restore(self._graph.gpus, self.reference.random_state)

    def fault_in(self, results: Sequence[Any]) -> Fault | None:
        assert self._eager
        eager, self._eager = self._eager, None
        for gpu in self._graph.gpus:
            torch.cuda.current_stream(gpu).synchronize()
        if self._facts.is_random:
            # The second eager run shares Inductor's formulas for random numbers, and their faults.
            if fault := _other_type(results, eager.results):
                return fault
            with_own_numbers, eager = eager, self.reference.forward_drawing_as_inductor()
            self.drew_as_many = self.ends_as(eager)
            self._facts.has_matched_draws |= self.drew_as_many and any(
                _NEARER * _distance(ours, same) < _distance(ours, other)
                for ours, same, other in zip(results, eager.results, with_own_numbers.results)
                if isinstance(ours, torch.Tensor) and ours.shape == same.shape == other.shape
            )
            del with_own_numbers
        parts = parts_of(self.args, results, self.reference.copied)
        if wrong := self.reference.fault(eager, parts):
            is_in_values = not isinstance(wrong, WrongForm)
            return Fault(str(wrong), (), wrong.part.startswith(INPUT), is_in_values)
        has_history = any(each.requires_grad for each in tensors_in(results))
        if self.edges and not has_history and self._graph.has_a_differentiable_result():
            return Fault("no output has a gradient")
        theirs = aliasing.sharing(eager.inputs, eager.results)
        ours, traced = aliasing.sharing(self.args, results), self._graph.traced_storages()
        if not (text := aliasing.difference(theirs, ours, traced, len(self.args))):
            return None
        copied = aliasing.to_copy(theirs, ours)
        rest = {pair for pair in ours if copied.isdisjoint(pair)}
        if aliasing.difference(theirs, rest, traced, len(self.args)):
            return Fault(text)
        return Fault(text, [position - len(self.args) for position in copied])

    def keep_for_backward(self) -> None:
        """The job's tensors are let go, since they lead to the node that will hold this call."""
        self.args, self.edges = (), {}
        self.reference.inputs.keep_for_backward(set(self._facts.written))
