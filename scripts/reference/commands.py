"""Every command and flag, read from the two argument parsers, and the nox sessions.

The parsers' own `--help` is not used: its text depends on the terminal and on their versions.
"""

import argparse
import inspect
import runpy
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints
from unittest import mock

import typer

from torchkiln import cli as host
from torchkiln.cli.shared import spelling_of
from torchkiln_core import cli as image
from torchkiln_core.util.errors import KilnError

from .markdown import code, document, paragraph, plain, table


class Parameter(NamedTuple):
    spellings: list[str]  # each with its value, such as `--out DIR`
    help: str | None
    is_repeatable: bool = False

    @property
    def is_option(self) -> bool:
        return self.spellings[0].startswith("--") and not self.spellings[0].startswith("-- ")


class Command(NamedTuple):
    name: str  # the words after `torchkiln`
    summary: str
    parameters: list[Parameter]


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for part in get_args(annotation) for choice in _choices(part))


def _typer_parameter(given: Any, annotation: Any) -> Parameter:
    value = given.metavar or "|".join(_choices(annotation)) or given.name.upper()
    if given.param_type_name == "argument":
        return Parameter([spelling_of(given)], given.help)
    flags, text = [*given.opts, *given.secondary_opts], given.help
    if text and given.show_default and (default := given.envvar or given.default):
        text += f" Default: {default}."
    return Parameter(
        flags if given.is_flag else [f"{f} {value}" for f in flags], text, given.multiple
    )


def _typer_command(name: str, command: Any) -> Command:
    annotations = get_type_hints(inspect.unwrap(command.callback))
    parameters = [_typer_parameter(each, annotations[each.name]) for each in command.params]
    if name == "cache":  # it hands these words on to the image's parser
        actions = "One of the [actions of `cache` in an image](#torchkiln-cache-info), as there."
        parameters.insert(0, Parameter(["ACTION"], actions))
    return Command(name, command.help, parameters)


def _argparse_parameter(action: argparse.Action) -> Parameter:
    if not action.option_strings:
        form = {"?": "[{}]", "*": "[{}]..."}.get(str(action.nargs), "{}")
        return Parameter([form.format(action.metavar)], action.help)
    value = "" if action.nargs == 0 else f" {action.metavar}"
    spellings = [flag + value for flag in action.option_strings]
    return Parameter(spellings, action.help, isinstance(action, argparse._AppendAction))


def _argparse_commands(
    parser: argparse.ArgumentParser, name: str, summary: str
) -> Iterator[Command]:
    """Those that can be run: `cache info`, and not `cache`."""
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    for group in groups:
        for choice in group._choices_actions:
            words = f"{name} {choice.dest}".strip()
            yield from _argparse_commands(group.choices[choice.dest], words, choice.help or "")
    if not groups:
        shown = (a for a in parser._actions if a.dest != "help" and a.help != argparse.SUPPRESS)
        yield Command(name, summary, list(map(_argparse_parameter, shown)))


def _sentence(text: str | None, subject: str) -> str:
    """argparse's helps are phrases in lower case, and typer's are sentences."""
    if not text:
        raise KilnError(f"`{subject}` has no help", "Give it one: it is its reference too.")
    return plain(text[0].upper() + text[1:].removesuffix(".") + ".")


def _parameters(command: Command) -> str:
    rows = []
    for each in sorted(command.parameters, key=lambda each: each.is_option):
        meaning = _sentence(each.help, f"{command.name} {each.spellings[0]}")
        if each.is_repeatable:
            meaning += " May be repeated."
        rows.append((code(*each.spellings), meaning))
    return table(("argument", "meaning"), rows) if rows else ""


def _section(command: Command, remark: str = "") -> str:
    words = ["torchkiln", command.name]
    if any(each.is_option for each in command.parameters):
        words.append("[OPTIONS]")
    words += [each.spellings[0] for each in command.parameters if not each.is_option]
    blocks = (
        f"### torchkiln {command.name}{remark}",
        paragraph(_sentence(command.summary, command.name)),
        f"```\n{' '.join(words)}\n```",
        _parameters(command),
    )
    return "\n\n".join(filter(None, blocks))


def _sessions(noxfile: Path) -> str:
    """The file is run against a stand-in, since nox may be installed in another environment."""
    found: dict[str, str] = {}

    def session(function: Any = None, *, name: str = "") -> Any:
        if function is None:
            return lambda function: session(function, name=name)
        found[name or function.__name__] = function.__doc__
        return function

    with mock.patch.dict(sys.modules, nox=mock.Mock(session=session)):
        variants = runpy.run_path(str(noxfile))["VARIANTS"]
    # What every variant has is listed once.
    uses = Counter(name.rpartition("-")[0] for name in found if name.endswith(tuple(variants)))
    rows = {}
    for name, summary in found.items():
        stem, _, variant = name.rpartition("-")
        if variant in variants and uses[stem] == len(variants):
            name, summary = f"{stem}-VARIANT", summary.replace(variant, "VARIANT")
        rows[code(name)] = _sentence(summary, f"nox -s {name}")
    return table(("session", "what it does"), rows.items())


def page(noxfile: Path) -> str:
    top: Any = typer.main.get_command(host.app)
    on_host = [
        _typer_command(n, each) for n, each in top.commands.items() if n not in image.ANYWHERE
    ]
    in_core = list(_argparse_commands(image.parser(), "", ""))
    return document(
        "Commands",
        "the argument parsers and noxfile.py",
        paragraph(
            """There are two programs named `torchkiln`. The one [on the host](#on-the-host) builds
            images and starts containers. The one [in an image](#in-an-image) acts on the container
            that it runs in. `doctor` and `explain` work [in any environment](#in-any-environment).
            A checkout also has [nox sessions](#nox-sessions)."""
        ),
        paragraph(
            """A *variant*, such as `cu130`, is one tested combination of torch, CUDA and Python.
            The [matrix](matrix.md) is the file that lists the variants. A *SIF* is an image as
            one file, for Apptainer, and a *sandbox* is the same as a folder. An *engine* is Docker,
            Podman or Apptainer."""
        ),
        paragraph(
            """The exit status is 0 on success, 1 if a check failed, and 2 for bad input or a
            missing tool. `run` ends with the status of your command. Every command takes `--help`
            and `--verbose`."""
        ),
        "## On the host",
        "These options go before the command, as in `torchkiln --matrix my.yaml build mine`:",
        _parameters(_typer_command("", top)),
        *map(_section, on_host),
        "## In any environment",
        paragraph(
            """Both programs have these commands, and so has the single file that
            [`torchkiln zipapp`](#torchkiln-zipapp) writes."""
        ),
        *(_section(each) for each in in_core if each.name in image.ANYWHERE),
        "## In an image",
        paragraph(
            """Start these through your engine, or as in `torchkiln run cu130 -- torchkiln patches`.
            `torchkiln --version` shows the version of torchkiln in the image."""
        ),
        *(
            _section(each, " (in an image)" if each.name in top.commands else "")
            for each in in_core
            if each.name not in image.ANYWHERE
        ),
        "## nox sessions",
        paragraph(
            """In a checkout, `nox -s NAME` runs a session, and `nox` alone runs `lint` and
            `tests-quick`.
            What follows `--` goes to the session's main command, as in
            `nox -s certify-cu130 -- --require-gpu`."""
        ),
        _sessions(noxfile),
    )
