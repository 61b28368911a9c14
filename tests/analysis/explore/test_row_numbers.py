"""Messages use the row indices of the input table, even if a subset of it was processed."""

import numpy as np
import polars as pl
import pytest

import covey
from covey.hierarchy.incomparable_rows import IncomparableRowsWarning
from covey.runtime.error_context import get_original_row_number, map_row_numbers


def make_table_with_empty_rows(n_rows):
    table = np.random.default_rng(0).normal(size=(n_rows, 2))
    table[:3] = np.nan
    return table


def make_table_with_incomparable_rows(n_rows, first, second):
    table = make_table_with_empty_rows(n_rows)
    table[first, 0] = table[second, 1] = np.nan
    return table


def test_nested_row_mappings_compose():
    with (
        map_row_numbers(np.array([10, 20, 30])),
        map_row_numbers(None),
        map_row_numbers(np.array([2, 0])),
    ):
        assert [get_original_row_number(0), get_original_row_number(1)] == [30, 10]
    assert get_original_row_number(1) == 1


def test_incomparable_rows_error_uses_table_indices():
    with pytest.raises(ValueError, match="Rows 5 and 8 have nothing to compare"):
        covey.explore(make_table_with_incomparable_rows(12, 5, 8), 2, "average")


@pytest.mark.parametrize("method", ["average", "diana"])
@pytest.mark.parametrize("n_rows", [30, 120])
def test_incomparable_rows_warning_uses_table_indices(method, n_rows):
    # A resample of the shorter table has too few rows to exclude one.
    with pytest.warns(IncomparableRowsWarning, match="Rows 5 and 8 have nothing to compare"):
        analysis = covey.explore(make_table_with_incomparable_rows(n_rows, 5, 8), 2, method)
    assert np.flatnonzero(analysis.labels < 0).tolist() == [0, 1, 2]


def test_zero_row_error_uses_table_index():
    table = make_table_with_empty_rows(40)
    table[9] = 0
    with pytest.raises(ValueError, match="Row 9 is all zeros"):
        covey.explore(table, 2, "average", metric="cosine", scaling="none")


def test_tree_weight_error_uses_table_index():
    weights = np.where(np.arange(40) == 9, 1e-200, 1)
    table = np.column_stack([make_table_with_empty_rows(40), weights])
    with pytest.raises(ValueError, match="in row 9, but weights"):
        covey.explore(table, 2, "average", weight=2)
    with pytest.raises(ValueError, match="in row 9, but weights"):
        covey.compare(table[:, :2], 2, sample_weight=weights)


def test_streamed_sample_error_uses_table_index(tmp_path, monkeypatch):
    monkeypatch.setattr("covey.analysis.explore.sampling._MAX_TREE_SAMPLE_ROWS", 100)
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 4000)
    table = make_table_with_empty_rows(400)
    table[390:] = 0
    pl.DataFrame(table).with_row_index("id").write_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"Row 39\d is all zeros"):
        covey.explore(path, 2, "average", metric="cosine", scaling="none", memory="1kB")
