"""The `torchkiln` command on the host.

Commands import what they need: certifying a SIF on a cluster loads nothing of the build.
"""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from torchkiln import __version__, paths
from torchkiln.engines import find_apptainer, find_oci
from torchkiln.matrix import Matrix, load_matrix
from torchkiln_core.errors import CHECK_FAILED, run_command

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Builder(str, Enum):
    docker = "docker"
    podman = "podman"


class Runner(str, Enum):
    docker = "docker"
    podman = "podman"
    apptainer = "apptainer"


class Compression(str, Enum):
    zstd = "zstd"
    gzip = "gzip"


VariantName = Annotated[str, typer.Argument(metavar="VARIANT", help="A name from the matrix.")]
BuilderOption = Annotated[Builder | None, typer.Option(help="Default: the first that works.")]


BuildFirst = Annotated[bool, typer.Option("--build", help="Bring the variant up to date first.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    matrix: Annotated[
        Path, typer.Option(metavar="FILE", help="Another matrix.", show_default=False)
    ] = paths.MATRIX,
    version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False,
) -> None:
    """Build and certify container images in which torch.compile works."""
    context.obj = matrix


def _matrix(context: typer.Context) -> Matrix:
    return load_matrix(context.obj)


@app.command("list")
def list_variants(
    context: typer.Context, as_json: Annotated[bool, typer.Option("--json")] = False
) -> None:
    """Show the variants."""
    variants = _matrix(context).variants.values()
    if as_json:
        print(json.dumps([variant.describe() for variant in variants], indent=1))
        return
    for variant in variants:
        stack = variant.stack
        print(
            f"{variant.name}  torch {stack.torch}, Triton {stack.triton}, CUDA {stack.cuda}, "
            f"Python {stack.python}; driver {variant.minimum_driver}+; "
            f"{' '.join(stack.architectures)}"
        )


@app.command()
def pick(
    context: typer.Context,
    driver: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Such as 550.54.15. Default: this one.")
    ] = None,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Such as A100 or sm_80; repeatable.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Name the best variant for a driver and its GPUs, and why the others won't do."""
    from torchkiln import certificates
    from torchkiln.pick import describe_machine, judge_all, render

    matrix, machine = _matrix(context), describe_machine(driver, gpu or [])
    certified = [n for n, c in certificates.beside(matrix).items() if certificates.is_certified(c)]
    verdicts = judge_all(matrix.variants.values(), machine, certified)
    best = verdicts[0].variant if verdicts[0].works else None
    result = {"best": best, "variants": [verdict._asdict() for verdict in verdicts]}
    print(json.dumps(result, indent=1) if as_json else render(verdicts, machine))
    if best is None:
        raise typer.Exit(CHECK_FAILED)


@app.command()
def lock(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="[VARIANT]...")] = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Drop the existing pins.")] = False,
) -> None:
    """Write the hashed locks in recipes/, beside the matrix."""
    from torchkiln.build.lock import lock

    matrix = _matrix(context)
    for variant in [matrix.variant(name) for name in names or matrix.variants]:
        lock(variant, upgrade=upgrade)


@app.command()
def build(
    context: typer.Context,
    name: VariantName,
    requirements: Annotated[
        Path | None, typer.Option("--with", metavar="FILE", help="Add these Python requirements.")
    ] = None,
    apt: Annotated[
        list[str] | None, typer.Option(metavar="PACKAGE", help="Add this Debian package.")
    ] = None,
    tag: Annotated[str | None, typer.Option(help="Use this tag instead.")] = None,
    base: Annotated[str | None, typer.Option(help="Start from this Debian image.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Redo every step.")] = False,
    engine: BuilderOption = None,
) -> None:
    """Build the image torchkiln:VARIANT."""
    from torchkiln.build.extras import read_extras
    from torchkiln.build.image import build_image

    variant = _matrix(context).variant(name)
    extras = read_extras(requirements, apt or [])
    builder = find_oci(engine.value if engine else None)
    print(build_image(builder, variant, extras=extras, tag=tag, base=base, no_cache=no_cache))


@app.command()
def sif(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="VARIANT", help="Or an image's reference.")],
    out: Annotated[Path | None, typer.Option(help="Default: dist/torchkiln-VARIANT.sif.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Write a folder instead.")] = False,
    compression: Compression = Compression.zstd,
    build_first: BuildFirst = False,
    engine: BuilderOption = None,
) -> None:
    """Turn a built image into a SIF, with the same ENV, labels and content digest."""
    from torchkiln.build.image import build_image
    from torchkiln.build.sif import make_sif
    from torchkiln.target import image_and_label

    image, label = image_and_label(name, _matrix(context))
    default = paths.sif_of(label).with_suffix("") if sandbox else paths.sif_of(label)
    builder = find_oci(engine.value if engine else None)
    apptainer = find_apptainer()
    if build_first:
        build_image(builder, _matrix(context).variant(name))
    out = out or default
    make_sif(builder, apptainer, image, out, sandbox=sandbox, compression=compression.value)
    print(out)


@app.command()
def certify(
    context: typer.Context,
    target: Annotated[str, typer.Argument(help="A variant, an image, a SIF or a sandbox folder.")],
    engine: Annotated[Runner | None, typer.Option(help="Default: what suits TARGET.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="The toolchain, two workloads.")] = False,
    require_gpu: Annotated[bool, typer.Option("--require-gpu", help="Fail without one.")] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="ID", help="Just this check.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: dist/TARGET.")] = None,
    controls: Annotated[
        bool, typer.Option("--controls", help="See each scenario fail, too.")
    ] = False,
    build_first: BuildFirst = False,
) -> None:
    """Run the suite and the hostile-host scenarios, and write certificate.json."""
    from torchkiln.certify import certify
    from torchkiln.target import resolve
    from torchkiln_core.bench.suite import Options

    if build_first and engine is Runner.apptainer:
        sif(context, target, build_first=True)
    elif build_first:
        build(context, target, engine=Builder(engine.value) if engine else None)
    found = resolve(target, engine.value if engine else None, _matrix(context))
    options = Options(quick=quick, require_gpu=require_gpu, only=tuple(only or ()))
    if not certify(found, options, out or paths.DIST / found.label, controls=controls):
        raise typer.Exit(CHECK_FAILED)


def _run_app() -> int:
    app(prog_name="torchkiln")
    return 0


def main() -> NoReturn:
    run_command(_run_app)
