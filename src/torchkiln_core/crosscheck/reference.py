"""What eager gives for one call of a graph. All of this runs in the thread of `safety.apart`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, Callable, NamedTuple

import torch

from ..accuracy import precision
from ..accuracy.outputs import GRADIENT
from ..accuracy.rule import Parts, Rule, Wrong, require_close
from . import memory, random_numbers
from .eager_run import Watch, WouldWrite
from .graph import Graph, storage_id
from .inputs import Inputs
from .random_numbers import AsInductor, pushed
from .safety import Unchecked
from .verdicts import Facts

INPUT = "input "  # how the name of a part begins that is an input
# Looser than a certificate's, since a false alarm costs the job its speed.
_FULL = Rule(tolerance=1e-3, multiplier=5.0, shared_nan=True, negligible=1e-4)
_HALF = Rule(tolerance=2e-2, multiplier=5.0, shared_nan=True, negligible=1e-4)


class Root(NamedTuple):
    """A tensor that a gradient arrives at: one of the inputs and then the results, or its base."""

    position: int
    is_base: bool


class Run(NamedTuple):
    inputs: list[Any]  # as the run has left them
    results: list[Any]
    gradients: dict[int, Any]  # by the input's position
    watch: Watch
    random_state: random_numbers.State


def _autocast_now() -> dict[str, Any]:
    """The type for each kind of device on which it is on."""
    try:
        is_on = {kind: torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")}
    except TypeError:  # before torch 2.4
        is_on = {"cpu": torch.is_autocast_cpu_enabled(), "cuda": torch.is_autocast_enabled()}
    return {kind: torch.autocast(kind).fast_dtype for kind in is_on if is_on[kind]}


class Conditions(NamedTuple):
    """What the job's thread had switched on for a call."""

    autocast: dict[str, Any]
    records_gradients: bool

    @classmethod
    def now(cls) -> Conditions:
        return cls(_autocast_now(), torch.is_grad_enabled())


def parts_of(inputs: Sequence[Any], results: Sequence[Any], judged: Sequence[int]) -> Parts:
    named = {f"output {number}": each for number, each in enumerate(results)}
    named |= {f"{INPUT}{position}": inputs[position] for position in judged}
    return {
        name: torch.tensor(each, dtype=torch.double) if isinstance(each, float) else each
        for name, each in named.items()
    }


def gradients_as_parts(gradients: Mapping[int, Any]) -> Parts:
    return {f"{GRADIENT}input {position}": each for position, each in gradients.items()}


