"""The lock files of a variant: what each is made from, its header, and whether it is current.

- `wheels.lock` pins the wheels, and `conda.lock` Python and what else comes from conda-forge.
- `nvcc.lock` pins an nvcc from conda-forge, and `debian.lock` one from Debian.
- `system.lock` pins every Debian package. A new recipe copies it from one of torchkiln's variants,
  if one fits. If it is missing or out of date, a build takes the current packages, and says so.
- `ptxas.lock` and `deepspeed.lock` pin what those two keys add.
- `headers.lock` pins NVIDIA's wheels with `nvml.h` and `cuda_profiler_api.h`. It may be missing.
- `stack.lock` holds the values of the keys that the matrix left out.
- `tools.lock` pins the uv and micromamba that install the rest.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln.matrix import Stack, Variant
from torchkiln.matrix.model import folder_for
from torchkiln.util import paths
from torchkiln_core.compat import releases
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.files import write_atomically
from torchkiln_core.util.versions import release

FORMAT = 1
_HEADER = re.compile(r"^# format: (\d+)\n# inputs: (\w+)$", re.MULTILINE)


def _without_header(text: str) -> str:
    return "".join(line for line in text.splitlines(True) if not line.startswith("#"))


@dataclass(frozen=True)
class Lock:
    variant: Variant
    name: str
    specs: tuple[str, ...]

    @property
    def path(self) -> Path:
        return self.variant.locks / f"{self.name}.lock"

    @property
    def inputs(self) -> str:
        stack = self.variant.stack
        # The index's URL is left out of the hash, since a lock holds for every mirror of it.
        origin = "index" if stack.index else stack.torch_from
        if self.variant.origins:
            origin = f"an index for {' '.join(self.variant.origins)}"
        context = [] if self.name == SYSTEM else [stack.python, stack.cuda, stack.debian, origin]
        text = "\n".join([*context, *self.specs])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def command(self) -> str:
        """The command that writes this lock."""
        platform = self.variant.platform
        flag = "" if platform.goes_without_saying else f" --platform {platform}"
        return f"torchkiln lock {self.variant.name}{flag}"

    def write(self, body: str) -> None:
        header = f"# Written by `{self.command}`; do not edit.\n"
        write_atomically(self.path, f"{header}# format: {FORMAT}\n# inputs: {self.inputs}\n{body}")

    def _text(self) -> str:
        text = self.path.read_text(errors="replace") if self.path.exists() else ""
        if (header := _HEADER.search(text)) and int(header[1]) > FORMAT:
            raise KilnError(f"{self.path} has format {header[1]}", "Upgrade torchkiln.")
        return text

    def previous(self) -> str:
        """The pins as they stand, current or not."""
        return _without_header(self._text())

    def is_current(self) -> bool:
        header = _HEADER.search(self._text())
        return bool(header and header[2] == self.inputs)

    def read(self) -> str:
        if not self.is_current():
            state = "stale: the matrix has changed since" if self.path.exists() else "missing"
            fix = f"Run `{self.command}`, with any --matrix that you gave."
            raise KilnError(f"{self.path} is {state}", fix)
        return self.previous()


_BUILD_TOOLS = ("numpy", "pip", "setuptools", "wheel")
# Wheels bring these headers with them; conda-forge's torch does not.
_CONDA_HEADERS = ("cublas", "cufft", "curand", "cusolver", "cusparse")


# What extensions include, and torch's own wheels lack. Without this lock, an image lacks them.
HEADERS = "headers"
# Debian's packages. Without this lock, or with a stale one, a build takes the current ones.
SYSTEM = "system"
OPTIONAL = (HEADERS, SYSTEM)
# micromamba and uv, which install the rest.
TOOLS = "tools"


def _exactly(version: str) -> str:
    """Two numbers stand for the newest release that starts with them."""
    return version if version.count(".") > 1 else f"{version}.*"


def _wanted(stack: Stack, held: Sequence[str]) -> dict[str, list[str]]:
    """Each lock's name, and what it is solved from."""
    nvcc, from_conda = stack.nvcc, stack.torch_from == "conda-forge"
    vision = [stack.torchvision] if stack.torchvision else []
    beside_torch = [*_BUILD_TOOLS, *releases.held_with(release(stack.torch))]
    is_renamed = any(pin.startswith("pytorch-triton") for pin in held)
    wanted = {
        "wheels": ["ninja"] if is_renamed else [f"triton=={stack.triton}", "ninja"],
        "conda": [f"python {stack.python}.* *_cp*"],
        TOOLS: ["micromamba", "uv"],
    }
    if from_conda:
        build = f"cuda{stack.cuda.replace('.', '')}*"
        wanted["conda"] += [
            f"pytorch =={stack.torch} {build}",
            *(f"torchvision =={version} {build}" for version in vision),
            *(f"cuda-version {stack.cuda}.*", *beside_torch),
        ]
    else:
        wanted["wheels"] += held or [
            f"torch=={stack.torch}",
            *(f"torchvision=={v}" for v in vision),
        ]
        wanted["wheels"] += beside_torch
    if nvcc.source == "wheels":
        wanted["wheels"].append(f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={_exactly(nvcc.version)}")
    elif nvcc.source == "conda-forge":
        version = _exactly(nvcc.version) if nvcc.version == stack.cuda else f"=={nvcc.version}"
        wanted["nvcc"] = [f"cuda-nvcc-impl {version}", f"cuda-version {stack.cuda}.*"]
        wanted["nvcc"] += [f"lib{name}-dev" for name in _CONDA_HEADERS if from_conda]
    else:
        wanted["debian"] = [
            *(f"nvidia-cuda-toolkit {nvcc.version}", f"nvidia-cuda-dev {nvcc.version}"),
            *("libcu++-dev", "libcub-dev", "libthrust-dev"),
        ]
    if stack.ptxas:
        suffix = "-cu12" if release(stack.ptxas) < (13, 0) else ""
        wanted["ptxas"] = [f"nvidia-cuda-nvcc{suffix}=={stack.ptxas}"]
    if stack.deepspeed:  # after the wheels, which it is solved against
        wanted["deepspeed"] = [f"deepspeed=={stack.deepspeed}", f"torch=={stack.torch}"]
    suffix = f"-cu{release(stack.cuda)[0]}" if release(stack.cuda) < (13, 0) else ""
    wanted[HEADERS] = [
        f"nvidia-{name}{suffix}=={stack.cuda}.*" for name in ("cuda-profiler-api", "nvml-dev")
    ]
    return wanted


def _debian_packages(variant: Variant) -> list[str]:
    """The packages that a lock must hold. One that lacks only optional ones is still current."""
    lines = (paths.IMAGES / "debian-packages.txt").read_text().splitlines()
    listed = " ".join(line.partition("#")[0] for line in lines if "# optional:" not in line)
    names = listed.replace("@GCC@", variant.stack.gcc).split()
    return [f"{variant.stack.debian} {variant.platform}", *names]


def locks_of(variant: Variant) -> list[Lock]:
    variant.require_platform()
    wanted = _wanted(variant.stack, variant.held) | {SYSTEM: _debian_packages(variant)}
    return [Lock(variant, name, tuple(specs)) for name, specs in wanted.items()]


def our_own_like(lock: Lock) -> str | None:
    """The pins of a lock in torchkiln's own recipes that was solved from the same inputs."""
    folder = folder_for(lock.variant.platform, Path("recipes/*"))
    for path in sorted(paths.DATA.glob(f"{folder}/{lock.name}.lock")):
        text = path.read_text()
        if f"# inputs: {lock.inputs}\n" in text:
            return _without_header(text)
    return None


def _is_used(lock: Lock) -> bool:
    if lock.name == SYSTEM:
        return lock.is_current()
    return lock.name != HEADERS or lock.path.exists()


def pins_of(variant: Variant) -> dict[str, str]:
    """Each lock's text, by its name. Raises KilnError if one is not current."""
    return {lock.name: lock.read() for lock in locks_of(variant) if _is_used(lock)}


def recipe_digest(variant: Variant, *, on_own_base: bool = False) -> str:
    """A hash of the variant's entry and its locks. Raises KilnError if a lock is not current.

    The image records it, and so its certificate says which recipe it is about. The tools are left
    out, since any version of them installs the same locked packages.
    """
    left_out = [TOOLS]
    if on_own_base:  # Debian's packages, gcc among them, are then not the locked ones
        left_out.append(SYSTEM)
    parts = [variant.stack.gcc, *variant.architectures]
    for lock in locks_of(variant):
        if lock.name not in left_out and _is_used(lock):
            parts.append(f"{lock.name} {lock.inputs}\n{lock.read()}")
    return "sha256:" + hashlib.sha256("\n".join(parts).encode()).hexdigest()
