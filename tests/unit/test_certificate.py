import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, SCHEMA, SUITE_2, read_certificate

from torchkiln_core import __version__
from torchkiln_core.certify.certificate import SUITE, Certificate, Report, assemble
from torchkiln_core.certify.table import render
from torchkiln_core.util.check import Check

GPU = {"gpus": [{"name": "a fixture", "architecture": "sm_90", "memory_gb": 1}]}
checks = st.builds(
    Check,
    id=st.just("x"),
    status=st.sampled_from(["passed", "failed", "skipped"]),
    detail=st.just("detail"),
    figures=st.sampled_from([{}, {"device": "cpu"}, {"device": "cuda"}]),
    required=st.booleans(),
    seconds=st.just(0.0),
)


def issue(facts, checks):
    engine = {"name": "fixture", "version": "0"}
    report = Report(facts | {"driver": {"version": "1", "cuda": "1"}}, checks)
    return assemble(report, digest="sha256:" + "0" * 64, scope="full", engine=engine, seconds=1)


@given(st.sampled_from([{}, GPU]), st.lists(checks, min_size=1, max_size=4))
def test_a_certificate_cannot_flatter(facts, checks):
    certificate = issue(facts, checks)
    statuses = {(check.status, check.required) for check in checks}
    bad = {("failed", True), ("failed", False), ("skipped", True)}
    if statuses & bad or all(check.status == "skipped" for check in checks):
        assert not certificate.passed
        assert "FAILED" in render(certificate).splitlines()[-1]
    else:
        assert certificate.passed
    if not facts or all(check.figures.get("device") != "cuda" for check in checks):
        assert certificate.level == "no-gpu"


def test_a_run_that_checked_nothing_fails():
    assert not Report({}, []).passed()


def test_a_new_certificate_names_its_suite_and_the_version_that_wrote_it():
    body = issue({}, [Check("x", "passed", "fine")]).to_json()
    assert (body["suite"], body["torchkiln"]) == (SUITE, __version__)


def test_no_gpu_is_never_called_certified():
    certificate = issue({}, [Check("x", "passed", "fine")])
    jsonschema.validate(certificate.to_json(), SCHEMA)
    assert "not certified" in render(certificate)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(certificate.to_json() | {"level": "gpu"}, SCHEMA)


def test_the_committed_certificates_are_whole():
    folders = [path.parent for path in (ROOT / "certificates").glob("*/certificate.json")]
    assert read_certificate(ROOT / "certificates/cu130")["level"] == "gpu"
    for certificate in map(Certificate.from_json, map(read_certificate, folders)):
        assert certificate.passed
        assert render(certificate).splitlines()[-1].startswith(f"passed, level {certificate.level}")


def test_the_typed_form_keeps_every_field_and_passes_over_a_later_releases():
    defaults = {"recipe": None, "platform": "linux/amd64", "emulated": False}
    for path in (
        SUITE_2,
        ROOT / "tests/unit/released/cu130.json",
    ):
        body = json.loads(path.read_text())
        later = body | {"new": 1, "checks": [check | {"new": 1} for check in body["checks"]]}
        assert Certificate.from_json(later).to_json() == defaults | body
