"""Apptainer, on a SIF or a sandbox folder."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from torchkiln import process
from torchkiln.engines.launch import Invocation, Launch
from torchkiln.engines.oci import mount_option
from torchkiln_core.errors import KilnError

# A user's or site's settings that would put binds, overlays or variables into the container.
_INTRUDING = re.compile(r"(APPTAINER|SINGULARITY)(ENV_|_(BIND|MOUNT|OVERLAY|HOME|ENV|WRITABLE|NV))")


@dataclass(frozen=True)
class Apptainer:
    program: str
    version: str
    name: str = "apptainer"

    def invocation(self, launch: Launch, container: str) -> Invocation:
        env = {k: v for k, v in os.environ.items() if not _INTRUDING.match(k)}
        argv = [self.program, "--quiet", "exec"]
        if os.geteuid() == 0:
            argv.append("--userns")  # works for a root that lacks some capabilities, too
        # --no-eval: values stay text. --pid: nothing outlives the command.
        argv += ["--cleanenv", "--no-eval", "--pid", "--pwd=/"]
        argv.append("--no-mount=home,cwd,tmp,hostfs,bind-paths")
        if launch.gpu:
            argv.append("--nv")
        env |= {f"APPTAINERENV_{name}": value for name, value in launch.env.items()}
        argv += [f"--mount={mount_option(bind)}" for bind in launch.binds]
        return Invocation([*argv, str(Path(launch.image).absolute()), *launch.command], env)

    def remove(self, container: str) -> None:
        """Nothing to do: the container ends with its process."""


def find_apptainer() -> Apptainer:
    program = shutil.which("apptainer")
    if program and (version := process.ask(program, "version")):
        return Apptainer(program, version)
    raise KilnError(
        "apptainer does not start" if program else "apptainer is not installed",
        "Load its module, or install it. In a checkout, `scripts/bootstrap --install-engine` does.",
    )
