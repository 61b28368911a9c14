"""Degenerate and extreme arrays produce a valid fit or a descriptive error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from covey import KMeans
from covey.dataset.array import ArrayDataset
from covey.kmeans.multi_k import fit_kmeans_k_range
from tests.kmeans.reference import compute_squared_distances


def mask_at_random(X, rng, fraction):
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


EDGE_CASES = {
    "constant": lambda X, rng: np.full_like(X, 0.1),
    "constant columns": lambda X, rng: np.where(np.arange(X.shape[1]) > 0, 1e30, X),
    "duplicates": lambda X, rng: X[rng.integers(min(len(X), 4), size=len(X))],
    "tiny": lambda X, rng: X * 1e-30,
    "huge": lambda X, rng: X * 1e30,
    "tiny float32": lambda X, rng: (X * 1e-30).astype(np.float32),
    "huge float32": lambda X, rng: (X * 1e30).astype(np.float32),
    "columns of any size": lambda X, rng: X * 10.0 ** rng.choice([-30, 0, 30], X.shape[1]),
    "rows of any size": lambda X, rng: X * 10.0 ** rng.integers(-30, 31, (len(X), 1)),
    "mostly zero": lambda X, rng: X * (rng.random(X.shape) < 0.03),
    "nearly all missing": lambda X, rng: mask_at_random(X, rng, 0.97),
    "ties and missing": lambda X, rng: mask_at_random(np.sign(X), rng, 0.6),
    "all-missing column": lambda X, rng: np.where(np.arange(X.shape[1]) == 1, np.nan, X),
}
SHAPES = (1, 1), (1, 5), (2, 1), (7, 3), (60, 1), (600, 4), (2500, 20), (18_000, 2)


def assert_valid_fit(X, weights, centers, labels, inertia):
    squared_distances, is_assigned = compute_squared_distances(X, centers), ~np.isnan(X).all(axis=1)
    assert np.isfinite(centers).all()
    assert_array_equal(labels >= 0, is_assigned)
    assert_allclose(
        squared_distances[np.arange(len(X)), labels], squared_distances.min(axis=1), 1e-9
    )
    assert_allclose(inertia, squared_distances.min(axis=1) @ weights, 1e-9)
    assert (np.bincount(labels[is_assigned], weights[is_assigned], len(centers)) > 0).all()


def assert_has_too_few_rows(X, k):
    """Count only complete rows, since distinct rows with missing values can match one center."""
    assert len(np.unique(X[~np.isnan(X).any(axis=1)], axis=0)) < k


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("seed", range(2))
def test_fit_is_valid_or_raises_too_few_rows(case, seed):
    rng = np.random.default_rng([seed, *case.encode()])
    for shape in SHAPES:
        X = EDGE_CASES[case](rng.normal(size=shape), rng)
        k = min(len(X), int(rng.choice([1, 2, 3, 9])))
        weights = 10.0 ** rng.integers(-6, 7, len(X)) if rng.random() < 0.3 else None
        settings = rng.choice([{}, {}, {"refine": False}, {"init": "random"}])
        is_sparse = rng.random() < 0.25 and not np.isnan(X).any()
        data, model = sparse.csr_array(X) if is_sparse else X, KMeans(k, max_iter=20, **settings)
        try:
            model.fit(data, sample_weight=weights)
        except ValueError as error:
            if "distinct row" not in str(error):
                raise
            assert_has_too_few_rows(X, k)
            continue
        weights = np.ones(len(X)) if weights is None else weights
        assert_valid_fit(X, weights, model.cluster_centers_, model.labels_, model.inertia_)
        assert_array_equal(model.predict(data), model.labels_)
        assert np.isfinite(model.transform(data)[model.labels_ >= 0]).all()


@pytest.mark.parametrize("case", EDGE_CASES)
def test_k_range_fit_is_valid_for_each_feasible_k(case):
    rng = np.random.default_rng(list(case.encode()))
    for shape in SHAPES[:-1]:
        X = EDGE_CASES[case](rng.normal(size=shape), rng)
        fits = fit_kmeans_k_range(ArrayDataset(X), range(1, 6), rng)
        for k in range(1, 6):
            if k in fits:
                assert_valid_fit(
                    X, np.ones(len(X)), fits[k].centers, fits[k].labels, fits[k].inertia
                )
            else:
                assert_has_too_few_rows(X, k)


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_cosine_is_scale_invariant(scale):
    X = np.random.default_rng(0).normal(size=(50, 3))
    scaled, reference = (KMeans(3, metric="cosine").fit(rows) for rows in (X * scale, X))
    assert_array_equal(scaled.labels_, reference.labels_)


def test_fits_100_000_columns():
    X = np.random.default_rng(0).normal(size=(12, 100_000))
    X[:4] += 1
    model = KMeans(2).fit(X)
    assert_array_equal(model.labels_, [1] * 4 + [0] * 8)
    assert_valid_fit(X, np.ones(12), model.cluster_centers_, model.labels_, model.inertia_)
