"""Commands that make images, and run them."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from torchkiln.cli.shared import (
    AptOption,
    AsJson,
    BuilderOption,
    BuildFirst,
    ExtraOption,
    GroupOption,
    ImageName,
    PlatformOption,
    RunnerOption,
    TargetName,
    TorchOption,
    WithOption,
    matrix_of,
)
from torchkiln.container.target import (
    any_built,
    image_and_label,
    project_folder,
    require_built,
    resolve,
    sif_path,
)
from torchkiln.engines import Apptainer, find_apptainer, find_oci
from torchkiln_core import cli as core_cli
from torchkiln_core.util.errors import KilnError

GpuOption = Annotated[
    bool | None, typer.Option(help="Give the job the GPUs. Default: if this host has any.")
]
Binds = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SOURCE[:TARGET][:ro]", help="Mount this path too, writable unless :ro is given."
    ),
]
CacheOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", envvar="TORCHKILN_CACHE", help="Where compiled code is kept."),
]
Variables = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME[=VALUE]", help="Set this variable, or pass yours on by its name."),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        metavar="IMAGE",
        help="The image or SIF to run in. Default: the last built variant of the matrix.",
    ),
]
EngineOptions = Annotated[
    list[str] | None, typer.Option(metavar="FLAG", help="Hand this to the engine.")
]


def build(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="VARIANT|PATH", help="A name from the matrix, or a project's folder."
        ),
    ] = None,
    torch: TorchOption = None,
    requirements: WithOption = None,
    apt: AptOption = None,
    extra: ExtraOption = None,
    group: GroupOption = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Set this while packages are built from source."),
    ] = None,
    tag: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this tag. A project keeps its usual one too."),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="Start from this Debian image.")
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Redo every step.")] = False,
    locked: Annotated[
        bool, typer.Option("--locked", help="Fail rather than take a package that is not locked.")
    ] = False,
    engine: BuilderOption = None,
    platform: PlatformOption = None,
) -> None:
    """Build the image of a variant, of a project such as `.`, or of a release of torch."""
    from torchkiln.build.image import build_image
    from torchkiln.cli import projects

    matrix = matrix_of(context)
    folder, variant = projects.subject(name, torch, matrix)
    if variant and not (folder or requirements or apt or extra or group):
        options = {"no_cache": no_cache, "locked": locked}
        print(build_image(find_oci(engine), variant, tag=tag, base=base, **options))
        return
    request = projects.Request(
        matrix, folder, variant, extra, group, apt, requirements, engine, base
    )
    print(projects.build(request, tag, env or [], no_cache=no_cache, locked=locked))


def sif(
    context: typer.Context,
    name: ImageName,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Where to write. Default: dist/torchkiln-VARIANT.sif."),
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Write a folder instead.")] = False,
    squashfs: Annotated[
        bool, typer.Option("--squashfs", help="Write a .sqsh for Enroot and Pyxis instead.")
    ] = False,
    compression: Annotated[
        Literal["zstd", "gzip"] | None,
        typer.Option(help="Default: zstd, unless this Apptainer is older than 1.4."),
    ] = None,
    build_first: BuildFirst = False,
    engine: BuilderOption = None,
    platform: PlatformOption = None,
) -> None:
    """Turn a built image into a SIF, with the same ENV, labels and content digest."""
    from torchkiln.build.sif import make_sif, make_squashfs, require_replaceable

    squashfs = squashfs or bool(out and out.suffix in (".sqsh", ".squashfs"))
    if sandbox and squashfs:
        raise KilnError("a sandbox is a folder, and a squashfs a file", "Ask for one of them.")
    matrix = matrix_of(context)
    image, suffix = image_and_label(name, matrix)[0], ".sqsh" if squashfs else ".sif"
    out = out or sif_path(name, matrix).with_suffix("" if sandbox else suffix)
    builder = find_oci(engine)
    apptainer = None if squashfs else find_apptainer()
    if build_first:
        require_replaceable(out, sandbox=sandbox)
        with contextlib.redirect_stdout(sys.stderr):
            build(context, name, engine=engine)
    if project_folder(name, matrix):
        require_built(builder, name, matrix)
    if apptainer:
        make_sif(builder, apptainer, image, out, sandbox=sandbox, compression=compression)
    else:
        make_squashfs(builder, image, out, compression or "zstd")
    print(out)


def run(
    context: typer.Context,
    target: TargetName,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND...", help="Default: a shell, or the image's own command."
        ),
    ] = None,
    gpu: GpuOption = None,
    cache: CacheOption = None,
    bind: Binds = None,
    env: Variables = None,
    engine_option: EngineOptions = None,
    show: Annotated[
        bool, typer.Option("--print", help="Only show the engine's command line.")
    ] = False,
    engine: RunnerOption = None,
    platform: PlatformOption = None,
) -> None:
    """Run a command in an image: on the GPUs, as you, in this folder, with a cache."""
    from torchkiln.container import run

    found = resolve(target, engine, matrix_of(context), may_pull=True)
    launch = run.launch_for(
        found,
        command or [],
        gpu=gpu,
        cache=cache,
        binds=bind or [],
        env=env or [],
        engine_options=engine_option or [],
        live_code=True,
    )
    invocation = run.invocation_of(found, launch)
    if show:
        print(run.command_line(invocation))
        return
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    if isinstance(found.engine, Apptainer) and os.path.exists(found.image):
        found.engine.require_namespaces(Path(found.image))
    run.become(invocation)


def cache(
    context: typer.Context,
    target: TargetOption = None,
    cache: CacheOption = None,
    engine: RunnerOption = None,
) -> None:
    """Manage the cache that `run` uses: info, verify, prune, save, restore or share."""
    from torchkiln_core.cache.shared import offer

    args, binds = core_cli.parser().parse_args(words := ["cache", *context.args]), []
    if args.action in ("save", "restore", "share") and args.argument:
        folder = Path(os.path.abspath(args.argument))
        if args.action == "save":
            folder.mkdir(parents=True, exist_ok=True)
        elif args.action == "share":
            offer.prepare(folder)
        words, binds = ["cache", args.action, str(folder)], [str(folder)] * folder.is_dir()
    target = target or any_built(engine, matrix_of(context))
    run(context, target, ["torchkiln", *words], False, cache, binds, [], engine=engine)


def why(
    context: typer.Context,
    target: TargetOption = None,
    cache: CacheOption = None,
    as_json: AsJson = False,
    engine: RunnerOption = None,
) -> None:
    """Say what the last job of `run` compiled afresh, and why."""
    target = target or any_built(engine, matrix_of(context))
    words = ["torchkiln", "why", *["--json"] * as_json]
    run(context, target, words, False, cache, [], [], engine=engine)


def bake(
    context: typer.Context,
    target: TargetName,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The warm-up, which compiles.")
    ],
    tag: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The new image's tag. Default: torchkiln:VARIANT-baked."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Write a SIF, or without .sif a sandbox. Default for a SIF: NAME-baked.sif.",
        ),
    ] = None,
    gpu: GpuOption = None,
    bind: Binds = None,
    env: Variables = None,
    engine_option: EngineOptions = None,
    engine: RunnerOption = None,
) -> None:
    """Run your warm-up script, and make an image or SIF that starts with what it compiled."""
    from torchkiln.build import bake
    from torchkiln.container import run

    found = resolve(target, engine, matrix_of(context))
    launch = run.launch_for(
        found,
        command,
        gpu=gpu,
        cache=None,
        binds=bind or [],
        env=env or [],
        engine_options=engine_option or [],
    )
    print("\n".join(bake.bake(found, launch, tag, out)))
