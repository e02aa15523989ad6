"""Where in the compiler a function goes wrong, and what puts it right."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

import torch

from ..crosscheck.safety import Unchecked
from ..util.check import Failed
from .step import Step

# torch's back ends, each of which adds a stage to the one before.
_STAGES = {
    "eager": "Dynamo's capture",
    "aot_eager": "AOTAutograd",
    "aot_eager_decomp_partition": "a decomposition, or the partitioner",
    "inductor": "Inductor",
}
# Each is added to the script's own arguments of `torch.compile`. The cheapest come first.
_CURES: tuple[dict[str, Any], ...] = (
    {"options": {"pattern_matcher": False}},
    {"options": {"joint_graph_constant_folding": False}},
    {"options": {"comprehensive_padding": False, "split_reductions": False}},
    {"options": {"inplace_buffers": False, "allow_buffer_reuse": False}},
    {"options": {"emulate_precision_casts": True}},
    {"options": {"triton.cudagraphs": False}},
    {"dynamic": False},
)
LEAVE_UNCOMPILED = "do not compile it, or put `@torch.compiler.disable` on the code at that line"


def with_options(keywords: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`torch.compile` takes a mode or options, and not both."""
    of_mode = torch._inductor.list_mode_options(keywords.get("mode") or "default")
    merged = {**of_mode, **(keywords.get("options") or {}), **options}
    return {**keywords, "mode": None, "options": merged}


@contextlib.contextmanager
def _without_the_cross_check() -> Iterator[None]:
    """Nor the other changes around Dynamo's back end, which a report upstream would not have."""
    back_end = torch._TorchCompileInductorWrapper
    ours = original = back_end.__call__
    while hasattr(original, "__wrapped__"):
        original = original.__wrapped__
    back_end.__call__ = original
    try:
        yield
    finally:
        back_end.__call__ = ours
        torch._dynamo.reset()


class Diagnosis:
    """`steps` end with the wrong one. The earlier ones may be what leaves stale code behind."""

    def __init__(
        self, compile_with: Callable[..., Any], keywords: Mapping[str, Any], steps: Sequence[Step]
    ) -> None:
        self._compile_with, self._steps = compile_with, steps
        self.keywords = dict(keywords)
        if any(step.is_random for step in steps):
            self.keywords = with_options(keywords, {"fallback_random": True})

    def replay(self, keywords: Mapping[str, Any]) -> bool:
        """Whether it is right. What fails to compile is not."""
        torch._dynamo.reset()
        compiled = self._compile_with(**keywords)
        try:
            return not any([step.fault_in(step.run(compiled)) for step in self._steps])  # noqa: C419
        except (RuntimeError, AssertionError, Unchecked, Failed):
            return False

    def _inductors_part(self) -> str | None:
        with contextlib.suppress(Exception):  # the bisector came with torch 2.6
            from torch._inductor.compiler_bisector import CompilerBisector

            with torch._inductor.config.patch(force_disable_caches=True):
                found = CompilerBisector.do_bisect(lambda: self.replay(self.keywords))
            if found.backend == "inductor" and found.subsystem:
                detail = found.debug_info if found.debug_info != found.subsystem else None
                return f"{found.subsystem}: {detail}" if detail else str(found.subsystem)
        return None

    def _cure(self) -> str | None:
        known = torch._inductor.config.get_config_copy()
        for cure in _CURES:
            if any(name not in known for name in cure.get("options", ())):
                continue  # this release lacks the setting
            keywords = {**self.keywords, **cure}
            if "options" in cure:
                keywords = with_options(self.keywords, cure["options"])
            if self.replay(keywords):
                [(name, value)] = cure.items()
                return f"pass `{name}={value!r}` to torch.compile"
        return None

    def find(self) -> dict[str, str | None]:
        plain = {**self.keywords, "mode": None, "options": None}
        with _without_the_cross_check():
            if self.replay(self.keywords):
                unknown = "unknown, since it came out right when it was compiled again"
                return {"stage": unknown, "pass": None, "cure": LEAVE_UNCOMPILED}
            earlier = list(_STAGES)[:-1]
            wrong = (name for name in earlier if not self.replay({**plain, "backend": name}))
            if (stage := next(wrong, "inductor")) != "inductor":
                is_mended = self.replay({**self.keywords, "dynamic": False})
                cure = "pass `dynamic=False` to torch.compile" if is_mended else LEAVE_UNCOMPILED
                return {"stage": _STAGES[stage], "pass": None, "cure": cure}
            cure = self._cure() or 'pass `backend="aot_eager"` to torch.compile'
            return {"stage": _STAGES[stage], "pass": self._inductors_part(), "cure": cure}
