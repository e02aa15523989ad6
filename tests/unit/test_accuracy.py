import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.accuracy.rule import FULL, HALF, Comparison, objection

errors = st.floats(0, 1e6)


@pytest.mark.parametrize(
    ("rule", "ratio", "passes"),
    [(FULL, 1.9, True), (FULL, 2.1, False), (HALF, 2.9, True), (HALF, 3.1, False)],
)
def test_twice_eagers_error_or_three_times_in_half_precision(rule, ratio, passes):
    assert (objection(Comparison(False, 1, 0.1, 0.1 * ratio), rule) is None) == passes


@given(errors, st.sampled_from([FULL, HALF]))
def test_an_error_that_is_no_number_never_passes(error, rule):
    assert objection(Comparison(False, 1, math.nan, error), rule)
    assert objection(Comparison(False, 1, error, math.nan), rule)
    assert objection(Comparison(False, 1, error, math.inf), rule)


@given(errors, errors, errors, errors)
def test_a_smaller_error_never_does_worse(size, eager, one, other):
    small, large = sorted([one, other])
    if objection(Comparison(False, size, eager, large), FULL) is None:
        assert objection(Comparison(False, size, eager, small), FULL) is None


@given(st.tuples(*[st.just(0.0) | st.floats(1e-6, 1e6)] * 5), st.integers(-100, 100))
def test_the_verdict_does_not_depend_on_the_unit(figures, exponent):
    scaled = (math.ldexp(each, exponent) for each in figures)
    assert bool(objection(Comparison(False, *figures), HALF)) == bool(
        objection(Comparison(False, *scaled), HALF)
    )
