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
from threading import Event
from typing import Any

from torchkiln import engines, process
from torchkiln.certify import host
from torchkiln.certify.inside import Inside
from torchkiln.engines import Bind, Launch
from torchkiln.target import Target
from torchkiln_core.certificate import Check
from torchkiln_core.errors import say
from torchkiln_core.progress import Progress
from torchkiln_core.scenarios import judge
from torchkiln_core.scenarios.declare import HOME, PYTHON_BIN, SITE, UNKNOWN_UID, Scenario


@dataclass(frozen=True)
class Stage:
    """What the scenarios of one certification share."""

    target: Target
    inside: Inside
    gpu: bool
    cancelled: Event
    has_nvcc: bool = True

    @property
    def site(self) -> Path:
        return self.inside.scratch / "site"


def make_site(stage: Stage) -> None:
    target, folder = stage.target, stage.site
    with tempfile.TemporaryDirectory(dir=folder.parent) as tmp:
        command = stage.inside.module("torchkiln_core.scenarios.site")
        launch = Launch(target.image, command, binds=stage.inside.binds, tmp=Path(tmp))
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


def _parts(stage: Stage, scenario: Scenario) -> list[str]:
    """In an image without nvcc, every extension would fail for that, whatever the scenario."""
    return [part for part in scenario.job.split() if stage.has_nvcc or "extension" not in part]


def launch_of(stage: Stage, scenario: Scenario, tmp: Path, *, control: bool = False) -> Launch:
    gpu = stage.gpu and not scenario.without_gpu
    hidden = scenario.hidden + (scenario.sabotage if control else ())
    binds = [Bind(stage.site, SITE), *(Bind(stage.site / "empty", path) for path in hidden)]
    binds += stage.inside.binds
    if scenario.home:
        binds.append(Bind(stage.site / scenario.home, HOME))
    if scenario.driver and not gpu:
        binds.append(Bind(stage.site / "driver", "/usr/local/nvidia/lib64"))
    python_bin = os.path.dirname(stage.inside.python)
    env = {name: value.replace(PYTHON_BIN, python_bin) for name, value in scenario.env.items()}
    if scenario.driver and not gpu:
        env.setdefault("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64")
    switches = {"TORCHKILN": "off"} if control and not scenario.sabotage else {}
    if switches and not stage.gpu and not scenario.without_gpu:
        switches["TORCH_CUDA_ARCH_LIST"] = "8.0"  # or every extension would fail for want of that
    user = UNKNOWN_UID if scenario.unknown_uid else None
    home = env.pop("HOME", HOME if scenario.home else None)
    if stage.target.engine.name == "apptainer":
        binds.append(Bind(stage.site / "hosts", "/etc/hosts"))  # the site's own binds are left out
        if user:  # it can't change the uid
            user = None
            binds.append(Bind(stage.site / "passwd", "/etc/passwd"))
        if not (home or scenario.small_tmp):  # a home that can be written, as Docker's
            home = HOME
            binds.append(Bind(tmp, HOME, writable=True))
    return Launch(
        stage.target.image,
        stage.inside.module("torchkiln_core.scenarios.jobs", *_parts(stage, scenario)),
        gpu=gpu,
        env=({} if scenario.leaked else env) | switches | (host.gpu_env() if gpu else {}),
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


def _command_line(stage: Stage, launch: Launch) -> str:
    """For the certificate: with no path of this host."""
    invocation = stage.target.engine.invocation(launch, "scenario")
    words = [*(f"{k}={v}" for k, v in invocation.env.items()), stage.target.engine.name]
    line = shlex.join([*words, *invocation.argv[1:]])
    places = {launch.tmp: "TMP", stage.site: "SITE", stage.inside.our_core: "CORE"}
    places |= {Path(launch.image).absolute(): "IMAGE"}
    for path, name in places.items():
        line = line.replace(str(path), name)
    return line


def _run_one(stage: Stage, scenario: Scenario, name: str) -> Check:
    control = name != scenario.id
    tmp = stage.inside.scratch / name.replace(":", "-")
    launch = launch_of(stage, scenario, tmp, control=control)
    if not stage.has_nvcc and _parts(stage, scenario) in ([], ["driver"], ["stale-lock"]):
        return Check(name, "skipped", "it builds an extension, and this image has no nvcc")
    if reason := stage.target.engine.cannot(launch):
        if not scenario.best_effort:
            return Check(name, "skipped", reason, required=scenario.founding)
        launch = replace(launch, tmpfs={}, cpus=None)
    tmp.mkdir()
    outcome = engines.run(
        stage.target.engine, launch, timeout=judge.TIME_LIMIT, cancelled=stage.cancelled
    )
    shutil.rmtree(tmp, ignore_errors=True)
    if control:
        status, detail = judge.judge_control(scenario, outcome)
    else:
        given = {**launch.env, **launch.leaked_env, "HOME": launch.home}
        status, detail = judge.judge(scenario, given, outcome)
    said = judge.repairs_said(outcome)
    figures: dict[str, Any] = {"command": _command_line(stage, launch), "repairs": said}
    if status == "failed" and os.environ.get("TORCHKILN_DEBUG"):
        say(outcome.stderr)
    required = judge.is_required(scenario, status)
    return Check(name, status, detail, figures, required, round(outcome.seconds, 1))


def run_scenarios(
    target: Target,
    scenarios: Sequence[Scenario],
    facts: Mapping[str, Any],
    inside: Inside,
    *,
    controls: bool,
) -> list[Check]:
    prefixes = ["", "control:"] if controls else [""]
    names = {prefix + each.id: each for each in scenarios for prefix in prefixes}
    progress = Progress(len(names))
    has_nvcc = not inside.is_foreign or "nvcc" in facts["versions"]
    stage = Stage(target, inside, bool(facts["gpus"]), progress.cancelled, has_nvcc)
    say(f"starting the image under {len(scenarios)} hostile condition(s)")
    make_site(stage)
    jobs = {name: partial(_run_one, stage, scenario, name) for name, scenario in names.items()}
    return progress.run(jobs, judge.at_once(facts))
