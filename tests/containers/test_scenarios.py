import os
import shutil
import subprocess
import sys

import pytest
from support import NOBODY, ROOT, checks_of, read_certificate, torchkiln

from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.certify.toolchain.checks import PROBES

FOUNDING = [name for name, scenario in SCENARIOS.items() if scenario.founding]
WITH_CONTROLS = [*FOUNDING, "all-at-once"]
# What Apptainer can't create.
NOT_ON_APPTAINER = {
    name for name, s in SCENARIOS.items() if (s.tmpfs or s.cpus) and not s.best_effort
}


def assert_all_pass(checks, names, skipped=()):
    for name in (name for name in checks if name.removeprefix("control:") in names):
        wanted = "skipped" if name.removeprefix("control:") in skipped else "passed"
        assert checks[name]["status"] == wanted, checks[name]
    assert set(names) <= set(checks)


@pytest.mark.full(part="engines")
def test_the_founding_cases_and_their_controls(certify, image):
    _, checks = certify("cu130", "--controls", only=WITH_CONTROLS)
    assert_all_pass(checks, WITH_CONTROLS)
    assert "Read-only file system" in checks["control:read-only-home"]["detail"]
    assert "DeepSpeed trained a compiled model" in checks["deepspeed-cache"]["detail"]
    assert "--env=CC=/site/gcc-headerless/gcc" in checks["broken-host-cc"]["figures"]["command"]


@pytest.mark.long
def test_the_image_passes_its_toolchain_a_workload_and_a_scenario(certify, image, digest):
    """One check of each kind. tests/torch runs the founding scenarios, with ResNet and UNet."""
    scenario = "ptxas-missing-or-unusable"
    names = [*PROBES, "cpu-graph", "patches", scenario]
    certificate, checks = certify("cu130", "--controls", only=names)
    assert (certificate["passed"], certificate["content_digest"]) == (True, digest)
    assert_all_pass(checks, names)
    assert checks["cpu-graph"]["figures"]["warm_cache_hits"] > 0
    assert checks[f"control:{scenario}"]["status"] == "passed"
    assert "--env=TRITON_PTXAS_PATH=/site/empty" in checks[scenario]["figures"]["command"]


@pytest.mark.full(part="apptainer")
def test_the_founding_cases_under_apptainer(certify, sif):
    assert_all_pass(certify(sif, only=FOUNDING)[1], FOUNDING)


@pytest.mark.full(part="engines")
def test_every_scenario_and_control_on_docker(certify, image):
    assert_all_pass(certify("cu130", "--engine=docker", "--controls", only=SCENARIOS)[1], SCENARIOS)


@pytest.mark.full(part="engines")
def test_every_scenario_and_control_on_podman(certify, image):
    assert shutil.which("podman"), "install Podman for the full tests"
    assert torchkiln("build", "cu130", "--engine=podman").returncode == 0
    out = ROOT / "dist/cu130-controls"  # a release keeps it
    _, checks = certify("cu130", "--engine=podman", "--controls", only=SCENARIOS, out=out)
    assert_all_pass(checks, SCENARIOS)


@pytest.mark.full(part="apptainer")
def test_every_scenario_and_control_on_apptainer_as_an_ordinary_user(sandbox, big_files):
    # This checkout and its Python may lie where only root can read.
    folder = big_files / "ordinary"
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--link-mode=copy", ROOT]
    subprocess.run([*install, "--python=/usr/bin/python3", f"--target={folder}"], check=True)
    folder.chmod(0o777)
    command = ["/usr/bin/python3", "-m", "torchkiln", "certify", sandbox, "--out=out"]
    subprocess.run(
        [*command, "--controls", *(f"--only={name}" for name in SCENARIOS)],
        cwd=folder,
        env={"HOME": str(folder), "PATH": os.environ["PATH"]},
        **NOBODY,
    )
    assert_all_pass(checks_of(read_certificate(folder / "out")), SCENARIOS, NOT_ON_APPTAINER)


@pytest.mark.full(part="builds")
def test_the_real_deepspeed_in_a_derived_image(certify, derived):
    assert derived.startswith("torchkiln:cu130-with-")
    certificate, checks = certify(derived, only=["deepspeed-cache"])
    assert certificate["passed"]
    assert "match the manifest" in checks["content"]["detail"]
    assert "accelerate launch with DeepSpeed" in checks["deepspeed-cache"]["detail"]


@pytest.mark.full(part="builds")
def test_the_real_deepspeed_under_apptainer(certify, derived_sif):
    _, checks = certify(derived_sif, only=["deepspeed-cache"])
    assert "accelerate launch with DeepSpeed" in checks["deepspeed-cache"]["detail"]


def test_requirements_cannot_replace_triton(image, tmp_path):
    (tmp_path / "r.txt").write_text("triton==3.5.1\n")
    done = torchkiln("build", "cu130", "--with", tmp_path / "r.txt")
    assert done.returncode == 2
    assert "and the variant's `triton==3.6.0` conflict" in done.stderr
