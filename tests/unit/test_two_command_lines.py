"""The host's `torchkiln` and the image's agree, and each points to the other."""

import argparse
import sys

import pytest
import typer

from torchkiln import cli as host
from torchkiln.cli import running
from torchkiln.container import run
from torchkiln.container.target import Target
from torchkiln.engines import Oci
from torchkiln_core import cli as image
from torchkiln_core.util import process
from torchkiln_core.util.errors import KilnError

ON_HOST = typer.main.get_command(host.app).commands
[IN_IMAGE] = [a.choices for a in image.parser()._actions if a.nargs == argparse.PARSER]


def host_flags(name):
    return {f: not p.is_flag for p in ON_HOST[name].params for f in p.opts if f.startswith("--")}


def image_flags(name):
    shown = (a for a in IN_IMAGE[name]._actions if a.help != argparse.SUPPRESS and a.dest != "help")
    return {flag: action.nargs != 0 for action in shown for flag in action.option_strings}


@pytest.fixture
def on_host(monkeypatch):
    monkeypatch.setattr(process, "verbose", False)

    def on_host(*words):
        monkeypatch.setattr(sys, "argv", ["torchkiln", *map(str, words)])
        with pytest.raises(SystemExit) as end:
            host._run_app()
        assert not end.value.code

    return on_host


@pytest.mark.parametrize("name", sorted(ON_HOST.keys() - IN_IMAGE.keys()))
def test_the_image_sends_each_of_the_hosts_commands_outside(name):
    with pytest.raises(KilnError, match=f"only the host's torchkiln has `{name}`"):
        image.run([name, "cu130"])


@pytest.mark.parametrize("name", sorted(IN_IMAGE.keys() - ON_HOST.keys()))
def test_the_host_says_how_to_run_each_of_the_images_commands(on_host, name):
    with pytest.raises(KilnError, match=f"torchkiln run cu130 -- torchkiln {name} --json"):
        on_host(name, "--json")


@pytest.mark.parametrize("name", sorted(IN_IMAGE.keys() & ON_HOST.keys() - set(image.ANYWHERE)))
def test_a_shared_command_has_the_images_flags_on_the_host_and_names_the_hosts_own(name):
    assert image_flags(name).items() <= host_flags(name).items()
    for flag in host_flags(name).keys() - image_flags(name).keys():
        with pytest.raises(KilnError, match=f"only the host's torchkiln has `{flag}`"):
            image.run([name, f"{flag}=x"])


@pytest.mark.parametrize("name", ["certify", "verify"])
def test_a_target_belongs_to_the_host(name):
    with pytest.raises(KilnError, match="takes no TARGET"):
        image.run([name, "cu130"])


def test_the_single_file_sends_the_images_commands_there():
    with pytest.raises(KilnError, match="works only in an image"):
        image.run(["env"], in_image=False)


@pytest.fixture
def started(monkeypatch, tmp_path):
    """The engine's command lines, which are not run."""
    lines, docker = [], Oci("docker", "docker", "0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TORCHKILN_CACHE", raising=False)
    monkeypatch.setattr(running, "resolve", lambda name, *_, **__: Target(docker, name, name))
    monkeypatch.setattr(run, "become", lambda invocation: lines.append(invocation.argv))
    return lines


@pytest.mark.parametrize("flags", [[], ["--cache=mine"]])
def test_the_hosts_cache_command_gets_the_cache_that_run_gets(on_host, started, flags):
    on_host("run", "image", "--no-gpu", *flags, "--", "true")
    on_host("cache", "prune", "--target=image", "--size", "2G", *flags)
    job, prune = ([word for word in line if "/cache" in word] for line in started)
    assert job == prune != []
    assert started[1][-5:] == ["torchkiln", "cache", "prune", "--size", "2G"]


def test_the_folder_that_the_hosts_cache_command_names_is_mounted(on_host, started, tmp_path):
    on_host("cache", "save", "--target=image", "../a b")
    folder = str(tmp_path.parent / "a b")
    assert started[0][-1] == folder
    assert any(f"source={folder},destination={folder}" in word for word in started[0])


def test_verbose_is_ours_anywhere_before_a_users_own_command(on_host, started):
    on_host("run", "image", "--no-gpu", "--", "pip", "--verbose")
    assert (process.verbose, started[0][-1]) == (False, "--verbose")
    on_host("run", "image", "--no-gpu", "--verbose", "--", "pip")
    assert process.verbose
