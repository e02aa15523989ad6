"""What a user's TARGET names, and the engine that can run it."""

import re
from dataclasses import dataclass
from pathlib import Path

from torchkiln import paths
from torchkiln.engines import Apptainer, Oci, find_apptainer, find_oci
from torchkiln.matrix import Matrix
from torchkiln_core.errors import KilnError


@dataclass(frozen=True)
class Target:
    engine: Oci | Apptainer
    image: str  # a reference, or a path
    label: str  # fit for a file's name


def _label(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")


def image_and_label(name: str, matrix: Matrix) -> tuple[str, str]:
    """A variant's tag, or the reference as given."""
    if name in matrix.variants or re.fullmatch(r"cu\d+", name):
        return matrix.variant(name).tag, name
    return name, _label(name.removeprefix("torchkiln:"))


def _apptainer_target(path: Path) -> Target:
    if path.is_dir():
        if not (path / ".singularity.d").is_dir():
            raise KilnError(f"{path} is not a sandbox", "Make one with `torchkiln sif --sandbox`.")
    elif not path.exists():
        raise KilnError(f"{path} does not exist", "Check the path, or run `torchkiln sif VARIANT`.")
    else:
        with path.open("rb") as file:
            head = file.read(64)
        if b"SIF_MAGIC" not in head and not head.startswith(b"hsqs"):
            raise KilnError(
                f"{path} is not a SIF", "Pull it again, or run `torchkiln sif VARIANT`."
            )
    label = _label(path.resolve().name.removesuffix(".sif").removeprefix("torchkiln-"))
    return Target(find_apptainer(), str(path), label)


def resolve(name: str, engine: str | None, matrix: Matrix) -> Target:
    if name in matrix.variants:
        if engine == "apptainer":
            return _apptainer_target(paths.sif_of(name))
    elif Path(name).exists() or name.endswith(".sif") or name.startswith(("/", ".")):
        if engine not in (None, "apptainer"):
            raise KilnError(f"{engine} can't run {name}", "Leave --engine out, or name an image.")
        return _apptainer_target(Path(name))
    elif engine == "apptainer":
        raise KilnError(f"{name} is no SIF or sandbox", f"Make one with `torchkiln sif {name}`.")
    image, label = image_and_label(name, matrix)
    oci = find_oci(engine)
    oci.require(image)
    return Target(oci, image, label)
