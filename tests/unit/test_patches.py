"""The machinery of the patches. tests/torch tries the patches themselves."""

import json
from collections import defaultdict
from types import ModuleType, SimpleNamespace

import pytest
from support import ROOT

from torchkiln.matrix import load_matrix
from torchkiln_core.certify import certificate, patches
from torchkiln_core.certify.scenarios import runner
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.image import layout, triton_key
from torchkiln_core.patches import apply, status
from torchkiln_core.patches.catalog import INNERMOST_FIRST, PATCHES
from torchkiln_core.patches.declare import CONFIDENTIAL, GUARDS, KEYS, Patch, Target
from torchkiln_core.startup.repairs import REPAIRS
from torchkiln_core.util.check import Failed
from torchkiln_core.util.process import Result
from torchkiln_core.util.versions import numbers, release

EXAMPLE = Patch("example", GUARDS, "", "", None, [Target("torch.example", "present", len)])


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(apply, "tell", lines.append)
    monkeypatch.setattr(apply, "_warned", set())
    monkeypatch.setattr(apply, "applied", set())
    return lines


@pytest.mark.parametrize("variant", load_matrix(ROOT / "matrix.yaml").variants.values())
def test_every_variant_was_tested(variant):
    for patch in PATCHES.values():
        version = getattr(variant.stack, patch.package)
        # conda-forge's torch calls itself 2.5.1.post303.
        [hashes] = [
            hashes
            for tested, hashes in status._tested()[patch.package].items()
            if numbers(tested)[:3] == numbers(version)
            and (".post" in tested) == is_conda(variant, patch)
        ]
        modules = set(patch.own_modules_in(release(version)))
        assert patch.in_any_release or modules <= hashes.keys()


def is_conda(variant, patch):
    return patch.package == "torch" and variant.stack.torch_from == "conda-forge"


def test_the_switches_have_distinct_names_and_scenarios_name_real_patches():
    names = [*apply.switch_names(), *{repair.name for repair in REPAIRS}]
    assert len(names) == len(set(names))
    assert {"cache-guards", "cache-keys", "shortcuts"} < set(names)
    assert {name for each in SCENARIOS.values() for name in each.patches} < PATCHES.keys()


def fails_before(original):
    raise KeyError("ours")


def fails_after(original):
    try:
        original()
    finally:
        raise KeyError("ours")


@pytest.mark.parametrize("function", [fails_before, fails_after])
def test_our_fault_runs_the_original_once_and_warns_once(said, function):
    calls = []
    wrapper = apply.wrapped(EXAMPLE, lambda: calls.append(1) or len(calls), function)
    assert [wrapper(), wrapper()] == [1, 2]
    [warning] = said
    assert "TORCHKILN_SKIP=example" in warning


@pytest.mark.parametrize("function", [lambda original: original(), fails_before, fails_after])
def test_the_originals_error_passes_through_unchanged_and_unannounced(said, function):
    theirs, calls = ValueError("theirs"), []

    def original():
        calls.append(1)
        raise theirs

    with pytest.raises(ValueError, match="theirs") as raised:
        apply.wrapped(EXAMPLE, original, function)()
    assert raised.value is theirs
    assert (theirs.__context__, theirs.__cause__, calls, said) == (None, None, [1], [])


def test_a_missing_target_is_announced_and_leaves_the_module_as_it_was(said):
    module = ModuleType("torch.example")
    module.present = len
    targets = [Target("torch.example", name, fails_before) for name in ("present", "missing")]
    apply.install(EXAMPLE, targets, module)
    assert (module.present, apply.applied) == (len, set())
    assert "missing" in said[0]


@pytest.mark.parametrize(
    ("version", "env", "wanted"),
    [
        ("2.11.0+cu130", {}, ("untested", True)),  # the release was tested, but not these files
        ("2.12.1", {}, ("untested", False)),
        ("2.16.0", {}, ("not-needed", False)),
        ("2.11.0", {"TORCHKILN": "warn"}, ("off", False)),
        ("2.11.0", {"TORCHKILN": "off"}, ("off", False)),
        ("2.11.0", {"TORCHKILN_SKIP": "path, thread-key"}, ("off", False)),
        ("2.11.0", {"TORCHKILN_SKIP": "cache-keys"}, ("off", False)),
    ],
)
def test_statuses(tmp_path, monkeypatch, version, env, wanted):
    (tmp_path / "version.py").write_text(f"__version__ = '{version}'\n")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    found = status.of(PATCHES["thread-key"], str(tmp_path))
    assert (found.status, found.differs) == wanted


def facts_with(**statuses):
    return {"patches": {name: (found, "the reason") for name, found in statuses.items()}}


def listed_in_certificate(facts):
    report = certificate.Report(facts, [])
    return certificate.assemble(report, digest="", scope="quick", engine={}, seconds=0).patches


def test_only_a_patch_that_should_have_applied_fails_certification():
    facts = facts_with(one="on", two="untested", three="not-needed")
    check = patches.check_applied(SimpleNamespace(facts=facts), 1)
    assert (check.status, "untested: two" in check.detail) == ("passed", True)
    assert listed_in_certificate(facts) == ["one"]
    with pytest.raises(Failed, match="two did not apply: the reason"):
        patches.check_applied(SimpleNamespace(facts=facts_with(one="on", two="not-applied")), 1)


def test_without_the_hook_both_checks_are_skipped_and_the_certificate_lists_nothing():
    run = SimpleNamespace(facts={"patches": patches.observe()})
    for check in (patches.check_applied, patches.check_unpatched):
        assert check(run, 1).status == "skipped"
    assert listed_in_certificate(run.facts) is None


@pytest.mark.parametrize(
    ("untested", "wanted"), [(["triton-cache"], "skipped"), (["triton-key"], "failed")]
)
def test_a_scenario_that_lacks_its_patch_is_skipped(untested, wanted):
    scenario = SCENARIOS["cache-lost-or-relocated"]
    attempt = runner.Attempt(Result(1, stderr="RuntimeError: compiled again"), {}, "")
    assert runner.run_one(lambda *_: attempt, scenario, scenario.id, untested).status == wanted


def test_sealing_drops_the_key_if_tritons_content_changed(tmp_path, monkeypatch):
    (keys := tmp_path / "keys.json").write_text(json.dumps({"triton": {"module": "b"}}))
    monkeypatch.setattr(layout, "KEYS", str(keys))
    before = {"/site-packages/torch/hub.py": "1", "/site-packages/triton/jit.py": "2"}
    assert not triton_key.drop_if_outdated(before, before | {"/site-packages/torch/hub.py": "3"})
    assert triton_key.drop_if_outdated(before, before | {"/site-packages/triton/jit.py": "3"})
    assert json.loads(keys.read_text()) == {"triton": {}}


def test_patches_that_wrap_one_function_have_their_order_written_down():
    wrappers = defaultdict(set)
    for patch in PATCHES.values():
        for target in patch.targets:
            wrappers[target.module, target.attribute].add(patch.id)
    nested = {name for names in wrappers.values() if len(names) > 1 for name in names}
    assert nested == set(INNERMOST_FIRST)


def test_what_keeps_results_and_secrets_safe_is_on_in_a_torch_that_was_never_tested(tmp_path):
    (tmp_path / "version.py").write_text("__version__ = '2.99.0'\n")
    for patch in PATCHES.values():
        if patch.group in (KEYS, CONFIDENTIAL) and patch.targets_in((2, 99)):
            assert status.in_code(patch, str(tmp_path)).status == "on"
