"""How to run the core in an image, whether or not torchkiln built it."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torchkiln import __version__, engines
from torchkiln.container.target import Target
from torchkiln.engines import Bind, Launch, Oci
from torchkiln.util import paths, process
from torchkiln_core.image import layout
from torchkiln_core.image.verify import Verdict
from torchkiln_core.util.check import Check
from torchkiln_core.util.errors import KilnError, say
from torchkiln_core.util.process import Result

MOUNTED_CORE = "/run/torchkiln"
# On QEMU 7.2's default Arm CPU, a transposed convolution ends with an illegal instruction.
EMULATED_CPU = {"QEMU_CPU": "neoverse-n1"}
# This must run on any Python, so that one that is too old gets a clear message.
_ASK = f"""
import json, os, sys, sysconfig
try:
    from torchkiln_core import __version__ as torchkiln
except Exception:
    torchkiln = None
print(json.dumps(dict(
    python=sys.executable,
    version=sys.version_info[:2],
    site=sysconfig.get_paths()["purelib"],
    is_ours=os.path.exists({layout.VARIANT!r}),
    torchkiln=torchkiln,
    machine=os.uname().machine,
)))
"""


@dataclass(frozen=True)
class CoreInImage:
    python: str
    scratch: Path  # on the host
    binds: tuple[Bind, ...] = ()  # our core, if the image has none
    torchkiln: str | None = None  # the version of the image's own core
    is_emulated: bool = False

    @property
    def is_foreign(self) -> bool:
        return bool(self.binds)

    @property
    def our_core(self) -> Path:
        """A folder with a copy of the package that any uid can read."""
        return self.scratch / "core"

    def module(self, name: str, *arguments: str) -> list[str]:
        return [self.python, "-m", f"torchkiln_core.{name}", *arguments]

    def suited(self, launch: Launch) -> Launch:
        """The same launch, with what it needs to run torch if the CPU is emulated."""
        if not self.is_emulated:
            return launch
        # As process 1, QEMU can't end itself by a signal, so a program that crashed would hang.
        command = ["/bin/sh", "-c", '"$@"; exit $?', "sh", *launch.command]
        return replace(launch, command=command, env={**EMULATED_CPU, **launch.env})


def _ask(target: Target) -> dict[str, Any]:
    said = ""
    for name in ("python", "python3"):
        outcome = engines.run(target.engine, Launch(target.image, [name, "-I", "-c", _ASK]))
        said += outcome.stderr
        if outcome.status == 0:
            answer = dict(json.loads(outcome.stdout.splitlines()[-1]))
            if answer["version"] >= [3, 9]:
                return answer
            said += "{} is {}.{}\n".format(name, *answer["version"])
    failure = process.failure(f"starting Python in {target.image}", said)
    if failure.is_explained:
        raise failure
    raise KilnError(
        failure.cause, "The image must start, and have Python 3.9 or later on its PATH."
    )


@contextmanager
def look_inside(target: Target) -> Iterator[CoreInImage]:
    answer = _ask(target)
    with TemporaryDirectory(prefix="torchkiln-") as name:
        core = Path(name, "core/torchkiln_core")
        shutil.copytree(paths.CORE, core, ignore=shutil.ignore_patterns("__pycache__"))
        for path in [core.parent, *core.parent.rglob("*")]:
            path.chmod(0o755)
        # Without its .pth file the core repairs nothing: the image is judged as it is.
        binds = () if answer["is_ours"] else (Bind(core, f"{answer['site']}/{core.name}"),)
        is_emulated = answer["machine"] != os.uname().machine
        yield CoreInImage(answer["python"], Path(name), binds, answer["torchkiln"], is_emulated)


def require_this_release(target: Target, inside: CoreInImage) -> None:
    """For the commands in which the host tool works hand in hand with the image's own core."""
    if not inside.is_foreign and inside.torchkiln != __version__:
        raise KilnError(
            f"{target.image} was built by torchkiln {inside.torchkiln or '(unknown)'}, "
            f"and this is {__version__}",
            "Rebuild it with `torchkiln build`, or use the torchkiln that built it.",
        )


def json_result(outcome: Result) -> dict[str, Any] | None:
    try:
        return dict(json.loads(outcome.stdout.strip().splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        return None


def verify(target: Target, inside: CoreInImage) -> Verdict:
    """Check the image's files with our own copy of the code: its own could vouch for itself."""
    say("computing the content digest")
    code = f"import sys; sys.path.insert(0, {MOUNTED_CORE!r}); import torchkiln_core.__main__"
    command = [inside.python, "-I", "-S", "-B", "-c", code, "verify", "--json"]
    user = None
    if isinstance(target.engine, Oci):
        command.append(f"--image-env={json.dumps(target.engine.image_env(target.image))}")
        user = 0
    launch = Launch(target.image, command, binds=[Bind(inside.our_core, MOUNTED_CORE)], user=user)
    outcome = engines.run(target.engine, launch)
    if not (verdict := json_result(outcome)):
        raise process.failure(f"starting Python in {target.image}", outcome.stderr)
    check = replace(Check(**verdict["check"]), seconds=round(outcome.seconds, 1))
    return Verdict(verdict["digest"], verdict["identical"], check)
