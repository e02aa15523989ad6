"""How a workload is declared. Nothing here imports torch: the runner reads it too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from ...util.versions import release

INDUCTOR_KERNELS = {
    "cuda": r"^triton_",
    # Inductor's C++ kernels are extension modules with one function, both named `kernel`.
    "cpu": r"\bkernel\.kernel\b",
}
LARGE_FROM_GB = 20  # of free memory
_DRIVERS_OWN_GB = 1.0  # of an idle GPU's memory


@dataclass(frozen=True)
class Setting:
    """What a workload is built for."""

    device: str  # cuda or cpu
    small: bool  # no GPU: shrink the model
    half: Any  # bfloat16, or float16 on a GPU without it
    folder: str  # for files that the warm process should find again
    architectures: Sequence[str]
    large: bool = False  # the GPU has room for the sizes at which people train


def _call(function: Any, arguments: Sequence[Any]) -> Any:
    return function(*arguments)


def compiled(**options: Any) -> Callable[[Any], Any]:
    """torch.compile with these options. With `fullgraph`, a graph break is an error."""

    def compile_model(model: Any) -> Any:
        import torch

        return torch.compile(model, **{"fullgraph": True, **options})

    return compile_model


@dataclass(frozen=True)
class Case:
    """A model and its inputs. Eager, compiled and float64 runs are all made from it."""

    model: Any
    inputs: Sequence[Sequence[Any]]  # each is judged; the first is timed
    compile: Callable[[Any], Any] = compiled()
    eager: Callable[[Any], Any] = lambda model: model
    call: Callable[[Any, Sequence[Any]], Any] = _call
    train: bool = False  # the model returns a loss, and gradients are judged too
    autocast: Any = None
    tf32: bool = False  # cuDNN's default, but it makes small gradients too noisy to judge
    kernels: str | None = None  # a pattern for the launched kernels' names, if not Inductor's
    graphs: int | None = None  # the number of graphs that Dynamo must make, if it matters
    cuda_graphs: bool = False
    repeats: int = 1  # calls in one timed sample


@dataclass(frozen=True)
class Needs:
    torch: str = "2.0"
    torch_on_cpu: str = "2.0"
    broken_on_cpu: str | None = None  # a release whose own generated code does not compile
    capability: int = 70
    gpu_gb: float = 2.0
    gpu: bool = False
    large_gpu_gb: float | None = None  # of its version 2, if it has one


@dataclass(frozen=True)
class Workload:
    id: str
    build: Callable[[Setting], Case]
    needs: Needs = Needs()
    quick: bool = False  # part of --quick, and required
    alone: bool = False  # times kernels while it compiles, so needs the machine to itself
    distributed: bool = False  # started by torchrun
    cpu_only: bool = False
    build_only_without_gpu: bool = False
    file: str | None = None  # of a user's own


def device_of(workload: Workload, facts: Mapping[str, Any]) -> str:
    return "cuda" if facts["gpus"] and not workload.cpu_only else "cpu"


def has_large_gpu(facts: Mapping[str, Any]) -> bool:
    """One with bfloat16, and with memory to spare."""
    return any(
        gpu["free_gb"] >= LARGE_FROM_GB and int(gpu["architecture"][3:]) >= 80
        for gpu in facts["gpus"][:1]
    )


def version_of(workload: Workload, facts: Mapping[str, Any]) -> int:
    """Timings are compared only within a version. A change of model or size needs a new one."""
    return 2 if workload.needs.large_gpu_gb and has_large_gpu(facts) else 1


def gpu_gb_of(workload: Workload, facts: Mapping[str, Any]) -> float:
    return (has_large_gpu(facts) and workload.needs.large_gpu_gb) or workload.needs.gpu_gb


def suits(workload: Workload, facts: Mapping[str, Any]) -> bool:
    """Whether it would run on this stack and GPU, if no other job were using the GPU."""
    idle = [gpu | {"free_gb": gpu["memory_gb"] - _DRIVERS_OWN_GB} for gpu in facts["gpus"]]
    return why_skipped(workload, {"versions": facts["versions"], "gpus": idle}) is None


def why_skipped(workload: Workload, facts: Mapping[str, Any]) -> str | None:
    needs, torch = workload.needs, facts["versions"]["torch"]
    if release(torch) < release(needs.torch):
        return f"needs torch {needs.torch}; this is {torch}"
    if device_of(workload, facts) == "cpu":
        if release(torch) < release(needs.torch_on_cpu):
            return f"needs a GPU, or torch {needs.torch_on_cpu}; this is {torch}"
        if needs.broken_on_cpu and release(torch) == release(needs.broken_on_cpu):
            return f"needs a GPU: for the CPU, torch {torch} generates code that does not compile"
        return "needs a GPU" if needs.gpu else None
    gpu = facts["gpus"][0]
    if int(gpu["architecture"][3:]) < needs.capability:
        return f"needs sm_{needs.capability} or later; {gpu['name']} is {gpu['architecture']}"
    if gpu["free_gb"] < needs.gpu_gb:
        return f"needs {needs.gpu_gb:g} GB of GPU memory; {gpu['free_gb']:g} GB are free"
    return None
