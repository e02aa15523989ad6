import json
import os
import signal
import subprocess

import pytest
from support import TORCHKILN

from torchkiln import engines

SITE = "/opt/python/lib/python3.12/site-packages"


@pytest.mark.full(part="certify")
def test_quick_without_a_gpu(no_gpu, certify, image, digest):
    certificate, checks = certify("cu130", "--quick")
    assert (certificate["passed"], certificate["level"], certificate["scope"]) == (
        True,
        "no-gpu",
        "quick",
    )
    assert certificate["content_digest"] == digest
    assert certificate["versions"]["triton"] == "3.6.0"
    left_out = [name for name, check in checks.items() if "--quick" in check["detail"]]
    assert [n for n, check in checks.items() if check["status"] != "passed"] == ["gpu", *left_out]
    assert len(left_out) == 5
    assert len(checks["triton-cubins"]["figures"]["ptxas"]) == 8
    for name in ("resnet18", "unet-train"):
        assert checks[name]["figures"]["launches"] > 0
        assert checks[name]["figures"]["warm_cache_hits"] > 0


def test_on_the_gpu(gpu, certify, image):
    certificate, _ = certify("cu130", "--quick", "--require-gpu")
    assert (certificate["passed"], certificate["level"]) == (True, "gpu")


@pytest.mark.full(part="certify")
def test_require_gpu_fails_without_one(no_gpu, certify, image):
    certificate, checks = certify("cu130", "--require-gpu")
    assert (certificate["passed"], checks["gpu"]["status"]) == (False, "failed")


@pytest.mark.full(part="certify")
def test_a_host_gpu_that_the_container_cannot_see_fails(no_gpu, certify, image, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: a fake'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    certificate, checks = certify("cu130", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert not certificate["passed"]
    assert "this host has a GPU that the container can't use" in checks["gpu"]["detail"]


def test_a_damaged_image_fails_and_each_cause_is_named(derive, certify):
    damaged = derive(
        "RUN rm /usr/include/stdlib.h",
        f"RUN truncate -s 99 {SITE}/nvidia/cu13/bin/ptxas",
        f"RUN echo '#' >> {SITE}/torch/version.py",
    )
    certificate, checks = certify(damaged, only=["c-compiler", "cuda-release"])
    assert not certificate["passed"]
    for check, cause in {
        "c-compiler": "stdlib.h: No such file",
        "cuda-release": "ptxas is missing or",
        "content": f"{SITE}/torch/version.py",
    }.items():
        assert checks[check]["status"] == "failed"
        assert cause in checks[check]["detail"]
    assert checks["content"]["detail"].startswith("changed: ")


@pytest.mark.full(part="certify")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ENV TORCHDYNAMO_DISABLE=1", "compilation switched off"),
        (
            # Inductor's own switch for testing: its ReLU then adds one.
            "RUN echo 'cpp.inject_relu_bug_TESTING_ONLY = \"accuracy\"' > /tmp/line && "
            f"sed -i '/^install_config_module/e cat /tmp/line' {SITE}/torch/_inductor/config.py"
            " && torchkiln seal",
            "output 0 is wrong",
        ),
    ],
    ids=["compilation-off", "wrong-result"],
)
def test_an_image_that_compiles_nothing_or_wrongly_fails(derive, certify, line, cause):
    certificate, checks = certify(derive(line), only=["cpu-graph"])
    assert not certificate["passed"]
    assert checks["cpu-graph"]["status"] == "failed"
    assert cause in checks["cpu-graph"]["detail"]


@pytest.mark.parametrize("line", ["RUN touch /added", "ENV ADDED=1"])
def test_a_derived_image_cannot_pass_for_its_parent(derive, certify, shell, small_image, line):
    parent = shell("torchkiln verify", image=small_image).stdout.split()[-1]
    certificate, checks = certify(derive(line, base=small_image), only=["gpu"])
    assert certificate["content_digest"] != parent
    assert checks["content"]["figures"]["derived_from"] == parent


def test_the_sif_has_the_images_digest_and_passes_on_a_hostile_host(sif, certify, digest):
    names = ["c-compiler", "triton-helper", "all-at-once"]
    certificate, checks = certify(sif, only=names)
    assert (certificate["passed"], certificate["content_digest"]) == (True, digest)
    assert [checks[name]["status"] for name in names] == ["passed"] * 3
    assert str(sif.parent) not in json.dumps(certificate)


def test_the_sif_has_the_images_env_and_labels(oci, image, sif):
    apptainer = engines.find_apptainer()
    seen = engines.run(apptainer, engines.Launch(str(sif), ["env"])).stdout.splitlines()
    assert {f"{name}={value}" for name, value in oci.image_env(image).items() if value} <= set(seen)
    inspected = json.loads(subprocess.check_output([apptainer.program, "inspect", "--json", sif]))
    labels = inspected["data"]["attributes"]["labels"]
    assert oci.require(image)["Config"]["Labels"].items() <= labels.items()


@pytest.mark.full(part="apptainer")
def test_the_sandbox_has_the_images_digest(sandbox, certify, digest):
    certificate, _ = certify(sandbox, only=["nvcc"])
    assert (certificate["passed"], certificate["content_digest"]) == (True, digest)


@pytest.mark.full(part="certify")
def test_ctrl_c_leaves_no_container_and_no_file(watched, tmp_path):
    image, containers = watched()
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [*TORCHKILN, "certify", image, "--out", tmp_path / "out"],
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any(line.startswith("running on") for line in process.stderr)
        assert containers()
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "interrupted" in rest
    assert "Traceback" not in rest
    assert containers() == []
    assert [*(tmp_path / "tmp").iterdir(), *(tmp_path / "out").iterdir()] == []
