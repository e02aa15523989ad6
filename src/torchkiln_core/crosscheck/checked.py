"""A compiled graph whose first calls are compared with eager."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Callable, TypeVar

import torch
import torch._dynamo

from ..cache.job_record import CURED, RIGHT, UNCHECKED, CrossCheck
from ..util.graphs import Around
from ..util.notices import tell
from . import cures, gradients, memory, safety
from .call import Call, has_only_dummy_data
from .graph import Graph
from .safety import Unchecked
from .verdicts import Verdict, Verdicts

Result = TypeVar("Result")
Function = Callable[..., Any]

_is_compiling = getattr(torch.compiler, "is_compiling", torch._dynamo.is_compiling)  # in torch 2.2
CALLS = 3  # that are checked, if there is time; the first always is
SHARE_OF_COMPILING = 0.1  # which the checks may take before no further call is checked
_MOST_AWAITING_BACKWARD = 256
_MOST_WITHOUT_AN_ANSWER = 8  # calls with dummy data, or without a useful backward pass
_told_of: set[str] = set()  # lines of the user's; each may be compiled into several graphs


class CheckedGraph(Around):
    def __init__(
        self,
        graph: Graph,
        compiled: Function,
        options: Mapping[str, Any],
        verdicts: Verdicts,
        verdict: Verdict,
        record: CrossCheck,
        seconds_allowed: float,
    ) -> None:
        super().__init__(compiled, self._watched_call)
        self._graph, self._options = graph, options
        self._verdicts, self._verdict, self._record = verdicts, verdict, record
        self._seconds_allowed = seconds_allowed
        self._lock = threading.RLock()
        self._outputs_due = 0 if verdict.outputs_are_right or verdict.unchecked else CALLS
        self._gradients_due = 0 if verdict.gradients_are_right or verdict.unchecked else CALLS
        self._awaiting: weakref.WeakSet[Call] = weakref.WeakSet()
        self._unanswered = self._dummy_calls = 0
        self._way, self._function = 0, compiled  # they follow the verdict at the next call
        self._note(verdict.unchecked)

    def _note(self, why_unchecked: str = "") -> None:
        verdict, record = self._verdict, self._record
        if verdict.fault:
            record.status, record.detail = CURED, f"{verdict.fault}; it now runs {self._remedy()}"
        elif why_unchecked:
            record.status, record.detail = UNCHECKED, why_unchecked
            if verdict.outputs_are_right:
                record.detail = f"its outputs are right; as for its gradients, {why_unchecked}"
        elif verdict.outputs_are_right:
            record.status = RIGHT
            record.detail = "" if verdict.gradients_are_right else "no backward pass was compared"

    def _remedy(self) -> str:
        words = cures.WAYS[self._verdict.way].words
        return f"{words}, and some outputs are copied" if self._verdict.copied else words

    def _tell_once(self) -> None:
        if self._verdict.fault and self._graph.place not in _told_of:
            _told_of.add(self._graph.place)
            remedy = self._remedy()
            if self._way != self._verdict.way:
                remedy = "in the fastest way that proves right, and this step got eager's gradients"
            tell(
                f"{self._graph.place} was miscompiled: {self._verdict.fault}. It now runs "
                f"{remedy}. `torchkiln check` can find the cause"
            )

    def _keep(self) -> None:
        self._verdicts.keep(self._verdict)
        self._note()

    def _condemn(self, fault: str, next_way: int) -> None:
        old = self._verdict
        self._verdict = Verdict(next_way, fault=old.fault or fault, facts=old.facts)
        self._outputs_due = self._gradients_due = CALLS
        self._keep()

    def _give_up(self, reason: Unchecked) -> None:
        """A graph that was wrong once runs in no way that has not been checked."""
        if self._verdict.way and not self._verdict.gradients_are_right:
            self._verdict.way = cures.EAGER
        self._outputs_due = self._gradients_due = 0
        self._note("" if self._verdict.gradients_are_right else str(reason))

    def _apart(self, work: Callable[[], Result]) -> Result:
        start = time.monotonic()
        try:
            return safety.apart(self._graph.gpus, work)
        finally:
            self._record.seconds += time.monotonic() - start

    def _one_less(self, due: int) -> int:
        return max(0, due - 1) if self._record.seconds < self._seconds_allowed else 0

    def _follow_the_verdict(self) -> None:
        if self._way != self._verdict.way:
            self._way = self._verdict.way
            if self._way == cures.EAGER:
                self._outputs_due = self._gradients_due = 0
                cure = cures.eagerly(self._graph, self._verdict.facts)
            else:
                options = {**self._options, **cures.WAYS[self._way].options}
                cure = cures.compiled_again(self._graph, options)
            self._function = self._graph.as_torch_calls_it(cure)

    def _with_copies(self, results: Sequence[Any]) -> Sequence[Any]:
        if not (copied := self._verdict.copied) or self._way == cures.EAGER:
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
            return self._compiled(*args) if _is_being_traced() else self._plain_call(*args)
        has_hooks = safety.has_saved_tensor_hooks()
        # A checkpoint's second pass must save the same tensors as its first.
        if has_hooks and cures.is_in_a_backward_pass():
            return self._plain_call(*args)
        with self._lock:
            results = None
            while results is None:
                self._follow_the_verdict()
                is_captured = self._graph.gpus and torch.cuda.is_current_stream_capturing()
                if is_captured or self._awaits_real_data(args):
                    results = self._plain_call(*args)
                elif not (self._outputs_due or self._gradients_due):
                    self._call = self._plain_call if self._verdict.fault else self._compiled
                    results = self._plain_call(*args)
                else:
                    results = self._checked_call(args, has_hooks=has_hooks)
            self._tell_once()
            return results

    def _awaits_real_data(self, args: Sequence[Any]) -> bool:
        """Whether to pass this call over. At the first with real data, the checks start anew."""
        verdict = self._verdict
        if verdict.saw_real_data or not verdict.outputs_are_right or verdict.unchecked:
            return False
        if self._dummy_calls >= _MOST_WITHOUT_AN_ANSWER:
            return False
        if has_only_dummy_data(self._graph, args):
            self._dummy_calls += 1
            return not (self._gradients_due and not verdict.gradients_are_right)
        verdict.outputs_are_right = verdict.gradients_are_right = False
        self._outputs_due = self._gradients_due = CALLS
        return False

    def _checked_call(self, args: Sequence[Any], *, has_hooks: bool) -> Any:
        """The results, or None if the call has been undone and must be made again."""
        try:
            with safety.harmless():
                call = Call(self._graph, self._verdict.facts, args)
            if not (call.edges or self._outputs_due):
                self._gradients_are_right()
                return None
            self._apart(lambda: call.prepare(with_outputs=bool(self._outputs_due)))
            if has_hooks and self._outputs_due and call.changes_history:
                raise Unchecked("inside a checkpoint, it changes an input that has a gradient")
        except Unchecked as reason:
            self._give_up(reason)
            memory.give_back(self._graph.gpus)
            return None
        is_a_rehearsal = has_hooks and bool(self._outputs_due)
        try:
            results = call.make(self._function, is_a_rehearsal=is_a_rehearsal)
        except Exception as error:
            is_for_memory = isinstance(error, torch.cuda.OutOfMemoryError)
            if not (self._way or is_for_memory):
                raise
            call.undo()
            self._give_up(Unchecked("the job has no room for copies of its inputs"))
            return None
        if self._outputs_due:
            is_right = self._check_outputs(call, results)
            memory.give_back(self._graph.gpus)
            if not is_right or is_a_rehearsal:
                del results
                call.undo()
                if not is_right:
                    return None
                results = call.make(self._function, is_a_rehearsal=False)
        if self._gradients_due:
            self._await_backward(call, results)
        return self._with_copies(results)

    def _twin(self) -> Function:
        return cures.compiled_again(self._graph, {**self._options, **cures.TWIN})

    def _check_outputs(self, call: Call, results: Sequence[Any]) -> bool:
        """Whether these results may go to the job."""
        try:
            fault = self._apart(lambda: call.fault_in(results))
            if fault and fault.is_in_values and self._verdict.facts.is_random and not self._way:
                self._require_confirmation(call)
        except Unchecked as reason:
            self._give_up(reason)
            return self._way == 0
        if fault and not fault.copied:
            # Such a fault is often a race, which other settings would only make rarer.
            self._condemn(fault.text, cures.EAGER if fault.is_in_an_input else self._way + 1)
            if call.changes_history:
                self._refuse("an input that it changes has a gradient")
            return False
        if fault:
            self._verdict.fault = self._verdict.fault or fault.text
            self._verdict.copied = sorted({*self._verdict.copied, *fault.copied})
        self._verdict.outputs_are_right = True
        self._verdict.saw_real_data |= call.has_real_data
        self._outputs_due = self._one_less(self._outputs_due) if call.has_real_data else 0
        self._keep()
        return True

    def _require_confirmation(self, call: Call, arriving: Any = None) -> None:
        """A difference may only mean that the eager run got other random numbers."""
        twin = self._twin()
        if not (call.drew_as_many and self._apart(lambda: call.reference.confirms(twin, arriving))):
            self._verdict.unchecked = "eager could not be given the random numbers that it draws"
            self._verdicts.keep(self._verdict)
            raise Unchecked(self._verdict.unchecked)

    def _refuse(self, why: str) -> None:
        raise RuntimeError(
            f"torchkiln: {self._graph.place} was miscompiled: {self._verdict.fault}. This "
            f"step can't be put right, since {why}. Start the job again with the same cache, or "
            "keep that code from being compiled with `torch.compiler.disable`"
        )

    def _gradients_are_right(self) -> None:
        self._verdict.gradients_are_right = True
        self._gradients_due = 0
        self._keep()

    def _await_backward(self, call: Call, results: Sequence[Any]) -> None:
        try:
            with safety.harmless():
                found = gradients.find_node([*call.args, *results], call.edges)
            if not found:
                return self._gradients_are_right()
            self._unanswered += 1
            abandoned = self._unanswered - len(self._awaiting)
            if abandoned > _MOST_WITHOUT_AN_ANSWER or self._unanswered > _MOST_AWAITING_BACKWARD:
                raise Unchecked("no backward pass came, or only with zeros or an overflow")
            if safety.may_alter_saved_tensors():
                raise Unchecked("hooks of the job's own may change the tensors that it saves")
            if getattr(torch._dynamo.config, "compiled_autograd", False):
                raise Unchecked("compiled autograd makes its backward pass")
            self._apart(call.keep_for_backward)
        except Unchecked as reason:
            return self._give_up(reason)
        node, wiring = found
        waiting, way = [call], self._way
        self._awaiting.add(call)

        def after_backward(leaving: Sequence[Any], arriving: Sequence[Any]) -> Any:
            # With `create_graph`, gradients are enabled here, and ours could not stand in.
            if _is_compiling() or torch.is_grad_enabled() or not waiting:
                return None
            right = examine(waiting[0], way, wiring, leaving, arriving)
            if right is None:  # otherwise a graph that is retained would be wrong the next time
                waiting.clear()
            return right

        # Dynamo is still at work if a compiled function starts the backward pass. Compiled
        # autograd must be able to trace the hook, though, and then finds that it does nothing.
        examine = torch._dynamo.disable(self._after_backward)
        torch._dynamo.eval_frame.skip_code(after_backward.__code__)
        node.register_hook(after_backward)
        return None

    def _after_backward(
        self,
        call: Call,
        way: int,
        wiring: gradients.Wiring,
        leaving: Sequence[Any],
        arriving: Sequence[Any],
    ) -> tuple[Any, ...] | None:
        """The gradients that replace the compiled ones, if those are wrong."""
        if way == self._verdict.way and not self._gradients_due:
            return None
        try:
            passage = self._apart(
                lambda: gradients.Passage(call.reference, wiring, leaving, arriving)
            )
            if way == self._verdict.way and not self._finds_fault(call, passage):
                return None
            self._tell_once()
            return self._apart(passage.eagers)
        except Unchecked as reason:
            if way != self._verdict.way:
                self._refuse(str(reason))
            self._give_up(reason)
            return None
        finally:
            passage = None  # type: ignore[assignment]
            memory.give_back(self._graph.gpus)

    def _finds_fault(self, call: Call, passage: gradients.Passage) -> bool:
        has_overflowed = self._verdict.facts.is_half and self._apart(passage.has_overflowed)
        if has_overflowed or self._apart(passage.is_all_zero):
            return False
        if fault := self._apart(passage.fault):
            is_proven = self._verdict.facts.has_matched_draws
            is_proven &= call.ends_as(passage.eager)
            if self._verdict.facts.is_random and not is_proven and not self._verdict.way:
                self._require_confirmation(call, passage.arriving)
            self._condemn(fault, self._verdict.way + 1)
            return True
        self._unanswered = 0
        self._verdict.gradients_are_right = True
        self._gradients_due = self._one_less(self._gradients_due)
        self._keep()
        return False


def _is_being_traced() -> bool:
    return bool(torch._guards.TracingContext.try_get())
