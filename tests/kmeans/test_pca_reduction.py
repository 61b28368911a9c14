"""The search on a PCA-reduced sample, against exact PCA and a search in the full dimension."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import sparse
from scipy.spatial.distance import pdist

from covey import KMeans
from covey.dataset.array import ArrayDataset
from covey.kmeans.refinement.pca_reduction import reduce_dimension
from covey.kmeans.settings import KMeansSettings
from tests.kmeans.reference import (
    compute_means,
    compute_squared_distances,
    create_data,
    fit_with_search_plan,
    generate_blobs,
)

parametrize_containers = pytest.mark.parametrize(
    "to_container", [np.asarray, np.float32, sparse.csr_array]
)


def create_rng():
    return np.random.default_rng(0)


def reduce_array(X, weights=None, metric="euclidean"):
    data = create_data(ArrayDataset(X, weights, edges=[0, 70, X.shape[0]]), metric, 4)
    return reduce_dimension(data, 4, 32, create_rng())


def generate_decaying_spectrum(n_rows=300, n_columns=150):
    return create_rng().normal(size=(n_rows, n_columns)) / np.arange(1, n_columns + 1)


def fit_without_reduction(model, X):
    settings = KMeansSettings(model.n_clusters, metric=model.metric)
    return fit_with_search_plan(X, settings, reduced_dimension=0)


@parametrize_containers
def test_reduction_preserves_low_rank_distances(to_container):
    X = create_rng().normal(size=(300, 9)) @ create_rng().normal(size=(9, 150)) + 3
    reduced = reduce_array(to_container(X))
    assert_allclose(pdist(reduced.data.dataset.values), pdist(X), 1e-3)
    assert reduced.residual_sse < reduced.min_reliable_sse


@parametrize_containers
@pytest.mark.parametrize(
    "weights", [None, np.arange(300) % 4 * 1e30], ids=["unweighted", "weighted"]
)
def test_reduction_is_projection_close_to_exact_pca(to_container, weights):
    X = generate_decaying_spectrum()
    reduced, row_weights = (
        reduce_array(to_container(X), weights),
        np.ones(300) if weights is None else weights,
    )
    assert (pdist(reduced.data.dataset.values) <= pdist(X) * 1.001).all()
    centered = (X - np.average(X, 0, row_weights)) * np.sqrt(row_weights)[:, None]
    eigenvalues = np.linalg.svd(centered, compute_uv=False) ** 2
    assert eigenvalues[32:].sum() < reduced.residual_sse < eigenvalues[20:].sum()


@pytest.mark.parametrize(("scale", "offset"), [(1, 300), (1, 1.7e9), (1e-10, 0), (1e10, 0)])
def test_reduction_is_equivariant_to_offset_and_scale(scale, offset):
    reference, other = (
        reduce_array(X).data.dataset.values
        for X in (generate_decaying_spectrum(), generate_decaying_spectrum() * scale + offset)
    )
    assert_allclose(pdist(other) / scale, pdist(reference), 1e-2)


@parametrize_containers
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_full_centers_are_means_of_reduced_clusters(to_container, metric):
    X, weights = generate_blobs(300, 150, 4), create_rng().gamma(1, size=300)
    reduced = reduce_array(to_container(X), weights, metric)
    scores = reduced.data.dataset.values
    centers = scores[:4].astype(float)
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    expected = compute_means(
        rows, compute_squared_distances(scores, centers).argmin(axis=1), X[:4], weights
    )
    if metric == "cosine":
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(reduced.compute_full_centers(centers), expected, atol=1e-6)


@parametrize_containers
def test_cosine_reduction_has_unit_rows_and_preserves_sse(to_container):
    X, weights = generate_blobs(300, 150, 4, spread=9), create_rng().gamma(1, size=300)
    X[::50] = 0
    reduced = reduce_array(to_container(X), weights, "cosine")
    values, row_weights = reduced.data.dataset.values, reduced.data.weights
    assert_allclose(np.linalg.norm(values, axis=1), X.any(axis=1), 1e-6)
    reduced_model = KMeans(4, metric="cosine").fit(values, sample_weight=row_weights)
    full_model = KMeans(4, metric="cosine").fit(X, sample_weight=weights)
    assert reduced_model.inertia_ + reduced.residual_sse / 2 == approx(
        full_model.inertia_, rel=0.01
    )


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_outlier_clusters_outside_principal_subspace_are_found(to_container):
    X = np.c_[generate_blobs(6000, 100, 3, spread=20), np.zeros((6000, 50))]
    X[np.arange(24), 100 + np.arange(24) // 2] = 60
    labels = KMeans(15).fit(to_container(X)).labels_
    assert_array_equal(labels[:24], 3 + np.arange(24) // 2)
    assert labels[24:].max() == 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_one_hot_columns_fall_back_to_full_dimension(metric):
    X = np.eye(50)[create_rng().integers(50, size=(3000, 3))].reshape(3000, -1)
    model = KMeans(20, metric=metric).fit(X)
    assert model.inertia_ <= 1.005 * fit_without_reduction(model, X).inertia


@parametrize_containers
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_inertia_matches_full_dimension_search(to_container, metric, capsys):
    X = np.maximum(generate_blobs(1500, 300, 12, spread=5), 0)
    X[::100] = 0
    model = KMeans(12, metric=metric, verbose=1).fit(to_container(X))
    last_sse = capsys.readouterr().err.split("best SSE ")[-1].split()[0]
    assert model.inertia_ <= 1.001 * fit_without_reduction(model, to_container(X)).inertia
    assert float(last_sse) == approx(model.inertia_ * (1 + (metric == "cosine")), rel=0.05)


def test_twenty_outliers_in_large_wide_data_form_cluster():
    X = generate_blobs(100_000, 100, 4, spread=20).astype(np.float32)
    X[::5000] += 500
    assert_array_equal(np.flatnonzero(KMeans(5).fit(X).labels_ == 4), np.arange(0, 100_000, 5000))


@pytest.mark.parametrize("n_rows", [4000, 17_000], ids=["unsampled", "sampled"])
def test_labels_are_independent_of_container(n_rows):
    X = create_rng().integers(256, size=(n_rows, 400)).astype(float)  # sensitive to any rounding
    converters = np.asfortranarray, np.uint8, lambda X: da.from_array(X, chunks=(1500, -1))
    reference = KMeans(6, max_iter=2).fit(X)
    for to_container in converters:
        assert_array_equal(KMeans(6, max_iter=2).fit(to_container(X)).labels_, reference.labels_)


def set_one_value(X, value):
    X[7, 3] = value
    return X


@pytest.mark.parametrize(
    "X",
    [
        set_one_value(generate_blobs(600, 150, 5), np.nan),
        set_one_value(generate_blobs(600, 150, 5), 1e9),
        generate_blobs(600, 150, 3) + 1e7 * (np.arange(600) % 2)[:, None],
        generate_blobs(600, 150, 6) * 1e-100,
        generate_blobs(600, 150, 6) * 1e100,
    ],
    ids=["missing", "one huge value", "two distant halves", "tiny", "huge"],
)
def test_insufficient_float32_precision_falls_back_to_full_dimension(X):
    model = KMeans(6).fit(X)
    assert model.inertia_ <= 1.002 * fit_without_reduction(model, X).inertia


@pytest.mark.parametrize("value", [np.nan, 1e11, 1e30, 1e100])
def test_zero_weight_row_does_not_affect_inertia(value):
    X, weights = generate_blobs(600, 150, 5, spread=12), np.arange(600) != 7
    reference = KMeans(5).fit(X, sample_weight=weights)
    assert KMeans(5).fit(set_one_value(X, value), sample_weight=weights).inertia_ == approx(
        reference.inertia_
    )


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_few_distinct_wide_rows_fit_exactly_or_raise(to_container):
    X = to_container(np.tile(create_rng().integers(2, size=(5, 200)).astype(float), (200, 1)))
    assert KMeans(5).fit(X).inertia_ == 0
    with pytest.raises(ValueError, match="only 5 distinct rows"):
        KMeans(6).fit(X)


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
def test_infinity_in_wide_data_reports_row_and_column(to_container):
    with pytest.raises(ValueError, match="infinity in row 7, column 3"):
        KMeans(4).fit(to_container(set_one_value(generate_blobs(600, 150, 4), np.inf)))