class Reference:
    def __init__(
        self, graph: Graph, facts: Facts, args: Sequence[Any], conditions: Conditions
    ) -> None:
        self.graph, self.facts, self._conditions = graph, facts, conditions
        self.inputs = Inputs(args, needs_whole_storages=graph.calls("as_strided"))
        self.random_state = random_numbers.state_of(graph.gpus)
        self._bytes = functools.partial(graph.bytes_needed, self.inputs.fresh(lambda flat: flat))
        # Nothing says which of its arguments a Triton kernel changes.
        self._copy(everything=graph.calls("triton"))

    def _copy(self, *, everything: bool) -> None:
        written = {*self.facts.written, *self.graph.changed_inputs()}
        chosen = [
            region
            for region in self.inputs.regions
            if everything or region.is_cheap or not written.isdisjoint(region.positions)
        ]
        memory.require_room(self.graph.gpus, 2 * sum(region.size for region in chosen))
        self.inputs.copy(chosen)

    @property
    def copied(self) -> list[int]:
        regions = (each for each in self.inputs.regions if each.copy is not None)
        return [position for region in regions for position in region.positions]

    @contextlib.contextmanager
    def _as_in_the_call(self, *, with_autocast: bool = True) -> Iterator[ExitStack]:
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._conditions.records_gradients))
            for kind, dtype in self._conditions.autocast.items() if with_autocast else ():
                stack.enter_context(torch.autocast(kind, dtype, cache_enabled=False))
            yield stack

    def _with_leaves(self, args: list[Any]) -> dict[int, Any]:
        """Make those inputs require gradients that did so in the job, and return the leaves."""
        leaves = {}
        for position, layout in self.inputs.layouts.items():
            if layout.requires_grad:
                leaves[position] = args[position].requires_grad_()
                if not layout.is_leaf and position in self.facts.written:
                    with torch.enable_grad():
                        args[position] = args[position].clone()  # a leaf can't be changed in place
        return leaves

    def _run(
        self,
        arriving: Mapping[Root, Any] | None = None,
        change: Callable[[Any], Any] | None = None,
        wider: Any = None,
        *,
        as_inductor: bool = True,
    ) -> Run:
        """One eager run. With `arriving`, those gradients are taken back to the inputs."""
        gpus, regions = self.graph.gpus, self.inputs.regions
        needed = self._bytes(keeps_all=bool(arriving))
        if arriving or change:
            needed += sum(region.size for region in regions)
        memory.require_room(gpus, 0, 2 * needed if wider else needed)
        args = self.inputs.fresh(change)
        leaves = self._with_leaves(args) if arriving else {}
        given = {position: storage_id(args[position]) for position in self.inputs.layouts}
        protected = {storage_id(region.live) for region in regions}
        watch = Watch(gpus, protected, filler=1 if change else None)
        drawing, of_the_job = AsInductor(self.facts.seeds), random_numbers.state_of(gpus)
        try:
            if self.facts.is_random:
                random_numbers.restore(gpus, self.random_state)
            with pushed(watch), pushed(precision.Wider(wider)) if wider else nullcontext():
                with self._as_in_the_call(with_autocast=not wider) as stack:
                    if self.facts.is_random and as_inductor:
                        stack.enter_context(random_numbers.drawing_as(drawing, on_gpu=bool(gpus)))
                    results = list(self.graph.eager(*args))
                end_state = random_numbers.state_of(gpus)
                gradients = _gradients([*args, *results], arriving, leaves) if arriving else {}
        finally:
            if self.facts.is_random or watch.has_drawn:
                random_numbers.restore(gpus, of_the_job)
        # Each release of torch has its own operator for `tensor.data = other`.
        if any(storage_id(args[position]) != before for position, before in given.items()):
            raise Unchecked("it gives a tensor other memory, which could not be undone")
        for gpu in gpus:  # a copy to the host may still be on its way
            torch.cuda.current_stream(gpu).synchronize()
        self.facts.seeds = self.facts.seeds or dict(drawing.used)
        return Run(args, results, gradients, watch, end_state)

    def forward(self) -> Run:
        """With eager's own random numbers. It notes the facts."""
        try:
            run = self._run(as_inductor=False)
        except WouldWrite:
            self._copy(everything=True)
            run = self._run(as_inductor=False)
        facts, watch = self.facts, run.watch
        changed = (p for p in self.inputs.layouts if storage_id(run.inputs[p]) in watch.written)
        facts.written = sorted(
            self.copied if self.graph.calls("triton") else {*changed, *self.graph.changed_inputs()}
        )
        facts.rounding_step, facts.is_half = watch.rounding_step, watch.has_halves
        facts.is_random |= watch.has_drawn
        return run

    def forward_drawing_as_inductor(self) -> Run:
        if not self.facts.seeds:
            self._run()  # which counts them
        return self._run()

    def backward(self, arriving: Mapping[Root, Any]) -> Run:
        return self._run(arriving)

    def fault(
        self,
        eager: Run,
        compiled: Parts,
        arriving: Mapping[Root, Any] | None = None,
        *,
        as_inductor: bool = True,
    ) -> Wrong | None:
        """What is wrong with these results or, with `arriving`, these gradients."""
        wider = torch.float32 if self.facts.is_half else torch.float64
        step = self.facts.rounding_step
        run_again = functools.partial(self._run, arriving, as_inductor=as_inductor)

        def parts(run: Run) -> Parts:
            if arriving:
                return gradients_as_parts(run.gradients)
            return parts_of(run.inputs, run.results, self.copied)

        def exact() -> Parts:
            # torch's own random operators draw other numbers in another type, and some operators
            # take no other. The shaken runs then show the rounding alone.
            if not eager.watch.has_drawn:
                with contextlib.suppress(RuntimeError, AssertionError, ValueError, Unchecked):
                    return parts(run_again(lambda flat: precision.widened(flat, wider), wider))
            return {}

        def shaken() -> list[Parts]:
            runs = []
            for seed, direction in precision.SHAKES:
                generator = torch.Generator().manual_seed(seed)
                shake = functools.partial(
                    precision.shaken, step=step, generator=generator, direction=direction
                )
                runs.append(parts(run_again(shake)))
            return runs

        if not compiled:
            return None
        try:
            rule = _HALF if precision.is_coarse(step) else _FULL
            require_close(parts(eager), compiled, rule, exact, shaken)
        except Wrong as wrong:
            return wrong.with_traceback(None)
        return None

    def confirms(self, twin: Callable[..., Any], arriving: Mapping[Root, Any] | None) -> bool:
        """Whether a graph that draws random numbers is wrong, and not our copy of those numbers.

        `twin` is the same graph, compiled to draw eager's numbers.
        """
        gpus = self.graph.gpus
        eager, args = self._run(arriving, as_inductor=False), self.inputs.fresh()
        leaves, of_the_job = self._with_leaves(args), random_numbers.state_of(gpus)
        try:
            random_numbers.restore(gpus, self.random_state)
            with self._as_in_the_call():
                results = twin(*args)
            if not random_numbers.is_same(random_numbers.state_of(gpus), eager.random_state):
                return False
            parts = parts_of(args, results, self.copied)
            if arriving:
                found = _gradients([*args, *results], arriving, leaves)
                fill_with_zeros(found, eager.gradients)
                parts = gradients_as_parts(found)
        finally:
            random_numbers.restore(gpus, of_the_job)
        return bool(self.fault(eager, parts, arriving, as_inductor=False))


def fill_with_zeros(one: dict[int, Any], other: dict[int, Any]) -> None:
    """A gradient that is absent is zero, and either side may spell that out."""
    for has, lacks in ((one, other), (other, one)):
        for position in has.keys() - lacks.keys():
            lacks[position] = torch.zeros_like(has[position])


def _gradients(
    values: Sequence[Any], arriving: Mapping[Root, Any], leaves: Mapping[int, Any]
) -> dict[int, Any]:
    roots, weights = [], []
    for (position, is_base), gradient in arriving.items():
        root = values[position]._base if is_base else values[position]
        if root is None or root.shape != gradient.shape:
            raise Unchecked("its outputs are views of other tensors than eager's are")
        if root.requires_grad:
            roots.append(root)
            weights.append(gradient.to(root.dtype))
    found = [None for _ in leaves]
    if roots:
        found = torch.autograd.grad(roots, list(leaves.values()), weights, allow_unused=True)
    return {position: each for position, each in zip(leaves, found) if each is not None}
