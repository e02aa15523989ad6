"""No command line ends in a traceback."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import typer
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ROOT

from torchkiln import cli as host
from torchkiln.cli import shared
from torchkiln.container import target
from torchkiln.engines import Oci
from torchkiln.matrix import load_matrix
from torchkiln_core import cli as image
from torchkiln_core.util import process
from torchkiln_core.util.errors import KilnError

MATRIX = load_matrix(ROOT / "matrix.yaml")
DOCKER = Oci("docker", "docker", "0")
ODD = [
    *(
        "",
        " ",
        "-",
        "--",
        ".",
        "..",
        "~",
        "a:b:c",
        "=",
        "é",
        "\udcff",
        "\n",
        "%s{}",
        "'",
        "x" * 300,
    ),
    *(
        "0",
        "-1",
        "1e999",
        "nan",
        "²",
        "9" * 5000,
        "[]",
        "null",
        "5",
        "2G",
        "cu130",
        "cu1",
        "docker",
    ),
    *("folder", "text", "binary", "loop", "dangling", "x.sif", "x.py", "text/x", "sm_90", "550"),
]
WORDS = st.sampled_from(ODD) | st.text(st.characters(exclude_characters="\0/"), max_size=6)
ON_HOST = {
    name: [flag for each in command.params for flag in each.opts if flag.startswith("--")]
    for name, command in typer.main.get_command(host.app).commands.items()
}
[_COMMANDS] = [each.choices for each in image.parser()._actions if each.dest == "command"]
IN_IMAGE = {name: list(parser._option_string_actions) for name, parser in _COMMANDS.items()}
IN_IMAGE["cache"] += ["--size", "--json"]
# So that a bad flag is not hidden behind a missing argument.
GOOD_START = {
    **{name: ["cu130"] for name in ("build", "sif", "run")},
    "bake": ["cu130", "true"],
    "pick": ["--driver=580", "--gpu=H100"],
    "report": [str(ROOT / "tests/unit/released/cu126.json")],
    "explain": ["binary"],
}


@st.composite
def command_lines(draw, commands):
    name = draw(st.sampled_from(sorted(commands)))
    flags = st.sampled_from([flag for flag in commands[name] if flag != "--help"] or ["--json"])
    actions = ["info", "verify", "prune", "save", "restore"] if name == "cache" else []
    words = [name, *([draw(st.sampled_from(actions))] if actions else [])]
    words += draw(st.just(GOOD_START.get(name, [])) | st.lists(WORDS, max_size=2))
    for flag, value in draw(st.lists(st.tuples(flags, st.none() | WORDS), max_size=3)):
        words.append(flag if value is None else f"{flag}={value}")
    return words


class Reached(BaseException):
    """The command line was accepted, and the slow work would begin."""


@contextlib.contextmanager
def sandboxed(*slow):
    """In a folder of odd files, with no program to run."""
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (here := top / "here/folder").mkdir(parents=True)
        stack.callback(os.chdir, os.getcwd())
        os.chdir(here.parent)
        Path("text").write_text(json.dumps([1]))
        for name in ("binary", "x.py", "x.sif"):
            Path(name).write_bytes(b"\xff\xfe\0hsqs")
        os.symlink("loop", "loop")
        os.symlink("nowhere", "dangling")
        env = {"PATH": str(here), "HOME": str(top), "TORCHKILN_CACHE": str(top / "cache")}
        stack.enter_context(mock.patch.dict(os.environ, env, clear=True))
        stack.enter_context(mock.patch.object(process, "verbose", False))
        stack.enter_context(mock.patch.object(sys, "stdin", None))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        for name in slow:
            stack.enter_context(mock.patch(name, side_effect=Reached))
        # `run_command` turns these two errors into a message and the status 2.
        stack.enter_context(contextlib.suppress(KilnError, OSError, Reached))
        try:
            yield
        except SystemExit as end:
            assert end.code in (None, 0, 1, 2)


@settings(max_examples=60)
@given(command_lines(ON_HOST))
@example(["build", "cu130", "--with=loop"])
@example(["bake", "cu130", "true", "--out=loop"])
@example(["certify", "cu130", "--workload=loop"])
@example(["report", *GOOD_START["report"], "--out=loop"])
def test_on_the_host(words):
    slow = ("torchkiln.build.lock.lock", "torchkiln_core.diagnose.doctor.command.examine")
    with (
        sandboxed(*slow, "shutil.copytree", "torchkiln.container.run.become"),
        mock.patch.object(shared, "load_matrix", lambda _, platform: MATRIX),
        mock.patch.object(target, "find_oci", lambda _: DOCKER),
        mock.patch.object(Oci, "require"),
        mock.patch.object(sys, "argv", ["torchkiln", *words]),
    ):
        host._run_app()


@settings(max_examples=60)
@given(command_lines(IN_IMAGE))
@example(["doctor", "--python=--"])
@example(["certify", "--out=--"])
@example(["verify", "--image-env=0"])
def test_in_the_image(words):
    slow = (
        "torchkiln_core.diagnose.doctor.command.examine",
        "torchkiln_core.certify.child.run",
        "torchkiln_core.startup.exports.Runner",
        "torchkiln_core.image.manifest.seal",
        "torchkiln_core.image.packages.load",
    )
    scan = mock.patch("torchkiln_core.image.manifest.scan_this_container", return_value={})
    with sandboxed(*slow), scan:
        image.run(words)


def test_a_traceback_would_be_noticed():
    with pytest.raises(ValueError, match="a fault"), sandboxed():
        raise ValueError("a fault")


def test_a_name_in_no_encoding_is_printed_as_it_is(tmp_path):
    out = os.fsencode(tmp_path) + b"/\xff.pyz"
    env = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    command = [sys.executable, "-m", "torchkiln", "zipapp", "--out", out]
    assert subprocess.check_output(command, env=env) == out + b"\n"
