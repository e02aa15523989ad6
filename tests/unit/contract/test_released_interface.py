"""A program that was written against a release keeps working.

`tests/unit/released/record.py` wrote what is expected here. When one of these tests fails, bring
back what was lost: do not change the record. What only an image can show, such as the names for
TORCHKILN_SKIP, is in `tests/containers/test_released_contract.py`.
"""

import json
import re

import contract
import jsonschema
import pytest
from contract import CORE, HOST, RELEASED, ROOT, STORED, call, fields, lost, recorded

from torchkiln.util import network
from torchkiln_core.certify.scenarios import runner
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.diagnose.doctor.checks import CHECKS
from torchkiln_core.failures.catalog import KINDS
from torchkiln_core.util import process

NAMES = recorded("names")
CERTIFICATES = sorted(ROOT.glob("certificates/*/certificate.json"))


def test_the_host_keeps_its_commands_and_flags():
    assert lost("host-commands", contract.host_commands()) == []


def test_the_image_keeps_its_commands_and_flags():
    assert lost("image-commands", contract.argparse_commands(CORE)) == []


def test_the_zipapp_keeps_its_commands_and_flags(tmp_path):
    assert lost("zipapp-commands", contract.zipapp_commands(tmp_path)) == []


def test_every_nox_session_is_kept():
    assert lost("nox-sessions", contract.nox_sessions(ROOT)) == []


def test_every_tag_is_kept():
    assert lost("tags", contract.tags()) == []


def test_commands_keep_their_exit_statuses_and_json_fields(tmp_path):
    assert lost("outcomes", contract.outcomes(tmp_path)) == []


def test_explain_names_each_message_as_it_did(tmp_path):
    assert lost("explained", contract.explained(NAMES["messages"], tmp_path)) == []


def test_the_module_for_users_workloads_keeps_its_names_fields_and_defaults():
    assert lost("declare", contract.python_names(NAMES["declare"])) == []


def test_only_takes_every_check_workload_and_scenario(tmp_path):
    flags = [f"--only={name}" for name in NAMES["checks"]]
    done = contract.certify_fleet(tmp_path, "--dry-run", *flags)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"--only[= ]([\w-]+)", done.stdout)) >= set(NAMES["checks"])
    assert contract.certify_fleet(tmp_path, "--dry-run", "--only=no-such-check").returncode == 2


def test_every_kind_of_failure_keeps_its_id():
    assert [name for name in NAMES["kinds of failure"] if name not in KINDS] == []


def test_the_doctor_keeps_every_link():
    assert set(NAMES["links"]) <= {check.name for check in CHECKS}


def test_the_variables_choose_debians_mirrors(monkeypatch):
    monkeypatch.setenv("TORCHKILN_DEBIAN_MIRROR", "https://a.example/debian")
    monkeypatch.setenv("TORCHKILN_DEBIAN_SECURITY_MIRROR", "https://b.example/security")
    sources = network.debian_sources("bookworm")
    assert "deb https://a.example/debian bookworm main" in sources
    assert "deb https://b.example/security bookworm-security main" in sources


@pytest.mark.parametrize("debug", ["", "1"])
def test_the_variable_shows_all_that_a_failed_scenario_said(monkeypatch, capfd, debug):
    def start(_scenario, _is_control):
        result = process.run(["sh", "-c", "echo an early line >&2; echo the end >&2; exit 1"])
        return runner.Attempt(result, {}, "sh")

    monkeypatch.setenv("TORCHKILN_DEBUG", debug)
    assert runner.run_one(start, SCENARIOS["no-ldconfig"], "no-ldconfig").status == "failed"
    assert ("an early line" in capfd.readouterr().err) == bool(debug)


@pytest.mark.parametrize(("engine", "other"), [("docker", "podman"), ("podman", "docker")])
def test_the_variable_chooses_the_engine(tmp_path, engine, other):
    done = call(HOST, "build", "cu130", env={"PATH": str(tmp_path), "TORCHKILN_ENGINE": engine})
    assert done.returncode == 2
    assert (engine in done.stderr, other in done.stderr) == (True, False)


def test_a_certificate_of_today_fits_the_released_schema():
    schema = json.loads((STORED / "certificate.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    assert list(validator.iter_errors(json.loads(CERTIFICATES[-1].read_text()))) == []


@pytest.mark.parametrize("variant", ["cu126", "cu130"])
def test_a_certificate_of_today_has_every_released_check_and_field(variant):
    old = json.loads((RELEASED / f"{variant}.json").read_text())
    new = json.loads((ROOT / f"certificates/{variant}/certificate.json").read_text())
    skipped = {check["id"] for check in new["checks"] if check["status"] == "skipped"}
    for check in old["checks"]:
        if check["id"] in skipped:  # A check has figures only on a host that could run it.
            check["figures"] = {}
        if "repairs" in check["figures"]:  # Which were needed also depends on the host.
            check["figures"]["repairs"] = []
    assert sorted(fields(old) - fields(new)) == []
