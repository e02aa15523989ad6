"""Start the image under each hostile condition, and compile for real."""

import base64
import io
import os
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchkiln import engines
from torchkiln.container.core_in_image import CoreInImage
from torchkiln.container.target import Target
from torchkiln.engines import Bind, Launch
from torchkiln.util import process, this_machine
from torchkiln_core.certify.scenarios import runner
from torchkiln_core.certify.scenarios.declare import HOME, PYTHON_BIN, SITE, UNKNOWN_UID, Scenario
from torchkiln_core.host.cpu import SLOWER_IF_EMULATED
from torchkiln_core.util.check import Check


@dataclass(frozen=True)
class Setup:
    """What the scenarios of one certification share."""

    target: Target
    inside: CoreInImage
    gpu: bool
    has_nvcc: bool = True
    time_limit: float = runner.TIME_LIMIT

    @property
    def site(self) -> Path:
        return self.inside.scratch / "site"


def make_site(setup: Setup) -> None:
    target, folder = setup.target, setup.site
    with tempfile.TemporaryDirectory(dir=folder.parent) as tmp:
        command = setup.inside.module("certify.scenarios.host_files")
        launch = Launch(target.image, command, binds=setup.inside.binds, tmp=Path(tmp))
        outcome = engines.run(target.engine, launch)
    if outcome.status != 0:
        raise process.failure("making the scenarios' files", outcome.stderr)
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(outcome.stdout))) as tar:
        # The image made this archive, so nothing in it is trusted to stay inside the folder.
        for member in (m for m in tar if m.isfile() and ".." not in Path(m.name).parts):
            path = folder / member.name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes((tar.extractfile(member) or io.BytesIO()).read())
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    (folder / "hosts").chmod(0o644)
    for path in (folder, *folder.rglob("*/")):
        if path.is_dir():
            path.chmod(0o755)


def _parts(setup: Setup, scenario: Scenario) -> list[str]:
    """In an image without nvcc, every extension would fail for that, whatever the scenario."""
    return [part for part in scenario.job.split() if setup.has_nvcc or "extension" not in part]


def launch_of(setup: Setup, scenario: Scenario, tmp: Path, *, control: bool = False) -> Launch:
    gpu = setup.gpu and not scenario.without_gpu
    hidden = scenario.hidden + (scenario.sabotage if control else ())
    binds = [Bind(setup.site, SITE), *(Bind(setup.site / "empty", path) for path in hidden)]
    binds += setup.inside.binds
    if scenario.home:
        binds.append(Bind(setup.site / scenario.home, HOME))
    if scenario.driver and not gpu:
        binds.append(Bind(setup.site / "driver", "/usr/local/nvidia/lib64"))
    python_bin = os.path.dirname(setup.inside.python)
    env = {name: value.replace(PYTHON_BIN, python_bin) for name, value in scenario.env.items()}
    if scenario.driver and not gpu:
        env.setdefault("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64")
    switches = {"TORCHKILN": "off"} if control and not scenario.sabotage else {}
    if switches and not setup.gpu and not scenario.without_gpu:
        # Without a GPU or this list, every extension would fail, whatever the scenario.
        switches["TORCH_CUDA_ARCH_LIST"] = "8.0"
    user = UNKNOWN_UID if scenario.unknown_uid else None
    home = env.pop("HOME", HOME if scenario.home else None)
    if setup.target.engine.name == "apptainer":
        # The site's usual binds are switched off, and /etc/hosts is one of them.
        binds.append(Bind(setup.site / "hosts", "/etc/hosts"))
        # Apptainer can't change the uid, so a passwd file without the user stands in.
        if user:
            user = None
            binds.append(Bind(setup.site / "passwd", "/etc/passwd"))
        if not (home or scenario.small_tmp):  # a home that can be written, as Docker's
            home = HOME
            binds.append(Bind(tmp, HOME, writable=True))
    launch = Launch(
        setup.target.image,
        setup.inside.module("certify.scenarios.jobs", *_parts(setup, scenario)),
        gpu=gpu,
        env=({} if scenario.leaked else env) | switches | (this_machine.gpu_env() if gpu else {}),
        leaked_env=env if scenario.leaked else {},
        binds=binds,
        user=user,
        home=home,
        tmp=tmp,
        small_tmp=scenario.small_tmp,
        read_only=scenario.read_only,
        tmpfs=scenario.tmpfs,
        cpus=scenario.cpus,
    )
    return setup.inside.suited(launch)


def _command_line(setup: Setup, launch: Launch) -> str:
    """For the certificate: with no path of this host."""
    invocation = setup.target.engine.invocation(launch, "scenario")
    words = [*(f"{k}={v}" for k, v in invocation.env.items()), setup.target.engine.name]
    line = shlex.join([*words, *invocation.argv[1:]])
    places = {launch.tmp: "TMP", setup.site: "SITE", setup.inside.our_core: "CORE"}
    places |= {Path(launch.image).absolute(): "IMAGE"}
    for path, name in places.items():
        line = line.replace(str(path), name)
    return line


def _start(setup: Setup, scenario: Scenario, is_control: bool) -> runner.Attempt | str:
    tmp = setup.inside.scratch / (f"{scenario.id}-control" if is_control else scenario.id)
    launch = launch_of(setup, scenario, tmp, control=is_control)
    if not setup.has_nvcc and _parts(setup, scenario) in ([], ["driver"], ["stale-lock"]):
        return "it builds an extension, and this image has no nvcc"
    if reason := setup.target.engine.cannot(launch):
        if not scenario.best_effort:
            return reason
        launch = replace(launch, tmpfs={}, cpus=None)
    tmp.mkdir()
    result = engines.run(setup.target.engine, launch, timeout=setup.time_limit)
    shutil.rmtree(tmp, ignore_errors=True)
    given = {**launch.env, **launch.leaked_env, "HOME": launch.home}
    return runner.Attempt(result, given, _command_line(setup, launch))


def run_scenarios(
    target: Target,
    scenarios: Sequence[Scenario],
    facts: Mapping[str, Any],
    inside: CoreInImage,
    *,
    controls: bool,
) -> list[Check]:
    has_nvcc = not inside.is_foreign or "nvcc" in facts["versions"]
    limit = runner.TIME_LIMIT * (SLOWER_IF_EMULATED if inside.is_emulated else 1)
    setup = Setup(target, inside, bool(facts["gpus"]), has_nvcc, limit)
    make_site(setup)
    return runner.run(scenarios, partial(_start, setup), facts, controls=controls)
