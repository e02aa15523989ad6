"""What a user's program can see of torchkiln, as sets of plain statements.

`tests/unit/released/record.py` runs these functions on the released code, and the contract tests
run them on today's code. So they use only what a user has: the command lines and their output,
the noxfile, and `torchkiln_core.bench.declare`.
"""

import argparse
import contextlib
import dataclasses
import enum
import importlib
import inspect
import io
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import typing
from pathlib import Path
from unittest import mock

COMMIT = "563a966da9f7a54ed5a15f753744f3c3902e0459"
ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/unit/released"
STORED = RELEASED / "stored"
HOST, CORE = "torchkiln", "torchkiln_core"


def recorded(name):
    return json.loads((RELEASED / "surface" / f"{name}.json").read_text())


def lost(name, today):
    """The statements that held for the release, and do not hold today."""
    assert recorded(name), f"nothing is recorded as {name}"
    return sorted(set(recorded(name)) - set(today))


# The released code itself.


def has_release():
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return bool(shutil.which("git")) and not subprocess.run(command, capture_output=True).returncode


def unpack_release(folder):
    """Its files get a checkout's modes, so that the engine's layer cache serves its build."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run(["chmod", "-R", "go-w", folder], check=True)
    return folder


# Running a command line in this process, which is many times faster than starting a Python.


def call(program, *arguments, env=None):
    """Run a package as `python -m` does, or a zipapp by its path."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    argv, status = [str(program), *map(str, arguments)], 0
    run = runpy.run_path if isinstance(program, Path) else runpy.run_module
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.enter_context(mock.patch.dict(os.environ, env or {}))
        stack.enter_context(mock.patch.multiple(sys, argv=argv, stdout=out, stderr=err))
        try:
            run(str(program), run_name="__main__")
        except SystemExit as ending:
            status = ending.code or 0
    return subprocess.CompletedProcess(
        argv, status, *(s.buffer.getvalue().decode() for s in (out, err))
    )


# Command lines.


def _option(name, *, takes_value, choices, repeats):
    if not takes_value:
        return [f"{name} is a switch"]
    values = [f"{name} takes {choice}" for choice in choices or ["a free value"]]
    if repeats:
        values.append(f"{name} may be repeated")
    return values


def _arguments(command, least, most, needs_option):
    counts = [f"{command} takes {count} argument(s)" for count in range(least, min(most, 4) + 1)]
    if not needs_option:
        counts.append(f"{command} needs no option")
    return counts


def _choices(hint):
    """They are read from the annotation, since each release of typer keeps them elsewhere."""
    if isinstance(hint, enum.EnumMeta):
        return [member.value for member in hint]
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    return [choice for part in typing.get_args(hint) for choice in _choices(part)]


def _of_click(name, command):
    hints = typing.get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    options = [each for each in command.params if each.param_type_name == "option"]
    for each in options:
        for flag in (*each.opts, *each.secondary_opts):
            yield from _option(
                f"{name} {flag}",
                takes_value=not each.is_flag,
                choices=_choices(hints.get(each.name)),
                repeats=each.multiple,
            )
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    least = sum(each.required for each in arguments)
    most = sum(sys.maxsize if each.nargs < 0 else each.nargs for each in arguments)
    yield from _arguments(name, least, most, any(each.required for each in options))
    for word, subcommand in getattr(command, "commands", {}).items():
        if word not in ("doctor", "explain"):
            yield from _of_click(f"{name} {word}", subcommand)


def _of_argparse(name, parser):
    least, most, needs_option = 0, 0, False
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from _of_argparse(f"{name} {word}", subparser)
        elif not action.option_strings:
            least += action.nargs not in ("?", "*")
            most += sys.maxsize if action.nargs in ("*", "+") else 1
        else:
            needs_option |= action.required
            for flag in action.option_strings:
                yield from _option(
                    f"{name} {flag}",
                    takes_value=action.nargs != 0,
                    choices=action.choices,
                    repeats=isinstance(action, argparse._AppendAction),
                )
    yield from _arguments(name, least, most, needs_option)


