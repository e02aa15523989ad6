"""doctor and explain, which are the core's own, and their single-file build."""

import shutil
import zipapp as zipapps
from pathlib import Path
from typing import Annotated

import typer

from torchkiln.util import paths
from torchkiln_core.util.files import is_stream, staged

# Their arguments, --help too, go to the core's parser.
PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
# This must parse on any Python, so that one that is too old gets a clear message.
_MAIN = """import sys
if sys.version_info < (3, 9):
    sys.stderr.write("torchkiln: this needs Python 3.9 or later.\\n"
                     "Start it with a later one, and name this one with `doctor --python`.\\n")
    sys.exit(2)
from torchkiln_portable.cli import main
main(in_image=False)
"""


def _hand_over(context: typer.Context) -> None:
    from torchkiln_core import cli

    raise typer.Exit(cli.run([str(context.info_name), *context.args]))


def doctor(context: typer.Context) -> None:
    """Say whether torch.compile works here, and if not, why and what to type."""
    _hand_over(context)


def explain(context: typer.Context) -> None:
    """Name the cause and the fix of an error, from a log or a traceback."""
    _hand_over(context)


def zipapp(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it.")] = paths.DIST
    / "torchkiln.pyz",
) -> None:
    """Write doctor and explain as one file, for any Python from 3.9."""
    with staged(out) as new:
        tree = new.with_name("tree")
        # Under another name: in an image, the start-up hook has imported the image's own core.
        ignored = shutil.ignore_patterns("__pycache__", "operators", "scenarios")
        shutil.copytree(paths.CORE, tree / "torchkiln_portable", ignore=ignored)
        (tree / "__main__.py").write_text(_MAIN)
        zipapps.create_archive(tree, new, "/usr/bin/env python3", compressed=True)
        new.chmod(0o755)
    if not is_stream(out):  # which may be stdout itself
        print(out)
