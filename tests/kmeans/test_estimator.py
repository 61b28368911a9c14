"""The public API of covey.KMeans."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import sparse
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from covey import KMeans
from tests.kmeans.reference import compute_squared_distances, generate_blobs
from tests.support import (
    TWO_PAIRS,
    is_same_partition,
    make_column,
    make_integer_grid_strategy,
    run_python,
)


@parametrize_with_checks([KMeans(2)])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_recovers_tutorial_blobs():
    X, true_labels = make_blobs(300, centers=4, cluster_std=0.6, random_state=0)
    model = KMeans(4).fit(X)
    assert model.inertia_ == approx(212.006, abs=5e-4)
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_array_init_matches_sklearn(tol):
    X = generate_blobs(3000, 5, 8)
    model, reference = (
        estimator_class(8, init=X[:8], tol=tol).fit(X)
        for estimator_class in (KMeans, cluster.KMeans)
    )
    assert_array_equal(model.labels_, reference.labels_)
    assert model.n_iter_ == reference.n_iter_
    assert_allclose(model.cluster_centers_, reference.cluster_centers_, atol=1e-12)
    assert_allclose(model.transform(X), reference.transform(X))
    assert model.score(X[:99]) == approx(reference.score(X[:99]))


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_large_offset_preserves_precision(to_container):
    X = to_container(TWO_PAIRS + 1.7e9)
    model = KMeans(2).fit(X)
    assert model.inertia_ == 1
    assert_array_equal(model.predict(X), model.labels_)


def test_inertia_covers_all_rows():
    assert KMeans(2).fit(np.tile(TWO_PAIRS, (100_000, 1))).inertia_ == 100_000


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_cosine_clusters_directions_and_leaves_zero_rows_unassigned(to_container):
    X = to_container(np.array([[1.0, 0], [100, 1], [0, 0], [0, 1], [1, 100]]))
    model = KMeans(2, metric="cosine").fit(X)
    assert_array_equal(model.labels_, [0, 0, -1, 1, 1])
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.cluster_sizes_, [2, 2])
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


@pytest.mark.parametrize("n_rows", [200, 20_000])
def test_missing_values_and_all_missing_rows(n_rows):
    X, true_labels = make_blobs(n_rows, 8, centers=3, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.15] = X[7] = np.nan
    true_labels[np.isnan(X).all(axis=1)] = -1
    model = KMeans(3).fit(X)
    assert model.labels_[7] == -1
    assert is_same_partition(model.labels_, true_labels)
    assert model.cluster_sizes_.sum() == (true_labels >= 0).sum()
    assert model.inertia_ == approx(
        compute_squared_distances(X, model.cluster_centers_).min(axis=1).sum()
    )


def test_clusters_are_numbered_by_size_then_first_row():
    for seed in range(5):
        model = KMeans(3, random_state=seed).fit(make_column(50, 0, 9, 9, 9, 0, 50))
        assert_array_equal(model.labels_, [1, 2, 0, 0, 0, 2, 1])


@given(make_integer_grid_strategy(min_rows=4))
def test_ties_are_resolved_after_renumbering(X):
    assume(len(np.unique(X, axis=0)) >= 3)
    for model in KMeans(3), KMeans(3, refine=False, max_iter=1):
        assert_array_equal(model.fit_predict(X), model.predict(X))
        assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_, minlength=3))


def test_weights_match_repeated_rows():
    X, weights = generate_blobs(90, 3, 4), np.arange(90) % 4
    weighted = KMeans(5).fit(X, sample_weight=weights)
    repeated = KMeans(5).fit(X.repeat(weights, axis=0))
    assert weighted.inertia_ == approx(repeated.inertia_)
    assert_array_equal(weighted.cluster_sizes_, repeated.cluster_sizes_)
    assert_array_equal(weighted.labels_, repeated.predict(X))


@pytest.mark.parametrize(
    "to_container",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.int64),
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        sparse.coo_matrix,
        lambda X: sparse.csr_array(X.astype(np.uint8)),
    ],
)
def test_fit_is_independent_of_container(to_container):
    X = np.round(generate_blobs(900, 3, 4, spread=9) * 8 + 128).clip(0, 255)
    model, reference = KMeans(4).fit(to_container(X)), KMeans(4).fit(X)
    assert_array_equal(model.labels_, reference.labels_)
    assert_allclose(model.cluster_centers_, reference.cluster_centers_, 1e-14)


def test_feature_names_in_and_out():
    table = pd.DataFrame(generate_blobs(30, 2, 2), columns=["a", "b"])
    model = KMeans(2).set_output(transform="pandas")
    assert list(model.fit_transform(table).columns) == ["kmeans0", "kmeans1"]
    assert list(model.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a"]])


def test_only_verbose_prints(capsys):
    X = generate_blobs(600, 2, 5)
    quiet_model = KMeans(5).fit(X)
    assert capsys.readouterr() == ("", "")
    verbose_model = KMeans(5, verbose=1).fit(X)
    stderr = capsys.readouterr().err
    assert "lloyd plan: fused loop" in stderr
    assert "search step 1: best SSE" in stderr
    assert "lloyd step 1" in stderr
    assert_array_equal(verbose_model.cluster_centers_, quiet_model.cluster_centers_)


@pytest.mark.parametrize(
    ("shape", "to_container"),
    [
        ((400_000, 3, 5), np.asarray),
        ((400_000, 3, 20), np.asarray),
        ((30_000, 40, 30), np.asarray),
        ((5000, 256, 64), np.asarray),
        ((20_000, 30, 4), sparse.csr_array),
    ],
)
def test_fit_is_bitwise_independent_of_thread_count(shape, to_container):
    X, fits = to_container(generate_blobs(*shape, spread=12)), set()
    for n_threads in 1, 2, 8:
        with threadpool_limits(n_threads):
            fits.add(pickle.dumps(KMeans(shape[2], max_iter=10).fit(X)))
    assert len(fits) == 1


def test_forked_child_can_fit():
    code = """
        import os, numpy as np, covey
        X = np.random.default_rng(0).random((600_000, 2))
        sse = covey.KMeans(3).fit(X).inertia_
        if os.fork() == 0:
            os._exit(covey.KMeans(3).fit(X).inertia_ != sse)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


