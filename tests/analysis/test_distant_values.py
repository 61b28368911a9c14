"""Missing and wild values beside far groups, and the order in which `explore` resamples."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import covey
from covey.cli.main import app

ROW_COUNT = 2000
IS_FAR = np.arange(ROW_COUNT) < 20


def draw_noise(column_count=4):
    return np.random.default_rng(0).normal(size=(ROW_COUNT, column_count))


@pytest.mark.parametrize("memory", [None, 1000])
def test_rows_that_lack_the_far_column_stay_out_of_the_far_cluster(tmp_path, memory):
    values = draw_noise()
    values[IS_FAR, 0] += 50
    values[20::30, 0] = np.nan
    pl.DataFrame(values).write_parquet(path := tmp_path / "rows.parquet")
    analysis = covey.explore(path, memory=memory)
    assert_array_equal(analysis.labels, IS_FAR)
    assert analysis.stability.jaccard.min() > 0.85
    analysis.save(tmp_path / "output")
    assert_array_equal(covey.load(tmp_path / "output").apply(path).labels, IS_FAR)


def test_row_that_lacks_one_of_two_far_columns_stays_in_the_far_cluster():
    values = draw_noise()
    values[IS_FAR, :2] += 50
    values[::30, 0] = np.nan
    assert_array_equal(covey.explore(values).labels, IS_FAR)


def draw_noise_with_outliers(row_count, outlier_count):
    values = draw_noise()[:row_count]
    values[:outlier_count] = np.exp(np.random.default_rng(1).uniform(3, 9, (outlier_count, 4)))
    return values


@pytest.mark.parametrize(
    ("method", "row_count", "outlier_count"), [("kmeans", 2000, 20), ("ward", 1500, 12)]
)
def test_outliers_in_every_column_are_not_a_cluster(method, row_count, outlier_count):
    values = draw_noise_with_outliers(row_count, outlier_count)
    assert not covey.explore(values, method=method).natural_clusters


def test_tree_command_keeps_outliers_as_leaves_but_not_as_a_cluster(tmp_path):
    values = draw_noise_with_outliers(1500, 12)
    values[20:700] += 6
    values = np.insert(values, 0, np.nan, axis=0)  # An empty row shifts the indices of the others.
    pl.DataFrame(values).fill_nan(None).write_parquet(path := tmp_path / "table.parquet")
    result = CliRunner().invoke(app, ["tree", str(path), "--out", str(tmp_path / "output")])
    assert result.exit_code == 0, result.output
    rows = pl.read_csv(tmp_path / "output" / "rows.csv")[1:]
    assert sorted(rows["cluster"].unique()) == [0, 1]
    assert rows["leaf_position"].null_count() == 0


def test_tight_group_that_is_clipped_in_many_columns_is_a_cluster():
    values = draw_noise(20)
    values[IS_FAR] += 5
    assert_array_equal(covey.explore(values).labels, IS_FAR)


@pytest.mark.parametrize("method", ["kmeans", "ward"])
def test_order_changes_no_stability(method):
    values, rng = load_digits().data[:300], np.random.default_rng(0)
    permuted = values[rng.permutation(300)][:, rng.permutation(64)]
    first, second = (
        np.sort(covey.explore(table, method=method, k=4, max_k=5).stability.jaccard)
        for table in (values, permuted)
    )
    assert_allclose(first, second)
