import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.bench.accuracy import FULL, HALF, Comparison, objection

errors = st.floats(0, 1e6)


@pytest.mark.parametrize(
    ("rule", "ratio", "passes"),
    [(FULL, 1.9, True), (FULL, 2.1, False), (HALF, 2.9, True), (HALF, 3.1, False)],
)
def test_twice_eagers_error_or_three_times_in_half_precision(rule, ratio, passes):
    assert (objection(Comparison(True, False, 0.1, 0.1 * ratio), rule) is None) == passes


@given(st.booleans(), errors, st.sampled_from([FULL, HALF]))
def test_nan_never_passes(close, error, rule):
    assert "NaN" in objection(Comparison(False, close, error, error), rule)
    assert "NaN" in objection(Comparison(True, close, math.nan, error), rule)
    assert "NaN" in objection(Comparison(True, close, math.inf, error), rule)
    assert "NaN" in objection(Comparison(True, close, error, math.nan), rule)


@given(errors, errors, errors)
def test_a_smaller_error_never_does_worse(eager, one, other):
    small, large = sorted([one, other])
    if objection(Comparison(True, False, eager, large), FULL) is None:
        assert objection(Comparison(True, False, eager, small), FULL) is None
