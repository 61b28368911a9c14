import numpy as np
import pytest
from hypothesis import given

from covey.numerics import unique
from covey.numerics.unique import find_unique_rows
from tests.support import make_integer_grid_strategy


def compute_reference_inverse(X):
    index_by_row = {}
    return [index_by_row.setdefault(tuple(row), len(index_by_row)) for row in X.tolist()]


@given(make_integer_grid_strategy(min_rows=1, max_rows=80))
def test_rows_are_numbered_by_first_appearance(X):
    expected = compute_reference_inverse(X)
    result = find_unique_rows(X)
    assert result.inverse.tolist() == expected
    assert result.first_indices.tolist() == [
        expected.index(unique_index) for unique_index in range(max(expected) + 1)
    ]


def test_nans_and_signed_zeros_compare_equal():
    X = np.array([[np.nan, 0.0], [-np.nan, -0.0], [0.0, np.nan], [np.inf, 0.0], [-0.0, np.nan]])
    assert find_unique_rows(X).inverse.tolist() == [0, 0, 1, 2, 1]


def test_integers_with_equal_float_value_are_distinct():
    X = np.array([[2**60], [2**60 + 1], [2**60]])
    assert find_unique_rows(X).inverse.tolist() == [0, 1, 0]


def test_strided_array_in_several_kernel_calls(monkeypatch):
    monkeypatch.setattr(unique, "_ELEMENTS_PER_CALL", 100)
    X = np.random.default_rng(0).integers(12, size=(3, 5000)).T
    assert find_unique_rows(X).inverse.tolist() == compute_reference_inverse(X)


@pytest.mark.parametrize(("weights", "expected"), [(None, [2, 1]), ([0.5, 3, 1], [1.5, 3])])
def test_sum_weights(weights, expected):
    assert find_unique_rows(np.array([[7.0], [2], [7]])).sum_weights(weights).tolist() == expected
