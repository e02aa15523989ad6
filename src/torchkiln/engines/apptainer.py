"""Apptainer, on a SIF or a sandbox folder."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from torchkiln import process
from torchkiln.engines.launch import Bind, Invocation, Launch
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
        argv = [self.program, "--quiet", "exec"]
        if os.geteuid() == 0:
            argv.append("--userns")  # works for a root that lacks some capabilities, too
        if not launch.leaked_env:
            argv.append("--cleanenv")
        # --no-eval: values stay text. --pid: nothing outlives the command.
        argv += ["--no-eval", "--pid", "--pwd=/"]
        binds = list(launch.binds)
        if launch.small_tmp:
            argv += ["--containall", "--no-mount=home,cwd,hostfs,bind-paths"]
        else:
            argv.append("--no-mount=home,cwd,tmp,hostfs,bind-paths")
            binds += [Bind(launch.tmp, "/tmp", writable=True)] if launch.tmp else []
        if launch.home:
            argv.append(f"--home={launch.home}")
        if launch.gpu:
            argv.append("--nv")
        argv += [f"--mount={mount_option(bind)}" for bind in binds]
        env = {**launch.leaked_env, **{f"APPTAINERENV_{k}": v for k, v in launch.env.items()}}
        argv += [str(Path(launch.image).absolute()), *launch.command]
        return Invocation(argv, env, lambda name: not _INTRUDING.match(name))

    def cannot(self, launch: Launch) -> str | None:
        if launch.tmpfs:
            return "Apptainer can't mount a file system with chosen options"
        if launch.small_tmp and os.geteuid() == 0:
            return "Apptainer limits /tmp only for ordinary users"
        if launch.cpus:
            return "Apptainer sets a CPU quota only where the site delegates cgroups"
        return "Apptainer can't change the uid" if launch.user is not None else None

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
