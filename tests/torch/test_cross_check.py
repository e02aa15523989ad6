"""Each case of scripts/cross_check_cases.py, on the CPU."""

import re
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("scripts") / "cross_check_cases.py"
ON_THE_CPU = re.findall(r"(?m)^@case\ndef (\w+)", SCRIPT.read_text())
QUICK = [
    "a_right_graph_gives_the_same_bits_and_random_numbers_and_hooks_run_once",
    "the_fastest_right_way_is_chosen_and_the_users_line_is_named",
    "dropout_hides_no_fault",
    "a_graph_with_side_effects_runs_once",
    "a_warm_job_checks_nothing_and_inherits_the_cure",
]
OTHERS = [name for name in ON_THE_CPU if name not in QUICK]


def output_of(real_torch, names):
    """One process runs them all, so that torch is imported once."""
    done = real_torch.run(SCRIPT, *names, env={"TORCHINDUCTOR_COMPILE_THREADS": 1}, status=None)
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def quick_output(real_torch):
    return output_of(real_torch, QUICK)


@pytest.fixture(scope="module")
def other_output(real_torch):
    return output_of(real_torch, OTHERS)


@pytest.mark.parametrize("name", QUICK)
def test_a_basic_case(quick_output, name):
    assert f"passed {name}\n" in quick_output, quick_output


@pytest.mark.full(part="answers")
@pytest.mark.parametrize("name", OTHERS)
def test_a_further_case(other_output, name):
    assert f"passed {name}\n" in other_output, other_output
