"""What the outcomes of the miscompiles and of the operators mean."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.certify.miscompiles import check as miscompiles
from torchkiln_core.certify.miscompiles.known import MISCOMPILES
from torchkiln_core.certify.operators import check as operators
from torchkiln_core.certify.trials import NOT_RUN, RIGHT, WRONG, Outcome
from torchkiln_core.startup.repairs.known_bugs import AVOIDANCES

NAMES = [f"operator-{number}" for number in range(300)]


def tried(**statuses):
    return {
        name: {"cpu": Outcome(statuses.get(name, RIGHT), "why")} if "cpu" in known.devices else {}
        for name, known in MISCOMPILES.items()
    }


@pytest.mark.parametrize(
    ("ours", "stock", "status", "verdict"),
    [
        (RIGHT, RIGHT, "absent", "passed"),
        (RIGHT, NOT_RUN, "absent", "passed"),
        (RIGHT, WRONG, "avoided", "passed"),
        (WRONG, WRONG, "present", "passed"),
        (WRONG, RIGHT, "present", "failed"),
        (NOT_RUN, NOT_RUN, "not-run", "passed"),
        (NOT_RUN, RIGHT, "not-run", "failed"),
    ],
)
def test_only_a_miscompile_that_the_stock_wheels_lack_fails(ours, stock, status, verdict):
    name = "cumsum-ignores-dtype"
    check = miscompiles.conclude(tried(**{name: ours}), tried(**{name: stock}), {})
    statuses = {each["id"]: each["status"] for each in check.figures["miscompiles"]}
    assert (statuses[name], statuses["integer-max"], check.status) == (status, "not-run", verdict)


def test_a_survey_in_which_nothing_ran_fails():
    broken = tried(**dict.fromkeys(MISCOMPILES, NOT_RUN))
    assert miscompiles.conclude(broken, broken, {}).status == "failed"


def test_the_cpu_does_not_hide_that_nothing_ran_on_the_gpu():
    outcomes = {"cpu": Outcome(RIGHT), "cuda": Outcome(NOT_RUN, "why")}
    broken = {name: {d: outcomes[d] for d in each.devices} for name, each in MISCOMPILES.items()}
    assert "on cuda, most" in miscompiles.conclude(broken, broken, {}).detail


@pytest.mark.parametrize(("raising", "verdict"), [(90, "passed"), (91, "failed")])
def test_of_a_whole_op_db_600_must_be_compared(raising, verdict):
    outcomes = compared(raising, NOT_RUN, list(map(str, range(690))))
    assert operators.conclude(outcomes, outcomes, "cuda").status == verdict


def test_each_miscompile_has_a_report_and_each_avoidance_a_miscompile():
    assert len({each.upstream for each in MISCOMPILES.values()}) >= 20
    for each in MISCOMPILES.values():
        assert each.upstream.startswith(
            ("https://github.com/pytorch/", "https://github.com/triton")
        )
    assert {each.miscompile for each in AVOIDANCES} <= MISCOMPILES.keys()


def compared(count, status, names=NAMES):
    return {
        name: {"float32": Outcome(status if index < count else RIGHT, "why")}
        for index, name in enumerate(names)
    }


@given(st.integers(0, 100), st.sampled_from([WRONG, NOT_RUN]), st.booleans())
def test_operators_fail_by_our_fault_or_by_their_number(count, status, also_stock):
    check = operators.conclude(compared(count, status), compared(count * also_stock, status), "cpu")
    most = 0 if not also_stock else 3 if status == WRONG else 60
    assert (check.status == "passed") == (count <= most)
    assert check.figures["operators"] == len(NAMES) - count
    if check.status == "passed":
        named = check.figures["exceptions"] | check.figures["wrong_upstream"]
        assert (len(named), all(named.values())) == (count, True)


def test_a_declared_exception_is_named_and_never_counted():
    for status in (WRONG, RIGHT):
        check = operators.conclude(compared(1, status, ["empty", *NAMES]), {}, "cuda")
        assert (check.status, check.figures["operators"]) == ("passed", len(NAMES))
        assert "memory" in check.figures["exceptions"]["empty float32"]


@pytest.mark.parametrize("kind", ["efficient", "flash"])
def test_attentions_unwritten_seed_cannot_fail_a_certificate_by_chance(kind):
    names = [f"torch.ops.aten._{kind}_attention_forward", *NAMES]
    check = operators.conclude(compared(1, WRONG, names), compared(0, RIGHT, names), "cuda")
    assert (check.status, check.figures["wrong_upstream"]) == ("passed", {})


def test_an_operator_that_crashes_only_with_the_repairs_fails():
    ours = compared(0, RIGHT) | {NAMES[0]: {"any": Outcome(NOT_RUN, "killed by SIGSEGV")}}
    assert "SIGSEGV" in operators.conclude(ours, compared(0, RIGHT), "cpu").detail


def test_the_sample_is_the_same_each_time():
    names = [*operators.EVERYDAY, *NAMES]
    assert operators.sample(names) == operators.sample(names)
    assert len(set(operators.sample(names))) == len(operators.EVERYDAY) + operators.SAMPLE
