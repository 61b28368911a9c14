import numpy as np
import pytest

from covey.numerics.normalize import normalize_rows


@pytest.mark.parametrize("order", "CF")
def test_rows_of_any_magnitude_get_unit_norm(order):
    X = np.array(np.outer([1, 1e-200, 1e200, 0], [3, -4]), order=order)
    values, has_finite_norms = normalize_rows(X)
    np.testing.assert_allclose(values, [[0.6, -0.8]] * 3 + [[np.nan] * 2], rtol=1e-15)
    assert has_finite_norms


@pytest.mark.parametrize("invalid", [np.nan, np.inf])
def test_non_finite_row_is_reported_and_later_csr_rows_are_normalized(invalid):
    values, has_finite_norms = normalize_rows(np.array([invalid, 3, 4]), np.array([0, 1, 1, 3]))
    np.testing.assert_allclose(values[1:], [0.6, 0.8], rtol=1e-15)
    assert not has_finite_norms


def test_row_does_not_depend_on_its_position():
    X = np.tile(np.random.default_rng(0).normal(size=67), (40, 1))
    assert len(np.unique(normalize_rows(X).values, axis=0)) == 1
