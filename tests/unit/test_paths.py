"""Folders that are sound, under a path that a compiler or a socket can't use."""

import os
import shlex
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache import folder_requirements
from torchkiln_core.startup.job import Job
from torchkiln_core.startup.repairs import paths


@given(st.text(" \t'\"\\$;()*aé/-=,", min_size=1))
def test_a_path_is_refused_for_inductor_if_its_command_line_would_change_it(name):
    if not folder_requirements.path_problem("TORCHINDUCTOR_CACHE_DIR", path := f"/{name}"):
        assert shlex.split(f"g++ {path} -o") == ["g++", path, "-o"]


@pytest.mark.parametrize(
    "length", [folder_requirements.LONGEST_TMPDIR, folder_requirements.LONGEST_TMPDIR + 1]
)
def test_the_longest_tmpdir_is_the_longest_that_takes_multiprocessings_socket(length):
    path = "/" + "x" * (length - 1)
    with socket.socket(socket.AF_UNIX) as client, pytest.raises(OSError) as caught:
        client.connect(f"{path}/pymp-12345678/listener-12345678")
    assert ("too long" in str(caught.value)) == bool(
        folder_requirements.path_problem("TMPDIR", path)
    )


def test_relative_paths_become_absolute_and_commands_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = {"CC": "gcc", "CXX": "ccache bin/g++", "MY_DATA": "data"}
    env = commands | {"TRITON_CACHE_DIR": "./kernels", "TMPDIR": "~/tmp"}
    paths.make_absolute(Job(env, act=True))
    assert env == commands | {
        "TRITON_CACHE_DIR": f"{tmp_path}/kernels",
        "TMPDIR": os.path.expanduser("~/tmp"),
    }


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("TORCHINDUCTOR_CACHE_DIR", "My Drive/cache"),
        ("TORCH_EXTENSIONS_DIR", "run:1$/cache"),
        ("TMPDIR", "job" * 30),
    ],
)
def test_the_users_folder_stays_in_use_through_a_link(tmp_path, name, folder):
    (tmp_path / folder).mkdir(parents=True)
    jobs = [Job({name: str(tmp_path / folder)}, act=True) for _ in range(2)]
    for job in jobs:
        paths.link_if_unusable(job, name)
    [path] = {job.env[name] for job in jobs}
    assert not folder_requirements.path_problem(name, path)
    assert os.path.samefile(path, tmp_path / folder)
    assert jobs[0].settings.changes[0].loud
    while not os.path.islink(path):
        path = os.path.dirname(path)
    os.unlink(path)
