import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import covey
from covey.dataset.array import ArrayDataset
from covey.table.array_validation import (
    raise_invalid_value_error,
    validate_matrix,
    validate_weights,
)

COLUMNS = {"a": [1, None], "b": [True, False]}


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS, dtype=object),
        np.ma.masked_equal([[1, 1], [9, 0]], 9),
    ],
)
def test_missing_sentinels_convert_to_nan(table):
    assert_array_equal(validate_matrix(table), [[1, 1], [np.nan, 0]])


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame, pa.table])
def test_text_column_error_names_column(frame_type):
    with pytest.raises(ValueError, match=r"'city'.*TableEncoder"):
        validate_matrix(frame_type({"age": [1, 2], "city": ["Oslo", "Rome"]}))


def test_duplicate_sparse_entries_are_summed_in_copy():
    X = sparse.csr_array(([1.0, 2.0], [0, 0], [0, 2]), shape=(1, 1))
    assert validate_matrix(X, accept_sparse=True).data.tolist() == [3]
    assert X.data.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -2], "-2.0 in row 1"), ([np.nan, 1], "nan in row 0"), ([0, 0], "zero"), ([1], "2 rows")],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        validate_weights(weights, 2)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "allow_missing", "message"),
    [(-np.inf, True, "infinity"), (1e200, True, "too large"), (np.nan, False, "missing")],
)
def test_invalid_value_error_names_row_and_column(container, value, allow_missing, message):
    X = np.array([[0, np.nan if allow_missing else 1], [0, 0], [0, value]])
    with pytest.raises(ValueError, match="row 2, column 'b'") as error_info:
        raise_invalid_value_error(
            ArrayDataset(container(X), edges=[0, 1, 3]), ["a", "b"], allow_missing=allow_missing
        )
    assert message in str(error_info.value)


@pytest.mark.parametrize("make_series", [pd.Series, pl.Series])
def test_series_of_vectors_is_a_matrix(make_series):
    X = np.random.default_rng(0).normal(size=(12, 3))
    model = covey.PCA(2).fit(make_series(list(X)))
    assert model.n_features_in_ == 3
    assert np.array_equal(model.transform(make_series(list(X))), covey.PCA(2).fit(X).transform(X))


def test_vectors_of_unequal_length_raise():
    with pytest.raises(ValueError, match=r"row 1 has shape \(1,\)"):
        covey.KMeans(1).fit(pd.Series([[1, 2], [3]]))


def test_mixed_column_names_are_taken_as_text():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=[0, 1, "a"])
    model = covey.PCA(2).fit(frame)
    assert model.feature_names_in_.tolist() == ["0", "1", "a"]
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[["a", 0, 1]])
