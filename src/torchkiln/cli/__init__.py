"""The `torchkiln` command on the host.

Each command imports what it needs, so that a cluster loads nothing of the build.
"""

import shlex
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from torchkiln import __version__
from torchkiln.cli import (
    building,
    certificates,
    diagnosis,
    environments,
    registry,
    running,
    shared,
    variants,
)
from torchkiln.util import paths
from torchkiln_core import cli as core_cli
from torchkiln_core.util.errors import KilnError, run_command

IMAGE_COMMANDS = ("bench", "env", "patches", "seal")
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # the other kind of help prints `<bool>` beside every flag
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    matrix: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="Read the variants from this matrix.", show_default=False
        ),
    ] = paths.MATRIX,
    verbose: Annotated[  # only for --help: `take_verbose` finds it before or after the command
        bool, typer.Option("--verbose", help="Show each command that is run.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Build and certify container images in which torch.compile works."""
    context.obj = matrix


app.command("list")(variants.list_variants)
for command in (
    *(variants.pick, variants.lock, building.build, building.sif, running.run, running.bake),
    *(running.check, running.why, variants.outdated, registry.sbom),
    *(environments.enable, environments.disable),
    *(certificates.certify, certificates.report, registry.publish, registry.verify),
):
    app.command()(command)
app.command(context_settings=diagnosis.PASS_THROUGH)(diagnosis.doctor)
app.command(context_settings=diagnosis.PASS_THROUGH)(diagnosis.explain)
app.command(context_settings=diagnosis.PASS_THROUGH | {"help_option_names": ["--help"]})(
    running.cache
)
app.command()(diagnosis.zipapp)
for declared in app.registered_commands:
    declared.cls = shared.Command
    # Otherwise the list of commands would cut each sentence short.
    declared.short_help = (declared.callback.__doc__ or "").partition("\n")[0]


def _run_app() -> int:
    words = core_cli.take_verbose(sys.argv[1:])
    if words and words[0] in IMAGE_COMMANDS:
        fix = f"Run `torchkiln run cu130 -- torchkiln {shlex.join(words)}`, or name another image."
        raise KilnError(f"`{words[0]}` runs inside an image", fix)
    app(words, prog_name="torchkiln")
    return 0


def main() -> NoReturn:
    run_command(_run_app)
