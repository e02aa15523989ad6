"""Start the image under each hostile condition, and compile for real."""

import base64
import io
import json
import os
import re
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
from torchkiln.engines import Bind, Launch, Outcome
from torchkiln.target import Target
from torchkiln_core import layout, resources
from torchkiln_core.bench.child import name_cause
from torchkiln_core.certificate import Check
from torchkiln_core.errors import say
from torchkiln_core.progress import Progress
from torchkiln_core.scenarios.declare import HOME, SITE, UNKNOWN_UID, Scenario

PYTHON = f"{layout.PYTHON}/bin/python"  # many scenarios take PATH away
TIME_LIMIT = 600
JOB_GB = 2.5
JOB_GPU_GB = 1.5


@dataclass(frozen=True)
class Stage:
    """What the scenarios of one certification share."""

    target: Target
    scratch: Path
    gpu: bool
    cancelled: Event

    @property
    def site(self) -> Path:
        return self.scratch / "site"


def make_site(target: Target, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as tmp:
        command = [PYTHON, "-m", "torchkiln_core.scenarios.site"]
        outcome = engines.run(target.engine, Launch(target.image, command, tmp=Path(tmp)))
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


def launch_of(stage: Stage, scenario: Scenario, tmp: Path, *, control: bool = False) -> Launch:
    gpu = stage.gpu and not scenario.without_gpu
    hidden = scenario.hidden + (scenario.sabotage if control else ())
    binds = [Bind(stage.site, SITE), *(Bind(stage.site / "empty", path) for path in hidden)]
    if scenario.home:
        binds.append(Bind(stage.site / scenario.home, HOME))
    if scenario.driver and not gpu:
        binds.append(Bind(stage.site / "driver", "/usr/local/nvidia/lib64"))
    env = dict(scenario.env)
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
        [PYTHON, "-m", "torchkiln_core.scenarios.jobs", *scenario.job.split()],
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
    places = {launch.tmp: "TMP", stage.site: "SITE", Path(launch.image).absolute(): "IMAGE"}
    for path, name in places.items():
        line = line.replace(str(path), name)
    return line


def _last_error(outcome: Outcome) -> str:
    if outcome.status is None:
        return f"stopped at its time limit of {TIME_LIMIT} s"
    errors = re.findall(r"^(?:\[rank\d+\]: )?([\w.]+(?:Error|Exception)\b.*)", outcome.stderr, re.M)
    errors = [error for error in errors if "ChildFailedError" not in error]
    last = errors or outcome.stderr.strip().splitlines() or [f"exit status {outcome.status}"]
    return name_cause(last[-1], re.sub(r"(?m)^torchkiln: .*", "", outcome.stderr))


def judge(scenario: Scenario, launch: Launch, outcome: Outcome) -> tuple[str, str]:
    if outcome.status != 0:
        return "failed", _last_error(outcome)
    try:
        result = json.loads(outcome.stdout)
    except ValueError:
        return "failed", f"something else wrote to the job's stdout: {outcome.stdout[:200]!r}"
    given = {**launch.env, **launch.leaked_env, "HOME": launch.home}
    if lost := [name for name in scenario.keeps if result["env"].get(name) != given[name]]:
        return "failed", f"{', '.join(lost)} worked, and was replaced all the same"
    return "passed", f"{scenario.summary}: {result['did']}"


def judge_control(scenario: Scenario, outcome: Outcome) -> tuple[str, str]:
    how = f"with {', '.join(scenario.sabotage)} hidden" if scenario.sabotage else "with repairs off"
    if outcome.status == 0:
        return "failed", f"it passes {how} too, so the scenario proves nothing here"
    if not re.search(scenario.control_says, outcome.stderr):
        return "failed", f"it fails {how}, but for another reason: {_last_error(outcome)}"
    return "passed", f"it fails {how}: {_last_error(outcome)}"


def _run_one(stage: Stage, scenario: Scenario, name: str) -> Check:
    control = name != scenario.id
    tmp = stage.scratch / name.replace(":", "-")
    launch = launch_of(stage, scenario, tmp, control=control)
    if reason := stage.target.engine.cannot(launch):
        if not scenario.best_effort:
            return Check(name, "skipped", reason, required=scenario.founding)
        launch = replace(launch, tmpfs={}, cpus=None)
    tmp.mkdir()
    outcome = engines.run(
        stage.target.engine, launch, timeout=TIME_LIMIT, cancelled=stage.cancelled
    )
    shutil.rmtree(tmp, ignore_errors=True)
    status, detail = (
        judge_control(scenario, outcome) if control else judge(scenario, launch, outcome)
    )
    said = [line for line in outcome.stderr.splitlines() if line.startswith("torchkiln: ")]
    figures: dict[str, Any] = {"command": _command_line(stage, launch), "repairs": said}
    if status == "failed" and os.environ.get("TORCHKILN_DEBUG"):
        say(outcome.stderr)
    return Check(name, status, detail, figures, scenario.founding, round(outcome.seconds, 1))


def run_scenarios(
    target: Target,
    scenarios: Sequence[Scenario],
    facts: Mapping[str, Any],
    scratch: Path,
    *,
    controls: bool,
) -> list[Check]:
    prefixes = ["", "control:"] if controls else [""]
    names = {prefix + each.id: each for each in scenarios for prefix in prefixes}
    progress = Progress(len(names))
    stage = Stage(target, scratch, bool(facts["gpus"]), progress.cancelled)
    say(f"starting the image under {len(scenarios)} hostile condition(s)")
    make_site(target, stage.site)
    cores, memory = resources.usable()
    room = [memory / resources.GB / JOB_GB, *(g["free_gb"] / JOB_GPU_GB for g in facts["gpus"][:1])]
    jobs = {name: partial(_run_one, stage, scenario, name) for name, scenario in names.items()}
    return progress.run(jobs, int(min(cores, *room)))
