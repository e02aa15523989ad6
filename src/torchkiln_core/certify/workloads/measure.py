"""The two processes of a workload.

`cold` compiles it. `warm` loads it from the cache, shows that generated code runs, compares the
results with eager's, and times it.
"""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

import torch
import torch._dynamo
from torch.utils._pytree import tree_map_only

from ...accuracy import outputs, precision, rule
from ...crosscheck import random_numbers
from ...patches import apply
from ...util.check import Failed
from .. import child, cured
from . import own, proof, timing
from .catalog import WORKLOADS
from .declare import Case, Setting, Workload, device_of, has_large_gpu, version_of


@dataclass(frozen=True)
class Mode:
    """One way of running a case: eager, compiled, in float64, or with shaken values."""

    case: Case
    model: Any
    function: Any
    device: str
    exact: bool = False
    change_input: Callable[[Any], Any] | None = None

    def step(self, index: int = 0) -> Any:
        case = self.case
        arguments: Sequence[Any] = case.inputs[index]
        if self.change_input:
            arguments = tree_map_only(torch.Tensor, self.change_input, list(arguments))
        if case.train:
            self.model.zero_grad(set_to_none=True)
        autocast = torch.autocast(
            self.device, case.autocast, bool(case.autocast) and not self.exact
        )
        with torch.set_grad_enabled(case.train), autocast:
            output = case.call(self.function, arguments)
        if case.train:
            if not (tensors := outputs.tensors_in(output)):
                raise Failed("a model that trains must return its loss, alone or first in a tuple")
            tensors[0].backward()
        return output

    def results(self, index: int) -> dict[str, Any]:
        torch.manual_seed(0)
        output = self.step(index)
        parts = outputs.read(output, {name: p.grad for name, p in self.model.named_parameters()})
        if not outputs.tensors_in(parts):
            raise Failed("the model returns no tensor, so there is nothing to check")
        return parts


def _cache() -> Path:
    return Path(os.environ["TORCHKILN_CACHE"])


def _workload(name: str) -> Workload:
    """By its id, or a user's file."""
    return WORKLOADS.get(name) or own.declare(name)


def _build(name: str, facts: Mapping[str, Any]) -> tuple[Case, str]:
    workload = _workload(name)
    device = device_of(workload, facts)
    old_gpu = device == "cuda" and torch.cuda.get_device_capability() < (8, 0)
    half = torch.float16 if old_gpu else torch.bfloat16
    _cache().mkdir(mode=0o700, exist_ok=True)
    setting = Setting(
        device, not facts["gpus"], half, str(_cache()), facts["architectures"], has_large_gpu(facts)
    )
    torch._dynamo.config.suppress_errors = False  # it would turn a failure into eager, in silence
    torch.manual_seed(0)
    case = workload.build(setting)
    case.model.train(case.train)
    torch.backends.cudnn.allow_tf32 = case.tf32
    return case, device


def _compile(case: Case, model: Any, device: str, *, launch: bool = True) -> tuple[Mode, float]:
    """The compiled mode, and the seconds to the end of its first step."""
    modes = []

    def first_step() -> None:
        modes.append(Mode(case, model, case.compile(model), device))
        if launch:
            modes[0].step()

    seconds = timing.timed(first_step, device)
    return modes[0], round(seconds, 2)


def _leave_group() -> dict[str, Any]:
    if not torch.distributed.is_initialized():
        return {}
    group = {
        "backend": torch.distributed.get_backend(),
        "ranks": torch.distributed.get_world_size(),
    }
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return group


def _require_no_cure(name: str, faults: Sequence[str]) -> None:
    """A user's own model may need the cross-check. The suite's must be right without it."""
    if faults and name in WORKLOADS:
        raise Failed(f"it was wrong until the cross-check cured it: {faults[0]}")


