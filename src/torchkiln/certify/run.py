"""One certification, from the content digest to certificate.json."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchkiln import engines, paths, process
from torchkiln.certify import host
from torchkiln.certify.scenarios import run_scenarios
from torchkiln.engines import Bind, Launch, Oci, Outcome
from torchkiln.target import Target
from torchkiln_core import certificate
from torchkiln_core.bench.suite import Options, check_ids, require_known
from torchkiln_core.certificate import Check, Report
from torchkiln_core.errors import say
from torchkiln_core.files import write_atomically
from torchkiln_core.scenarios.catalog import SCENARIOS

MOUNTED_CORE = "/run/torchkiln"
_GPU_FIX = {
    "docker": "Install NVIDIA's container toolkit, and restart Docker",
    "podman": "Run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`",
    "apptainer": "Check that `ldconfig -p` on the host lists libcuda.so.1",
}


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder with a copy of the core that any uid can read."""
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as name:
        folder = Path(name)
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(paths.CORE, folder / "core/torchkiln_core", ignore=ignore)
        for path in [folder / "core", *(folder / "core").rglob("*")]:
            path.chmod(0o755)
        yield folder


def _json_result(outcome: Outcome) -> dict[str, Any] | None:
    try:
        return dict(json.loads(outcome.stdout.strip().splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        return None


def content(target: Target, scratch: Path) -> tuple[str, Check]:
    """The digest, by our own copy of the code: the image's could vouch for itself."""
    say("computing the content digest")
    code = f"import sys; sys.path.insert(0, {MOUNTED_CORE!r}); import torchkiln_core.__main__"
    command = ["python", "-I", "-S", "-B", "-c", code, "verify", "--json"]
    user = None
    if isinstance(target.engine, Oci):
        command.append(f"--image-env={json.dumps(target.engine.image_env(target.image))}")
        user = 0
    launch = Launch(target.image, command, binds=[Bind(scratch / "core", MOUNTED_CORE)], user=user)
    outcome = engines.run(target.engine, launch)
    if not (verdict := _json_result(outcome)):
        raise process.failure(f"starting Python in {target.image}", outcome.stderr)
    return verdict["digest"], replace(Check(**verdict["check"]), seconds=round(outcome.seconds, 1))


def _suite(target: Target, options: Options, gpu: bool, scratch: Path) -> Report:
    flags = ["--quick"] * options.quick + ["--require-gpu"] * (options.require_gpu or gpu)
    if options.only:
        flags += [f"--only={name}" for name in ["gpu", *options.only] if name not in SCENARIOS]
    (scratch / "tmp").mkdir()
    command = ["torchkiln", "bench", "--json", *flags]
    launch = Launch(target.image, command, gpu, host.gpu_env() if gpu else {}, tmp=scratch / "tmp")
    outcome = engines.run(target.engine, launch, on_stderr=say)
    if result := _json_result(outcome):
        report = Report(result["facts"], [Check(**check) for check in result["checks"]])
    else:
        last = " ".join(outcome.stderr.strip().splitlines()[-2:])
        name = "gpu" if gpu and outcome.status in (125, 126) else "suite"  # the engine's own codes
        detail = f"the suite gave no result (exit status {outcome.status}): {last}"
        report = Report({}, [Check(name, "failed", detail, required=True)])
    if gpu and report.checks[0].id == "gpu" and report.checks[0].blocks:
        detail = (
            f"this host has a GPU that the container can't use: {report.checks[0].detail}. "
            f"{_GPU_FIX[target.engine.name]}, and check that the driver suits the variant"
        )
        return Report(report.facts, [replace(report.checks[0], detail=detail)])
    return report


def _scenarios(
    target: Target, options: Options, report: Report, scratch: Path, controls: bool
) -> list[Check]:
    if options.only:
        chosen = [scenario for scenario in SCENARIOS.values() if scenario.id in options.only]
    elif options.quick:
        founding = (scenario for scenario in SCENARIOS.values() if scenario.founding)
        return [Check(scenario.id, "skipped", "not part of --quick") for scenario in founding]
    else:
        chosen = list(SCENARIOS.values())
    if not chosen:
        return []
    # With the plain start broken, every scenario would only repeat that.
    if broken := [check.id for check in report.checks if check.blocks and check.required]:
        return [Check(s.id, "skipped", f"{broken[0]} failed", required=s.founding) for s in chosen]
    return run_scenarios(target, chosen, report.facts, scratch, controls=controls)


def certify(target: Target, options: Options, out: Path, *, controls: bool = False) -> bool:
    """Write `out`/certificate.json, print its table, and return whether it passed."""
    require_known(options.only, ["gpu", *check_ids(), *SCENARIOS])
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # find out now, not after the whole suite
    started = time.monotonic()
    with _scratch() as scratch:
        digest, content_check = content(target, scratch)
        report = _suite(target, options, host.has_gpu(), scratch)
        scenarios = _scenarios(target, options, report, scratch, controls)
    issued = certificate.assemble(
        Report(report.facts, [content_check, *report.checks, *scenarios]),
        digest=digest,
        scope=options.scope,
        engine={"name": target.engine.name, "version": target.engine.version},
        seconds=time.monotonic() - started,
    )
    write_atomically(out / "certificate.json", json.dumps(issued, indent=1) + "\n")
    print(certificate.render(issued))
    say(f"wrote {out / 'certificate.json'}")
    return bool(issued["passed"])
