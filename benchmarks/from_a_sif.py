"""Our SIF, against the one that Apptainer makes by default."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import AT_ONCE, BASELINE, START, Bench, Row

from torchkiln import engines
from torchkiln.build import sif
from torchkiln.container.target import Target, apptainer_target
from torchkiln.engines import Oci
from torchkiln.util import process
from torchkiln_core.util.errors import say


def our_sif(bench: Bench) -> Target:
    engine, image, file = bench.target.engine, Path(bench.target.image), bench.scratch / "ours.sif"
    if isinstance(engine, Oci):
        sif.make_sif(engine, engines.find_apptainer(), bench.target.image, file)
    elif image.is_dir():
        sif.unpack(engine, image, bench.scratch / "root")
        sif.pack(engine, bench.scratch / "root", file)
    else:
        return bench.target
    return apptainer_target(file)


def sifs(bench: Bench) -> Iterator[Row]:
    """Each is made once: the default takes many minutes."""
    apptainer, engine, image = engines.find_apptainer(), bench.target.engine, bench.target.image
    if engine.name == "podman" or Path(image).is_file():
        say("sifs: left out; it needs Docker's image, or a sandbox")
        return
    default, started = bench.scratch / "default.sif", time.monotonic()
    source = f"docker-daemon://{image}" if engine.name == "docker" else image
    process.run([apptainer.program, "build", "--disable-cache", default, source], "apptainer build")
    between, ours = time.monotonic(), our_sif(bench)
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
