"""The suite's steady steps with the image's ptxas, against Triton's own. Run it in the image.

Each workload is compiled twice, in two processes that differ in that alone. They then take turns
on one CPU core, so that a drifting clock or a slower core hits both alike.
"""

import json
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from torchkiln_core import stack
from torchkiln_core.bench.workloads import WORKLOADS

ROUNDS, STEPS = 60, 3
Sides = dict[str, Connection]


def serve(name: str, variables: Mapping[str, str], cache: str, pipe: Connection) -> None:
    workers = "8" if WORKLOADS[name].alone else "1"
    os.environ.update(variables, TORCHKILN_CACHE=cache, TORCHINDUCTOR_COMPILE_THREADS=workers)
    from torchkiln_core.bench import facts, measure, timing

    case, device = measure._build(name, facts.observe())
    step = measure._compile(case, case.model, device)[0].step
    timing.timed(step, device, timing.WARM_UP)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    pipe.send(facts.cuda_tool_version(os.environ["TRITON_PTXAS_PATH"]))
    while pipe.recv():
        step()  # the other process has just had the GPU
        pipe.send(1000 * timing.timed(step, device, STEPS * case.repeats))


def start(name: str, side: str, scratch: str) -> Connection:
    own = {each.default_for: each.path for each in stack.load().assemblers if each.default_for}
    ours, theirs = multiprocessing.Pipe()
    arguments = name, own if side == "stock" else {}, f"{scratch}/{name}-{side}", theirs
    multiprocessing.Process(target=serve, args=arguments, daemon=True).start()
    theirs.close()
    return ours


def compare(sides: Sides, versions: Mapping[str, str]) -> dict[str, Any]:
    times: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, pipe in sides.items():
            pipe.send(True)
            times[side].append(pipe.recv())
    for pipe in sides.values():
        pipe.send(False)
    medians = {side: round(statistics.median(each), 4) for side, each in times.items()}
    return {"ptxas": versions, "ms": medians, "ratio": medians["ours"] / medians["stock"]}


def main() -> None:
    # These three launch no Triton kernel of their own, or need torchrun.
    chosen = [w for w in WORKLOADS.values() if w.id not in ("cpu-graph", "cuda-extension", "ddp")]
    groups = [[w for w in chosen if not w.alone], *([w] for w in chosen if w.alone)]
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for group in groups:
            pipes: dict[str, Sides] = {w.id: {} for w in group}
            for workload in group:
                for side in ("stock", "ours"):
                    pipes[workload.id][side] = start(workload.id, side, scratch)
                    if workload.alone:  # it times its candidates as it compiles
                        pipes[workload.id][side].poll(None)
            versions = {n: {s: p.recv() for s, p in sides.items()} for n, sides in pipes.items()}
            results |= {name: compare(sides, versions[name]) for name, sides in pipes.items()}
        for child in multiprocessing.active_children():
            child.join()
    mean = statistics.geometric_mean(each["ratio"] for each in results.values())
    print(json.dumps({"workloads": results, "geometric_mean": mean}, indent=1))


if __name__ == "__main__":
    main()
