"""What a matrix file holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from torchkiln.util import platforms
from torchkiln.util.platforms import Platform
from torchkiln_core.compat import releases
from torchkiln_core.host.probes import Ptxas
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.process import without_credentials
from torchkiln_core.util.versions import dotted, release

FIRST_FOR_ARM = (2, 11)  # the first torch whose wheels on PyPI have CUDA on arm64
GB10 = 121  # it runs torch's kernels for sm_120


def _text(pattern: str, form: str, *, numeric: bool = False) -> tuple[Any, Any]:
    """An editor reads an unquoted 13.0 as a number; we read it as text."""
    schema = {"type": ["string", "number"] if numeric else "string", "pattern": pattern}
    FORMS[pattern] = form
    return Field(pattern=pattern), WithJsonSchema(schema)


FORMS: dict[str, str] = {}  # each pattern, in words
_MINOR = _text(r"^[0-9]{1,3}\.[0-9]{1,3}$", "two numbers, such as 13.0", numeric=True)
_RELEASE = _text(r"^[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,4}$", "three numbers, such as 2.11.0")
_SOME_RELEASE = _text(
    r"^[0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,4})?$",
    "two or three numbers, such as 2.11 or 2.11.0",
    numeric=True,
)
_MAJOR = _text(r"^[0-9]{1,2}$", "one number, such as 12", numeric=True)
_NAME = _text(r"^[a-z0-9][a-z0-9_.-]{0,63}$", "lower-case letters, digits, '.', '_' and '-'")
_ARCHITECTURE = _text(r"^sm_[1-9][0-9]{1,2}$", "a name such as sm_80")
_ORIGIN = _text(r"^(pypi|conda-forge|https?://\S+)$", "pypi, conda-forge, or a wheel index's URL")

Minor = Annotated[str, _MINOR[0], _MINOR[1]]
Release = Annotated[str, _RELEASE[0], _RELEASE[1]]
SomeRelease = Annotated[str, _SOME_RELEASE[0], _SOME_RELEASE[1]]  # two numbers: the newest of those
Major = Annotated[str, _MAJOR[0], _MAJOR[1]]
Name = Annotated[str, _NAME[0]]  # fit for a tag and a folder
Architecture = Annotated[str, _ARCHITECTURE[0]]
Origin = Annotated[str, _ORIGIN[0]]
Architectures = Annotated[tuple[Architecture, ...], Field(min_length=1)]
NvccSource = Literal["wheels", "conda-forge", "debian"]
Suite = Literal["bullseye", "bookworm", "trixie"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Nvcc(_Strict):
    """Where nvcc, ptxas and the CUDA headers come from."""

    source: NvccSource
    version: SomeRelease


class NvccEntry(_Strict):
    """Where nvcc, ptxas and the CUDA headers come from."""

    source: NvccSource | None = None
    version: SomeRelease | None = None


class Entry(_Strict):
    """One variant. What is left out follows from torch's own metadata."""

    torch: SomeRelease = Field(description="The version of torch, 2.2 or later.")
    torch_from: Origin = Field(
        default="pypi",
        description="`pypi`, which is the default, `conda-forge`, or a wheel index's URL.",
    )
    cuda: Minor | None = Field(
        default=None,
        description="By default torch's own CUDA release. With conda-forge's torch, give it.",
    )
    python: Minor | None = Field(
        default=None,
        description="By default the first of 3.12, 3.13, 3.11, 3.10, the later ones and 3.9 on "
        "which this torch compiles.",
    )
    triton: SomeRelease | None = Field(
        default=None, description="By default the one that torch requires."
    )
    torchvision: SomeRelease | None = Field(default=None, description="By default none.")
    nvcc: NvccEntry = Field(
        default=NvccEntry(),
        description="Its `source` and `version`. The source is `wheels` from CUDA 13 on, with the "
        "version of `cuda-toolkit`. It is `conda-forge` for 12, which is untried with a torch from "
        "there, and `debian` for the 11.8 of bookworm's `nvidia-cuda-toolkit`.",
    )
    ptxas: Release | None = Field(
        default=None,
        description="An extra ptxas, for the GPUs on which Triton's own makes wrong code. By "
        "default one is added where it is needed, if this Triton accepts it.",
    )
    deepspeed: Release | None = Field(
        default=None,
        description="A DeepSpeed for the scenario `deepspeed-cache`, which jobs can't import. By "
        "default none: the scenario then needs the image's own. It takes a torch from a wheel.",
    )
    debian: Suite | None = Field(
        default=None,
        description="By default `trixie` from CUDA 13 on, and `bookworm` before, since an older "
        "nvcc fails with trixie's glibc. `bullseye` has never been built.",
    )
    gcc: Major | None = Field(
        default=None, description="By default 12, or the newest before it that nvcc accepts."
    )
    architectures: Architectures | None = Field(
        default=None,
        description="The GPUs that the variant claims, such as `[sm_80, sm_90]`. By default all "
        "that its nvcc, a ptxas and torch's kernels support.",
    )


