"""What keeps compiled code from being fast: graph breaks, recompiles, and falling back to eager."""

from __future__ import annotations

import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch._dynamo.utils

from ..cache.reports import Report
from ..crosscheck.graph import is_the_users

BREAK, RECOMPILE, FALLBACK = "graph-break", "recompile", "fallback"
_RESUMES = "torch_dynamo_resume_in_"  # the name of the rest of a function, after a break
_handed_over: list[Any] = []


@dataclass
class Obstacle:
    kind: str
    line: str
    reason: str
    count: int = 0
    seconds: float = 0.0  # of compiling


def _first_line(text: object) -> str:
    line = str(text or "").strip().partition("\n")[0]
    if line.startswith("generic_jump"):
        return "a branch depends on a tensor's value"
    return re.sub(r"^\d+/\d+: | +#.*", "", line)[:200]


def _users_line(stack: Sequence[traceback.FrameSummary]) -> str | None:
    """None for a break in torch's own code, as in DDP and the optimizers. It is meant."""
    frames = [each for each in stack if is_the_users(each.filename)]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


def _keep_figures() -> None:
    """torch 2.2 keeps no figures of its compiles. It hands them to a function that does nothing."""
    if hasattr(torch._dynamo.utils, "set_compilation_metrics_limit"):
        torch._dynamo.utils.set_compilation_metrics_limit(1 << 16)
    else:
        torch._dynamo.convert_frame.log_compilation_event = _handed_over.append


def take_from_torch() -> tuple[list[Any], list[Any]]:
    """Its figures for each compile, and its graph breaks, since this was last called."""
    utils = torch._dynamo.utils
    figures = utils.get_compilation_metrics() if hasattr(utils, "get_compilation_metrics") else []
    taken = list(map(vars, [*figures, *_handed_over])), list(utils.graph_break_reasons)
    if figures:
        utils.clear_compilation_metrics()
    _handed_over.clear()
    utils.graph_break_reasons.clear()
    return taken


def _seconds_of(figures: Mapping[str, Any]) -> float:
    if microseconds := figures.get("duration_us"):  # from torch 2.6
        return float(microseconds / 1e6)
    return float(figures.get("entire_frame_compile_time_s") or 0)


def _is_a_recompile(figures: Mapping[str, Any]) -> bool:
    if compile_id := figures.get("compile_id"):
        return not str(compile_id).endswith("/0")
    return bool(figures.get("cache_size"))


class Obstacles:
    def __init__(self) -> None:
        _keep_figures()
        self._found: dict[tuple[str, str], Obstacle] = {}
        self._seconds: dict[str, float] = {}  # of compiling each function, by its first line

    def _add(self, kind: str, line: str, reason: object, seconds: float = 0.0) -> None:
        obstacle = self._found.setdefault((kind, line), Obstacle(kind, line, ""))
        obstacle.reason = _first_line(reason) or obstacle.reason
        obstacle.count += 1
        obstacle.seconds += seconds

    def gather(self, reports: Sequence[Report]) -> float:
        """Returns the seconds that were spent compiling."""
        compiles, breaks = take_from_torch()
        for each in breaks:
            if (line := _users_line(each.user_stack)) and (BREAK, line) not in self._found:
                self._add(BREAK, line, each.reason)
        total = 0.0
        for each in compiles:
            total += (seconds := _seconds_of(each))
            if not (name := each.get("co_name")):  # a backward pass
                continue
            line = f"{each['co_filename']}:{each['co_firstlineno']}"
            self._seconds[line] = self._seconds.get(line, 0.0) + seconds
            if each.get("fail_reason"):
                self._add(FALLBACK, line, each["fail_reason"], seconds)
            elif _is_a_recompile(each):
                self._add(RECOMPILE, line, each.get("recompile_reason"), seconds)
            elif name.startswith(_RESUMES) and (BREAK, line) in self._found:
                self._found[BREAK, line].seconds += seconds
        for report in reports:
            if report.kind == "limit":
                reason = f"it was recompiled too often, last because of {report.text}"
                self._add(FALLBACK, report.key, reason, self._seconds.get(report.key, 0.0))
        return total

    def by_cost(self) -> list[Obstacle]:
        return sorted(self._found.values(), key=lambda each: -each.seconds)
