"""What a large store costs a job's start: the user's own snapshots, and a team's.

Run it in the image: `python benchmarks/sharing.py`. The sides take turns; it prints medians.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from torchkiln_core.cache import snapshots
from torchkiln_core.cache.shared import OFFER_TO, READ_FROM
from torchkiln_core.cache.store import INDEX, Store

ROUNDS, OTHERS = 5, 10_000
JOB = """
import torch
torch.compile(lambda x: x.cos() * 3)(torch.ones(64))
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""


def job(settings: dict[str, str], misses: int = 0) -> float:
    """The seconds of a whole job on a new node."""
    with tempfile.TemporaryDirectory() as node:
        env = os.environ | {"TORCHKILN_CACHE": node, "SLURM_TMPDIR": node} | settings
        started = time.perf_counter()
        assert int(subprocess.check_output([sys.executable, "-c", JOB], env=env)) == misses
        return time.perf_counter() - started


def add_other_models(folder: Path) -> None:
    """Each has as many keys as a real model: two graphs, and a hundred kernels."""
    for number in range(OTHERS):
        with zipfile.ZipFile(folder / f"{number:020}-{number:016x}.zip", "w") as archive:
            archive.comment = snapshots.COMMENT
            for part in range(2):
                archive.writestr(f"inductor/aotautograd/a{number}x{part}/entry", "")
            for part in range(100):
                archive.writestr(f"triton/{number:026}{part:026}/kernel.ptx", "")


def compare(what: str, small: Path, to_write: dict[str, str], variable: str) -> None:
    job(to_write, misses=1)
    large = Path(shutil.copytree(small, f"{small}-large"))
    index = next(large.rglob(INDEX))
    add_other_models(index.parent)
    sides = [to_write | {OFFER_TO: "", variable: str(folder)} for folder in (small, large)]
    unindexed = job(sides[1])
    Store(index.parent, is_shared=True).read_index(float("inf"), may_write=True)
    rounds = [[job(side) for side in sides] for _ in range(ROUNDS)]
    alone, among = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{what}: {alone:.2f} s alone; {among:.2f} s among {OTHERS} others "
        f"({among / alone:.2f}x); {unindexed:.2f} s once, while the index lacked them"
    )


if __name__ == "__main__":
    if os.access("/cache", os.W_OK):
        sys.exit("Each job must start on an empty node: run this with `--tmpfs /cache:ro`.")
    with tempfile.TemporaryDirectory() as name:
        own, team = Path(name, "own"), Path(name, "team")
        in_snapshots = {"TORCHKILN_CACHE": str(own), "TORCHKILN_SNAPSHOTS": "on"}
        compare("own snapshots", own, in_snapshots, "TORCHKILN_CACHE")
        compare("a team's cache", team, {OFFER_TO: str(team)}, READ_FROM)
