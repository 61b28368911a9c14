import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist

from covey import AgglomerativeClustering, DivisiveClustering
from tests.support import is_same_partition

rng = np.random.default_rng(0)
TRUE_LABELS = rng.choice(3, 6000, p=[0.5, 0.3, 0.2])
X = 20 * np.eye(4)[TRUE_LABELS] + rng.normal(size=(len(TRUE_LABELS), 4))
LAZY_X = da.from_array(X, ((2500, 0, 3499, 1), 4))


@pytest.mark.parametrize(
    "estimator",
    [
        AgglomerativeClustering(3),
        AgglomerativeClustering(3, linkage="single", metric="manhattan"),
        AgglomerativeClustering(3, linkage="average", metric="cosine"),
        AgglomerativeClustering(3, linkage="complete", metric="correlation"),
        DivisiveClustering(3),
        DivisiveClustering(3, method="sse"),
    ],
    ids=str,
)
def test_recovers_clusters_and_reports_micro_clusters(estimator):
    fitted = estimator.set_params(n_micro_clusters=50).fit(LAZY_X)
    assert isinstance(fitted.labels_, da.Array)
    assert_array_equal(fitted.labels_.compute(), TRUE_LABELS)
    assert_array_equal(fitted.predict(X[:99]), TRUE_LABELS[:99])
    assert fitted.tree_.n_rows == 50
    assert repr(fitted.micro_clusters_) == "<50 micro-clusters that stand for 6,000 rows>"


def test_tree_matches_linkage_of_micro_cluster_centers():
    weights = rng.integers(1, 3, 600)
    fitted = AgglomerativeClustering(n_micro_clusters=20).fit(LAZY_X[:600], sample_weight=weights)
    micro_clusters = fitted.micro_clusters_
    squared_distances = cdist(X[:600], micro_clusters.centers, "sqeuclidean")
    assert_allclose(micro_clusters.inertia, weights @ squared_distances.min(axis=1))
    assigned_centers = np.repeat(
        micro_clusters.centers[squared_distances.argmin(axis=1)], weights, axis=0
    )
    assert_allclose(fitted.tree_.heights, linkage(assigned_centers, "ward")[-19:, 2])


def test_tree_is_exact_with_few_distinct_rows():
    repeated = X[rng.integers(40, size=3000)]
    fitted = AgglomerativeClustering(5).fit(da.from_array(repeated, (700, 4)))
    exact = AgglomerativeClustering(5).fit(repeated)
    assert_allclose(fitted.tree_.heights, exact.tree_.heights[-39:])
    assert is_same_partition(fitted.labels_.compute(), exact.labels_)
    assert exact.micro_clusters_ is None


def test_outliers_form_separate_branch():
    X_with_outliers = X.copy()
    X_with_outliers[1000:1004] += 500
    labels = AgglomerativeClustering(4, n_micro_clusters=20).fit_predict(
        da.from_array(X_with_outliers)
    )
    assert np.flatnonzero(labels.compute() == 3).tolist() == [1000, 1001, 1002, 1003]


@pytest.mark.parametrize(
    ("estimator", "expected_message"),
    [
        (AgglomerativeClustering(linkage="average", metric="gower"), "means.*'gower'"),
        (DivisiveClustering(method="gini"), "Gini"),
        (AgglomerativeClustering(30, n_micro_clusters=20), "n_micro_clusters=20.*at least 30"),
    ],
)
def test_unsupported_micro_cluster_settings_are_rejected(estimator, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        estimator.fit(LAZY_X)
