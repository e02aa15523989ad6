"""The suite's steady steps as a job gets them, against the same without one of our changes.

Run it in the image, on a GPU: python steady.py {ptxas,checks} [--pairs N] [WORKLOAD...]
With `ptxas` the baseline has the toolkit's ptxas, and with `checks` no cross-check and no cures.

Each workload is compiled in a pair of processes that differ in that alone. They then take turns on
one CPU core, so that a drifting clock or a slower core hits both alike. A step that waits for
Python differs by a few percent from process to process: more pairs even that out.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from torchkiln_core.certify.workloads.catalog import WORKLOADS
from torchkiln_core.compat import ptxas
from torchkiln_core.image import layout, stack

ROUNDS, STEPS = 60, 3
SIDES = ("baseline", "ours")
Processes = list[tuple[str, Connection]]  # each with its side


def serve(name: str, variables: Mapping[str, str], cache: str, pipe: Connection) -> None:
    workers = "8" if WORKLOADS[name].alone else "1"
    os.environ.update(variables, TORCHKILN_CACHE=cache, TORCHINDUCTOR_COMPILE_THREADS=workers)
    from torchkiln_core.certify import facts
    from torchkiln_core.certify.workloads import measure, timing

    case, device = measure._build(name, facts.observe())
    step = measure._compile(case, case.model, device)[0].step
    timing.timed(step, device, 2 * timing.WARM_UP)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    pipe.send(facts.cuda_tool_version(os.environ["TRITON_PTXAS_PATH"]))
    while pipe.recv():
        step()  # the other process has just had the GPU
        pipe.send(1000 * timing.timed(step, device, STEPS * case.repeats))


def baseline_for(change: str) -> dict[str, str]:
    if change == "checks":
        return {"TORCHKILN_SKIP": "checks,cures"}
    return dict.fromkeys(ptxas.variables(stack.load().triton), f"{layout.CUDA_HOME}/bin/ptxas")


def start(name: str, variables: Mapping[str, str], scratch: str) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    arguments = name, variables, tempfile.mkdtemp(dir=scratch), theirs
    multiprocessing.Process(target=serve, args=arguments, daemon=True).start()
    theirs.close()
    if WORKLOADS[name].alone:  # it times its candidates as it compiles
        ours.poll(None)
    return ours


def compare(processes: Processes) -> dict[str, Any]:
    times: dict[Connection, list[float]] = {pipe: [] for _, pipe in processes}
    for _ in range(ROUNDS):
        for pipe, samples in times.items():
            pipe.send(True)
            samples.append(pipe.recv())
    medians: dict[str, list[float]] = {side: [] for side in SIDES}
    for side, pipe in processes:
        pipe.send(False)
        medians[side].append(round(statistics.median(times[pipe]), 4))
    ratio = statistics.median(medians["ours"]) / statistics.median(medians["baseline"])
    return {"ms": medians, "ratio": round(ratio, 4)}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("change", choices=("ptxas", "checks"))
    parser.add_argument("--pairs", type=int, default=1)
    # The others launch no Triton kernel, or need torchrun.
    usual = [name for name in WORKLOADS if name not in ("cpu-graph", "cuda-extension", "ddp")]
    parser.add_argument("names", nargs="*", default=usual)
    args = parser.parse_intermixed_args()
    variables = {"baseline": baseline_for(args.change), "ours": {}}
    alone = [[name] for name in args.names if WORKLOADS[name].alone]
    results: dict[str, dict[str, Any]] = {}
    versions: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for group in ([name for name in args.names if [name] not in alone], *alone):
            sides = SIDES * args.pairs
            started = {n: [(s, start(n, variables[s], scratch)) for s in sides] for n in group}
            versions |= {side: pipe.recv() for each in started.values() for side, pipe in each}
            results |= {name: compare(processes) for name, processes in started.items()}
        for child in multiprocessing.active_children():
            child.join()
    mean = statistics.geometric_mean(each["ratio"] for each in results.values())
    print(json.dumps({"ptxas": versions, "workloads": results, "geometric_mean": mean}, indent=1))


if __name__ == "__main__":
    main()
