"""Many small trials, shared out among a few processes. A crash or a hang costs one trial alone.

Importing torch takes longer than most trials, so a process takes one after another. It claims
each by making a file, and a new process takes the place of one that dies.
"""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..util.check import Failed
from ..util.files import write_atomically
from ..util.progress import threads
from . import child
from .workloads.proof import require_compilation

RIGHT, WRONG, NOT_RUN = "right", "wrong", "not-run"


class Outcome(NamedTuple):
    status: str
    detail: str = ""


def first_line(error: Exception) -> str:
    return child.name_cause(f"{type(error).__name__}: {error}", "")[:200]


def serve(target: str, trials: Sequence[Any], folder: str, seconds: float) -> None:
    """In the child. `target` takes one trial's arguments, and returns something fit for JSON."""
    import torch

    require_compilation()
    function, threads = child.function_named(target), torch.get_num_threads()
    for number, arguments in enumerate(trials):
        try:
            Path(folder, f"{number}.claim").touch(exist_ok=False)
        except FileExistsError:
            continue
        Path("current").write_text(str(number))
        signal.alarm(int(seconds) or 1)  # which ends this process
        torch._dynamo.reset()
        torch.manual_seed(0)
        result = function(*arguments)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # after a fault on the GPU, no later trial could run
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        write_atomically(Path(folder, f"{number}.json"), json.dumps(result))
        Path("current").unlink()
    signal.alarm(0)


class Pool(NamedTuple):
    folder: Path
    workers: int
    seconds: float  # for each trial
    env: Mapping[str, str]
    python: str = sys.executable

    def run(self, target: str, trials: Sequence[Any]) -> list[Any]:
        """Each trial's result, or the Failed that ended its process."""
        folder, limit = self.folder, self.seconds * (len(trials) + 1)
        folder.mkdir(parents=True)
        call = {"target": target, "trials": trials, "folder": str(folder), "seconds": self.seconds}
        crashes: dict[int, Failed] = {}

        def keep_serving(worker: int) -> None:
            for attempt in range(len(trials) + 1):
                own = folder / f"worker-{worker}-{attempt}"
                try:
                    child.run(".trials:serve", call, own, limit, self.env, self.python)
                    return
                except Failed as failure:
                    if not (own / "current").exists():
                        raise
                    late = Failed(f"stopped at its time limit of {self.seconds:g} s")
                    is_late = isinstance(failure, child.Alarm)
                    crashes[int((own / "current").read_text())] = late if is_late else failure

        with threads(self.workers) as pool:
            list(pool.map(keep_serving, range(min(max(1, self.workers), len(trials)))))
        return [
            crashes.get(number) or json.loads((folder / f"{number}.json").read_text())
            for number in range(len(trials))
        ]
