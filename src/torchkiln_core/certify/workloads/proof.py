"""Proof that compiled code ran: a profiler must see the generated kernels being launched."""

from __future__ import annotations

import cProfile
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Callable
from unittest import mock

from ...util.check import Failed
from .declare import INDUCTOR_KERNELS, Case

SWITCHED_OFF = "Is compilation switched off (TORCHDYNAMO_DISABLE, TORCH_COMPILE_DISABLE)?"


def require_compilation() -> None:
    """Raise Failed unless torch.compile hands graphs to its back end, and reports its errors."""
    import torch
    import torch._dynamo

    graphs = []

    def backend(graph: Any, _: Any) -> Any:
        graphs.append(graph)
        return graph

    torch._dynamo.config.suppress_errors = False
    torch.compile(lambda x: x + 1, backend=backend)(torch.zeros(1))
    if not graphs:
        raise Failed(f"nothing was compiled. {SWITCHED_OFF}")


def has_compiled_a_graph() -> bool:
    from torch._dynamo.utils import counters

    return bool(counters["aot_autograd"]["ok"])


def binaries_in(cache: Path) -> int:
    return sum(path.suffix in (".cubin", ".so", ".pt2") for path in cache.rglob("*"))


def _seen_on_gpu(step: Callable[[], Any]) -> tuple[list[str], list[str]]:
    """The names of the kernels that ran on the device, and of the host's calls."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        step()
        torch.cuda.synchronize()
    events, device = trace.events(), torch.autograd.DeviceType.CUDA
    kernels = [event.name for event in events if event.device_type == device]
    if not kernels:
        raise Failed("the profiler saw nothing run on the GPU. Is another profiler holding CUPTI?")
    return kernels, [event.name for event in events if event.device_type != device]


@contextmanager
def _noting_ctypes_kernels(names: list[str]) -> Iterator[None]:
    """torch 2.2 calls its C++ kernels through ctypes, which no profiler sees."""

    def noted(kernel: Any, *arguments: Any) -> Any:
        names.append(f"kernel.{kernel.__name__}")
        return kernel(*arguments)

    graphs = [
        m for name, m in list(sys.modules.items()) if name.startswith("torch._inductor.codecache.")
    ]
    with ExitStack() as stack:
        for graph in graphs:
            for name, value in list(vars(graph).items()):
                if name.startswith("cpp_") and hasattr(value, "argtypes"):
                    stack.enter_context(mock.patch.object(graph, name, partial(noted, value)))
        yield


def _seen_on_cpu(step: Callable[[], Any]) -> list[str]:
    """The functions that were called, native ones too, once for each call."""
    names: list[str] = []
    profiler = cProfile.Profile()
    with _noting_ctypes_kernels(names):
        profiler.runcall(step)
    return names + [str(e.code) for e in profiler.getstats() for _ in range(e.callcount)]


def count_launches(
    case: Case, device: str, step: Callable[[], Any], *, may_be_none: bool = False
) -> int:
    """Run one step, and raise Failed unless it launched generated kernels on `device`."""
    names, calls = _seen_on_gpu(step) if device == "cuda" else (_seen_on_cpu(step), [])
    pattern = re.compile(case.kernels or INDUCTOR_KERNELS[device])
    launches = sum(bool(pattern.search(name)) for name in names)
    if not (launches or may_be_none):
        raise Failed(
            f"no generated kernel was launched on {device}: it ran eagerly. {SWITCHED_OFF}"
        )
    if case.cuda_graphs and device == "cuda" and not any("GraphLaunch" in c for c in calls):
        raise Failed("no CUDA graph was replayed, although the mode asks for it")
    return launches


def dynamo_figures(case: Case) -> dict[str, int]:
    """Dynamo's and Inductor's own counts. Raises Failed if the model was compiled again."""
    from torch._dynamo.utils import counters

    graphs = counters["stats"]["unique_graphs"]
    if case.graphs is not None and graphs != case.graphs:
        raise Failed(f"Dynamo made {graphs} graph(s) instead of {case.graphs}")
    return {"graphs": graphs, "warm_cache_hits": counters["inductor"]["fxgraph_cache_hit"]}
