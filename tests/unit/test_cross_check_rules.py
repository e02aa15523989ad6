"""The decisions of the cross-check and of `check` that need no torch."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache import reports, snapshots
from torchkiln_core.cache.job_cache import JobCache
from torchkiln_core.cache.reports import Report
from torchkiln_core.certify.miscompiles.known import MISCOMPILES
from torchkiln_core.check import command, likeness
from torchkiln_core.compat import ptxas, releases
from torchkiln_core.crosscheck.verdicts import Verdict, Verdicts, key_of

verdicts = st.builds(
    Verdict,
    way=st.integers(0, 3),
    fault=st.text(max_size=5),
    outputs_are_right=st.booleans(),
    gradients_are_right=st.booleans(),
)


@given(st.lists(verdicts, min_size=1, max_size=4), st.booleans())
def test_a_cure_outranks_any_pass_and_a_pass_counts_only_for_cached_code(
    tmp_path_factory, kept, was_cached
):
    store = Verdicts(JobCache(), str(tmp_path_factory.mktemp("inductor")), "key")
    for each in kept:
        store.keep(each)
    found = store.furthest(was_cached=was_cached)
    assert found.way == max(each.way for each in kept)
    passed = any(each.outputs_are_right for each in kept if each.way == found.way)
    assert found.outputs_are_right == (passed and was_cached)


@pytest.mark.parametrize("text", ["", "[]", "{}", json.dumps({"facts": {}, "later": 1}), "\0"])
def test_a_verdict_that_cannot_be_read_means_another_check(tmp_path, text):
    (tmp_path / "verdicts/key").mkdir(parents=True)
    (tmp_path / "verdicts/key/a.json").write_text(text)
    assert Verdicts(JobCache(), str(tmp_path), "key").furthest(was_cached=True) == Verdict()


def test_a_verdict_travels_in_snapshots_under_its_key(tmp_path):
    key = key_of([Report("autograd", "hit", "abc", "")], "graph")
    Verdicts(JobCache(), str(tmp_path / "inductor"), key).keep(Verdict())
    [file] = snapshots.files_under(tmp_path)
    assert snapshots.key_of(file.name) == key


def test_a_cold_and_a_warm_job_agree_on_the_key_and_an_uncached_graph_has_none():
    miss, hit = (Report("autograd", kind, "a1", "") for kind in ("miss", "hit"))
    inner, passed_by = Report("inductor", "miss", "f1", ""), Report("autograd", "bypass", "", "")
    assert key_of([miss, inner], "graph") == key_of([hit], "graph") != key_of([hit], "another")
    assert key_of([miss, passed_by, inner], "graph") == key_of([inner], "graph")
    assert key_of([passed_by, passed_by._replace(cache="inductor")], "graph") is None


@given(st.text(st.characters(blacklist_characters="\n"), max_size=30))
def test_the_value_that_made_a_function_recompile_is_not_recorded(value):
    message = "torch._dynamo hit config.%s (%s)\n   function: %s\n   last reason: %s\nTo log"
    arguments = ("recompile_limit", 8, "'f' (/a (b).py:3)", f"0/7: token == {value!r}  # code")
    assert reports.parse("dynamo", message, arguments)[1:] == ("limit", "/a (b).py:3", "token")


@given(st.floats(1e-6, 10), st.floats(1e-6, 10), st.floats(0, 1e3))
def test_compiling_pays_after_the_first_step_that_makes_up_for_it(eager, compiled, compiling):
    found = {"eager_seconds": eager, "compiled_seconds": compiled, "compile_seconds": compiling}
    steps = command.speed_of(found)["pays_after_steps"]
    if compiled >= eager:
        assert steps is None
    else:
        assert steps - 1 <= compiling / (eager - compiled) <= steps


@pytest.mark.parametrize(
    ("fault", "operators", "entry"),
    [
        (
            "output 0 is wrong",
            "transpose matmul truediv add softmax matmul",
            "attention-scale-ignored",
        ),
        ("gradient of x is wrong", "avg_pool2d", "average-pool-edge-gradient"),
        ("output 0 is wrong", "avg_pool2d", None),
        ("output 0 is wrong: its values", "linear gelu linear", None),
    ],
)
def test_a_fault_is_likened_only_to_an_entry_that_fits(fault, operators, entry):
    assert likeness.entry_like(fault, operators.split()) == entry


def test_every_likeness_is_in_the_catalog():
    assert likeness._SIGNS.keys() <= MISCOMPILES.keys()


@pytest.mark.parametrize(
    ("cuda", "triton", "added", "chosen"),
    [
        ((12, 4), (3, 2), None, (12, 4)),  # it is sound itself
        ((12, 6), (3, 3), None, (12, 6)),  # Triton's 12.4 can't read its PTX
        ((12, 8), (3, 6), (13, 4), (12, 8)),  # its drivers can't load the code of 13.4
        ((13, 0), (3, 6), (13, 4), (13, 4)),
        ((13, 2), (3, 9), None, (13, 4)),  # Triton's own
    ],
)
def test_nvcc_gets_a_sound_ptxas_that_its_drivers_can_load(cuda, triton, added, chosen):
    assert ptxas.for_nvcc(releases.assemblers(cuda, triton, added)).version == chosen
