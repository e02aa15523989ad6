"""Compiles one graph for the CPU. Prints whether it came from the cache, and if it uses OpenMP."""

import sys

import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code

if sys.argv[1:]:
    torch.set_num_threads(int(sys.argv[1]))
_, [code] = run_and_get_code(torch.compile(lambda x: x.cos().square().sum()), torch.ones(999, 999))
hit = counters["inductor"]["fxgraph_cache_hit"]
print("cached" if hit else "compiled", "parallel" if "omp parallel" in code else "serial")
