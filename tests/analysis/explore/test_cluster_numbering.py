"""Clusters are numbered by descending size, and the saved model gives the same numbers."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.analysis.methods.registry import METHODS


def make_survey(seed):
    """The class with the larger mixing proportion is the likelier class of fewer rows."""
    rng = np.random.default_rng(seed)
    yes_rates = np.where(rng.random(300) < 0.56, 0.5, 0.1)
    return pl.DataFrame(
        {f"q{index}": np.where(rng.random(300) < yes_rates, "yes", "no") for index in range(4)}
    )


def assert_descending_sizes(labels, weights=None):
    sizes = np.bincount(labels + 1, weights)[1:]
    assert len(sizes) > 1
    assert sizes.tolist() == sorted(sizes, reverse=True)


def explore_and_check(table, directory, *, is_streamed=False, **options):
    table.write_parquet(path := directory / "table.parquet")
    analysis = covey.explore(path, memory="1KB" if is_streamed else None, **options)
    assert isinstance(analysis.rows, pl.DataFrame) != is_streamed
    weights = table["weight"].to_numpy() if "weight" in options else None
    assert_descending_sizes(analysis.labels, weights)

    analysis.save(directory / "output")
    model = covey.load(directory / "output" / "model.json")
    sizes = np.bincount(analysis.labels + 1, weights)[1:]
    assert_allclose(model.shares, sizes / sizes.sum())
    return analysis, model.apply(table).labels


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_latent_classes_are_numbered_by_assigned_rows(tmp_path, is_weighted, is_streamed):
    table, options = make_survey(2), {}
    if is_weighted:
        table = table.with_columns(weight=np.random.default_rng(2).uniform(0.9, 1.1, 300))
        options = {"weight": "weight"}
    analysis, applied_labels = explore_and_check(
        table, tmp_path, is_streamed=is_streamed, k=2, max_k=2, **options
    )
    assert_array_equal(applied_labels, analysis.labels)
    assert analysis.stability.clusters["size"].is_sorted(descending=True)


def test_outliers_count_towards_the_size_of_their_cluster(tmp_path):
    rng = np.random.default_rng(0)
    outliers = [[400, 300], [500, -400], [900, 0]]
    X = np.r_[rng.normal(size=(101, 2)), rng.normal([20, 0], size=(100, 2)), outliers]
    choice = covey.choose_k(X)
    assert np.bincount(choice.labels).tolist() == [103, 101]
    assert_array_equal(choice.model.predict(X), choice.labels)
    analysis, applied_labels = explore_and_check(pl.DataFrame(X), tmp_path, k=2, scaling="none")
    assert_array_equal(applied_labels, analysis.labels)


def test_kmeans_sizes_descend_after_a_tied_row_changes_cluster():
    # The row at 2 is equidistant from centers at 0 and 4.
    X = np.array([-2, -1, 1, 2] + [4] * 8 + [-8] * 4, float)[:, None]
    for seed in range(150):
        model = covey.KMeans(3, init="random", refine=False, random_state=seed).fit(X)
        assert_descending_sizes(model.labels_)
        assert_array_equal(model.predict(X), model.labels_)
        assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))


@pytest.mark.parametrize(
    ("method", "is_streamed"),
    [
        *((method, False) for method in METHODS),
        ("kmeans", True),
        ("ward", True),
        ("sse", True),
    ],
)
def test_every_method_numbers_clusters_by_weight(tmp_path, method, is_streamed):
    # The cluster with the fewest rows has the most weight.
    row_counts = [60, 40, 20]
    values = np.repeat([0, 10, 20], row_counts)[:, None] + np.zeros(3)
    if method == "gini":
        values = np.char.add("level ", values.astype(str))
    else:
        values += np.random.default_rng(0).normal(size=values.shape)
    table = pl.DataFrame(values).with_columns(weight=np.repeat([1.0, 2.0, 5.0], row_counts))
    analysis, applied_labels = explore_and_check(
        table, tmp_path, is_streamed=is_streamed, k=3, max_k=3, method=method, weight="weight"
    )
    assert_array_equal(analysis.labels, np.repeat([2, 1, 0], row_counts))
    assert_array_equal(applied_labels, analysis.labels)
