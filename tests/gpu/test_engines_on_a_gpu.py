"""cu130 on this machine's GPU, through NVIDIA's container toolkit."""

import glob
import re
import shutil
import subprocess

import pytest
from support import ROOT, checks_of, read_certificate, torchkiln

from torchkiln.engines import find_oci
from torchkiln.util import this_machine

pytestmark = [
    pytest.mark.full(part="gpu"),
    pytest.mark.skipif(not this_machine.has_gpu(), reason="this machine has no GPU"),
]
TRAIN = """
import torch
model, batch = torch.nn.Linear(64, 64).cuda(), torch.randn(8, 64, device="cuda")
loss = lambda: model(batch).tanh().square().mean()
torch.testing.assert_close(compiled := torch.compile(loss)(), loss())
compiled.backward()
print("graphs compiled:", torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""


def require_image(engine):
    if not shutil.which(engine):
        pytest.skip(f"{engine} is not on PATH")
    if not find_oci(engine).inspect("torchkiln:cu130"):
        assert torchkiln("build", "cu130", "--engine", engine).returncode == 0


def test_the_manuals_docker_line_compiles_and_then_starts_warm(tmp_path):
    require_image("docker")
    (tmp_path / "train.py").write_text(TRAIN)
    line = re.search(r"docker run .*\\\n.*", (ROOT / "docs/running.md").read_text())[0]
    line = line.replace("torchkiln-cache:", f"{tmp_path}/cache:")  # not the user's own volume
    said = [subprocess.check_output(line, shell=True, cwd=tmp_path, text=True) for _ in range(2)]
    assert [each.split()[-1] != "0" for each in said] == [True, False]


def test_run_gets_the_gpu_through_cdi(tmp_path):
    if not glob.glob("/etc/cdi/*nvidia*") + glob.glob("/run/cdi/*nvidia*"):
        pytest.skip("there is no CDI file: `nvidia-ctk cdi generate` writes one")
    require_image("podman")
    (tmp_path / "train.py").write_text(TRAIN)
    run = ["run", "cu130", "--engine=podman", "--cache", tmp_path / "cache"]
    assert "nvidia.com/gpu=all" in torchkiln(*run, "--print").stdout
    done = torchkiln(*run, "--", "sh", "-c", "python train.py && torchkiln verify", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_certification_under_docker():
    require_image("docker")
    out = ROOT / "dist/cu130"  # it is worth keeping
    done = torchkiln("certify", "cu130", "--engine=docker", "--require-gpu", "--out", out)
    assert done.returncode == 0, done.stdout
    certificate = read_certificate(out)
    assert (certificate["level"], certificate["scope"]) == ("gpu", "full")
    assert "derived_from" not in checks_of(certificate)["content"]["figures"]


def test_the_cross_check_on_the_gpu(tmp_path):
    require_image("docker")
    run = ["run", "cu130", "--engine=docker", "--cache", tmp_path, "--", "python"]
    done = torchkiln(*run, "tests/torch/scripts/cross_check_cases.py", "--device=cuda", cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
