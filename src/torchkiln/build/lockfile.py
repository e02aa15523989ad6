"""The lock files of a variant: what each is made from, its header, and whether it is current."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from torchkiln.matrix import Variant
from torchkiln_core.errors import KilnError
from torchkiln_core.files import write_atomically

FORMAT = 1
_HEADER = re.compile(r"^# format: (\d+)\n# inputs: (\w+)$", re.MULTILINE)


@dataclass(frozen=True)
class Lock:
    variant: Variant
    name: str
    specs: tuple[str, ...]

    @property
    def path(self) -> Path:
        return self.variant.recipe / f"{self.name}.lock"

    @property
    def inputs(self) -> str:
        stack = self.variant.stack
        text = "\n".join([stack.python, stack.debian, *self.specs])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def write(self, body: str) -> None:
        header = f"# Written by `torchkiln lock {self.variant.name}`; do not edit.\n"
        write_atomically(self.path, f"{header}# format: {FORMAT}\n# inputs: {self.inputs}\n{body}")

    def previous(self) -> str:
        """The pins as they stand, current or not."""
        text = self.path.read_text() if self.path.exists() else ""
        return "".join(line for line in text.splitlines(True) if not line.startswith("#"))

    def read(self) -> str:
        fix = f"Run `torchkiln lock {self.variant.name}`."
        if not self.path.exists():
            raise KilnError(f"{self.path} is missing", fix)
        header = _HEADER.search(self.path.read_text())
        if header and int(header[1]) > FORMAT:
            raise KilnError(f"{self.path} has format {header[1]}", "Upgrade torchkiln.")
        if not header or header[2] != self.inputs:
            raise KilnError(f"{self.path} is stale: the matrix has changed since", fix)
        return self.previous()


def wheels_lock(variant: Variant) -> Lock:
    stack = variant.stack
    specs = (
        f"torch=={stack.torch}",
        f"triton=={stack.triton}",
        f"torchvision=={stack.torchvision}",
        f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={stack.nvcc.version}",
        *("ninja", "numpy", "pip", "setuptools", "wheel"),
    )
    return Lock(variant, "wheels", specs)


def conda_lock(variant: Variant) -> Lock:
    return Lock(variant, "conda", (f"python {variant.stack.python}.* *_cp*",))


def tools_lock(variant: Variant) -> Lock:
    """What installs the wheels. It is not in the image, but its version shapes what is."""
    return Lock(variant, "tools", ("uv",))