def argparse_commands(program, *arguments):
    """Of the parser that this command line reaches, wherever that is defined."""
    parse = argparse.ArgumentParser.parse_known_args
    with mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=parse
    ) as spy:
        done = call(program, *arguments, "--help")
    assert done.returncode == 0, done.stderr
    return set(_of_argparse("torchkiln", spy.call_args_list[0].args[0]))


def host_commands():
    import typer.main

    from torchkiln.cli import app

    found = set(_of_click("torchkiln", typer.main.get_command(app)))
    for word in ("doctor", "explain"):  # The host hands their arguments to the core's parser.
        handed_over = argparse_commands(HOST, word)
        found |= {each for each in handed_over if each.startswith(f"torchkiln {word} ")}
    return found


def zipapp_commands(folder):
    done = call(HOST, "zipapp", "--out", folder / "torchkiln.pyz")
    assert done.returncode == 0, done.stderr
    return argparse_commands(folder / "torchkiln.pyz")


def nox_sessions(root):
    import nox.registry

    with mock.patch.object(sys, "path", list(sys.path)):
        runpy.run_path(str(root / "noxfile.py"))
    return set(nox.registry.get())


def tags():
    variants = json.loads(call(HOST, "list", "--json").stdout)
    return {tag for variant in variants for tag in variant["tags"]}


# JSON.

_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_KINDS |= {int: "a number", float: "a number"}


def fields(data, path=""):
    """Each field's path and type. An item of a list goes by its `id` or `link`, if it has one."""
    found = {f"{path} is there"} if path else set()
    if path and data is not None:
        found.add(f"{path} is {_KINDS[type(data)]}")
    if isinstance(data, dict):
        found = found.union(*(fields(value, f"{path}.{key}") for key, value in data.items()))
    elif isinstance(data, list):
        for item in data:
            name = item.get("id") or item.get("link") or "" if isinstance(item, dict) else ""
            found |= fields(item, f"{path}[{name}]")
    return found


