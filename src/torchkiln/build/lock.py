"""Write a variant's hashed locks."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from torchkiln import process
from torchkiln.build import conda, network
from torchkiln.build.lockfile import conda_lock, tools_lock, wheels_lock
from torchkiln.matrix import Variant
from torchkiln_core.errors import say


def _solve_wheels(specs: Sequence[str], python: str, keep: str) -> str:
    env = os.environ | network.download_env()
    if bundle := network.ca_bundle():
        env["SSL_CERT_FILE"] = str(bundle)
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        wanted, pins = Path(folder, "wanted.in"), Path(folder, "pins.txt")
        wanted.write_text("\n".join(specs))
        pins.write_text(keep)  # uv prefers the versions that it finds in its output file
        command: process.Command = [
            *(find_uv_bin(), "pip", "compile", wanted, "--output-file", pins, "--quiet"),
            *("--python-version", python, "--python-platform", "x86_64-manylinux_2_31"),
            *("--generate-hashes", "--only-binary", ":all:", "--no-annotate", "--no-header"),
            *("--no-config", "--no-python-downloads"),
        ]
        process.run(command, "solving the wheels", env=env)
        return pins.read_text()


def lock(variant: Variant, *, upgrade: bool = False) -> None:
    """Solve all three locks, and only then write them. Existing pins stay unless `upgrade`."""
    say(f"locking {variant.name}")
    wheels = wheels_lock(variant)
    keep = "" if upgrade else wheels.previous()
    solved = [(wheels, _solve_wheels(wheels.specs, variant.stack.python, keep))]
    for each in (conda_lock(variant), tools_lock(variant)):
        solved.append((each, conda.solve(each.specs, "" if upgrade else each.previous())))
    for each, pins in solved:
        each.write(pins)
