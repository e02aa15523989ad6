"""How soon the real models reach their first step, from a folder and from a SIF."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import real_models
from from_a_sif import our_sif
from harness import AT_ONCE, BASELINE, START, Bench, Figures, Row, require_alike

from torchkiln import engines
from torchkiln.container.target import Target
from torchkiln.engines import Apptainer, Bind, Launch
from torchkiln.engines.launch import Invocation
from torchkiln_core.cache.shared import OFFER_TO, READ_FROM
from torchkiln_core.util.blocks import SWITCH
from torchkiln_core.util.errors import say

TEAMMATE = 65534  # nobody
IN_BFLOAT16 = 1e-2  # how far two results may differ, when each side has tuned its own kernels
STEADY_STEPS = "30"
LARGE_BATCH = {"LLAMA_BATCH": "16"}


@dataclass(frozen=True)
class AsTeammate(Apptainer):
    def invocation(self, launch: Launch, container: str) -> Invocation:
        usual = super().invocation(launch, container)
        switch = ["setpriv", f"--reuid={TEAMMATE}", f"--regid={TEAMMATE}", "--clear-groups"]
        argv = [*switch, "env", "--chdir=/", "HOME=/nonexistent", *usual.argv]
        return replace(usual, argv=argv)


@dataclass
class Runs:
    """Each job's figures, by the words that describe the job."""

    figures: dict[tuple[str, ...], list[Figures]] = field(default_factory=dict)

    def side_by_side(self, jobs: Mapping[tuple[str, ...], Callable[[], Figures]]) -> None:
        with ThreadPoolExecutor(len(jobs)) as pool:
            started = {words: pool.submit(job) for words, job in jobs.items()}
        for words, job in started.items():
            self.figures.setdefault(words, []).append(job.result())
            say(f"{', '.join(words)}: {json.dumps(job.result())}")

    def with_words(self, *wanted: str) -> list[Figures]:
        found = (each for words, each in self.figures.items() if set(wanted) <= set(words))
        return [run for runs in found for run in runs]


def _has_the_models(bench: Bench) -> bool:
    has_them = Launch(bench.target.image, ["pip", "show", "--quiet", "timm", "transformers"])
    if "not found" in engines.run(bench.target.engine, has_them).stderr:
        say("left out: the real models need an image built `--with benchmarks/real-models.txt`")
        return False
    return bench.scripts.is_dir()  # this makes the copy, before any thread needs it


def _forms(bench: Bench) -> dict[str, Target]:
    """The image as it was given, and as a SIF."""
    if Path(bench.target.image).is_file():
        return {"a SIF": bench.target}
    given = "a folder" if Path(bench.target.image).is_dir() else bench.target.engine.name
    return {given: bench.target, "a SIF": our_sif(bench)}


def _teammate(target: Target, *folders: Path) -> Target:
    """The same image, started by another user, who is given these folders."""
    if os.geteuid() != 0 or not isinstance(target.engine, Apptainer):
        say("team: only root can start Apptainer as another user, so one user is both")
        return target
    for path in (each for folder in folders for each in (folder, *folder.iterdir())):
        os.chown(path, TEAMMATE, TEAMMATE)
    return replace(target, engine=AsTeammate(target.engine.program, target.engine.version))


