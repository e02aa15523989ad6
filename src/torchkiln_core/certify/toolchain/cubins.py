"""A kernel for each architecture, by the ptxas that a job on such a GPU would get."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence

from ...compat import ptxas
from ...diagnose.doctor.python_probe import ptxas_for
from ...image import layout, stack
from ...util import process
from ...util.check import Failed
from ...util.relaunch import python_calling
from ...util.versions import Version


def settings_for(gpu: int, driver: Version | None) -> dict[str, str]:
    """What the start-up repairs would set there. Any other image keeps Triton's own choice."""
    if not os.path.exists(layout.STACK):
        return {}
    ours = stack.load()
    if not (chosen := ptxas.choose(ours.assemblers, [gpu], driver, ours.triton)):
        raise Failed(f"no ptxas in this image works for sm_{gpu}")
    return dict.fromkeys(ptxas.variables(ours.triton), chosen.path)


def assemble_all(gpus: Sequence[int]) -> dict[str, str]:
    """Each architecture's name, and its ptxas. Triton looks for one only once a process."""
    groups: dict[str, list[str]] = {}
    for gpu in gpus:
        groups.setdefault(json.dumps(settings_for(gpu, None)), []).append(str(gpu))
    used = {}
    for settings, group in groups.items():
        # Repairs would judge the setting by this machine's GPU, not by the one we assemble for.
        env = {**os.environ, **json.loads(settings), "TORCHKILN": "off"}
        result = process.run([*python_calling(__name__, "main"), *group], env)
        if not result.ok:
            print(result.stdout, result.stderr, file=sys.stderr)
            raise RuntimeError(result.ending)
        used.update(json.loads(result.stdout.splitlines()[-1]))
    return used


def main() -> None:
    from . import triton_steps

    used = {}
    for gpu in sys.argv[1:]:
        cubin, used[f"sm_{gpu}"] = triton_steps.assemble(int(gpu)), ptxas_for(int(gpu))
        if not cubin.startswith(b"\x7fELF") or f"sm_{gpu}".encode() not in cubin:
            sys.exit(f"ptxas ({used[f'sm_{gpu}']}) made no cubin for sm_{gpu}")
    print(json.dumps(used))
