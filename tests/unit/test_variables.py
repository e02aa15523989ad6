"""Finding the variable that is to blame, and the settings that are checked by their form."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.compat import arch_list
from torchkiln_core.host import variables
from torchkiln_core.startup.job import Job
from torchkiln_core.startup.repairs.openmp import keep_teams_whole
from torchkiln_core.startup.repairs.process_state import check_allocator_settings

NAMES = ["CPATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX", "NVCC_PREPEND_FLAGS", *"ABCDEFGH"]
entries = st.lists(st.sampled_from(["/a", "/b", "/c", "/bad", "/worse"]), min_size=1, unique=True)
environments = st.dictionaries(st.sampled_from(NAMES), entries.map(":".join))


def works(env):
    return not any("/bad" in value or "/worse" in value for value in env.values())


@given(environments.filter(lambda env: not works(env)))
def test_just_what_breaks_a_tool_is_removed(env):
    expected = {name: value for name, value in env.items() if works({name: value})}
    for name in filter(variables.is_list, env):
        if sound := [entry for entry in env[name].split(":") if works({name: entry})]:
            expected[name] = ":".join(sound)
    assert variables.working_part(env, (), works) == expected


@given(environments)
def test_no_variable_is_blamed_for_a_tool_that_never_works(env):
    assert variables.working_part(env, (), lambda _: False) is None


def test_of_two_that_fail_only_together_one_stays():
    env = {"A": "1", "B": "1", "C": "1"}
    mended = variables.working_part(env, (), lambda tried: not {"A", "B"} <= tried.keys())
    assert mended == {"A": "1", "C": "1"}


def test_one_culprit_among_a_thousand_takes_few_trials():
    env, trials = {f"V{number}": "/a" for number in range(1000)} | {"V617": "/bad"}, []
    mended = variables.working_part(env, (), lambda tried: trials.append(1) or works(tried))
    assert (env.keys() - mended.keys(), len(trials) <= 22) == ({"V617"}, True)


@given(
    st.lists(st.sampled_from(["6.0", "7.0", "Volta", "8.0", "9.0a", "12.0+PTX", "Ampere"])),
    st.sampled_from([" ", ";", ", ", "  "]),
)
def test_an_architecture_list_loses_only_what_nvcc_lacks(listed, separator):
    kept = arch_list.only(separator.join(listed), [80, 90, 120])
    assert kept == ";".join(each for each in listed if each not in ("6.0", "7.0", "Volta"))
    assert arch_list.is_well_formed(kept)


@pytest.mark.parametrize(
    ("text", "gpu", "lacks"),
    [("8.0", 90, True), ("8.0", 86, False), ("8.0+PTX", 90, False), ("Hopper", 90, False)],
)
def test_whether_a_list_lacks_a_gpu(text, gpu, lacks):
    assert arch_list.lacks(text, gpu) == lacks


@pytest.mark.parametrize(
    ("value", "stays"),
    [
        ("expandable_segments:True", True),
        ("max_split_size_mb:128, roundup_power2_divisions:[256:1,>:8]", True),
        ("expandable_segments=True", False),
        ("True", False),
    ],
)
def test_an_allocator_setting_goes_only_if_it_is_malformed(value, stays):
    check_allocator_settings(Job(env := {"PYTORCH_CUDA_ALLOC_CONF": value}, act=True))
    assert ("PYTORCH_CUDA_ALLOC_CONF" in env) == stays


@pytest.mark.parametrize(
    ("env", "changed"),
    [
        ({"OMP_DYNAMIC": "TRUE"}, {"OMP_DYNAMIC": "false"}),
        ({"OMP_DYNAMIC": "false", "OMP_NUM_THREADS": "64"}, {}),
        ({"OMP_THREAD_LIMIT": "4", "OMP_NUM_THREADS": "8,2"}, {"OMP_NUM_THREADS": "4"}),
        (
            {"OMP_THREAD_LIMIT": "4", "OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "8"},
            {"MKL_NUM_THREADS": "4"},
        ),
        ({"OMP_THREAD_LIMIT": "many", "OMP_NUM_THREADS": "8"}, {}),
    ],
)
def test_openmp_gives_as_many_threads_as_torch_asks_for(env, changed):
    keep_teams_whole(Job(after := dict(env), act=True))
    assert {name: value for name, value in after.items() if value != env.get(name)} == changed
