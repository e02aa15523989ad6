"""The manual's command lines parse. tests/containers/test_guides.py runs those of the guides."""

import argparse
import functools
import os
import re
import shlex
import subprocess
import sys
from itertools import groupby, takewhile
from unittest import mock

import pytest
import typer
from manual import blocks_in, missing_from
from support import ROOT

from torchkiln import cli as host
from torchkiln_core import cli as image

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
# After one of these words, `torchkiln` is the image's. `broken` is a guide's own function.
STARTS_A_CONTAINER = {"apptainer", "docker", "podman", "kiln", "broken", "--"}


class Refused(Exception):
    """A parser does not take a command line, or nox has no such session."""


def commands_in(script):
    """The words of each simple command, also of those inside `$(...)` and after `sh -c`."""
    script = re.sub(r"(?ms)^cat > \S+\.py <<'END'$.*?^END$", "", script).replace("\\\n", " ")
    for line in script.splitlines():
        if not re.search("torchkiln|nox|bootstrap", line):
            continue
        lexer = shlex.shlex(re.sub(r"\d?>&\d|\d?[<>]+ ?[^\s)]+", "", line), None, True, ";|&()")
        lexer.whitespace_split = True
        for is_operator, words in groupby(lexer, lambda word: not word.strip(";|&()") and word):
            if not is_operator:
                yield (words := list(words))
                for before, word in zip(["", *words], words, strict=False):
                    for inner in [word] if before == "-c" else re.findall(r"\$\((.*)\)", word):
                        yield from commands_in(inner)


def parse_in_image(words):
    def refuse(_, message):
        raise Refused(message)

    with mock.patch.object(argparse.ArgumentParser, "error", refuse):
        try:
            image.parser().parse_args(words)
        except SystemExit as end:  # after --help or --version
            assert not end.code


@functools.cache
def host_parser():
    """With commands that do nothing, but for those that hand their words to the core's parser."""
    parser = typer.main.get_command(host.app)
    for command in parser.commands.values():
        command.invoke = lambda context: (
            context.allow_extra_args and parse_in_image([context.info_name, *context.args])
        )
    return parser


def parse_on_host(words):
    with mock.patch.dict(os.environ):  # --platform sets a variable as it is parsed
        try:
            host_parser().main(words, "torchkiln", standalone_mode=False)
        except Exception as error:  # each release of typer keeps its errors elsewhere
            raise Refused(error) from error


@functools.cache
def sessions():
    listing = subprocess.check_output([sys.executable, "-m", "nox", "--list"], cwd=ROOT, text=True)
    return set(re.findall(r"(?m)^[-*] (\S+)", listing))


def check_sessions(words):
    names = list(takewhile(lambda word: not word.startswith("-"), words))
    if unknown := set(names) - sessions():
        raise Refused(f"nox has no session {', '.join(unknown)}")
    if "--" in words and (ours := re.fullmatch(r"(build|certify|sif)-(cu\d+)", names[-1])):
        parse_on_host([*ours.groups(), *words[words.index("--") + 1 :]])


def check(words):
    for place, word in enumerate(words):
        before, after = words[:place], words[place + 1 :]
        if word == "nox" and after[:1] in (["-s"], ["--sessions"]):
            check_sessions(after[1:])
        elif word.endswith("scripts/bootstrap"):
            check_sessions(after[after[:1] == ["--install-engine"] :])
        elif word.endswith("torchkiln.pyz") and before[-1:] in ([], ["python"], ["python3"]):
            parse_in_image(after)
        elif word == "torchkiln" and after:
            if STARTS_A_CONTAINER & set(before) or after[0] in host.IMAGE_COMMANDS:
                parse_in_image(after)
            else:
                parse_on_host(after)


def refusals(script):
    found = []
    for words in commands_in(script):
        try:
            check([word for word in words if word != "--verbose"])  # it may stand anywhere
        except Refused as error:
            found.append(f"{shlex.join(words)}: {error}")
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_parses_and_every_session_exists(page):
    blocks = blocks_in(page.read_text())
    assert [each for block in blocks for each in refusals(block.commands)] == []
    assert blocks or page.parent.name != "guides"


@pytest.mark.parametrize(
    "script",
    [
        "torchkiln biuld .",
        "torchkiln publish .   # it lacks the repository",
        "A=1 torchkiln sif . \\\n    --compression lz4 > log 2>&1",
        "torchkiln cache share",
        "torchkiln patches --all",
        "python train.py 2>&1 | torchkiln explain --yaml",
        'eval "$(torchkiln doctor --export-all)"',
        "kiln sh -c 'true; torchkiln why --now'",
        "apptainer exec a.sif torchkiln certify --slurm",
        "torchkiln run . -- torchkiln build .",
        "python3 torchkiln.pyz doctor --fast",
        "nox -s lint test",
        "nox -s certify-cu130 -- --quickly",
        "scripts/bootstrap --install-engine certify-cu1",
    ],
)
def test_a_wrong_line_is_found(script):
    assert len(refusals(script)) == 1


def test_a_guides_blocks_come_with_their_heading_and_their_promise():
    page = "## 1. Go\n```sh\n# a comment\ngo\n```\nSee:\n```text\nwent … far\n```\n```\nother\n```"
    [block] = blocks_in(page)
    assert block == ("1. Go", "# a comment\ngo\n", ["went … far"])
    assert missing_from("first\n  went   very far\n", block.promised) == []
    assert missing_from("went very far, and failed\n", block.promised) == block.promised


def test_no_commands_help_shows_a_python_type_or_doubled_marks(capsys):
    for name in host_parser().commands.keys() - image.ANYWHERE:
        parse_on_host([name, "--help"])
        text = capsys.readouterr().out
        assert text.startswith(f"Usage: torchkiln {name} [OPTIONS]")
        assert not re.search(r"(?i)<(bool|str|int|float|path|list)|\{|\[\[|\.{4}", text), text
