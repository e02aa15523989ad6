"""cu130 for arm64. On another host it needs QEMU, and most of an hour."""

import signal
import subprocess

import pytest
from support import ROOT, checks_of, read_certificate, torchkiln

from torchkiln import engines
from torchkiln.container.core_in_image import look_inside
from torchkiln.container.target import resolve
from torchkiln.matrix import load_matrix
from torchkiln.util import paths, platforms, this_machine
from torchkiln_core.certify.scenarios.catalog import SCENARIOS

PLATFORM = "--platform=linux/arm64"
IS_EMULATED = platforms.host() != platforms.ARM64
pytestmark = [
    pytest.mark.full(part="arm64"),
    pytest.mark.skipif(
        IS_EMULATED and not any(this_machine.EMULATORS.glob("*aarch64*")),
        reason="this host can't run arm64 programs: install qemu-user-static",
    ),
]


def succeed(*words):
    done = torchkiln(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def arm_image():
    return succeed("build", "cu130", PLATFORM).strip()


def test_a_check_that_crashes_ends_at_once(arm_image):
    target = resolve(arm_image, None, load_matrix(paths.MATRIX))
    crash = engines.Launch(arm_image, ["python", "-c", "import ctypes; ctypes.string_at(0)"])
    with look_inside(target) as inside:
        outcome = engines.run(target.engine, inside.suited(crash), timeout=120)
    assert outcome.status == 128 + signal.SIGSEGV


def test_it_passes_and_runs_from_a_sif(arm_image, tmp_path):
    succeed("certify", "cu130", PLATFORM, "--out", out := ROOT / "dist/cu130-arm64")
    certificate = read_certificate(out)
    assert (certificate["platform"], certificate["emulated"]) == ("linux/arm64", IS_EMULATED)
    checks = checks_of(certificate)
    assert {"sm_90", "sm_100"} <= set(checks["triton-cubins"]["figures"]["ptxas"])
    founding = [name for name, each in SCENARIOS.items() if each.founding]
    assert {checks[name]["status"] for name in ("cpu-graph", *founding)} == {"passed"}

    succeed("sif", "cu130", PLATFORM, "--out", sif := tmp_path / "arm.sif")
    assert "/arm64)" in subprocess.check_output(["apptainer", "sif", "list", sif], text=True)
    assert succeed("run", sif, "--", "uname", "-m") == "aarch64\n"
    sif.unlink()
