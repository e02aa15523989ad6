"""The two processes of a workload.

`cold` compiles it. `warm` loads it from the cache, shows that generated code runs, compares the
results with eager's, and times it.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch.utils._pytree import tree_map_only

from ...patches import apply
from .. import accuracy, child, outputs
from . import own, proof, timing
from .catalog import WORKLOADS
from .declare import Case, Failed, Setting, Workload, device_of, has_large_gpu, version_of


@dataclass(frozen=True)
class Mode:
    """One way of running a case: eager, compiled or exact."""

    case: Case
    model: Any
    function: Any
    device: str
    exact: bool = False

    def step(self, index: int = 0) -> Any:
        case = self.case
        arguments: Sequence[Any] = case.inputs[index]
        if self.exact:
            arguments = tree_map_only(torch.Tensor, accuracy.widened, list(arguments))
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


def cold(name: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    case, device = _build(name, facts)
    launch = device == "cuda" or not _workload(name).build_only_without_gpu
    _, seconds = _compile(case, case.model, device, launch=launch)
    _leave_group()
    if not (binaries := proof.binaries_in(_cache())):
        raise Failed(f"no kernel was generated: it ran eagerly. {proof.SWITCHED_OFF}")
    return {"cold_compile_s": seconds, "binaries_built": binaries}


def _check_results(case: Case, eager: Mode, compiled: Mode) -> float:
    halves = (torch.float16, torch.bfloat16)
    tensors = [*case.model.parameters(), *outputs.tensors_in(list(case.inputs[0]))]
    in_half = case.autocast or any(tensor.dtype in halves for tensor in tensors)
    model = copy.deepcopy(case.model).double()
    exact = Mode(case, model, case.eager(model), eager.device, exact=True)
    rule = accuracy.HALF if in_half else accuracy.FULL
    return max(
        accuracy.require_close(
            eager.results(index), compiled.results(index), exact.results(index), rule
        )
        for index in range(len(case.inputs))
    )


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
    case, device = _build(name, facts)
    # A wrapper such as DDP hooks into the parameters, so in training each mode has its own.
    models = [copy.deepcopy(case.model) if case.train else case.model for _ in range(2)]
    compiled, seconds = _compile(case, models[0], device)
    compiled.model.zero_grad(set_to_none=True)
    memory = {"compiled": timing.peak_memory_mb(compiled.step, device)}
    eager = Mode(case, models[1], case.eager(models[1]), device)
    memory["eager"] = timing.peak_memory_mb(eager.step, device)
    ratio = _check_results(case, eager, compiled)
    if device == "cuda":
        torch.cuda.empty_cache()

    child.wait_for_turn()
    times = timing.in_turn({"eager": eager.step, "compiled": compiled.step}, device, case.repeats)
    # Last, because a profiler that has been attached slows every later launch.
    launches = proof.count_launches(case, device, compiled.step)
    figures = proof.dynamo_figures(case) | _leave_group()

    how = f"error at most {ratio:.2f}x eager's" if ratio else "allclose to eager"
    where = (
        f"{device}, {figures['ranks']} ranks over {figures['backend']}"
        if "ranks" in figures
        else device
    )
    return figures | {
        "detail": f"on {where}: {how}; {launches} launch(es) of generated code a step",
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
