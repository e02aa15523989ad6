"""Where the cross-check joins torch: around the back end that Dynamo hands each graph to."""

from __future__ import annotations

import time
from typing import Any

import torch

from ..cache.job_cache import JobCache
from ..cache.job_record import UNCHECKED, CrossCheck
from .checked import CheckedGraph
from .graph import Graph
from .progress import Progress
from .verdicts import Verdicts, key_of


def compile_checked(
    cache: JobCache, original: Any, backend: Any, module: Any, inputs: Any, *a: Any, **k: Any
) -> Any:
    from torch._inductor.codecache import cache_dir

    if type(backend) is not torch._TorchCompileInductorWrapper:  # it exports, and does not run
        return original(backend, module, inputs, *a, **k)
    graph, start = Graph(module), time.monotonic()
    with cache.listening() as reports:
        compiled = original(backend, module, inputs, *a, **k)
    seconds = time.monotonic() - start
    record = CrossCheck(graph.place, UNCHECKED, "it was never called")
    cache.cross_checks.append(record)
    if any(isinstance(each, list) for each in inputs):  # its caller relies on getting no wrapper
        record.detail = "it is a graph of compiled autograd"
        return compiled
    verdicts = Verdicts(cache, cache_dir(), key_of(reports, graph.digest()))
    verdict = verdicts.furthest(was_cached=any(report.kind == "hit" for report in reports))
    progress = Progress(graph, dict(backend.config), verdicts, verdict, record, seconds)
    return CheckedGraph(compiled, progress)
