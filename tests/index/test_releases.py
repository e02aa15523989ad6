"""Stacks that are worked out from torch's own metadata, in the real package index."""

import json
import re
import shutil

import pytest
import yaml
from support import ROOT
from support import torchkiln_in_process as torchkiln

from torchkiln.matrix import derive, load_matrix
from torchkiln.matrix.model import Entry

MATRIX = load_matrix(ROOT / "matrix.yaml")


@pytest.mark.parametrize("name", ["cu121", "cu126", "cu130"])
def test_the_metadata_gives_what_the_matrix_says(name):
    written = MATRIX.variant(name).stack
    found = derive.complete(name, Entry(torch=written.torch, python=written.python))
    same = {"cuda", "triton", "gcc", "architectures"}
    assert found.model_dump(include=same) == written.model_dump(include=same)
    assert found.nvcc.source == written.nvcc.source


def test_a_matrix_needs_only_torch_and_is_read_offline_once_locked(tmp_path):
    (matrix := tmp_path / "site.yaml").write_text("version: 1\nvariants: {site: {torch: 2.10}}")
    assert torchkiln("--matrix", matrix, "lock").returncode == 0
    assert "torchvision" not in (tmp_path / "recipes/site/wheels.lock").read_text()
    listed = torchkiln("--matrix", matrix, "list", "--json", env={"UV_OFFLINE": "1"})
    assert listed.stderr == ""
    assert '"triton": "3.6.0"' in json.dumps(json.loads(listed.stdout))


def test_the_platform_reaches_every_lock_of_a_project(tmp_path):
    lines = ["torch==2.11.0", "six; platform_machine == 'aarch64'"]
    lines.append("idna; platform_machine == 'x86_64'")
    (tmp_path / "requirements.txt").write_text("\n".join(lines))
    done = torchkiln("lock", tmp_path, "--platform=linux/arm64")
    assert done.returncode == 0, done.stderr
    locked = yaml.safe_load((tmp_path / "torchkiln.arm64.lock").read_text())
    assert {"six", "idna"} & {each["name"] for each in locked["packages"]} == {"six"}
    assert "linux-aarch64/python" in locked["recipe"]["conda"]


def test_the_advice_for_a_wrong_triton_can_be_followed(tmp_path):
    def listed(triton):
        entry = f"{{torch: 2.11.0, triton: {triton}}}"
        (matrix := tmp_path / "site.yaml").write_text(f"version: 1\nvariants: {{site: {entry}}}")
        return torchkiln("--matrix", matrix, "list")

    advice = re.search(r"Use ([\d.]+),", listed("3.5.1").stderr)[1]
    assert listed(advice).returncode == 0


@pytest.mark.parametrize(("version", "says"), [("2.99", "no torch 2.99"), ("1.13", "too old")])
def test_a_release_that_cannot_be_had(version, says):
    done = torchkiln("lock", "--torch", version)
    assert (done.returncode, says in done.stderr) == (2, True)


@pytest.mark.full(part="releases")
def test_an_upgrade_on_a_host_that_is_not_debian_keeps_debians_nvcc(tmp_path):
    recipe = shutil.copytree(ROOT / "recipes/cu118", tmp_path / "recipes/cu118")
    matrix = shutil.copy(ROOT / "matrix.yaml", tmp_path)
    (recipe / "tools.lock").unlink()
    before = (recipe / "debian.lock").read_text()
    no_apt = {"PATH": str(tmp_path), "TORCHKILN_DEBIAN_MIRROR": ""}
    done = torchkiln("--matrix", matrix, "lock", "--upgrade", "cu118", env=no_apt)
    assert (done.returncode, "debian.lock is left as it is" in done.stderr) == (0, True), (
        done.stderr
    )
    assert (recipe / "debian.lock").read_text() == before
    assert "/uv-" in (recipe / "tools.lock").read_text()


@pytest.mark.full(part="releases")
def test_every_minor_release_from_2_4_to_the_newest_can_be_locked(tmp_path):
    newest = int(derive.find_torch(None)[0]["torch"].split(".")[1])
    for minor in range(4, newest + 1):
        done = torchkiln("lock", "--torch", f"2.{minor}", env={"XDG_CACHE_HOME": str(tmp_path)})
        assert done.returncode == 0, done.stderr
