"""What compare.py starts in each container: an ordinary script that compiles a model.

Usage: job.py gpt|cpu|linear|ranks|REAL_MODEL [STEPS]. The last line of its output is JSON.
"""

import functools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import real_models

STARTED = time.time()
MANY_CORES = 64


def model_and_inputs(kind: str, torch: Any) -> tuple[Any, Any]:
    from torchkiln_core.certify.workloads.catalog import WORKLOADS
    from torchkiln_core.certify.workloads.declare import Setting

    device = "cuda" if kind != "cpu" and torch.cuda.is_available() else "cpu"
    if kind == "linear":
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()).to(device)
        return model, [torch.randn(64, 256, device=device)]
    name = "cpu-graph" if kind == "cpu" else "gpt-train"
    case = WORKLOADS[name].build(Setting(device, device == "cpu", None, "", ()))
    return case.model, case.inputs[0]


def step_of(kind: str, torch: Any) -> real_models.Step:
    model, inputs = model_and_inputs(kind, torch)
    on_gpu, trains = inputs[0].is_cuda, kind in ("gpt", "rank")
    compiled = functools.cache(lambda: torch.compile(model, fullgraph=True))  # in the first call

    def step() -> float:
        with (
            torch.set_grad_enabled(trains),
            torch.autocast("cuda", torch.bfloat16, trains and on_gpu),
        ):
            output = compiled()(*inputs)
        if trains:
            model.zero_grad()
            output[0].backward()
        return float((output[0] if trains else output).detach().sum())  # waits for the GPU

    return step


def compile_and_run(kind: str, steps: int) -> dict[str, Any]:
    import torch

    imported = time.time()
    torch.manual_seed(0)
    if os.environ.get("EAGER"):
        torch.compile = lambda model, **_: model
    step = (real_models.step_of if kind in real_models.NAMES else step_of)(kind, torch)
    called = time.time()
    result = step()
    done, times = time.time(), []
    for _ in range(steps):
        before = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - before))
    dynamo = sys.modules.get("torch._dynamo")
    counters = dynamo.utils.counters if dynamo else {"inductor": Counter(), "aot_autograd": {}}
    return {
        "started_at": STARTED,
        "done_at": done,
        "import_s": imported - STARTED,
        "first_call_s": done - called,
        "step_ms": statistics.median(times) if times else None,
        "result": result,
        "graphs_compiled": counters["inductor"]["fxgraph_cache_miss"],
        "autograd_cache": dict(counters["aot_autograd"]),
        "printed_at": time.time(),
    }


def _memory_mb() -> float:
    """Of all the container's processes; what they share counts once."""
    total = 0
    for path in Path("/proc").glob("[0-9]*/smaps_rollup"):
        try:
            total += sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", path.read_text())))
        except OSError:
            continue
    return total / 1024


def ranks() -> dict[str, Any]:
    flags = ["--nproc-per-node=4", "--master-addr=127.0.0.1"]
    launcher = [sys.executable, "-m", "torch.distributed.run", *flags, __file__, "rank"]
    peak = 0.0
    with subprocess.Popen(launcher, stdout=subprocess.PIPE, text=True) as job:
        while job.poll() is None:
            peak = max(peak, _memory_mb())
            time.sleep(0.5)
        assert job.stdout
        lines = [line for line in job.stdout if line.startswith("{")]
    if job.returncode:
        sys.exit(job.returncode)
    last: dict[str, Any] = max(map(json.loads, lines), key=lambda rank: rank["done_at"])
    return last | {"peak_mb": peak}


def main(kind: str, steps: str = "0") -> None:
    if kind == "rank" and len(os.sched_getaffinity(0)) < MANY_CORES:
        # The one thing that is faked: the cores of a large host, which a quota does not hide.
        vars(os)["sched_getaffinity"] = lambda _: set(range(MANY_CORES))
    figures = ranks() if kind == "ranks" else compile_and_run(kind, int(steps))
    # One write for the line and its end, since the ranks share their output.
    print(json.dumps(figures) + "\n", end="", flush=True)
    if os.environ.get("END_AT_ONCE"):  # a run that need keep nothing skips torch's wait at exit
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
