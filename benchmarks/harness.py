"""How compare.py runs a job, and lets the sides of a comparison take turns."""

import json
import math
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torchkiln import engines
from torchkiln.container.target import Target
from torchkiln.engines import Bind, Launch
from torchkiln.util import process, this_machine
from torchkiln_core.util.errors import KilnError, say

HERE = Path(__file__).resolve().parent
JOB = ["python", "/benchmarks/job.py"]
BASELINE = {"TORCHKILN": "off"}
AT_ONCE = {"END_AT_ONCE": "1"}  # see job.py
START = "to_first_step_s"
Figures = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    target: Target
    scratch: Path
    rounds: int
    bare: str | None

    @cached_property
    def scripts(self) -> Path:
        """A copy that any user can read."""
        self.scratch.chmod(0o755)
        return Path(shutil.copytree(HERE, self.scratch / "benchmarks"))

    def node(self) -> Path:
        """The local disk of a node that has seen no job."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for name in ("tmp", "home", "cache"):
            (folder / name).mkdir()
        return folder

    def job(self, *words: str, node: Path | None = None, **more: Any) -> Figures:
        disk, gpu = node or self.node(), this_machine.has_gpu() and words[0] != "ranks"
        target: Target = more.pop("target", self.target)
        binds = [Bind(self.scripts, "/benchmarks"), *more.pop("binds", [])]
        places = {"tmp": "/tmp", "home": "/home/user", "cache": "/cache"}
        binds += [Bind(disk / name, inside, writable=True) for name, inside in places.items()]
        env = {"USER": "user", **(this_machine.gpu_env() if gpu else {}), **more.pop("env", {})}
        user = os.getuid() if target.engine.name == "docker" else None
        launch = Launch(target.image, [*JOB, *words], gpu, env, binds, user, home="/home/user")
        launched = time.time()
        outcome = engines.run(target.engine, replace(launch, **more))
        ended = time.time()
        if node is None:
            shutil.rmtree(disk, ignore_errors=True)
        if outcome.status != 0:
            raise process.failure(f"the job {words[0]}", outcome.stderr)
        figures: Figures = json.loads(outcome.stdout.splitlines()[-1])
        exit_seconds = ended - figures["printed_at"]
        return figures | {START: figures["done_at"] - launched, "exit_s": exit_seconds}

    def in_turn(self, sides: Mapping[str, Callable[[], Figures]]) -> dict[str, list[Figures]]:
        runs: dict[str, list[Figures]] = {name: [] for name in sides}
        for _ in range(self.rounds):
            for name, side in sides.items():
                runs[name].append(figures := side())
                say(f"{name}: {json.dumps(figures)}")
        require_alike([each for side in runs.values() for each in side])
        return runs


def require_alike(runs: Sequence[Figures], tolerance: float = 1e-4) -> None:
    results = [each["result"] for each in runs]
    if not all(math.isclose(each, results[0], rel_tol=tolerance) for each in results):
        raise KilnError(f"the results differ: {results}", "A shortcut has changed them.")


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    baseline: list[Figures]
    ours: list[Figures]

    def line(self) -> str:
        """Each ratio is of one round, since a host's speed drifts between rounds."""
        theirs, ours = ([run[self.figure] for run in side] for side in (self.baseline, self.ours))
        ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
        cells = [self.measure, self.figure, *map(_median_and_range, (theirs, ours, ratios))]
        return f"| {' | '.join(cells)} |"


def _median_and_range(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
