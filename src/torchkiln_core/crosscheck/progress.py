"""How far the checks of one graph have come: its verdict, what is still due, and what was said."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, Callable, NoReturn, TypeVar

from ..cache.job_record import CURED, RIGHT, UNCHECKED, CrossCheck
from ..util.notices import tell
from . import cures, safety
from .call import Call
from .graph import Graph
from .safety import Unchecked
from .verdicts import Verdict, Verdicts

Result = TypeVar("Result")

CALLS = 3  # that are checked, if there is time; the first always is
SHARE_OF_COMPILING = 0.1  # which the checks may take before no further call is checked
MOST_WITHOUT_AN_ANSWER = 8  # calls with dummy data, or without a useful backward pass
_told_of: set[str] = set()  # lines of the user's; each may be compiled into several graphs


class Progress:
    """`options` are those of Inductor that the graph was compiled with."""

    def __init__(
        self,
        graph: Graph,
        options: Mapping[str, Any],
        verdicts: Verdicts,
        verdict: Verdict,
        record: CrossCheck,
        compile_seconds: float,
    ) -> None:
        self.graph, self.options, self.verdict = graph, options, verdict
        self._verdicts, self._record = verdicts, record
        self._seconds_allowed = SHARE_OF_COMPILING * compile_seconds
        self.outputs_due = 0 if verdict.outputs_are_right or verdict.unchecked else CALLS
        self.gradients_due = 0 if verdict.gradients_are_right or verdict.unchecked else CALLS
        self._note(verdict.unchecked)

    def _remedy(self) -> str:
        words = cures.WAYS[self.verdict.way].words
        return f"{words}, and some outputs are copied" if self.verdict.copied else words

    def _note(self, why_unchecked: str = "") -> None:
        verdict, record = self.verdict, self._record
        if verdict.fault:
            record.status, record.detail = CURED, f"{verdict.fault}; it now runs {self._remedy()}"
        elif why_unchecked:
            record.status, record.detail = UNCHECKED, why_unchecked
            if verdict.outputs_are_right:
                record.detail = f"its outputs are right; as for its gradients, {why_unchecked}"
        elif verdict.outputs_are_right:
            record.status = RIGHT
            record.detail = "" if verdict.gradients_are_right else "no backward pass was compared"

    def _keep(self) -> None:
        self._verdicts.keep(self.verdict)
        self._note()

    def _one_less(self, due: int) -> int:
        return max(0, due - 1) if self._record.seconds < self._seconds_allowed else 0

    def apart(self, work: Callable[[], Result]) -> Result:
        start = time.monotonic()
        try:
            return safety.apart(self.graph.gpus, work)
        finally:
            self._record.seconds += time.monotonic() - start

    def start_over(self) -> None:
        self.verdict.outputs_are_right = self.verdict.gradients_are_right = False
        self.outputs_due = self.gradients_due = CALLS

    def pass_outputs(self, *, with_real_data: bool) -> None:
        self.verdict.outputs_are_right = True
        self.verdict.saw_real_data |= with_real_data
        self.outputs_due = self._one_less(self.outputs_due) if with_real_data else 0
        self._keep()

    def pass_gradients(self, *, has_none: bool = False) -> None:
        self.verdict.gradients_are_right = True
        self.gradients_due = 0 if has_none else self._one_less(self.gradients_due)
        self._keep()

    def condemn(self, fault: str, next_way: int) -> None:
        self.verdict = Verdict(
            next_way, fault=self.verdict.fault or fault, facts=self.verdict.facts
        )
        self.start_over()
        self._keep()

    def give_up(self, reason: Unchecked) -> None:
        """A graph that was wrong once runs in no way that has not been checked."""
        if self.verdict.way and not self.verdict.gradients_are_right:
            self.verdict.way = cures.EAGER
        self.outputs_due = self.gradients_due = 0
        self._note("" if self.verdict.gradients_are_right else str(reason))

    def require_confirmation(self, call: Call, arriving: Any = None) -> None:
        """In a graph that draws, a difference may only mean that eager got other numbers."""
        if self.verdict.way or not self.verdict.facts.is_random:
            return
        twin = cures.compiled_again(self.graph, {**self.options, **cures.TWIN})
        if not (call.drew_as_many and self.apart(lambda: call.reference.confirms(twin, arriving))):
            self.verdict.unchecked = "eager could not be given the random numbers that it draws"
            self._verdicts.keep(self.verdict)
            raise Unchecked(self.verdict.unchecked)

    def tell_once(self, remedy: str = "") -> None:
        if self.verdict.fault and self.graph.place not in _told_of:
            _told_of.add(self.graph.place)
            tell(
                f"{self.graph.place} was miscompiled: {self.verdict.fault}. It now runs "
                f"{remedy or self._remedy()}. `torchkiln check` can find the cause"
            )

    def refuse(self, why: str) -> NoReturn:
        raise RuntimeError(
            f"torchkiln: {self.graph.place} was miscompiled: {self.verdict.fault}. This step can't "
            f"be put right, since {why}. Start the job again with the same cache, or keep that "
            "code from being compiled with `torch.compiler.disable`"
        )
