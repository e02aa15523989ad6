"""Arguments and options that several commands take."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from torchkiln.matrix import Matrix, load_matrix
from torchkiln.util import platforms

Runner = Literal["docker", "podman", "apptainer"]
TARGET_HELP = "A variant, a project's folder, an image, a SIF or a sandbox."
ImageName = Annotated[
    str, typer.Argument(metavar="VARIANT", help="A variant, a project's folder or an image.")
]
TargetName = Annotated[str, typer.Argument(metavar="TARGET", help=TARGET_HELP)]
OciOption = Annotated[
    Literal["docker", "podman"] | None,
    typer.Option(help="The engine. Default: TORCHKILN_ENGINE, or the first that works."),
]
BuilderOption = Annotated[
    Runner | None,
    typer.Option(help="The engine. Default: TORCHKILN_ENGINE, or the first that works."),
]
RunnerOption = Annotated[
    Runner | None, typer.Option(help="The engine. Default: the one that suits the target.")
]
BuildFirst = Annotated[
    bool, typer.Option("--build", help="Build the image first, if it is out of date.")
]
TorchOption = Annotated[
    str | None,
    typer.Option(metavar="VERSION", help="Use this release of torch: 2.9, say, or latest."),
]
WithOption = Annotated[
    Path | None, typer.Option("--with", metavar="FILE", help="Add these Python requirements.")
]
AptOption = Annotated[
    list[str] | None, typer.Option(metavar="PACKAGE", help="Add this Debian package.")
]
ExtraOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Add this extra of the project.")
]
GroupOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Add this dependency group of the project.")
]
GpusOption = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Compile packages only for these GPUs, such as a100,h100."),
]
PlatformOption = Annotated[
    str | None,
    typer.Option(
        metavar="linux/amd64|linux/arm64",
        help="The image's platform. Default: TORCHKILN_PLATFORM, or this host's.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def matrix_of(context: typer.Context, platform: str | None = None) -> Matrix:
    """The matrix carries the command's platform to all that is built, locked or run from it."""
    return load_matrix(context.obj, platform=platforms.asked_for(platform))


def spelling_of(argument: Any) -> str:
    """As a line of usage has it. `certify` takes TARGET as optional only to ask for it itself."""
    name = str(argument.metavar or argument.name.upper())
    is_bare = argument.required or name == "TARGET" or name.startswith("[")
    return name if is_bare else f"[{name}]"


class Command(TyperCommand):
    """Its help has none of the Python types, braces and doubled brackets that typer adds."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if each.param_type_name == "argument")
        return ["[OPTIONS]", *map(spelling_of, arguments)]

    def get_help(self, ctx: Any) -> str:
        text = super().get_help(ctx)
        return re.sub(r"(?i) <(list\[)?(str|path)\]?>", lambda found: " " * len(found[0]), text)
