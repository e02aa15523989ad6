"""The comparisons of jobs that start from a SIF."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import real_models
from harness import BASELINE, Bench, Figures, Row, require_alike

from torchkiln import engines
from torchkiln.build import sif
from torchkiln.container.target import Target, apptainer_target
from torchkiln.engines import Apptainer, Bind, Launch, Oci
from torchkiln.engines.launch import Invocation
from torchkiln.util import process
from torchkiln_core.cache.shared import OFFER_TO, READ_FROM
from torchkiln_core.util.errors import say

AT_ONCE = {"END_AT_ONCE": "1"}
TEAMMATE = 65534  # nobody
START = "to_first_step_s"


@dataclass(frozen=True)
class AsTeammate(Apptainer):
    def invocation(self, launch: Launch, container: str) -> Invocation:
        usual = super().invocation(launch, container)
        switch = ["setpriv", f"--reuid={TEAMMATE}", f"--regid={TEAMMATE}", "--clear-groups"]
        argv = [*switch, "env", "--chdir=/", "HOME=/nonexistent", *usual.argv]
        return replace(usual, argv=argv)


def _our_sif(bench: Bench) -> Target:
    engine, image, file = bench.target.engine, Path(bench.target.image), bench.scratch / "ours.sif"
    if isinstance(engine, Oci):
        sif.make_sif(engine, engines.find_apptainer(), bench.target.image, file)
    elif image.is_dir():
        sif.unpack(engine, image, bench.scratch / "root")
        sif.pack(engine, bench.scratch / "root", file)
    else:
        return bench.target
    return apptainer_target(file)


def _teammate(ours: Target, *folders: Path) -> Target:
    """The same SIF, started by another user, who is given these folders."""
    if os.geteuid() != 0:
        say("team: only root can start a job as another user, so one user is both")
        return ours
    for path in (each for folder in folders for each in (folder, *folder.iterdir())):
        os.chown(path, TEAMMATE, TEAMMATE)
    return replace(ours, engine=AsTeammate(ours.engine.program, ours.engine.version))


def team(bench: Bench) -> Iterator[Row]:
    """The three models run side by side. The cold sides run once, together; the warm take turns."""
    has_them = Launch(bench.target.image, ["pip", "show", "--quiet", "timm", "transformers"])
    if "not found" in engines.run(bench.target.engine, has_them).stderr:
        say("team: left out; it needs an image built `--with benchmarks/real-models.txt`")
        return
    ours, names = _our_sif(bench), real_models.NAMES
    (shared := bench.scratch / "team").mkdir(0o755)
    stock_nodes, first_nodes = ({name: bench.node() for name in names} for _ in range(2))
    teammate = _teammate(ours, shared, *first_nodes.values())
    job, runs = partial(bench.job, target=ours), dict[tuple[str, str], list[Figures]]()

    def side_by_side(sides: Mapping[str, Callable[[str], Figures]]) -> None:
        with ThreadPoolExecutor(len(names) * len(sides)) as pool:
            jobs = {(n, side): pool.submit(run, n) for side, run in sides.items() for n in names}
        for key, done in jobs.items():
            runs.setdefault(key, []).append(done.result())
            say(f"{', '.join(key)}: {json.dumps(done.result())}")

    def stock(name: str) -> Figures:
        return job(name, node=stock_nodes[name], env=BASELINE | AT_ONCE)

    def first(name: str) -> Figures:
        options = {"env": {OFFER_TO: "/team"}, "binds": [Bind(shared, "/team", writable=True)]}
        return job(name, node=first_nodes[name], target=teammate, **options)

    def second(name: str) -> Figures:
        return job(name, env={READ_FROM: "/team"} | AT_ONCE, binds=[Bind(shared, "/team")])

    assert bench.scripts  # made before any thread needs it
    side_by_side({"ours, cold": first, "stock, cold": stock})
    for _ in range(bench.rounds):
        side_by_side({"stock, warm": stock})
        side_by_side({"ours, shared": second})
    for name in names:
        for theirs, mine in (("cold", "cold"), ("cold", "shared"), ("warm", "shared")):
            title = f"{name}: stock, {theirs}, against ours, {mine}"
            yield Row(title, START, runs[name, f"stock, {theirs}"], runs[name, f"ours, {mine}"])
    for name in names:  # in bfloat16, and each side has tuned its own kernels
        require_alike([f for (n, _), side in runs.items() if n == name for f in side], 1e-2)


def sifs(bench: Bench) -> Iterator[Row]:
    """Each is made once: the default takes many minutes."""
    apptainer, engine, image = engines.find_apptainer(), bench.target.engine, bench.target.image
    if engine.name == "podman" or Path(image).is_file():
        say("sifs: left out; it needs Docker's image, or a sandbox")
        return
    default, started = bench.scratch / "default.sif", time.monotonic()
    source = f"docker-daemon://{image}" if engine.name == "docker" else image
    process.run([apptainer.program, "build", "--disable-cache", default, source], "apptainer build")
    between, ours = time.monotonic(), _our_sif(bench)
    seconds = {default: between - started, Path(ours.image): time.monotonic() - between}
    made = [[{"made_s": s, "size_gb": file.stat().st_size / 1e9}] for file, s in seconds.items()]
    yield from (Row("making the SIF, once", figure, *made) for figure in ("made_s", "size_gb"))

    disks = {"ours": bench.node(), "stock": bench.node()}
    bench.job("linear", node=disks["ours"])
    bench.job("linear", node=disks["stock"], env=BASELINE | AT_ONCE)
    job = partial(bench.job, "linear", node=disks["ours"], env=AT_ONCE)
    stock = partial(job, node=disks["stock"], env=BASELINE | AT_ONCE)
    others = {
        "a folder": job,
        "ours with no reading ahead": partial(
            job, target=ours, env=AT_ONCE | {"TORCHKILN_SKIP": "read-ahead"}
        ),
        # Apptainer's default is gzip, as with `sif --compression gzip`.
        "ours in a gzip SIF": partial(job, target=apptainer_target(default)),
        "stock in the default SIF": partial(stock, target=apptainer_target(default)),
    }
    runs = bench.in_turn(others | {"ours": partial(job, target=ours)})
    for name in others:
        yield Row(
            f"a small model from our SIF, warm, against {name}", START, runs[name], runs["ours"]
        )
