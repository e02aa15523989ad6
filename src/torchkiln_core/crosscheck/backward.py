"""Check a call's gradients when the job's own backward pass computes them, and mend wrong ones."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Callable

import torch
import torch._dynamo

from . import gradients, memory, safety
from .call import Call
from .gradients import Passage
from .progress import MOST_WITHOUT_AN_ANSWER, Progress
from .safety import Unchecked

_is_compiling = getattr(torch.compiler, "is_compiling", torch._dynamo.is_compiling)  # in torch 2.2
_MOST_AWAITING = 2048  # calls, as of a recurrent cell, before any backward pass has come
_REMEDY = "in the fastest way that proves right, and this step got eager's gradients"
_HOOKS_INTERFERE = "hooks that are not known to be torch's may change the tensors that it saves"
Gradients = Sequence[Any]


class BackwardWatch:
    """Until a gradient has proved right, every call is kept: each would need mending."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._awaiting: weakref.WeakSet[Call] = weakref.WeakSet()
        self._unanswered = 0

    def give_up_if_hooks_interfere(self) -> None:
        if safety.may_alter_saved_tensors():
            self._progress.give_up(Unchecked(_HOOKS_INTERFERE))

    def _require_hope(self) -> None:
        self._unanswered += 1
        abandoned = self._unanswered - len(self._awaiting)
        if abandoned > MOST_WITHOUT_AN_ANSWER or self._unanswered > _MOST_AWAITING:
            raise Unchecked("no backward pass came, or only with zeros or an overflow")
        if safety.may_alter_saved_tensors():
            raise Unchecked(_HOOKS_INTERFERE)
        if getattr(torch._dynamo.config, "compiled_autograd", False):
            raise Unchecked("compiled autograd makes its backward pass")

    def watch(self, call: Call, results: Sequence[Any]) -> None:
        try:
            with safety.harmless():
                found = gradients.find_node([*call.args, *results], call.edges)
            if found:
                self._require_hope()
                self._progress.apart(call.keep_for_backward)
                self._awaiting.add(call)
                found[0].register_hook(self._hook_for([call], found[1]))
            else:
                self._progress.pass_gradients(has_none=True)
        except Unchecked as reason:
            self._progress.give_up(reason)

    def _hook_for(self, kept: list[Call], wiring: gradients.Wiring) -> Callable[..., Any]:
        way = self._progress.verdict.way
        # Dynamo is still at work if a compiled function starts the backward pass. Compiled
        # autograd must be able to trace the hook, though, and then finds that it does nothing.
        examine = torch._dynamo.disable(self._examine)

        def hook(leaving: Gradients, arriving: Gradients) -> Any:
            # With `create_graph`, gradients are enabled here, and ours could not stand in.
            if _is_compiling() or torch.is_grad_enabled() or not kept:
                return None
            right = examine(kept[0], way, wiring, leaving, arriving)
            if right is None:  # otherwise a graph that is retained would be wrong the next time
                kept.clear()
            return right

        torch._dynamo.eval_frame.skip_code(hook.__code__)
        return hook

    def _examine(self, call: Call, way: int, *passing: Any) -> Gradients | None:
        """The gradients that replace the compiled ones, if those are wrong."""
        progress = self._progress
        if way == progress.verdict.way and not progress.gradients_due:
            return None
        try:
            return self._replacement(call, way, *passing)
        except Unchecked as reason:
            if way != progress.verdict.way:
                progress.refuse(str(reason))
            progress.give_up(reason)
            return None
        finally:
            memory.give_back(progress.graph.gpus)

    def _replacement(self, call: Call, way: int, *passing: Any) -> Gradients | None:
        progress = self._progress
        passage = progress.apart(lambda: Passage(call.reference, *passing))
        if way == progress.verdict.way and not self._finds_fault(call, passage):
            return None
        progress.tell_once(_REMEDY)
        return progress.apart(passage.eagers)

    def _finds_fault(self, call: Call, passage: Passage) -> bool:
        progress, facts = self._progress, self._progress.verdict.facts
        has_overflowed = facts.is_half and progress.apart(passage.has_overflowed)
        if has_overflowed or progress.apart(passage.is_all_zero):
            return False
        if not (fault := progress.apart(passage.fault)):
            self._unanswered = 0
            progress.pass_gradients()
            return False
        if not (facts.has_matched_draws and call.ends_as(passage.eager)):
            progress.require_confirmation(call, passage.arriving)
        progress.condemn(fault, progress.verdict.way + 1)
        return True
