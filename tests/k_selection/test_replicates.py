"""Clusters of a few replicates are recovered, and small tables yield no spurious clusters."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import covey
from covey.cli.main import app
from tests.support import is_same_partition


def make_replicates(sizes, column_count=200):
    """Return clusters whose means differ by about 10 SD in every column, and their labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(len(sizes)).repeat(sizes)
    centers = rng.normal(0, 7, (len(sizes), column_count))
    return rng.normal(centers[labels]), labels


@pytest.mark.parametrize("sizes", [(3, 3), (4, 4), (6, 6), (6, 3), (3, 3, 2), (4,) * 5], ids=str)
def test_replicate_clusters_are_recovered(sizes):
    X, expected = make_replicates(sizes)
    choice = covey.choose_k(X)
    assert is_same_partition(choice.labels, expected)
    assert choice.is_natural(len(sizes))


@pytest.mark.parametrize("size", [3, 4, 6])
@pytest.mark.parametrize("method", ["kmeans", "ward"])
def test_shift_in_every_column_is_reported_as_distinct_clusters(method, size):
    expected = np.repeat([0, 1], size)
    X = np.random.default_rng(0).normal(10 * expected[:, None], size=(2 * size, 200))
    result = covey.explore(X, method=method)
    assert is_same_partition(result.labels, expected)
    assert result.summary.headline == "The rows fall into 2 groups"
    assert "distinct" in result.summary.findings[0]


def test_tree_command_recovers_replicate_clusters(tmp_path):
    X, expected = make_replicates((3, 3))
    pl.DataFrame(X).write_csv(tmp_path / "samples.csv")
    arguments = ["tree", str(tmp_path / "samples.csv"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "The rows fall into 2 groups" in result.output
    assert is_same_partition(
        pl.read_csv(tmp_path / "out" / "rows.csv")["cluster"].to_numpy(), expected
    )


def test_replicate_clusters_beyond_default_range_are_recovered():
    X, expected = make_replicates((3,) * 14, 60)
    assert is_same_partition(covey.explore(X).labels, expected)


def test_outlier_does_not_mask_replicate_clusters():
    X, expected = make_replicates((4, 4, 1))
    assert is_same_partition(covey.choose_k(X).labels[:8], expected[:8])


CLUSTERLESS = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "one factor": lambda rng, shape: rng.normal(10 * rng.normal(size=(shape[0], 1)), size=shape),
    "gradient": lambda rng, shape: rng.normal(50 * rng.random((shape[0], 1)), size=shape),
    "skewed factor": lambda rng, shape: rng.lognormal(rng.normal(size=(shape[0], 1)), 0.2, shape),
    "random walk": lambda rng, shape: rng.normal(size=shape).cumsum(axis=0),
    "duplicates": lambda rng, shape: rng.normal(size=(shape[0] - 2, shape[1]))[
        [0, 0, *range(shape[0] - 2)]
    ],
}


@pytest.mark.parametrize("kind", CLUSTERLESS)
def test_small_wide_tables_have_no_spurious_clusters(kind):
    rng = np.random.default_rng(0)
    tables = [CLUSTERLESS[kind](rng, (row_count, 200)) for row_count in (6, 8, 12) * 4]
    assert [covey.choose_k(X, range(1, 5)).k for X in tables] == [1] * len(tables)


def test_too_few_rows_is_reported_as_inconclusive():
    summary = covey.explore(np.random.default_rng(0).normal(size=(6, 20))).summary
    assert summary.headline.startswith("Too few rows to tell")
    assert not any("one cloud" in finding for finding in summary.findings)
    assert summary.too_few_rows


@pytest.mark.parametrize("X", [np.random.default_rng(0).normal(size=(100, 3)), np.ones((100, 3))])
def test_enough_rows_is_conclusive(X):
    assert not covey.choose_k(X).too_few_rows