def team(bench: Bench) -> Iterator[Row]:
    """The three models run side by side. The cold sides run once, together; the warm take turns."""
    if not _has_the_models(bench):
        return
    forms, names, runs = _forms(bench), real_models.NAMES, Runs()
    (shared := bench.scratch / "team").mkdir(0o755)
    stock_nodes = {name: bench.node() for name in names}
    first_nodes = {name: bench.node() for name in names}
    teammate = _teammate(bench.target, shared, *first_nodes.values())

    def stock(name: str, target: Target) -> Figures:
        return bench.job(name, target=target, node=stock_nodes[name], env=BASELINE)

    def eager(name: str, target: Target) -> Figures:
        return bench.job(name, target=target, node=stock_nodes[name], env=BASELINE | {"EAGER": "1"})

    def sharing(name: str) -> Figures:
        options = {"env": {OFFER_TO: "/team"}, "binds": [Bind(shared, "/team", writable=True)]}
        return bench.job(name, target=teammate, node=first_nodes[name], **options)

    def on_a_new_node(name: str, target: Target) -> Figures:
        return bench.job(
            name, target=target, env={READ_FROM: "/team"}, binds=[Bind(shared, "/team")]
        )

    runs.side_by_side(
        {(name, "stock, cold", "compiled"): partial(stock, name, bench.target) for name in names}
        | {(name, "ours, cold", "compiled"): partial(sharing, name) for name in names}
    )
    sides = {
        ("stock, warm", "compiled"): stock,
        ("ours, on a new node", "compiled"): on_a_new_node,
        ("eager",): eager,
    }
    for _ in range(bench.rounds):
        for form, target in forms.items():
            for side, job in sides.items():
                runs.side_by_side({(n, form, *side): partial(job, n, target) for n in names})
    for name in names:
        cold = runs.with_words(name, "stock, cold")
        yield Row(f"{name}, both cold, once", START, cold, runs.with_words(name, "ours, cold"))
        for form in forms:
            ours, title = runs.with_words(name, form, "ours, on a new node"), f"{name} from {form}"
            warm = runs.with_words(name, form, "stock, warm")
            yield Row(f"{title}: a teammate, against stock warm", START, warm, ours)
            yield Row(f"{title}: a teammate, against stock warm", "exit_s", warm, ours)
            uncompiled = runs.with_words(name, form, "eager")
            yield Row(f"{title}: a teammate, against eager", "exit_s", uncompiled, ours)
    for name in names:
        require_alike(runs.with_words(name, "compiled"), IN_BFLOAT16)


def regional(bench: Bench) -> Iterator[Row]:
    """Cold, the two forms run side by side. Warm, each job has the GPU to itself."""
    if not _has_the_models(bench):
        return
    forms, runs = _forms(bench), Runs()
    sides = {"stock": BASELINE | AT_ONCE, "ours": {SWITCH: "1"} | AT_ONCE}
    for _ in range(bench.rounds):
        cold, warm = {}, {}
        for side, env in sides.items():
            for form, target in forms.items():
                job = partial(bench.job, "llama-train", target=target, node=bench.node(), env=env)
                cold[side, form, "cold"], warm[side, form, "warm"] = job, partial(job, STEADY_STEPS)
        for side in sides:
            runs.side_by_side({words: job for words, job in cold.items() if side in words})
        for words, job in warm.items():
            runs.side_by_side({words: job})
    for form in forms:
        for state, figure in (("cold", START), ("warm", START), ("warm", "step_ms")):
            stock, ours = (runs.with_words(side, form, state) for side in sides)
            yield Row(f"llama-train from {form}, {state}, with {SWITCH}=1", figure, stock, ours)
    require_alike(runs.with_words(), IN_BFLOAT16)


def large_batch(bench: Bench) -> Iterator[Row]:
    """The steady step of `regional`, on a batch for which the GPU sets the pace."""
    if not _has_the_models(bench):
        return
    sides, runs = {"stock": BASELINE, "ours": {SWITCH: "1"}}, Runs()
    jobs = {
        side: partial(bench.job, "llama-train", node=bench.node(), env=env | AT_ONCE | LARGE_BATCH)
        for side, env in sides.items()
    }
    runs.side_by_side({(side, "cold"): job for side, job in jobs.items()})
    for _ in range(bench.rounds):
        for side, job in jobs.items():
            runs.side_by_side({(side, "warm"): partial(job, STEADY_STEPS)})
    stock, ours = (runs.with_words(side, "warm") for side in sides)
    yield Row(f"llama-train on four times the batch, with {SWITCH}=1", "step_ms", stock, ours)
    require_alike(runs.with_words(), IN_BFLOAT16)
