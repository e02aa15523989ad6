import json
import os
import shutil
from dataclasses import replace

import pytest
from support import ROOT, certificate_like
from support import torchkiln_in_process as torchkiln

from torchkiln.build.lockfile import SYSTEM, locks_of, pins_of, recipe_digest
from torchkiln.certificate import stored
from torchkiln.cli import app
from torchkiln.container.target import apptainer_target
from torchkiln.engines import apptainer
from torchkiln.matrix import load_matrix
from torchkiln.util import paths, platforms
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.certify.scenarios.runner import for_emulation, require_checks
from torchkiln_core.certify.suite import Options
from torchkiln_core.host import cpu
from torchkiln_core.util.errors import KilnError

ARM = load_matrix(paths.MATRIX, platform=platforms.ARM64).variants
X86 = load_matrix(paths.MATRIX, platform=platforms.AMD64).variants
GRACE = "processor\t: 0\nFeatures\t: fp asimd sve2\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n"


@pytest.mark.parametrize("name", ["cu130", "cu132"])
def test_arm64s_locks_are_current_and_hold_nothing_of_x86(name):
    pins = pins_of(ARM[name])
    assert set(pins) == {lock.name for lock in locks_of(ARM[name])}
    assert "linux-aarch64/python-3.12" in pins["conda"]
    assert "linux-64/" not in pins["conda"] + pins["tools"]
    assert pins[SYSTEM] != pins_of(X86[name])[SYSTEM]
    assert recipe_digest(ARM[name]) != recipe_digest(X86[name])


def pick(*words):
    done = torchkiln("pick", "--driver=580", "--json", *words, env={platforms.VARIABLE: ""})
    return json.loads(done.stdout) if done.returncode != 2 else done.stderr


@pytest.mark.parametrize(
    "gpu", ["GH200", "NVIDIA GH200 480GB", "gb200", "GB300", "DGX Spark", "sm_121"]
)
def test_a_gpu_that_comes_with_an_arm_cpu_gets_an_image_for_it(gpu):
    found = pick("--gpu", gpu)
    assert (found["platform"], found["best"]) == ("linux/arm64", "cu130")
    assert {each["variant"] for each in found["variants"] if each["works"]} == {"cu130", "cu132"}


def test_other_gpus_go_with_either_cpu():
    for gpu in ("H200", "B200", "sm_90"):
        assert pick("--gpu", gpu)["platform"] == str(platforms.host())
    assert pick("--gpu=H100", "--platform=aarch64")["platform"] == "linux/arm64"
    assert "only with an arm64 CPU" in pick("--gpu=GH200", "--platform=linux/amd64")
    assert "linux/amd64 or linux/arm64" in pick("--gpu=H100", "--platform=linux/ppc64le")


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [
        (["--platform=arm64"], "", "linux/arm64"),
        ([], "linux/arm64", "linux/arm64"),
        (["--platform=amd64"], "linux/arm64", "linux/amd64"),
    ],
)
def test_the_flag_wins_over_the_variable_and_leaves_it_alone(
    monkeypatch, capsys, flags, variable, expected
):
    monkeypatch.setenv(platforms.VARIABLE, variable)
    app(["list", "--json", *flags], standalone_mode=False)
    assert {each["platform"] for each in json.loads(capsys.readouterr().out)} == {expected}
    assert os.environ[platforms.VARIABLE] == variable


def test_a_variant_without_a_build_for_arm64_says_so():
    done = torchkiln("lock", "cu128", "--platform=linux/arm64", env={platforms.VARIABLE: ""})
    assert (done.returncode, "has no build for arm64" in done.stderr) == (2, True)


def test_another_platforms_image_and_certificate_are_kept_apart():
    assert ARM["cu130"].tag != X86["cu130"].tag
    certificate = Certificate.from_json(certificate_like())
    assert stored.is_about(certificate, X86["cu130"])
    assert not stored.is_about(replace(certificate, platform="linux/arm64"), X86["cu130"])


def test_arm_cpus_with_other_features_get_other_caches():
    others = [GRACE.replace(" sve2", ""), GRACE.replace("d4f", "d0c")]
    assert len({cpu.identity_in(each, "aarch64") for each in (GRACE, *others)}) == 3
    assert cpu.name_in(GRACE, "aarch64") == "aarch64, implementer 0x41, part 0xd4f"
    emulated = "vendor_id\t: AuthenticAMD\n"
    assert cpu.identity_in(emulated, "x86_64") != cpu.identity_in(emulated, "aarch64")


def test_an_emulated_run_never_counts_as_a_full_one():
    require_checks(options := for_emulation(Options()))
    assert (options.scope, "read-only-home" in options.only) == ("quick", True)
    assert for_emulation(Options(only=("nvcc",))).only == ("nvcc",)


def test_a_stale_lock_of_debian_does_not_stop_a_build(tmp_path):
    variant = replace(X86["cu130"], recipe=shutil.copytree(ROOT / "recipes/cu130", tmp_path / "r"))
    assert SYSTEM in pins_of(variant)
    assert SYSTEM not in pins_of(
        replace(variant, stack=variant.stack.model_copy(update={"gcc": "11"}))
    )


def test_apparmor_is_named_where_it_forbids_user_namespaces(tmp_path, monkeypatch):
    """This kernel may have no AppArmor, so a script says what Apptainer says under it."""
    said = "ERROR  : Could not write info to setgroups: Permission denied"
    (program := tmp_path / "apptainer").write_text(
        f'#!/bin/sh\n[ "$1" = version ] && echo 1.4.5 && exit\necho "{said}" >&2; exit 1'
    )
    program.chmod(0o755)
    (tmp_path / "box/.singularity.d").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(apptainer, "_RESTRICTION", switch := tmp_path / "restriction")
    engine = apptainer_target(tmp_path / "box").engine
    engine.require_namespaces(tmp_path / "box")
    switch.write_text("1\n")
    assert apptainer_target(tmp_path / "box"), "finding an image runs none of it: it may be forged"
    with pytest.raises(KilnError, match="AppArmor forbids"):
        engine.require_namespaces(tmp_path / "box")
    assert "AppArmor forbids" in torchkiln("verify", tmp_path / "box").stderr