class Stack(_Strict):
    """An entry with nothing left to work out."""

    cuda: Minor
    python: Minor
    torch: Release
    triton: Release
    torchvision: Release | None = None
    torch_from: Origin = "pypi"
    nvcc: Nvcc
    ptxas: Release | None = None
    deepspeed: Release | None = None
    debian: Suite
    gcc: Major
    architectures: Architectures

    @property
    def index(self) -> str | None:
        return self.torch_from if "://" in self.torch_from else None

    @property
    def gpus(self) -> list[int]:
        return [int(name[3:]) for name in self.architectures]

    @property
    def assemblers(self) -> list[Ptxas]:
        """The releases of ptxas that its image will hold."""
        added = release(self.ptxas) if self.ptxas else None
        return releases.assemblers(release(self.cuda), release(self.triton), added)


class MatrixFile(_Strict):
    """The variants of torchkiln's images."""

    version: Annotated[Literal["1"], WithJsonSchema({"enum": [1, "1"]})]
    variants: Annotated[dict[Name, Entry], Field(min_length=1)]


def editor_schema() -> dict[str, Any]:
    schema = MatrixFile.model_json_schema()
    schema["properties"]["variants"]["additionalProperties"] = False
    # Further top-level keys may hold anchors.
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return draft | schema | {"additionalProperties": True}


def folder_for(platform: Platform, folder: Path) -> Path:
    """x86-64's locks and certificates lie in a variant's own folder, and others in one within."""
    return folder if platform == platforms.AMD64 else folder / platform.architecture


@dataclass(frozen=True)
class Variant:
    name: str
    stack: Stack
    recipe: Path  # its folder in recipes/
    entry: Entry | None = None  # where the stack was worked out from one
    held: tuple[str, ...] = ()  # a project's pins of torch and of the wheels that come with it
    # The index of each of those that is not PyPI's. With these, all else comes from PyPI.
    origins: Mapping[str, str] = field(default_factory=dict, hash=False)
    platform: Platform = field(kw_only=True)

    @property
    def first_index(self) -> str | None:
        """The index in which every wheel is looked for first."""
        return None if self.origins else self.stack.index

    @property
    def locks(self) -> Path:
        return folder_for(self.platform, self.recipe)

    @property
    def gpus(self) -> list[int]:
        """On arm64, torch has no kernels before sm_80; and the GB10 exists only there."""
        gpus = self.stack.gpus
        if self.platform != platforms.ARM64:
            return gpus
        on_arm = {gpu for gpu in gpus if gpu >= 80}
        if 120 in gpus and GB10 in releases.gpus_of(release(self.stack.cuda)):
            on_arm.add(GB10)
        return sorted(on_arm or {80})

    @property
    def architectures(self) -> list[str]:
        return [f"sm_{gpu}" for gpu in self.gpus]

    @property
    def why_not_on_platform(self) -> str | None:
        if self.platform != platforms.ARM64:
            return None
        if self.stack.nvcc.source == "debian":
            return f"has no build for arm64: CUDA {self.stack.cuda} is too old"
        if self.stack.torch_from == "pypi" and release(self.stack.torch) < FIRST_FOR_ARM:
            return f"has no build for arm64: PyPI's torch {self.stack.torch} has no CUDA there"
        return None

    def require_platform(self) -> None:
        if why := self.why_not_on_platform:
            fix = f"Use a variant with torch {dotted(FIRST_FOR_ARM)} or later, such as cu130."
            raise KilnError(f"{self.name} {why}", fix)

    @property
    def label(self) -> str:
        return self.name + self.platform.suffix

    @property
    def tag(self) -> str:
        return f"torchkiln:{self.label}"

    @property
    def tags(self) -> tuple[str, ...]:
        if self.name.startswith(f"{self.stack.torch}-cu"):
            return (self.tag,)
        return self.tag, f"torchkiln:{self.stack.torch}-{self.label}"

    @property
    def minimum_driver(self) -> int | None:
        return releases.minimum_driver(release(self.stack.cuda))

    def describe(self) -> dict[str, object]:
        return {
            "name": self.name,
            **self.stack.model_dump(mode="json"),
            "torch_from": without_credentials(self.stack.torch_from),
            "architectures": self.architectures,
            "minimum_driver": self.minimum_driver,
            "tags": self.tags,
            "platform": str(self.platform),
        }


@dataclass(frozen=True)
class Matrix:
    path: Path
    variants: dict[str, Variant]
    asked_platform: Platform | None = None  # if the user named one

    @property
    def platform(self) -> Platform:
        return self.asked_platform or platforms.host()

    def variant(self, name: str) -> Variant:
        if name not in self.variants:
            raise KilnError(
                f"{self.path} has no variant {name!r}", f"Choose from: {', '.join(self.variants)}."
            )
        return self.variants[name]

    def certificate_path(self, name: str) -> Path:
        folder = self.path.parent / "certificates" / name
        return folder_for(self.platform, folder) / "certificate.json"
