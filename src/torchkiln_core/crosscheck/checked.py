"""A compiled graph whose first calls are compared with eager."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, Callable

import torch

from ..util.graphs import Around
from . import cures, memory, safety
from .backward import BackwardWatch
from .call import Call, has_only_dummy_data
from .progress import MOST_WITHOUT_AN_ANSWER, Progress
from .safety import Unchecked


class CheckedGraph(Around):
    def __init__(self, compiled: Callable[..., Any], progress: Progress) -> None:
        super().__init__(compiled, self._watched_call)
        self._progress, self._graph = progress, progress.graph
        self._backward = BackwardWatch(progress)
        self._lock = threading.RLock()
        self._dummy_calls = 0
        self._way, self._function = 0, compiled  # they follow the verdict at the next call

    def _follow_the_verdict(self) -> None:
        progress = self._progress
        if self._way == progress.verdict.way:
            return
        self._way = progress.verdict.way
        if self._way == cures.EAGER:
            progress.outputs_due = progress.gradients_due = 0
            cure = cures.eagerly(self._graph, progress.verdict.facts)
        else:
            options = {**progress.options, **cures.WAYS[self._way].options}
            cure = cures.compiled_again(self._graph, options)
        self._function = self._graph.as_torch_calls_it(cure)

    def _with_copies(self, results: Sequence[Any]) -> Sequence[Any]:
        if not (copied := self._progress.verdict.copied) or self._way == cures.EAGER:
            return results
        return [each.clone() if number in copied else each for number, each in enumerate(results)]

    def _plain_call(self, *args: Any) -> Any:
        try:
            return self._with_copies(self._function(*args))
        except torch._dynamo.exc.TorchDynamoException:  # a cure does not compile for these inputs
            if self._function is self._compiled:
                raise
        return self._graph.eager(*args, *self._graph.held)

    def _watched_call(self, *args: Any) -> Any:
        # Under DDP torch calls a graph with stand-ins for tensors, while it compiles the next one.
        if torch._C._len_torch_dispatch_stack():
            is_being_traced = torch._guards.TracingContext.try_get()
            return self._compiled(*args) if is_being_traced else self._plain_call(*args)
        has_hooks, progress = safety.has_saved_tensor_hooks(), self._progress
        # A checkpoint's second pass must save the same tensors as its first.
        if has_hooks and cures.is_in_a_backward_pass():
            return self._plain_call(*args)
        with self._lock:
            results = None
            while results is None:
                # A cure whose gradients can't be checked gives way to eager. That must come before
                # the call, since a checkpoint has to repeat the call in the same way.
                if progress.verdict.way and progress.gradients_due and has_hooks:
                    self._backward.give_up_if_hooks_interfere()
                self._follow_the_verdict()
                is_captured = self._graph.gpus and torch.cuda.is_current_stream_capturing()
                if is_captured or self._awaits_real_data(args):
                    results = self._plain_call(*args)
                elif progress.outputs_due or progress.gradients_due:
                    results = self._checked_call(args, has_hooks=has_hooks)
                else:
                    self._call = self._plain_call if progress.verdict.fault else self._compiled
                    results = self._plain_call(*args)
            progress.tell_once()
            return results

    def _awaits_real_data(self, args: Sequence[Any]) -> bool:
        """Whether to pass this call over. At the first with real data, the checks start anew."""
        verdict = self._progress.verdict
        if verdict.saw_real_data or not verdict.outputs_are_right or verdict.unchecked:
            return False
        if self._dummy_calls >= MOST_WITHOUT_AN_ANSWER:
            return False
        if has_only_dummy_data(self._graph, args):
            self._dummy_calls += 1
            return verdict.gradients_are_right or not self._progress.gradients_due
        self._progress.start_over()
        return False

    def _prepared(self, args: Sequence[Any], *, is_a_rehearsal: bool) -> Call | None:
        """None if there turns out to be nothing to check."""
        progress = self._progress
        try:
            with safety.harmless():
                call = Call(self._graph, progress.verdict.facts, args)
            if not (call.edges or progress.outputs_due):
                progress.pass_gradients(has_none=True)
                return None
            progress.apart(lambda: call.prepare(with_outputs=bool(progress.outputs_due)))
            if is_a_rehearsal and call.changes_history:
                raise Unchecked("inside a checkpoint, it changes an input that has a gradient")
        except Unchecked as reason:
            progress.give_up(reason)
            memory.give_back(self._graph.gpus)
            return None
        return call

    def _checked_call(self, args: Sequence[Any], *, has_hooks: bool) -> Any:
        """The results, or None if the call is still to be made, or was undone."""
        progress = self._progress
        # A checkpoint counts the tensors that are saved, so it must see no call that is undone.
        is_a_rehearsal = has_hooks and bool(progress.outputs_due)
        if not (call := self._prepared(args, is_a_rehearsal=is_a_rehearsal)):
            return None
        try:
            results = call.make(self._function, is_a_rehearsal=is_a_rehearsal)
        except Exception as error:  # a cure may not compile, and our copies take room
            if not (self._way or isinstance(error, torch.cuda.OutOfMemoryError)):
                raise
            call.undo()
            progress.give_up(Unchecked("the job has no room for copies of its inputs"))
            return None
        if progress.outputs_due:
            is_right = self._check_outputs(call, results)
            memory.give_back(self._graph.gpus)
            if not is_right or is_a_rehearsal:
                del results
                call.undo()
                if not is_right:
                    return None
                results = call.make(self._function, is_a_rehearsal=False)
        if progress.gradients_due:
            self._backward.watch(call, results)
        return self._with_copies(results)

    def _check_outputs(self, call: Call, results: Sequence[Any]) -> bool:
        """Whether these results may go to the job."""
        progress, verdict = self._progress, self._progress.verdict
        try:
            fault = progress.apart(lambda: call.fault_in(results))
            if fault and fault.is_in_values:
                progress.require_confirmation(call)
        except Unchecked as reason:
            progress.give_up(reason)
            return self._way == 0
        if fault and not fault.copied:
            # A wrong write is often a race, which other settings would only make rarer.
            progress.condemn(fault.text, cures.EAGER if fault.is_in_an_input else self._way + 1)
            if call.changes_history:
                progress.refuse("an input that it changes has a gradient")
            return False
        if fault:
            verdict.fault = verdict.fault or fault.text
            verdict.copied = sorted({*verdict.copied, *fault.copied})
        progress.pass_outputs(with_real_data=call.has_real_data)
        return True
