"""The commands that work in any environment: in an image, on the host, and from one file."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from . import __version__
from .doctor import command as doctor
from .errors import run_command
from .explain import command as explain

COMMANDS: dict[str, Any] = {"doctor": doctor, "explain": explain}


def add_commands(commands: Any) -> None:
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.SUMMARY))


def run(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="torchkiln")
    parser.add_argument("--version", action="version", version=__version__)
    add_commands(parser.add_subparsers(required=True, metavar="COMMAND"))
    args = parser.parse_args(arguments)
    return int(args.run(args))


def main() -> NoReturn:
    run_command(run)