def outcomes(folder):
    """The exit status of commands that need no engine, and the fields of any JSON they print."""
    (folder / "known.log").write_text("RuntimeError: Triton requires CUDA 11.4+\n")
    (folder / "unknown.log").write_text("All is well.\n")
    (folder / "bad.yaml").write_text("version: 1\nvariants: {}\n")
    shutil.copy(RELEASED / "cu130.json", folder / "gpu.json")
    later = json.loads((RELEASED / "cu126.json").read_text()) | {"created": "2999-01-01T00:00:00Z"}
    (folder / "no-gpu.json").write_text(json.dumps(later))
    # Without its site folder this Python has no torch, whatever is installed.
    (folder / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    (folder / "python").chmod(0o755)
    lines = [
        "--version",
        "list --json",
        "pick --driver 580.65.06 --gpu H100 --gpu sm_80 --json",
        "pick --driver 390 --gpu sm_90 --json",
        "pick --driver 580 --gpu no-such-gpu",
        "explain known.log --json",
        "explain unknown.log --json",
        "explain missing.log",
        "doctor --python ./python --json",
        "doctor --python ./missing",
        "report gpu.json no-gpu.json --format markdown",
        "report gpu.json no-gpu.json --format markdown --fail-on-regression",
        "report gpu.json gpu.json --format markdown --fail-on-regression",
        "report missing.json",
        "--matrix bad.yaml list",
        "list --no-such-flag",
    ]
    found, before = set(), os.getcwd()
    os.chdir(folder)
    try:
        for line in lines:
            done = call(HOST, *line.split())
            found.add(f"{line}: exits with {done.returncode}")
            if "--json" in line and done.stdout:
                found |= {f"{line}: {each}" for each in fields(json.loads(done.stdout))}
    finally:
        os.chdir(before)
    return found


def explained(messages, folder):
    """What `explain` names in each message."""
    found = set()
    for message in messages:
        (folder / "log").write_text(message)
        findings = json.loads(call(CORE, "explain", folder / "log", "--json").stdout)["findings"]
        found |= {f"{each['id']}: {message}" for each in findings if each["certain"]}
    return found


# Python.


def _signature(name, function):
    """A new parameter breaks no caller if it comes last and has a default."""
    parameters = inspect.signature(function).parameters.values()
    needed = []
    for place, each in enumerate(parameters):
        yield f"{name}: parameter {place} is {each.name}, {each.kind.name.lower()}"
        if each.default is not each.empty:
            default = "a function" if callable(each.default) else repr(each.default)
            if dataclasses.is_dataclass(each.default):
                default = f"a {type(each.default).__name__}"
            yield f"{name}: {each.name} defaults to {default}"
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            needed.append(each.name)
    yield f"{name} needs {', '.join(needed) or 'no argument'}"


def python_names(names):
    module, found = importlib.import_module("torchkiln_core.bench.declare"), set()
    for name in names:
        value = getattr(module, name, None)
        if isinstance(value, type) and issubclass(value, Exception):
            found.add(f"{name} is an exception")
        elif callable(value):
            found.update(_signature(name, value))
        elif isinstance(value, dict):
            found |= {f"{name}[{key!r}] is text" for key in value if isinstance(value[key], str)}
        if dataclasses.is_dataclass(value):
            found |= {f"{name} has the field {each.name}" for each in dataclasses.fields(value)}
    return found


# A fleet, without Slurm or Apptainer. The container tests use the real ones.

_SINFO = """#!/bin/sh
for word; do case $word in --format=*) format=${word#*=};; esac; done
for node in n1:idle n2:$STATE_OF_N2; do
    echo "$format" |
        sed "s/%N/${node%:*}/; s/%P/all/; s/%T/${node#*:}/; s/%G//; s/%c/2/; s/%m/8000/"
done
"""
_SBATCH = """#!/bin/sh
for word; do case $word in --output=*) log=${word#*=};; esac; done
cp "$CERTIFICATE" "${log%/*}/certificate.json" && echo 7
"""


def certify_fleet(folder, *flags, n2="down"):
    """Certify the nodes n1 and n2 into `folder`/out. A job leaves the released certificate."""
    for name in ("bin", "sandbox/.singularity.d", "sandbox/opt/torchkiln"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(STORED / "manifest.json", folder / "sandbox/opt/torchkiln")
    programs = {"sinfo": _SINFO, "sbatch": _SBATCH, "squeue": "#!/bin/sh\necho 7 COMPLETED\n"}
    for name, text in programs.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "STATE_OF_N2": n2}
    env["CERTIFICATE"] = str(RELEASED / "cu130.json")
    where = ["--slurm", "--partition=all", "--out", folder / "out"]
    return call(HOST, "certify", folder / "sandbox", *where, *flags, env=env)


def fleet_flags(folder):
    """The recorded campaigns. Between them they fill each part of the `subject` of fleet.json."""
    (folder / "net.py").write_text("def build(setting):\n    raise NotImplementedError\n")
    chosen = ["--only=nvcc", "--only=no-ldconfig", "--require-gpu", "--workload", folder / "net.py"]
    return {"full": [], "quick": ["--quick"], "chosen": chosen}


def small_tree(folder):
    """The files that the recorded manifest describes. The last is one that runtimes inject."""
    files = {
        "usr/bin/tool": 0o755,
        "opt/caf\u00e9 data": 0o644,
        "opt/key": 0o600,
        "etc/hosts": 0o644,
    }
    for name, mode in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"This is {name}.\n", encoding="utf-8")
        (folder / name).chmod(mode)
    (folder / "bin").symlink_to("usr/bin")
    return folder
