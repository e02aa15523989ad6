"""What a matrix file holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from torchkiln_core.errors import KilnError

Minor = Annotated[str, Field(pattern=r"^\d+\.\d+$")]
Release = Annotated[str, Field(pattern=r"^\d+\.\d+\.\d+$")]
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.-]{0,63}$")]  # fit for a tag and a folder
Architecture = Annotated[str, Field(pattern=r"^sm_\d{2,3}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Nvcc(_Strict):
    source: Literal["wheels"]
    version: Release


class Stack(_Strict):
    cuda: Minor
    python: Minor
    torch: Release
    triton: Release
    torchvision: Release
    nvcc: Nvcc
    debian: Annotated[str, Field(pattern=r"^[a-z]+$")]
    gcc: Annotated[str, Field(pattern=r"^\d+$")]
    architectures: Annotated[tuple[Architecture, ...], Field(min_length=1)]


class MatrixFile(_Strict):
    version: Literal["1"]
    variants: Annotated[dict[Name, Stack], Field(min_length=1)]


@dataclass(frozen=True)
class Variant:
    name: str
    stack: Stack
    recipe: Path  # the folder of its locks

    @property
    def tag(self) -> str:
        return f"torchkiln:{self.name}"

    @property
    def tags(self) -> tuple[str, str]:
        return self.tag, f"torchkiln:{self.stack.torch}-{self.name}"

    def describe(self) -> dict[str, object]:
        return {"name": self.name, **self.stack.model_dump(mode="json")}


@dataclass(frozen=True)
class Matrix:
    path: Path
    variants: dict[str, Variant]

    def variant(self, name: str) -> Variant:
        if name not in self.variants:
            raise KilnError(
                f"{self.path} has no variant {name!r}", f"Choose from: {', '.join(self.variants)}."
            )
        return self.variants[name]
