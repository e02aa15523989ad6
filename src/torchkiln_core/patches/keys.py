"""What shapes a compiled graph, and is missing from Inductor's key for it.

Upstream's /tmp cache is gone with the job. Ours lasts, so one job's code would serve every later
one. No setting can say these things: a script may change either after it has imported torch.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from .declare import KEYS, Patch, Target
from .inductor_cache import CODECACHE, codecache


def _assemblers() -> dict[str, list[object]]:
    """Each ptxas that a variable names, by its path and size."""
    named = {name: path for name, path in os.environ.items() if name.startswith("TRITON_PTXAS")}
    files = {name: os.path.realpath(path) for name, path in named.items() if os.path.isfile(path)}
    return {name: [path, os.path.getsize(path)] for name, path in sorted(files.items())}


def _values(graph: Any, inputs: Any) -> Iterator[Any]:
    yield from inputs
    for module in graph.modules() if graph is not None else ():
        for node in getattr(getattr(module, "graph", None), "nodes", ()):
            yield node.meta.get("val", node.meta.get("example_value"))


def _computes_on_cpu(graph: Any, inputs: Any) -> bool:
    """Single numbers do not count: many graphs for the GPU keep a few on the CPU."""
    tensor = sys.modules["torch"].Tensor
    values = _values(graph, inputs)
    return any(isinstance(v, tensor) and v.device.type == "cpu" and v.dim() for v in values)


def _system(original: Any) -> Any:
    """Add the ptxas in use to torch's record of the system, which vLLM's key uses too."""
    return {**original(), "ptxas": _assemblers()}


def _details(original: Any, self: Any, gm: Any, example_inputs: Any, *a: Any, **k: Any) -> None:
    original(self, gm, example_inputs, *a, **k)
    settings = codecache().config.cpp
    is_fixed = settings.threads < 1 and not settings.dynamic_threads
    if is_fixed and _computes_on_cpu(gm, example_inputs):
        self.cpu_threads = sys.modules["torch"].get_num_threads()


PATCHES = [
    Patch(
        "ptxas-key",
        KEYS,
        changes="A graph's key names the ptxas in use.",
        why="A cached graph holds its finished kernels, which would outlive a faulty ptxas.",
        upstream=None,
        targets=[Target(CODECACHE, "CacheBase.get_system", _system)],
    ),
    Patch(
        "thread-key",
        KEYS,
        changes="The key of a graph that computes on the CPU holds the number of threads.",
        why="C++ kernels have it written in, so one job with one thread would slow all later ones.",
        upstream="https://github.com/pytorch/pytorch/pull/185049",
        targets=[Target(CODECACHE, "FxGraphHashDetails.__init__", _details, before=(2, 16))],
    ),
]
