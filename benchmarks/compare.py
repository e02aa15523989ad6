"""torchkiln beside a fair baseline, in one run: `nox -s compare`. See docs/measurements.md.

The baseline is the same image with TORCHKILN=off: the same wheels, bytecode, gcc and nvcc, and
default settings. The sides of a comparison take turns, and must compute the same result.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from from_a_sif import sifs
from harness import BASELINE, HERE, JOB, Bench, Figures, Row
from real_starts import large_batch, regional, team

from torchkiln.build import bake
from torchkiln.container import run
from torchkiln.container.target import resolve
from torchkiln.engines import Bind, Oci
from torchkiln.matrix import load_matrix
from torchkiln.util import paths, process, this_machine
from torchkiln_core.util.errors import run_command, say
from torchkiln_core.util.files import write_atomically


def _cold_then_warm(bench: Bench, kind: str, env: Mapping[str, str], name: str) -> dict[str, Any]:
    """Two sides: the second starts on the disk that the first has just left."""
    disks: list[Path] = []

    def cold() -> Figures:
        disks.append(bench.node())
        return bench.job(kind, node=disks[-1], env=env)

    def warm() -> Figures:
        return bench.job(kind, node=disks[-1], env=env)

    return {f"{name}, cold": cold, f"{name}, warm": warm}


def gpt(bench: Bench) -> Iterator[Row]:
    target, shared = bench.target, bench.node()
    launch = run.launch_for(
        target,
        [*JOB, "gpt"],
        gpu=None,
        cache=None,
        binds=[f"{HERE}:/benchmarks"],
        env=[],
        engine_options=[],
    )
    is_oci = isinstance(target.engine, Oci)
    out = None if is_oci else bench.scratch / f"baked{Path(target.image).suffix}"
    [made] = bake.bake(target, launch, "torchkiln:compare-baked" if is_oci else None, out)
    baked = replace(target, image=made)
    snapshots = partial(
        bench.job,
        "gpt",
        env={"TORCHKILN_CACHE": "/shared", "TORCHKILN_SNAPSHOTS": "on"},
        binds=[Bind(shared, "/shared", writable=True)],
    )
    try:
        snapshots()
        ours = {
            "snapshot": snapshots,
            "baked": partial(bench.job, "gpt", target=baked, read_only=True),
        }
        runs = bench.in_turn(_cold_then_warm(bench, "gpt", BASELINE, "baseline") | ours)
    finally:
        if isinstance(target.engine, Oci):
            process.ask(target.engine.program, "rmi", made)
    for source in ours:
        for state in ("cold", "warm"):
            title = f"GPT on a new node, {source}, against the {state} baseline"
            yield Row(title, "to_first_step_s", runs[f"baseline, {state}"], runs[source])


def cpu(bench: Bench) -> Iterator[Row]:
    sides = _cold_then_warm(bench, "cpu", BASELINE, "baseline")
    runs = bench.in_turn(sides | _cold_then_warm(bench, "cpu", {}, "ours"))
    for state in ("cold", "warm"):
        yield Row(
            f"CPU graph, {state}",
            "first_call_s",
            runs[f"baseline, {state}"],
            runs[f"ours, {state}"],
        )


def gpu(bench: Bench) -> Iterator[Row]:
    if not this_machine.has_gpu():
        say("gpu: left out, for want of a GPU")
        return
    job = partial(bench.job, "linear")
    runs = bench.in_turn({"baseline": partial(job, env=BASELINE), "ours": job})
    for figure in ("first_call_s", "to_first_step_s"):
        yield Row("a small model on the GPU, cold", figure, runs["baseline"], runs["ours"])


def steady(bench: Bench) -> Iterator[Row]:
    if not bench.bare:
        say("steady: left out; --bare names a Python with the same wheels and no container")
        return
    disk, words = bench.node(), ("gpt", "200")
    env = {"PYTHONPATH": str(paths.CORE.parent), "HOME": f"{disk}/home", "TMPDIR": f"{disk}/tmp"}

    def bare() -> Figures:
        command = [str(bench.bare), str(HERE / "job.py"), *words]
        return dict(
            json.loads(subprocess.check_output(command, env=os.environ | env).splitlines()[-1])
        )

    runs = bench.in_turn({"bare": bare, "ours": partial(bench.job, *words, node=bench.node())})
    yield Row("GPT's steady step, against no container", "step_ms", runs["bare"], runs["ours"])


def ranks(bench: Bench) -> Iterator[Row]:
    if not isinstance(bench.target.engine, Oci):
        say("ranks: left out; Apptainer can't set the limits")
        return
    job = partial(bench.job, "ranks", cpus=2, memory_gb=8)
    runs = bench.in_turn({"baseline": partial(job, env=BASELINE), "ours": job})
    for figure in ("to_first_step_s", "peak_mb"):
        yield Row("4 ranks on 2 CPUs and 8 GB", figure, runs["baseline"], runs["ours"])


MEASURES = {
    each.__name__: each
    for each in (team, regional, large_batch, gpt, cpu, gpu, sifs, steady, ranks)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="cu130", help="as for `torchkiln certify`")
    parser.add_argument("--only", action="append", choices=MEASURES)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--bare", metavar="PYTHON", help="one with the same wheels, for `steady`")
    parser.add_argument("--out", type=Path, default=paths.DIST / "compare.json", metavar="FILE")
    args = parser.parse_args()
    target, rows = resolve(args.target, None, load_matrix(paths.MATRIX)), []
    print("| measure | figure | baseline | torchkiln | ratio |\n|---|---|---|---|---|")
    for name in args.only or MEASURES:
        with tempfile.TemporaryDirectory(prefix="torchkiln-compare-") as scratch:
            for row in MEASURES[name](Bench(target, Path(scratch), args.rounds, args.bare)):
                print(row.line(), flush=True)
                rows.append(vars(row))
                write_atomically(args.out, json.dumps({"schema": 1, "rows": rows}, indent=1))
    return 0


if __name__ == "__main__":
    run_command(main)
