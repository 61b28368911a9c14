from importlib import import_module

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from benchmarks.choosing_k import standardize
from covey import compare
from covey.analysis.compare import compute_adjusted_rand
from tests.customers import make_customers, make_customers_with_outliers
from tests.support import is_same_partition


def test_statistics_match_reference_on_wine():
    X = standardize(load_wine().data)
    result = compare(load_wine().data, scaling="standard", n_resamples=3)
    assert result.k == 3
    for row in result.agreement.iter_rows(named=True):
        method_labels = result.labels[row.pop("method")]
        assert row == pytest.approx(
            {name: adjusted_rand_score(method_labels, result.labels[name]) for name in row}
        )
    for method, score in result.methods.select("method", "silhouette").iter_rows():
        assert score == pytest.approx(silhouette_score(X, result.labels[method]))
    assert 0.9 < result.methods["stability"][0] == result.methods["stability"].max()

    labels = result.labels["k-means"]
    means = np.array([X[labels == label].mean(axis=0) for label in range(3)])[labels]
    components = np.linalg.svd(X, full_matrices=False)[2][:2]
    assert result.separation_in_components == pytest.approx(
        ((means @ components.T) ** 2).sum() / (means**2).sum()
    )
    assert "first 2 components hold" in repr(result)


def test_mixed_table_with_missing_values_id_and_weights(monkeypatch):
    monkeypatch.setattr(import_module("covey.analysis.compare"), "_MAX_COMPARED_ROWS", 200)
    X, true_labels = make_blobs(300, 4, centers=3, cluster_std=0.5, random_state=1)
    X[::9, 0] = np.nan
    table = pl.DataFrame(X).with_columns(id=np.arange(300), town=np.array(list("abc"))[true_labels])
    result = compare(table, 3, sample_weight=np.arange(300) % 4, n_resamples=2)
    assert all(
        is_same_partition(labels, true_labels[result.rows]) for labels in result.labels.values()
    )
    assert result.notes == ("Compared on 200 of the 300 rows.",)


def test_weighted_rand_index_matches_repeated_rows():
    left_labels, right_labels, weights = np.random.default_rng(0).integers(0, 4, (3, 50))
    expected = adjusted_rand_score(left_labels.repeat(weights), right_labels.repeat(weights))
    assert compute_adjusted_rand(left_labels, right_labels, weights.astype(float)) == pytest.approx(
        expected
    )


def test_single_cluster_raises():
    with pytest.raises(ValueError, match="k=1"):
        compare(load_wine().data, 1)


def test_latent_classes_are_robust_to_outliers():
    table = make_customers_with_outliers().drop("segment")
    result = compare(table, 3, kinds={4: ["north", "south", "west"]}, n_resamples=2)
    assert adjusted_rand_score(result.labels["latent classes"], make_customers()["segment"]) > 0.95


def test_empty_and_incomparable_rows_are_handled():
    table = make_customers()
    X = table.select("age", "spend", "visits").to_numpy(writable=True)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    result = compare(X, 3, n_resamples=2)
    assert result.rows.tolist() == np.flatnonzero(~np.isnan(X).all(axis=1)).tolist()
    assert "share no column" in result.notes[1]
    for labels in result.labels.values():
        assert adjusted_rand_score(labels, table["segment"][result.rows]) > 0.5