@pytest.mark.parametrize("n_rows", [4, 40_000])
@pytest.mark.parametrize(
    "settings", [{}, {"refine": False}, {"init": np.eye(2)}, {"metric": "cosine"}], ids=str
)
@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_infinity_error_reports_row_and_column(n_rows, settings, to_container):
    X = generate_blobs(n_rows, 2, 2)
    model = KMeans(2, **settings).fit(to_container(X))
    X[3, 1] = -np.inf
    for method in model.predict, model.transform, model.score, model.fit:
        with pytest.raises(ValueError, match="infinity in row 3, column 1"):
            method(to_container(X))


@pytest.mark.parametrize(
    "settings", [{}, {"refine": False}, {"init": "random"}, {"init": make_column(0, 1, 2)}], ids=str
)
@pytest.mark.parametrize("repeats", [3, 20_000])
def test_too_few_distinct_rows_error_reports_count(settings, repeats):
    with pytest.raises(ValueError, match="n_clusters=3, but X has only 2 distinct rows"):
        KMeans(3, **settings).fit(np.repeat(make_column(0.1, 7), repeats, axis=0))


@pytest.mark.parametrize(
    ("settings", "X", "weights", "message"),
    [
        ({}, np.empty((0, 2)), None, "0 sample"),
        ({}, TWO_PAIRS, [1, 1, -1, 1], "-1.0 in row 2"),
        ({}, TWO_PAIRS, [1, 0, 0, 0], "only 1 distinct row "),
        ({}, make_column(np.nan, np.nan, np.nan), None, "only 0 distinct rows"),
        ({}, make_column(0, 1, 1e200), None, "too large to square"),
        ({}, sparse.csr_array(make_column(0, 1, np.nan)), None, "missing value .* row 2"),
        ({}, pd.DataFrame({"age": [1, np.inf]}), None, "row 1, column 'age'"),
        ({}, pd.DataFrame({"town": ["a", "b"]}), None, "'town'.*TableEncoder"),
        ({"metric": "cosine"}, make_column(1, np.nan, 2), None, "missing value .* row 1"),
        ({"metric": "cosine"}, make_column(1, 0, 2), None, "only 1 distinct row "),
        ({"metric": "manhattan"}, TWO_PAIRS, None, "'euclidean', 'cosine'"),
        ({"n_clusters": 5}, TWO_PAIRS, None, "only n_samples=4"),
        ({"n_clusters": 0}, TWO_PAIRS, None, "n_clusters=0"),
        ({"init": np.eye(2)}, TWO_PAIRS, None, r"init has shape \(2, 2\)"),
        ({"init": make_column(0, np.nan)}, TWO_PAIRS, None, "init has nan in row 1"),
        ({"init": "forgy"}, TWO_PAIRS, None, "init='forgy'"),
        ({"n_init": 0}, TWO_PAIRS, None, "n_init=0"),
        ({"refine": "yes"}, TWO_PAIRS, None, "refine='yes'"),
        ({"tol": -1}, TWO_PAIRS, None, "tol=-1"),
    ],
)
def test_invalid_input_raises(settings, X, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2} | settings).fit(X, sample_weight=weights)


def test_wrong_column_count_raises():
    with pytest.raises(ValueError, match="X has 2 features, but KMeans is expecting 1"):
        KMeans(2).fit(TWO_PAIRS).predict(np.eye(2))
