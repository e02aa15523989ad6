"""The batch job that certifies one node. The node needs Apptainer, and nothing else."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchkiln.certify.local import own_workloads
from torchkiln.certify.slurm.scheduler import JOB_NAME, Node
from torchkiln.engines import Bind
from torchkiln.engines.oci import mount_option
from torchkiln_core.certify.suite import Options

LOG = "slurm.log"
MOST_CPUS = 16
MOST_MEMORY_MB = 48_000
OUT = "/run/torchkiln-out"


@dataclass(frozen=True)
class Plan:
    image: Path
    options: Options
    out: Path
    sbatch: Sequence[str] = ()  # the user's options, which come last and so win

    def folder(self, node: str) -> Path:
        return self.out / "nodes" / node


def command(plan: Plan, *nodes: Node, folder: Path | None = None) -> list[str]:
    """The sbatch command for one task on each of these nodes."""
    node, count = nodes[0], len(nodes)
    folder = folder or plan.folder(node.name)
    defaults = {"--time": "60", "--cpus-per-task": min(*(n.cpus for n in nodes), MOST_CPUS)}
    # Slurm refuses two kinds of request for one resource.
    if not any(option.startswith("--mem") for option in plan.sbatch):
        defaults["--mem"] = f"{min(*(n.memory_mb * 3 // 4 for n in nodes), MOST_MEMORY_MB)}M"
    if node.has_gpus and not any(o.startswith(("--gres", "--gpus", "-G")) for o in plan.sbatch):
        defaults["--gres"] = "gpu:1"
    return [
        *("sbatch", "--parsable", f"--job-name={JOB_NAME}", f"--partition={node.partition}"),
        *(f"{name}={value}" for name, value in defaults.items()),
        *plan.sbatch,
        *(f"--nodes={count}", f"--ntasks={count}"),
        *(f"--nodelist={','.join(each.name for each in nodes)}", "--no-requeue"),
        *("--chdir=/tmp", f"--output={str(folder / LOG).replace('%', '%%')}"),
    ]


def in_image(plan: Plan, folder: Path, *binds: Bind) -> list[str]:
    """What goes before a command in the image. That sees `folder` at OUT."""
    return [
        *("apptainer", "--quiet", "exec", "--nv", "--no-eval"),
        *(["--userns"] if os.geteuid() == 0 else []),
        *(f"--mount={mount_option(bind)}" for bind in (Bind(folder, OUT, writable=True), *binds)),
        str(plan.image),
    ]


def script(plan: Plan, node: Node) -> str:
    options = plan.options
    flags = replace(options, require_gpu=options.require_gpu or node.has_gpus).flags()
    own = own_workloads(options, with_models=False)  # here the job has the user's home anyway
    certify = ["torchkiln", "certify", f"--out={OUT}", *flags, *own.flags]
    line = [*in_image(plan, plan.folder(node.name), *own.binds), *certify]
    return f"#!/bin/sh\nexec {shlex.join(line)}\n"