def cold(name: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    cures = cured.watch()
    case, device = _build(name, facts)
    launch = device == "cuda" or not _workload(name).build_only_without_gpu
    _, seconds = _compile(case, case.model, device, launch=launch)
    _leave_group()
    _require_no_cure(name, cures())
    if not (binaries := proof.binaries_in(_cache())) and not _needs_no_kernel(name):
        raise Failed(f"no kernel was generated: it ran eagerly. {proof.SWITCHED_OFF}")
    return {"cold_compile_s": seconds, "binaries_built": binaries}


def _draws_random_numbers(eager: Mode) -> bool:
    gpus = [torch.device("cuda")] if eager.device == "cuda" else []
    before = random_numbers.state_of(gpus)
    eager.step()
    return not random_numbers.is_same(before, random_numbers.state_of(gpus))


def _check_results(case: Case, eager: Mode, compiled: Mode, *, is_random: bool = False) -> float:
    tensors = [*case.model.parameters(), *outputs.tensors_in(list(case.inputs[0]))]
    dtypes = {case.autocast, *(tensor.dtype for tensor in tensors)}

    def exact(index: int) -> rule.Parts:
        if is_random:  # float64 would draw other numbers
            return {}
        model = copy.deepcopy(case.model).double()
        mode = Mode(case, model, case.eager(model), eager.device, True, precision.widened)
        return mode.results(index)

    def shaken(index: int) -> Sequence[rule.Parts]:
        runs, step = [], precision.rounding_step(dtypes, uses_tf32=case.tf32)
        for seed, direction in precision.SHAKES:
            generator = torch.Generator().manual_seed(seed)
            shake = functools.partial(
                precision.shaken, step=step, generator=generator, direction=direction
            )
            model = copy.deepcopy(case.model)
            for parameter in model.parameters():
                parameter.data = shake(parameter.data)
            mode = Mode(case, model, case.eager(model), eager.device, change_input=shake)
            runs.append(mode.results(index))
        return runs

    chosen = rule.FULL if dtypes.isdisjoint(precision.HALVES) else rule.HALF
    return max(
        rule.require_close(
            eager.results(index),
            compiled.results(index),
            chosen,
            functools.partial(exact, index),
            # Each rank would have to want these runs, since each has collectives.
            tuple if torch.distributed.is_initialized() else functools.partial(shaken, index),
        )
        for index in range(len(case.inputs))
    )


def _check_with_eagers_random_numbers(case: Case, eager: Mode, model: Any) -> float:
    """Inductor draws other numbers than eager, unless it is told not to."""
    torch._dynamo.reset()
    with torch._inductor.config.patch(fallback_random=True):
        twin, _ = _compile(case, model, eager.device)
        return _check_results(case, eager, twin, is_random=True)


def _needs_no_kernel(name: str) -> bool:
    """A user's own model may compile into nothing but calls of torch's libraries."""
    return name not in WORKLOADS and proof.has_compiled_a_graph()


def unpatched(name: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    """One process that compiles, proves and compares with eager, and times nothing."""
    case, device = _build(name, facts)
    models = [copy.deepcopy(case.model) if case.train else case.model for _ in range(2)]
    compiled, _ = _compile(case, models[0], device)
    ratio = _check_results(case, Mode(case, models[1], case.eager(models[1]), device), compiled)
    launches = proof.count_launches(case, device, compiled.step)
    if apply.applied:
        raise Failed(f"the patch {min(apply.applied)[0]} was applied although it was skipped")
    return {"error_ratio": round(ratio, 3), "launches": launches}


def warm(name: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    cures = cured.watch()
    case, device = _build(name, facts)
    # A wrapper such as DDP hooks into the parameters, so in training each mode has its own.
    models = [copy.deepcopy(case.model) if case.train else case.model for _ in range(2)]
    compiled, seconds = _compile(case, models[0], device)
    compiled.model.zero_grad(set_to_none=True)
    memory = {"compiled": timing.peak_memory_mb(compiled.step, device)}
    eager = Mode(case, models[1], case.eager(models[1]), device)
    memory["eager"] = timing.peak_memory_mb(eager.step, device)
    is_random = name not in WORKLOADS and _draws_random_numbers(eager)
    ratio = 0.0 if is_random else _check_results(case, eager, compiled)
    _require_no_cure(name, cures())
    if device == "cuda":
        torch.cuda.empty_cache()

    child.wait_for_turn()
    times = timing.in_turn({"eager": eager.step, "compiled": compiled.step}, device, case.repeats)
    # Last, because a profiler that has been attached slows every later launch.
    launches = proof.count_launches(case, device, compiled.step, may_be_none=_needs_no_kernel(name))
    figures: dict[str, Any] = proof.dynamo_figures(case)
    if is_random:
        ratio = _check_with_eagers_random_numbers(case, eager, models[0])
    figures |= _leave_group()

    how = f"error at most {ratio:.2f}x eager's" if ratio else "allclose to eager"
    where = (
        f"{device}, {figures['ranks']} ranks over {figures['backend']}"
        if "ranks" in figures
        else device
    )
    detail = f"on {where}: {how}; {launches} launch(es) of generated code a step"
    if faults := list(dict.fromkeys(cures())):
        figures["cured"] = faults
        detail += f"; wrong until the cross-check cured it: {faults[0]}"
    return figures | {
        "detail": detail,
        "device": device,
        "size": "full" if facts["gpus"] else "small",
        "version": version_of(_workload(name), facts),
        "parameters": sum(parameter.numel() for parameter in case.model.parameters()),
        "error_ratio": round(ratio, 3),
        "launches": launches,
        "eager_ms": times["eager"],
        "compiled_ms": times["compiled"],
        "speedup": round(times["eager"]["median"] / times["compiled"]["median"], 3),
        "warm_compile_s": seconds,
        "peak_memory_mb": memory,
    }
