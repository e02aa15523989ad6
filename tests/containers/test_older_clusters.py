"""The gzip SIF, which `publish` makes, under the programs that older clusters have."""

import os
import shutil
import subprocess

import pytest
from support import ROOT, as_ordinary_user, torchkiln

pytestmark = [
    pytest.mark.full(part="runtimes"),
    pytest.mark.skipif(os.geteuid() != 0, reason="it changes to an ordinary user"),
]


@pytest.fixture(scope="module")
def gzip_sif(image, big_files):
    done = torchkiln("sif", "cu130", "--compression=gzip", "--out", out := big_files / "gzip.sif")
    assert done.returncode == 0, done.stderr
    yield out
    out.unlink()


def find(name, version):
    """A machine may have several on PATH."""
    for folder in os.get_exec_path():
        program = shutil.which(name, path=folder)
        if program and version in subprocess.check_output([program, "--version"], text=True):
            return program
    return pytest.skip(f"there is no `{version}` on PATH")


@pytest.mark.parametrize(
    ("name", "version"), [("apptainer", "apptainer version 1.2"), ("singularity", "singularity-ce")]
)
def test_it_compiles_and_verifies(name, version, request, big_files, digest):
    program = find(name, version)
    (home := big_files / name).mkdir()
    shutil.copy(ROOT / "tests/containers/scripts/train.py", home)
    job = f"python train.py && torchkiln verify | grep {digest}"
    as_ordinary_user(home, program, "exec", request.getfixturevalue("gzip_sif"), "sh", "-c", job)
