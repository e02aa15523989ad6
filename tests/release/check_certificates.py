"""What the files in certificates/ must show at a release. `nox -s check-release` runs this.

Between releases they may be out of date, so this file's name keeps it out of the other test runs.
"""

import json

import pytest
from packaging.version import Version
from support import ROOT, assert_kernels_are_right

from torchkiln import __version__
from torchkiln.build.lockfile import recipe_digest
from torchkiln.certificate import stored
from torchkiln.certificate.certified import objection
from torchkiln.matrix import load_matrix
from torchkiln.util import paths, platforms
from torchkiln_core.certify.miscompiles.known import MISCOMPILES
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.compat import releases
from torchkiln_core.util.versions import release

MATRIX = load_matrix(paths.MATRIX)
FOUND = stored.beside(MATRIX)


def miscompiles_of(name):
    return {each["id"]: each for each in FOUND[name].miscompiles}


def assert_is_of_this_release(certificate, variant):
    assert certificate.torchkiln == __version__, f"certify {variant.label} again"
    assert stored.is_about(certificate, variant)
    assert stored.has_current_locks(certificate, variant), f"certify {variant.label} again"


def test_the_version_is_that_of_a_release():
    assert not Version(__version__).is_devrelease


def test_cu130_is_certified():
    assert objection(FOUND["cu130"]) is None


def test_cu130_is_right_on_the_gpu_where_the_stock_wheels_are_wrong():
    checks, known = FOUND["cu130"].checks_by_id, miscompiles_of("cu130")
    for name in ("integer-max", "integer-max-nvcc", "modulated-norm-gradient"):
        assert known[name]["status"] == "avoided"
    assert checks["operators"].figures["operators"] >= 600
    assert checks["operators"].figures["wrong_upstream"] == {}
    assert "DeepSpeed trained a compiled model on cuda" in checks["deepspeed-cache"].detail


def test_cu130_passed_on_arm64_as_far_as_emulation_goes():
    matrix = load_matrix(paths.MATRIX, platform=platforms.ARM64)
    certificate = stored.beside(matrix)["cu130"]
    assert_is_of_this_release(certificate, matrix.variant("cu130"))
    checks = certificate.checks_by_id
    founding = [name for name, each in SCENARIOS.items() if each.founding]
    assert {checks[name].status for name in ("cpu-graph", "nvcc", *founding)} == {"passed"}
    assert {"sm_90", "sm_100"} <= set(checks["triton-cubins"].figures["ptxas"])
    assert (certificate.passed, certificate.emulated) == (True, True)
    assert objection(certificate, allow_no_gpu=True) is not None


def test_every_miscompile_has_been_seen_to_go_wrong():
    listed = (each for name in MATRIX.variants for each in miscompiles_of(name).values())
    seen = {each["id"] for each in listed if each["status"] in ("present", "avoided")}
    assert seen == set(MISCOMPILES)


def test_each_of_cu130s_controls_failed_for_its_own_reason():
    controls = stored.read(ROOT / "certificates/cu130/controls")
    assert_is_of_this_release(controls, MATRIX.variant("cu130"))
    assert {controls.checks_by_id[f"control:{name}"].status for name in SCENARIOS} == {"passed"}


@pytest.mark.parametrize("name", MATRIX.variants)
def test_each_certificate_is_whole_and_names_the_faults_of_its_ptxas(name):
    assert_is_of_this_release(FOUND[name], MATRIX.variant(name))
    assert objection(FOUND[name], allow_no_gpu=True) is None
    stack = MATRIX.variant(name).stack
    cuda, triton = release(stack.cuda), release(stack.triton)
    faulty = releases.faulty_on(stack.assemblers, stack.gpus, cuda, triton)
    assert miscompiles_of(name)["integer-max"].get("affects", []) == faulty


@pytest.mark.parametrize("name", MATRIX.variants)
def test_each_variants_kernels_ran_on_a_gpu(name):
    results = json.loads((ROOT / "certificates" / name / "kernels.json").read_text())
    assert results["recipe"] == recipe_digest(MATRIX.variant(name))
    assert_kernels_are_right(results, MATRIX.variant(name))
